import gc
import multiprocessing
import os
import signal
import subprocess
import sys

import psutil
import pytest
import torch

import fastrl
from fastrl.collect.balancing import rotate
from tasks import Counter, everything, tiny


@pytest.fixture(autouse=True)
def _no_process_is_left():
    yield
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("env", ["Hopper-v5", "Taxi-v4"])
def test_workers_collect_what_one_process_would(engine, env):
    alone, shared = (
        tiny("ppo", env, n_envs=3, engine=engine, workers=k).learn(96) for k in (None, 2)
    )
    assert len(multiprocessing.active_children()) == 2
    shared.close()
    torch.testing.assert_close(
        everything(shared), everything(alone), atol=1e-4 * (engine == "torch"), rtol=0
    )


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: 1 / 0, r"(?s)worker \d failed: division by zero.*Traceback.*in step"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), r"worker \d was killed by SIGKILL"),
        (lambda: os._exit(3), r"worker \d exited with 3"),
    ],
)
def test_a_failing_worker_is_reported_and_all_end(fault, message):
    class Faulty(Counter):
        def step(self, action):
            return fault()

    with pytest.raises(RuntimeError, match=message):
        tiny("ppo", Faulty, workers=2).learn(1)


def test_workers_end_with_their_agent():
    tiny("a2c", workers=2).learn(1)
    gc.collect()
    assert not multiprocessing.active_children()


def test_what_workers_cannot_serve_is_named():
    assert fastrl.PPO(Counter, workers=3).config.n_envs == 3
    with pytest.raises(ValueError, match="more than n_envs=1"):
        fastrl.PPO(Counter, workers=3, n_envs=1)
    with pytest.raises(ValueError, match="workers need an id"):
        fastrl.PPO(Counter(), workers=1)


@pytest.mark.skipif(len(getattr(os, "sched_getaffinity", str)(0)) < 2, reason="it needs two cores")
def test_busy_processes_swap_cores_and_stay_free_to_move(monkeypatch):
    allowed, moves, move = os.sched_getaffinity(0), [], os.sched_setaffinity
    busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    cores = dict(zip([x.pid for x in busy], allowed, strict=False))
    monkeypatch.setattr(psutil.Process, "cpu_num", lambda self: cores[self.pid])
    monkeypatch.setattr(os, "sched_setaffinity", lambda *x: moves.append(x) or move(*x))
    (a, first), (b, second) = cores.items()
    try:
        rotate([a, b])
        assert moves[:2] == [(a, {second}), (b, {first})]
        assert os.sched_getaffinity(a) == os.sched_getaffinity(b) == allowed
        move(a, {first})  # as an environment may do
        rotate([a, b])
        assert (len(moves), os.sched_getaffinity(a)) == (4, {first})
    finally:
        for process in busy:
            process.kill()
            process.wait()
    rotate([a, b])  # which have ended
    assert len(moves) == 4
