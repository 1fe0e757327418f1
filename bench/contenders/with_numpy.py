"""Conjugate gradient as a loop of batched array operations."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bench.inputs import random_systems

VERSION = np.__version__


def cg_loop(A: Any, b: Any, steps: int, dot: Callable[[Any, Any], Any]) -> Any:
    x, r, p = 0 * b, b, b
    rr = dot(r, r)
    for _ in range(steps):
        product = (A @ p[..., None])[..., 0]
        alpha = (rr / dot(p, product))[..., None]
        x, r = x + alpha * p, r - alpha * product
        rr, earlier = dot(r, r), rr
        p = r + (rr / earlier)[..., None] * p
    return x


def cg(systems: int, n: int, steps: int) -> Callable[[], object]:
    A, b = random_systems(systems, n)
    return lambda: cg_loop(A, b, steps, np.vecdot)
