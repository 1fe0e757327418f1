"""Tensors as arrays of elements of a graph's nodes.

Each element of a recorded tensor is known as one int64: a node, one of its features, the row of the
batch that it belongs to, and whether its gradient is stopped. Views, slices and concatenation only
rearrange those numbers, so the batch's axis is tracked wherever it goes and never guessed. An
operation finds the elements of one row, checks that all rows are alike, and adds its nodes.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastrl.compiler.graph import Graph, Node, Operand, places_of
from fastrl.compiler.unsupported import Unsupported

Elements: TypeAlias = NDArray[np.int64]

# From the lowest bit: the row, from 1, or 0 if shared; the feature; the stop; the node, from 1.
# A constant has no node, and its float32 bits in place of the feature.
ROW, _FEATURE_AT, STOP, _NODE_AT = (1 << 14) - 1, 14, 1 << 46, 47
MOST_ROWS = 4096
_MOST_PRODUCTS = 1 << 22  # elements of a matrix product that is written out


def constants(values: Any) -> Elements:
    with np.errstate(over="ignore"):
        bits = np.asarray(values, np.float32).view(np.uint32)
    return np.asarray(bits.astype(np.int64) << _FEATURE_AT)


def elements_of(node: Node) -> Elements:
    """The node's features, as of no row."""
    return (node.number + 1 << _NODE_AT) + (np.arange(node.features) << _FEATURE_AT)


def has_rows(x: Elements) -> bool:
    return bool((x & ROW).any())


def _mixing() -> Unsupported:
    advice = (
        "treat all rows alike, or sum over them all; a [B, 1] tensor that meets a [B] one gives "
        "[B, B], and needs flatten()"
    )
    return Unsupported("rows of the batch are mixed, or treated differently", advice)


class Algebra:
    """Operations on Elements, for a batch of `rows`, which add their nodes to `graph`."""

    def __init__(self, graph: Graph, rows: int) -> None:
        self.graph, self.rows = graph, rows
        self._row_numbers = np.arange(1, rows + 1)[:, None]

    def by_row(self, node: Node) -> Elements:
        """Returns the [rows, features] elements of a node that has a value for each row."""
        return elements_of(node) + self._row_numbers

    def node(self, features: Elements, shared: bool) -> Node:
        """The node that has just these features, in this order."""
        sources = features >> _NODE_AT - 1
        if (sources == sources[0]).all():
            return self._part(features).spread(len(features), shared)
        masks = [sources == source for source in dict.fromkeys(sources.tolist())]
        parts = [(self._part(features[x]), places_of(np.flatnonzero(x))) for x in masks]
        return self.graph.assemble(parts, len(features), shared)

    def _part(self, features: Elements) -> Node:
        """Features of a single node. One that is repeated is given once, to be broadcast."""
        first = int(features[0])
        if first < 0:
            raise Unsupported("a by-product of a torch operation is read")
        if first == features[-1] and (features == first).all():
            features = features[:1]
        numbers = (features >> _FEATURE_AT).astype(np.uint32)
        if not first >> _NODE_AT:
            return self.graph.constant(numbers.view(np.float32))
        node = self.graph.nodes[(first >> _NODE_AT) - 1].take(places_of(numbers))
        return node.stop() if first & STOP else node

    def is_tracked(self, x: Elements) -> bool:
        """Whether autograd would give any of the elements a gradient."""
        numbers = np.unique(x[x & STOP == 0] >> _NODE_AT)
        return any(self.graph.nodes[k - 1].tracked for k in numbers[numbers > 0])

    def one_row(self, table: Elements) -> Elements:
        """The features of [rows, features], whose rows must be the batch's in order, or shared."""
        rows, features = table & ROW, table & ~ROW
        if not (((rows == self._row_numbers) | (rows == 0)) & (features == features[0])).all():
            raise _mixing()
        return np.asarray(features[0])

    def itemwise(self, make: Callable[[Elements, bool], Elements], items: Elements) -> Elements:
        """Maps each item of [items, operands] to a row of results.

        `make` gets the distinct items of one row of the batch, or the shared ones, and which it is.
        """
        if len(items) % self.rows == 0 and (first := self._as_one_row(items)) is not None:
            made = self._once_each(make, first, False)
            return (made.ravel() + self._row_numbers).reshape(len(items), -1)
        rows = items & ROW
        row = rows.max(1)
        if not row.any():
            return self._once_each(make, items, True)
        if not ((rows == row[:, None]) | (rows == 0)).all():
            raise _mixing()
        if not row.all():
            shared, others = (self.itemwise(make, items[x]) for x in (row == 0, row > 0))
            result = np.empty((len(items), shared.shape[1]), np.int64)
            result[row == 0], result[row > 0] = shared, others
            return result
        if len(items) % self.rows:
            raise _mixing()
        order = np.argsort(row.astype(np.uint16), kind="stable")
        first = self.one_row(items[order].reshape(self.rows, -1)).reshape(-1, items.shape[1])
        made = self._once_each(make, first, False)
        result = np.empty((len(items), made.shape[1]), np.int64)
        result[order] = (made.ravel() + self._row_numbers).reshape(result.shape)
        return result

    def _as_one_row(self, items: Elements) -> Elements | None:
        """The first row's items, where the rows follow one another and are alike, as is usual."""
        table = items.reshape(self.rows, -1)
        own = table[0] & ROW  # 1 in the first row's elements, and 0 in shared ones
        if own.max() != 1 or not own.reshape(-1, items.shape[1]).any(1).all():
            return None
        alike = (table[1:] - table[:-1] == own).all()
        return (table[0] - own).reshape(-1, items.shape[1]) if alike else None

    @staticmethod
    def _once_each(
        make: Callable[[Elements, bool], Elements], items: Elements, shared: bool
    ) -> Elements:
        """Calls `make` on each distinct item once, and returns the result for every item.

        They come in the order of the nodes that they read, and then of those nodes' features.
        """
        if len(items) == 1:
            return make(items, shared)
        keys = items.T[::-1]
        order = np.lexsort((*keys, *(keys[-3:] >> _NODE_AT - 1)))
        ordered = items[order]
        new = np.ones(len(items), np.bool_)
        new[1:] = (ordered[1:] != ordered[:-1]).any(1)
        made = make(ordered[new], shared)
        result = np.empty((len(items), made.shape[1]), np.int64)
        result[order] = made[new.cumsum() - 1]
        return result

    def map(self, function: Callable[..., Node], *operands: Elements) -> Elements:
        """An element-wise function of nodes, with one call for each set of nodes that it reads."""

        def make(items: Elements, shared: bool) -> Elements:
            sources = items >> _NODE_AT - 1
            starts = np.flatnonzero((sources[1:] != sources[:-1]).any(1)) + 1
            results = np.empty((len(items), 1), np.int64)
            for first, last in zip([0, *starts], [*starts, len(items)], strict=True):
                node = function(*map(self._part, items[first:last].T))
                results[first:last, 0] = elements_of(node.spread(node.features, shared))
            return results

        shape = np.broadcast_shapes(*(x.shape for x in operands))
        items = np.empty((*shape, len(operands)), np.int64)
        for k, operand in enumerate(operands):
            items[..., k] = operand
        return self.itemwise(make, items.reshape(-1, len(operands))).reshape(shape)

    def vectorwise(self, function: Callable[[Node], Node], x: Elements) -> Elements:
        """A function of the vectors along the last axis, with one call for each."""

        def make(items: Elements, shared: bool) -> Elements:
            return np.stack([elements_of(function(self.node(item, shared))) for item in items])

        return self.itemwise(make, x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)

    def reduce(self, op: str, x: Elements, axes: Sequence[int]) -> tuple[Elements, Operand]:
        """The add, minimum or maximum over axes, which are kept, and the count that each joins."""
        axes = [axis % x.ndim for axis in axes] if x.ndim else []
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        moved = np.moveaxis(x, axes, range(x.ndim - len(axes), x.ndim))
        items = moved.reshape(np.prod(shape, dtype=int), -1)

        def make(runs: Elements, shared: bool) -> Elements:
            if (runs == runs[:, :1]).all():  # such as a shared entropy, once for each row
                same = self.node(runs[:, 0], shared)
                return elements_of(same * runs.shape[1] if op == "add" else same)[:, None]
            return elements_of(self.node(runs.ravel(), shared).reduce(op, len(runs)))[:, None]

        rows = items & ROW
        if len(np.unique(rows[0][rows[0] > 0])) < 2:
            return self.itemwise(make, items).reshape(shape), items.shape[1]
        if items.shape[1] % self.rows or not rows.all():
            raise _mixing()
        by_row = np.take_along_axis(items, np.argsort(rows, 1, kind="stable"), 1)
        table = by_row.reshape(len(items), self.rows, -1).swapaxes(0, 1).reshape(self.rows, -1)
        within_rows = self.node(self.one_row(table), False).reduce(op, len(items))
        count = self.graph.count * (items.shape[1] // self.rows)
        return elements_of(within_rows.total(op)).reshape(shape), count

    def mean(self, x: Elements, axes: Sequence[int], correction: float = 0) -> Elements:
        """The sum over some axes, which are kept, divided by the count less `correction`."""
        first = x[
            tuple(slice(1 if k in axes or k - x.ndim in axes else None) for k in range(x.ndim))
        ]
        if not correction and (x == first).all():
            return np.asarray(first)
        total, count = self.reduce("add", x, axes)
        return self.map(lambda y: y / (count - correction), total)

    def matmul(self, a: Elements, b: Elements, bias: Elements | None = None) -> Elements:
        """The product of two matrices, plus a `bias` that broadcasts to it."""
        if bias is not None and (
            has_rows(b)
            or has_rows(bias)
            or bias.size not in (1, b.shape[1])
            or bias.shape[-1:] != b.shape[1:]
        ):
            return self.map(lambda x, y: x + y, self.matmul(a, b), bias)
        if has_rows(b):
            return self.written_out(a, b) if has_rows(a) else self.matmul(b.T, a.T).T
        inputs, outputs = b.shape
        weights = [self.node(x.ravel(), True) for x in (b.T, bias) if x is not None]

        def linear(x: Node) -> Node:
            if not x.shared:
                return self.graph.node("linear", (x, *weights), outputs)
            tiled = x.take(places_of(np.tile(np.arange(inputs), outputs)))
            return sum(weights[1:], (tiled * weights[0]).reduce("add", outputs))

        if not has_rows(a):
            self._require_small(np.unique(a, axis=0).size * outputs)
        return self.vectorwise(linear, a)

    def written_out(self, a: Elements, b: Elements) -> Elements:
        """A product of matrices, or of stacks of them, as element-wise products and their sums."""
        self._require_small(a.size * b.shape[-1])
        products = self.map(
            lambda x, y: x * y, a[..., None, :], b.swapaxes(-1, -2)[..., None, :, :]
        )
        return self.reduce("add", products, [-1])[0][..., 0]

    @staticmethod
    def _require_small(products: int) -> None:
        if products > _MOST_PRODUCTS:
            raise Unsupported("a large matrix product is not one of rows with weights")

    def pick(self, choices: Elements, index: Elements) -> Elements:
        """For each element of `index`, that choice along the last axis of `choices`."""

        def one(item: Elements, shared: bool) -> Node:
            x, k = self.node(item[:-1], shared), self.node(item[-1:], shared)
            if shared:
                return k.equals(self.graph.constant(range(x.features))).where(x, 0).reduce()
            return self.graph.node("pick", (x, k), 1)

        items = np.concatenate([choices, index[..., None]], -1).reshape(index.size, -1)
        picked = self.itemwise(
            lambda x, shared: np.stack([elements_of(one(y, shared)) for y in x]), items
        )
        return picked.reshape(index.shape)

    def lookup(self, table: Elements, index: Elements) -> Elements:
        """The rows of a shared table that a row value names."""
        weights, width = self.node(table.ravel(), True), table[0].size

        def row(k: Node) -> Node:
            return self.graph.node("lookup", (weights, k.spread(1, False)), width)

        if not (index & ROW).all():
            raise Unsupported("a table is indexed by a number that is the same for all rows")
        return self.vectorwise(row, index[..., None]).reshape(*index.shape, *table.shape[1:])
