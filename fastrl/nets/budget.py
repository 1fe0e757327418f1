"""Bounds on the size of the default networks: fastrl's own, and that of a file being loaded."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise

from fastrl import _limits as limits
from fastrl._machine import require_memory

_WEIGHT_BYTES = 4
_left: ContextVar[float] = ContextVar("weights left", default=math.inf)


class OverBudgetError(Exception):
    pass


@contextmanager
def at_most(weights: int) -> Iterator[None]:
    token = _left.set(weights)
    try:
        yield
    finally:
        _left.reset(token)


def spend(weights: int) -> None:
    """Takes weights from the budget before they are allocated, or raises OverBudgetError."""
    if weights > _left.get():
        raise OverBudgetError
    _left.set(_left.get() - weights)


def spend_on_layers(
    inputs: int, hidden: Sequence[int], outputs: int | None = None, scratch_bytes: int = 0
) -> None:
    """Raises unless these layers fit the budget and the limits, before any is made.

    A layer's set-up takes `scratch_bytes` for each weight.
    """
    shapes = list(pairwise([inputs, *hidden] if outputs is None else [inputs, *hidden, outputs]))
    weights = sum(map(math.prod, shapes))
    spend(weights)
    limits.require_within(limits.LAYERS, len(hidden), "the number of hidden layers")
    limits.require_within(limits.LAYER_SIZE, max(hidden, default=0), "a hidden layer's size")
    rows, columns = max(shapes, key=math.prod, default=(0, 0))
    what = f"the number of weights in a layer from {rows:,} to {columns:,} units"
    limits.require_within(limits.LAYER_WEIGHTS, rows * columns, what)
    size = _WEIGHT_BYTES * weights + scratch_bytes * rows * columns
    require_memory(size, f"making layers of {weights:,} weights")
