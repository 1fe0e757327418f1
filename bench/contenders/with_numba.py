"""The loop that a careful user would write: time-major, into preallocated outputs."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from bench.inputs import GAE_LAMBDA, GAMMA, random_steps

VERSION = numba.__version__


@numba.njit
def _gae(arrays: Any, gamma: Any, trace: Any, advantage: Any, value_target: Any) -> None:
    reward, value, next_value, terminated, truncated = arrays
    steps, envs = reward.shape
    zero = np.float32(0)
    running = np.zeros(envs, np.float32)
    for t in range(steps - 1, -1, -1):
        for n in range(envs):
            bootstrap = zero if terminated[t, n] else gamma * next_value[t, n]
            carried = zero if terminated[t, n] | truncated[t, n] else trace * running[n]
            running[n] = reward[t, n] + bootstrap - value[t, n] + carried
            advantage[t, n] = running[n]
            value_target[t, n] = running[n] + value[t, n]


def gae(steps: int, envs: int) -> Callable[[], object]:
    arrays = tuple(random_steps(steps, envs))
    advantage, value_target = np.empty_like(arrays[0]), np.empty_like(arrays[0])
    gamma, trace = np.float32(GAMMA), np.float32(GAMMA * GAE_LAMBDA)
    return lambda: _gae(arrays, gamma, trace, advantage, value_target)
