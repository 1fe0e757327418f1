from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import fastrl
from bench.contenders import with_fastrl
from bench.inputs import ACTION, BATCH, GAMMA, OBS, random_rows, random_steps, random_systems
from bench.workloads import KERNELS
from fastrl import ops


@pytest.mark.parametrize("workload", KERNELS, ids=lambda workload: workload.name)
def test_kernel(benchmark, workload):
    benchmark.group = workload.task
    benchmark(getattr(with_fastrl, workload.task)(**workload.settings))


@pytest.mark.parametrize("shape", [(2048, 1), (128, 1024)], ids=lambda x: f"{x[0]}x{x[1]}")
@pytest.mark.parametrize("scan", ["discounted_returns", "n_step_returns", "gae", "vtrace"])
def test_scan_on_tensors(benchmark, timed, device, scan, shape):
    reward, value, next_value, *ends = (
        torch.tensor(x, device=device) for x in random_steps(*shape)
    )
    arguments, options = {
        "discounted_returns": ((reward, *ends), {"next_value": next_value}),
        "n_step_returns": ((reward, next_value, *ends), {"n": 5}),
        "gae": ((reward, value, next_value, *ends), {"gae_lambda": 0.95}),
        "vtrace": ((reward, value, next_value, value / 10, *ends), {}),
    }[scan]
    benchmark.group = "scans on tensors"
    timed(partial(getattr(ops, scan), *arguments, gamma=GAMMA, **options))


@pytest.mark.parametrize("given", ["matrices", "products"])
def test_conjugate_gradient_on_tensors(benchmark, timed, device, given):
    A, b = (torch.tensor(x, device=device) for x in random_systems(256, 64))
    system = A if given == "matrices" else lambda v: (A @ v[..., None])[..., 0]
    benchmark.group = "cg on tensors"
    timed(partial(ops.conjugate_gradient, system, b, steps=10, tolerance=0.0))


@pytest.mark.parametrize("operation", ["extend", "sample"])
def test_ring(benchmark, timed, device, operation):
    rows = {name: torch.tensor(x, device=device) for name, x in random_rows(100_000).items()}
    ring = fastrl.RingBuffer(100_000, seed=0, device=device)
    ring.extend(**rows)
    few = {name: x[:BATCH] for name, x in rows.items()}
    benchmark.group = "buffers"
    timed(partial(ring.extend, **few) if operation == "extend" else partial(ring.sample, BATCH))


@pytest.mark.parametrize("operation", ["add", "sample"])
@pytest.mark.parametrize("priority_alpha", [None, 0.6])
def test_replay(benchmark, timed, device, operation, priority_alpha):
    spaces, options = (Box(0, 1, (OBS,)), Box(0, 1, (ACTION,))), {"priority_alpha": priority_alpha}
    replay = fastrl.ReplayBuffer(100_000, *spaces, n_envs=100, n_step=3, device=device, **options)
    rows, never = random_rows(100), np.zeros(100, np.bool_)
    step = rows["obs"], rows["action"], rows["reward"], rows["obs"], never, never
    add = partial(replay.add, *(torch.tensor(x, device=device) for x in step))
    for _ in range(1000):
        add()
    benchmark.group = "buffers"
    timed(add if operation == "add" else partial(replay.sample, BATCH))
