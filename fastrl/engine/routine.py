"""The work that an algorithm hands to an engine: a function of a batch, in ordinary torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from fastrl.collect.checked_rollout import Table

Order: TypeAlias = Table | None  # [passes, rows] numbers of rows; None is all, once
# Raw observations, with a table for each leaf, and the flat numbers of some rows; None is all.
Observed: TypeAlias = tuple[tuple[NDArray[Any], ...], NDArray[np.int64] | None]
Kind: TypeAlias = Literal["rows", "means", "descent", "gradient", "curvature", "replay"]


@dataclass(eq=False, frozen=True)
class Routine:
    """A function from tensors whose first axis is the batch to named results.

    Attributes:
        name: what messages call it.
        kind: the method of an engine that runs it. The last three differentiate its result "loss".
            The function of a "replay" is given a Step first, and returns nothing.
        example: makes random inputs for a number of rows.
        unusual: the numbers of the inputs that are usually None.
        parameters: gives those that it is differentiated for.
        may_draw: says whether it may use torch's random functions.
        trains: whether it is a part of training.
    """

    name: str
    kind: Kind
    function: Callable[..., Any]
    example: Callable[[int], Sequence[Tensor | None]]
    unusual: tuple[int, ...] = ()
    parameters: Callable[[], list[nn.Parameter]] = list
    may_draw: Callable[[], bool] = lambda: True
    trains: bool = True

    @cached_property
    def without_steps(self) -> "Routine":
        """The routine of the kind "gradient" that gives what this descent steps on."""
        return replace(self, kind="gradient")


class Deferred(ABC):
    """Tables that are made only if a routine reads them."""

    @abstractmethod
    def table(self, number: int) -> Table:
        """The table of the routine's input of this number."""


class Follows(NamedTuple):
    """A table by position: whether a row goes on from the one before. No chunk parts them."""

    flags: Table


class Rows(NamedTuple):
    """A routine's inputs, as tables of `size` rows.

    A table may be None, or a Deferred, for which torch gives the routine a function that returns
    the tensor. One in a tuple of its own has a row for each position of the order instead. Torch's
    random functions draw by the `key`, and so give the same numbers on every engine.
    """

    tables: tuple[Table, ...]
    size: int
    key: int = 0
    order: Order = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of passes, and of rows in each."""
        return (1, self.size) if self.order is None else tuple(self.order.shape)


class Descent(NamedTuple):
    """What a run of gradient steps did. Each minibatch is measured before its step.

    An engine that `defers` gives tensors for the numbers that the host doesn't know.
    """

    means: dict[str, Any]
    rows: Any
    steps: Any
    stopped: Any


class Gradient(NamedTuple):
    """A mean loss's gradient, with the parameters end to end, and the mean of each result."""

    vector: Tensor
    reached: tuple[bool, ...]  # whether the loss depends on each parameter
    means: dict[str, Any]


class AdaptiveRate(NamedTuple):
    """A rate grows where a minibatch's KL is below `low`, and shrinks where it is above `high`."""

    low: float
    high: float
    factor: float = 1.5
    least: float = 1e-5
    most: float = 1e-2

    def after(self, rate: float, kl: float) -> float:
        if kl > self.high:
            return max(rate / self.factor, self.least)
        return min(rate * self.factor, self.most) if kl < self.low else rate


class Steering(NamedTuple):
    """The rules by which a descent stops or adapts its rates, given each minibatch's "kl"."""

    stop: float | None = None  # no step is taken once it is past this
    rate: AdaptiveRate | None = None
