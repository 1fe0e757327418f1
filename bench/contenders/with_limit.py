"""What no implementation can beat by much: the environment, the arithmetic, moving the bytes."""

import subprocess
import tempfile
from collections.abc import Callable
from functools import cache
from itertools import cycle, pairwise
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from bench.inputs import ACTION, BATCH, OBS

VERSION = np.__version__


@cache
def peak_flops() -> float:
    """Measures a core's FLOP/s on nothing but multiply-adds."""
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).parent.with_name("peak.c"), Path(folder) / "peak"
        subprocess.run(["cc", "-O3", "-march=native", source, "-o", program], check=True)
        return max(float(subprocess.check_output(program)) for _ in range(5))


def env_step(env: str) -> Callable[[], object]:
    live = gym.make(env)
    live.reset(seed=0)
    live.action_space.seed(0)
    actions = cycle([live.action_space.sample() for _ in range(1000)])
    if isinstance(live.action_space, gym.spaces.Discrete):
        actions = cycle([int(next(actions)) for _ in range(1000)])

    def step() -> None:
        _, _, terminated, truncated, _ = live.step(next(actions))
        if terminated or truncated:
            live.reset()

    return step


def _weights(*sizes: int) -> int:
    return sum(a * b for a, b in pairwise(sizes))


def arithmetic_seconds(task: str, env: str | None = None, **settings: Any) -> float:
    """For each step. In forward passes, training costs three, and an input's gradient two."""
    obs, action = OBS, ACTION
    if env:
        live = gym.make(env)
        obs, action = map(gym.spaces.flatdim, (live.observation_space, live.action_space))
    hidden, rows = settings.get("hidden", (64, 64)), settings.get("batch_size", 100)
    policy, critic = _weights(obs, *hidden, action), _weights(obs, *hidden, 1)
    if task == "recurrent":
        policy, critic = (4 * 64 * (obs + 64) + _weights(64, 64, n) for n in (action, 1))
    q = _weights(obs + action, *hidden, 1)
    if task == "trpo":  # a Fisher product costs four
        work = policy * (5 + 4 * settings["cg_steps"]) + critic * (
            1 + 3 * settings["critic_epochs"]
        )
    elif task == "ppo_boards":  # a first layer's input needs no gradient
        first, rest = 64 * 36 * 16, 1024 * 128
        work = first + rest + settings["epochs"] * (2 * first + 3 * rest)
    elif task == "dqn_frames":  # double Q-learning has three forward passes
        first, rest = 400 * 256 * 32, 81 * 512 * 64 + 49 * 576 * 64 + 3136 * 512
        work = first + rest + rows * (4 * first + 5 * rest) / settings["update_every"]
    elif task == "bcq":  # with ten candidates for the target
        encoder = _weights(obs + action, *settings["vae_hidden"], 4 * action)
        decoder = _weights(obs + 2 * action, *settings["vae_hidden"], action)
        work = rows * (
            3 * encoder + 14 * decoder + 13 * _weights(obs + action, *hidden, action) + 28 * q
        )
    elif task == "iql":
        work = rows * (3 * policy + 4 * critic + 8 * q)
    elif task == "cql":  # with thirty candidates for each critic
        work = rows * (6 * policy + 192 * q)
    elif task == "td3bc":
        work = rows * (2.5 * policy + 9 * q)
    elif task in ("sac", "td3", "dqn"):
        work = (
            rows
            * {"sac": 4 * policy + 12 * q, "td3": 2.5 * policy + 9 * q, "dqn": 5 * policy}[task]
        )
    else:
        work = (policy + critic) * (1 + 3 * settings.get("epochs", 1))
    if "warmup_steps" in settings:  # which takes no updates
        work *= max(1 - settings["warmup_steps"] / settings["steps"], 0)
    return 2 * work / peak_flops()


def _copying(size: int) -> Callable[[], object]:
    """Moves `size` bytes in all: half of them read, and half written."""
    source, target = np.ones(size // 2, np.uint8), np.ones(size // 2, np.uint8)
    return lambda: np.copyto(target, source)


def gae(steps: int, envs: int) -> Callable[[], object]:
    return _copying(steps * envs * (5 * 4 + 2))


def cg(systems: int, n: int, steps: int) -> Callable[[], object]:
    """Reading each matrix once: the other steps could find it in the cache."""
    matrices = np.ones(systems * n * n, np.float32)
    return lambda: matrices.dot(matrices)


def ring_add(rows: int) -> Callable[[], object]:
    return _copying(2 * 42 * 4)


def ring_sample(rows: int) -> Callable[[], object]:
    table = np.ones((rows, 42), np.float32)
    indices = cycle(np.random.default_rng(0).integers(rows, size=(4096, BATCH)))
    return lambda: table.take(next(indices), axis=0)


replay_priority = ring_sample
