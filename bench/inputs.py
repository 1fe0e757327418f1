"""The inputs of the benchmarks, the same for every contender."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

GAMMA, GAE_LAMBDA = 0.99, 0.95


class Steps(NamedTuple):
    reward: NDArray[Any]
    value: NDArray[Any]
    next_value: NDArray[Any]
    terminated: NDArray[Any]
    truncated: NDArray[Any]


def random_steps(steps: int, envs: int) -> Steps:
    """Time-major float32, with an episode ending every hundred steps or so."""
    random = np.random.default_rng(0)
    reward = random.standard_normal((steps, envs), np.float32)
    values = random.standard_normal((steps + 1, envs), np.float32)
    terminated, truncated = random.random((2, steps, envs), np.float32) < 0.005
    return Steps(reward, values[:-1].copy(), values[1:].copy(), terminated, truncated)


def random_systems(systems: int, n: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """float32, and too ill-conditioned for any contender to stop early."""
    random = np.random.default_rng(0)
    factor = random.standard_normal((systems, n, n), np.float32)
    A = factor @ factor.transpose(0, 2, 1) / n + np.eye(n, dtype=np.float32) / 100
    return A, random.standard_normal((systems, n), np.float32)


OBS, ACTION, BATCH = 17, 6, 256
LOGGED_ROWS = 100_000


def random_rows(rows: int) -> dict[str, NDArray[Any]]:
    """42 floats a row, in episodes of 1,000 steps."""
    random = np.random.default_rng(0)
    obs = random.random((rows + 1, OBS), np.float32)
    return {
        "obs": obs[:-1],
        "action": random.random((rows, ACTION), np.float32),
        "reward": random.random(rows, np.float32),
        "next_obs": obs[1:],
        "terminated": (np.arange(rows) % 1000 == 999).astype(np.float32),
    }


def random_priorities(rows: int) -> NDArray[Any]:
    return np.random.default_rng(0).random(rows, np.float32) + 0.01
