from collections.abc import Callable

import numpy as np
import tianshou
from tianshou.algorithm.algorithm_base import _gae

from bench.inputs import GAE_LAMBDA, GAMMA, random_steps

VERSION = tianshou.__version__


def gae(steps: int, envs: int) -> Callable[[], object]:
    """Its compiled kernel alone, on inputs already in its layout: one environment after another."""
    data = random_steps(steps, envs)
    ended = data.terminated | data.truncated
    ended[-1] = True
    arrays = (data.value, data.next_value * ~data.terminated, data.reward, ended)
    flat = [np.ascontiguousarray(array.T).ravel() for array in arrays]
    return lambda: _gae(*flat, GAMMA, GAE_LAMBDA)
