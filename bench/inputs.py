"""The inputs of the kernel benchmarks, the same for every contender."""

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
