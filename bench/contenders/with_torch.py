from collections.abc import Callable

import torch

from bench.contenders.with_numpy import cg_loop
from bench.inputs import random_systems

VERSION = torch.__version__


def cg(systems: int, n: int, steps: int) -> Callable[[], object]:
    A, b = map(torch.from_numpy, random_systems(systems, n))
    return lambda: cg_loop(A, b, steps, torch.linalg.vecdot)
