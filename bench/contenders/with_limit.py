"""What no implementation can beat by much: the environment, the arithmetic, moving the bytes."""

from collections.abc import Callable
from itertools import cycle
from typing import Any

import gymnasium as gym
import numpy as np

from bench.inputs import BATCH

VERSION = np.__version__

_FLOPS = 65e9  # what one AVX2 core sustains on 64-wide layers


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


def arithmetic_seconds(task: str, env: str, **settings: Any) -> float:
    """For each environment step, with two 64 × 64 networks. A backward pass costs two forward."""
    live = gym.make(env)
    body = gym.spaces.flatdim(live.observation_space) * 64 + 64 * 64
    policy, critic = body + 64 * gym.spaces.flatdim(live.action_space), body + 64
    multiply_adds = (policy + critic) * (1 + 3 * settings.get("epochs", 1))
    if task == "trpo":  # a Fisher product costs four forward passes
        multiply_adds = policy * (5 + 4 * settings["cg_steps"]) + critic * (
            1 + 3 * settings["critic_epochs"]
        )
    return 2 * multiply_adds / _FLOPS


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
