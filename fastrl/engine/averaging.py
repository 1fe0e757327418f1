"""An engine for ranks that each hold their own rows, and average all that they compute on them."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastrl._extension import core
from fastrl.engine.measures import Measured, averaged, weighted
from fastrl.engine.routine import Descent, Gradient, Order, Routine, Rows, Steering
from fastrl.engine.torch_engine import Engine
from fastrl.engine.torch_tables import minibatches
from fastrl.ops.moments import Summed


class Shares(NamedTuple):
    """Which of the joined rows a rank has.

    Attributes:
        numbers: for each joined row its number on this rank, or -1. All ranks then draw the same
            orders of the joined rows. With None, each orders its own, and brings an equal part of
            every minibatch, whose shape a graph can then rely on.
    """

    ranks: int
    own: int
    total: int
    numbers: NDArray[np.int64] | None

    def minibatches(self, order: Order, batch_size: int) -> Iterator[tuple[Any, int]]:
        """Yields this rank's rows of each minibatch, and the number of all ranks' rows in it."""
        alike = self.ranks if self.numbers is None else 1
        order = np.arange(self.total // alike)[None] if order is None else order
        for span in minibatches(order.shape, -(-batch_size // alike)):
            rows = order.reshape(-1)[span]
            own = rows if self.numbers is None else (found := self.numbers[rows])[found >= 0]
            yield own, len(rows) * alike

    def of(self, subset: Order) -> Any:
        """Returns this rank's rows of the first pass."""
        return next(self.minibatches(subset, self.total))[0]


class Averaging:
    """Stands in for an engine. Every rank must make the same calls, and gets the same results."""

    def __init__(
        self, engine: Engine, shares: Shares, summed: Summed, everyones: Callable[[Any], list[Any]]
    ) -> None:
        """Wraps an engine. `summed` adds over the ranks, and `everyones` gathers from them."""
        self._engine, self._shares = engine, shares
        self._summed, self._everyones = summed, everyones

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def _own(self, rows: Rows) -> tuple[Rows, int]:
        """The rank's part of some rows, with its size."""
        if rows.order is None:
            return rows, rows.size
        return rows._replace(order=_as_order(own := self._shares.of(rows.order))), len(own)

    def _joined(self, rows: Any, vector: Tensor) -> Tensor:
        """The mean over all ranks' rows, from this rank's mean over so many."""
        sums = self._summed(torch.cat([vector, vector.new_ones(1)]) * rows)
        return sums[:-1] / sums[-1]

    def _vector(self, numbers: Iterable[Any]) -> Tensor:
        if self._engine.defers:
            return torch.stack(list(map(self._engine.number, numbers))).float()
        device = self._engine.model.device
        return torch.tensor(list(numbers), dtype=torch.float32, device=device)

    def _each(self, vector: Tensor) -> Any:
        return vector if self._engine.defers else vector.tolist()

    def _by_name(self, rows: Any, means: dict[str, Any]) -> dict[str, Any]:
        """The means over all ranks' rows. A loss needn't report the same names on each."""
        names = list(dict.fromkeys(chain(*self._everyones(list(means)))))
        own = [*(means.get(x, 0.0) for x in names), *(float(x in means) for x in names)]
        sums, shares = self._joined(rows, self._vector(own)).chunk(2)
        return dict(zip(names, self._each(torch.where(shares > 0, sums / shares, 0)), strict=True))

    def means(self, routine: Routine, rows: Rows) -> dict[str, Any]:
        rows, size = self._own(rows)
        return self._by_name(size, self._engine.means(routine, rows))

    def gradient(self, routine: Routine, rows: Rows) -> Tensor:
        rows, size = self._own(rows)
        return self._joined(size, self._engine.gradient(routine, rows))

    def curvature(self, routine: Routine, rows: Rows) -> Callable[[Tensor], Tensor]:
        rows, size = self._own(rows)
        product = self._engine.curvature(routine, rows)
        return lambda v: self._joined(size, product(v))

    def _shared(self, rows: int, own: Gradient) -> Gradient:
        """Returns all ranks' gradient with its KL, by one message.

        No graph's flags rest on its data.
        """
        flags = () if self._engine.defers else own.reached
        numbers = self._vector([own.means.get("kl", 0.0), *flags])
        joint = self._joined(rows, torch.cat([own.vector, numbers]))
        kl, *reached = self._each(joint[len(own.vector) :])
        reached = tuple(x > 0 for x in reached) or own.reached
        return Gradient(joint[: len(own.vector)], reached, {"kl": kl})

    def descend(self, routine: Routine, rows: Rows, batch_size: int, steering: Steering) -> Descent:
        """Steps on each minibatch's gradient, averaged over the ranks.

        `batch_size` counts all ranks' rows. A table by position has this rank's alone.
        """
        engine, routine, end, seen = self._engine, routine.without_steps, 0, 0
        begun, measured = engine.begin_descent(steering), list[Measured]()
        for step, (own, size) in enumerate(self._shares.minibatches(rows.order, batch_size)):
            span = slice(end, end := end + len(own)) if len(own) else slice(0, 1)
            tables = tuple((x[0][span],) if isinstance(x, tuple) else x for x in rows.tables)
            part = Rows(tables, rows.size, core.subkey(rows.key, step), _as_order(own))
            found = engine.measured_gradient(routine, part, begun)
            counts, going = engine.apply(routine, self._shared(len(own), found), begun)
            numbers, seen = map(engine.number, (counts * len(own), going)), seen + counts * size
            means = {tuple(found.means): self._vector(found.means.values())}
            measured.append(weighted(means, *numbers))
            if going is False:
                break
        own_means, own_rows, steps = averaged(measured)
        joint = self._by_name(own_rows.float(), own_means)
        if engine.defers:
            return Descent(joint, seen, steps.long(), steering.stop is not None and going ^ True)
        return Descent(joint, seen, int(steps), not going)


def _as_order(rows: Any) -> Any:
    """Returns a rank's rows of a minibatch as an order.

    A rank with no row in a minibatch runs its first, and gives that no weight.
    """
    return rows[None] if len(rows) else np.zeros((1, 1), np.int64)
