"""The loop that a careful user would write: time-major, into preallocated outputs."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from bench.inputs import GAE_LAMBDA, GAMMA, random_steps

VERSION = numba.__version__


@numba.njit(fastmath=True)
def _gae(arrays: Any, gamma: Any, trace: Any, advantage: Any, value_target: Any) -> None:
    reward, value, next_value, terminated, truncated = arrays
    steps, envs = reward.shape
    one = np.float32(1)
    running = np.zeros(envs, np.float32)
    for t in range(steps - 1, -1, -1):
        for n in range(envs):  # with no branch, so that it vectorises
            alive = one - np.float32(terminated[t, n])
            delta = reward[t, n] + gamma * alive * next_value[t, n] - value[t, n]
            x = delta + trace * alive * (one - np.float32(truncated[t, n])) * running[n]
            running[n] = advantage[t, n] = x
            value_target[t, n] = x + value[t, n]


def gae(steps: int, envs: int) -> Callable[[], object]:
    arrays = tuple(random_steps(steps, envs))
    advantage, value_target = np.empty_like(arrays[0]), np.empty_like(arrays[0])
    gamma, trace = np.float32(GAMMA), np.float32(GAMMA * GAE_LAMBDA)
    return lambda: _gae(arrays, gamma, trace, advantage, value_target)
