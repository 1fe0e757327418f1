import pytest

from bench.contenders import with_fastrl
from bench.workloads import KERNELS


@pytest.mark.parametrize("workload", KERNELS, ids=lambda workload: workload.name)
def test_kernel(benchmark, workload):
    benchmark.group = workload.task
    benchmark(getattr(with_fastrl, workload.task)(**workload.settings))
