"""Cutting a routine's tables into batches of tensors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import register_pytree_node

from fastrl.engine.model import Model
from fastrl.engine.routine import Deferred, Follows, Rows
from fastrl.nets.normalizer import ObservationNormalizer


@dataclass
class RawImages:
    """A table of features whose images stay uint8 until a batch needs them."""

    normalizer: ObservationNormalizer
    leaves: Sequence[Tensor]

    def __getitem__(self, rows: slice) -> "RawImages":
        return RawImages(self.normalizer, [leaf[rows] for leaf in self.leaves])

    @cached_property
    def parts(self) -> tuple[tuple[Tensor, float], ...]:
        """Each leaf's bytes with their divisor, or else its features with 0, for the core."""
        normalizer = self.normalizer
        return tuple(
            ((leaf if divisor else normalizer._encode_leaf(k, leaf)).contiguous(), divisor)
            for k, (leaf, divisor) in enumerate(zip(self.leaves, normalizer._divisors, strict=True))
        )


register_pytree_node(
    RawImages, lambda x: (list(x.leaves), x.normalizer), lambda x, y: RawImages(y, list(x))
)


def minibatches(shape: Sequence[int], batch_size: int) -> Iterator[slice]:
    """Yields the positions of each minibatch in an order of shape [passes, rows]."""
    passes, size = shape
    for first, at in product(range(0, passes * size, size), range(0, size, batch_size)):
        yield slice(first + at, first + min(at + batch_size, size))


class Batches:
    """The rows at some positions of an order, always as copies: a module may write to its input."""

    def __init__(self, model: Model, rows: Rows) -> None:
        self._chunk_size, self._device = model.chunk_size, model.device
        self._tables = [self._placed(table) for table in rows.tables]
        self._order = None if rows.order is None else self._placed(rows.order.reshape(-1))
        self._follows = next((x.flags for x in rows.tables if isinstance(x, Follows)), None)
        self.positions = range(rows.size if self._order is None else len(self._order))

    def _placed(self, table: Any) -> Any:
        if isinstance(table, tuple):
            return (self._placed(table[0]),)
        if table is None or isinstance(table, Tensor | RawImages | Deferred):
            return table
        return torch.from_numpy(table).to(self._device)

    def whole(self) -> list[Tensor | None]:
        """The tensors of all positions at once."""
        span = slice(0, len(self.positions))
        return self._inputs(span, span if self._order is None else self._order)

    def _inputs(self, span: slice, rows: slice | Tensor) -> list[Any]:
        def later(tables: Deferred, number: int) -> Any:
            return _take(self._placed(tables.table(number)), span, rows)

        return [
            partial(later, x, k) if isinstance(x, Deferred) else _take(x, span, rows)
            for k, x in enumerate(self._tables)
        ]

    def chunks(self, positions: range) -> Iterator[tuple[slice, float, list[Tensor | None]]]:
        """For each chunk: its positions, its share of them all, and its tensors."""
        end, follows = positions.start, self._follows
        while (first := end) < positions.stop:
            end = min(first + self._chunk_size, positions.stop)
            while follows is not None and end < positions.stop and follows[end]:
                end += 1
            span = slice(first, end)
            rows = span if self._order is None else self._order[span]
            share = (span.stop - first) / len(positions)
            yield span, share, self._inputs(span, rows)


def _take(table: Any, span: slice, rows: slice | Tensor) -> Any:
    if isinstance(table, Tensor):
        return table[rows].clone() if isinstance(rows, slice) else table.index_select(0, rows)
    if isinstance(table, RawImages):
        return table.normalizer._encode([_take(leaf, span, rows) for leaf in table.leaves])
    return table and table[0][span].clone()
