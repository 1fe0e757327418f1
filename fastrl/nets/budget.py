"""A bound on the size of the default networks, for when their sizes come from a file."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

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
    """Call before allocating them."""
    if weights > _left.get():
        raise OverBudgetError
    _left.set(_left.get() - weights)
