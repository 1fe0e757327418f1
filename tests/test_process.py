"""Signals, forks, threads and the environment variable."""

import os
import signal
import subprocess
import sys
import threading
import time

import pytest
import torch

import fastrl
from tasks import box, everything, random_rollout


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=120
    )


@pytest.fixture(autouse=True)
def _ctrl_c_is_heard():
    """A shell starts background jobs with SIGINT ignored, and their children inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def endless(engine):
    return fastrl.PPO((box(4), box(1)), hidden=(512, 512), epochs=10_000, engine=engine)


def test_ctrl_c_stops_an_update_and_undoes_it(engine):
    # The update would take many minutes. The thread that sends the signal also needs the GIL.
    agent, rollout = endless(engine), random_rollout(box(4), box(1), 512, 1)
    before = everything(agent)
    # Python drops an interrupt that lands in a finaliser, so a person would press again.
    presses = [threading.Timer(x, os.kill, (os.getpid(), signal.SIGINT)) for x in (0.5, 5, 10)]
    for press in presses:
        press.start()
    with pytest.raises(KeyboardInterrupt):
        agent.update(rollout)
    for press in presses:
        press.cancel()
    assert torch.equal(everything(agent), before)


def test_ctrl_c_saves_the_run_and_exits(tmp_path):
    command = [
        sys.executable,
        "-m",
        "fastrl",
        "train",
        "ppo",
        "CartPole-v1",
        "--steps",
        "1e9",
        "--out",
        "run",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        metrics = tmp_path / "run" / "metrics.csv"
        while process.poll() is None and not (metrics.exists() and metrics.stat().st_size):
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert process.stderr.read() == "fastrl: interrupted\n"
    assert process.returncode == 130
    assert fastrl.load("run").steps > 0


def test_threaded_kernels_survive_a_fork():
    result = python(
        """
import gymnasium as gym, numpy as np, torch, fastrl
torch.set_num_threads(2)
x = np.ones((512, 1024), np.float32)
def scan():
    return fastrl.ops.discounted_returns(x, x < 0, gamma=1)[0, 0]
scan()
def make():
    return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda _: scan())
envs = gym.vector.AsyncVectorEnv([make] * 2, context="fork")
print(fastrl.PPO(envs, rollout_steps=2, normalize_obs=False).collect().reward.max().item())
envs.close()
"""
    )
    assert result.stdout == "512.0\n", result.stderr


def test_threads_can_act_on_one_agent():
    agent = fastrl.PPO((box(4), box(1)), engine="native")
    obs = random_rollout(box(4), box(1), 4, 2000).obs
    expected, results = agent.act(obs), {}
    threads = [
        threading.Thread(target=lambda k=k: results.update({k: agent.act(obs[k])}))
        for k in range(4)
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert all((results[k] == expected[k]).all() for k in range(4))


def test_the_simd_level_can_be_forced():
    narrowest, code = (
        fastrl._core.simd_levels()[0],
        "import fastrl; print(fastrl._core.simd_level())",
    )
    assert python(code, FASTRL_SIMD=narrowest).stdout == narrowest + "\n"
    assert "FASTRL_SIMD: SIMD level 'mmx' can't run here" in python(code, FASTRL_SIMD="mmx").stderr
