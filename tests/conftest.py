import gc
import json
import os
import shlex
import sys
import warnings
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

import emulation
from fastrl._extension import core
from fastrl.cli.main import main

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
torch.set_num_threads(1)


def pytest_collection_finish():
    gc.freeze()  # or every later collection walks through all that has been imported


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=core.simd_levels())
def simd_level(request):
    before = core.simd_level()
    core.set_simd_level(request.param)
    yield request.param
    core.set_simd_level(before)


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    return emulation.build(tmp_path_factory.mktemp("emulator"))


@pytest.fixture(params=[*core.simd_levels(), *emulation.ORDERS])
def kernels(request, monkeypatch):
    """Each build of the CPU's kernels, and the CUDA ones in the emulator."""
    if request.param in emulation.ORDERS:
        emulation.install(monkeypatch, request.getfixturevalue("emulator"), request.param)
        yield request.param
        return
    before = core.simd_level()
    core.set_simd_level(request.param)
    yield request.param
    core.set_simd_level(before)


@pytest.fixture(params=["cpu", *emulation.ORDERS])
def storage(request, monkeypatch):
    """The buffers' kernels, which no SIMD level changes."""
    if request.param != "cpu":
        emulation.install(monkeypatch, request.getfixturevalue("emulator"), request.param)


@pytest.fixture
def run(capsys, monkeypatch):
    """A command line, for its exit code and what it printed."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(command):
        try:
            with warnings.catch_warnings(action="default"):
                code = main(shlex.split(command))
        except SystemExit as exit:
            code = exit.code
        return code, *capsys.readouterr()

    return run


@pytest.fixture(params=["native", "torch"])
def engine(request):
    return request.param


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Where the graph engine runs: on the CPU, its graphs are replayed by their double."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return torch.empty(0, device=request.param).device


@pytest.fixture
def set_threads():
    yield torch.set_num_threads
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def outside_data():
    if not (folder := os.environ.get("FASTRL_TEST_DATA")):
        pytest.skip("FASTRL_TEST_DATA doesn't name the folder of outside test data")
    return Path(folder)


@pytest.fixture(scope="session")
def return_vectors(outside_data):
    return json.loads((outside_data / "return_vectors.json").read_text())
