"""The compiler's graph, whose operations are those of csrc/cpu/instructions.h."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, Union

import numpy as np
from numpy.typing import NDArray

from fastrl.compiler.unsupported import Unsupported

Operand: TypeAlias = Union["Node", float]
Places: TypeAlias = range | bytes  # numbers of features; as bytes they are int32

MOST_NODES = 30_000
SUMS = ("total", "outer", "convolve_outer", "scatter")  # from row values to a shared one
STEPWISE = ("stop", "less", "less_equal", "equal", "floor", "round", "argmax")  # no gradient
CARRIES = ("previous", "next")  # their `source` in that row of the sequence, or else their input
NOT_MAPS = frozenset(
    "assemble take input output noise reduce argmax total cumsum pick place lookup outer scatter "
    "linear linear_onto transposed normalize normalize_slope previous next loop pack product "
    "to_records from_records convolve convolve_transposed convolve_outer".split()
)


class Patches(NamedTuple):
    """The features that a convolution reads: `depth` for each position, as int32. -1 is padding."""

    features: bytes
    depth: int
    activation: str = ""

    @property
    def positions(self) -> int:
        return len(self.features) // (4 * self.depth)


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """Some features of each row of a batch or, if `shared`, one vector for the whole batch.

    Element-wise operations broadcast a single feature, and a shared value.
    """

    graph: "Graph"
    number: int
    op: str
    inputs: tuple["Node", ...]
    features: int
    shared: bool
    which: Any
    a: float
    b: float
    stage: int
    tracked: bool  # autograd would give it a gradient
    source: "Node | None" = None  # of a carry; it alone may be a later node

    def read(self) -> tuple["Node", ...]:
        return (*self.inputs, self.source) if self.source else self.inputs

    @property
    def scalar(self) -> float | None:
        """The node's value, if it is a single constant number."""
        if self.op != "constant" or self.features > 1:
            return None
        return float(np.frombuffer(self.which, np.float32)[0])

    def apply(self, op: str, *others: Operand, a: float = 0.0, b: float = 0.0) -> "Node":
        return self.graph.node(op, (self, *map(self.graph.lifted, others)), a=a, b=b)

    def _as_multiple(self) -> tuple["Node", float]:
        plain = self.op == "affine" and self.b == 0 and self.stage == self.graph.stage
        return (self.inputs[0], self.a) if plain else (self, 1.0)

    def _affine(self, a: float, b: float) -> "Node":
        x, factor = self._as_multiple()
        return x if (a * factor, b) == (1, 0) else x.apply("affine", a=a * factor, b=b)

    def _sum(self, other: Operand, sign: float) -> "Node":
        other = self.graph.lifted(other)
        if (number := other.scalar) is not None:
            return self._affine(1, sign * number)
        if (number := self.scalar) is not None:
            return other._affine(sign, number)
        (x, a), (y, b) = self._as_multiple(), other._as_multiple()
        if x is y:  # a fused multiply-add would round only one of the two products
            return self.apply("add", other, a=1, b=sign)
        return x.apply("add", y, a=a, b=sign * b)

    def __add__(self, other: Operand) -> "Node":
        return self._sum(other, 1)

    def __sub__(self, other: Operand) -> "Node":
        return self._sum(other, -1)

    def __rsub__(self, other: float) -> "Node":
        return self._affine(-1, other)

    def __neg__(self) -> "Node":
        return self._affine(-1, 0)

    def __mul__(self, other: Operand) -> "Node":
        other = self.graph.lifted(other)
        for x, number in ((self, other.scalar), (other, self.scalar)):
            if number is not None:
                return x._affine(number, 0)
        return self.apply("mul", other)

    def __truediv__(self, other: Operand) -> "Node":
        number = self.graph.lifted(other).scalar
        exact = number is not None and abs(math.frexp(number)[0]) == 0.5
        return self * (1 / number) if number and exact else self.apply("div", other)

    def __rtruediv__(self, other: float) -> "Node":
        return self.graph.lifted(other).apply("div", self)

    def __lt__(self, other: Operand) -> "Node":
        return self.apply("less", other)

    def __le__(self, other: Operand) -> "Node":
        return self.apply("less_equal", other)

    def __gt__(self, other: Operand) -> "Node":
        return self.graph.lifted(other) < self

    def __ge__(self, other: Operand) -> "Node":
        return self.graph.lifted(other) <= self

    __radd__, __rmul__ = __add__, __mul__

    def equals(self, other: Operand) -> "Node":
        return self.apply("equal", other)

    def where(self, chosen: Operand, otherwise: Operand) -> "Node":
        """Returns `chosen` where this node is nonzero, and `otherwise` elsewhere."""
        if (truth := self.scalar) is not None:
            return self.graph.lifted(chosen if truth else otherwise)
        return self.apply("where", chosen, otherwise)

    def stop(self) -> "Node":
        """The same value, with no gradient."""
        return self.apply("stop") if self.tracked else self

    def spread(self, features: int, shared: bool) -> "Node":
        """The value broadcast in memory."""
        if (features, shared) == (self.features, self.shared):
            return self
        return self.graph.node("spread", (self,), features, shared)

    def take(self, places: Places) -> "Node":
        if places == range(self.features):
            return self
        return self.graph.node("take", (self,), len(positions(places)), which=places)

    def reduce(self, op: str = "add", groups: int = 1) -> "Node":
        """Each of `groups` equal runs of features, combined by add, minimum or maximum."""
        if groups == self.features:
            return self
        return self.graph.node("reduce", (self,), groups, which=op)

    def total(self, op: str = "add") -> "Node":
        """Each feature of a row value, combined over the rows."""
        return self.graph.node("total", (self,), shared=True, which=op)


class Graph:
    """Nodes in an order that could compute them, none of which is made twice.

    Attributes:
        stage: of the nodes that are made now. Between stages, optimizers step.
        outdated: nodes that stand for what a tensor held before such a step.
    """

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.stage = 0
        self.outdated: set[Node] = set()
        self._known: dict[Hashable, Node] = {}
        self._carries = 0
        self.count = self.node("count", (), 1, True)  # of the batch's rows

    def node(
        self,
        op: str,
        inputs: tuple[Node, ...],
        features: int = 0,
        shared: bool | None = None,
        *,
        which: Hashable = None,
        a: float = 0.0,
        b: float = 0.0,
    ) -> Node:
        """Returns the node of an operation. `features` and `shared` default to its inputs'."""
        if self.outdated and not self.outdated.isdisjoint(inputs):
            raise Unsupported("a weight is read as it was before an optimizer's step")
        features = features or max([x.features for x in inputs])
        shared = all(x.shared for x in inputs) if shared is None else shared
        key = op, inputs, features, shared, which, a, b
        if (node := self._known.get(key)) is None:
            if len(self.nodes) >= MOST_NODES:
                raise Unsupported(f"it takes over {MOST_NODES:,} instructions")
            tracked = op not in STEPWISE and any(x.tracked for x in inputs)
            node = Node(self, len(self.nodes), *key, self.stage, tracked)
            self.nodes.append(node)
            self._known[key] = node
        return node

    def carry(self, op: str, first: Operand, features: int) -> Node:
        """A new one of CARRIES, whose `source` is yet to be set."""
        self._carries += 1
        node = self.node(op, (self.lifted(first),), features, False, which=self._carries)
        node.tracked = True
        return node

    def outdate(self, tensor: Node) -> None:
        self.outdated.add(tensor)
        self.outdated.update(x for x in self.nodes if x.op == "take" and x.inputs[0] is tensor)

    def constant(self, values: Any) -> Node:
        with np.errstate(over="ignore"):
            numbers = np.asarray(values, np.float32)
        return self.node("constant", (), numbers.size, True, which=numbers.tobytes())

    def lifted(self, value: Operand) -> Node:
        return value if isinstance(value, Node) else self.constant(value)

    def assemble(self, parts: Sequence[tuple[Node, Places]], features: int, shared: bool) -> Node:
        """Zeros, to which each part is added at its places."""
        if len(parts) == 1 and parts[0][1] == range(features):
            return parts[0][0].spread(features, shared)
        inputs = tuple(x.spread(len(positions(places)), shared) for x, places in parts)
        return self.node("assemble", inputs, features, shared, which=tuple(x for _, x in parts))


def places_of(numbers: NDArray[Any]) -> Places:
    first, count = int(numbers[0]), len(numbers)
    if numbers[-1] == first + count - 1 and (count < 3 or (numbers[1:] > numbers[:-1]).all()):
        return range(first, first + count)
    return numbers.astype(np.int32).tobytes()


def positions(places: Places) -> Sequence[int]:
    return places if isinstance(places, range) else memoryview(places).cast("i")


def needed_by(results: Iterable[Node]) -> list[Node]:
    """The results and all that they are computed from, in the graph's order."""
    found, waiting = set(results), list(results)
    while waiting:
        for x in waiting.pop().read():
            if x not in found:
                found.add(x)
                waiting.append(x)
    return sorted(found, key=lambda x: x.number)


def dependents(
    roots: Iterable[Node], nodes: Sequence[Node], read: Callable[[Node], Iterable[Node]] = Node.read
) -> set[Node]:
    """The roots, and those of the nodes that are computed from them through what they `read`."""
    found, carries = set(roots), [x for x in nodes if x.source]
    while True:
        for node in nodes:
            if not found.isdisjoint(read(node)):
                found.add(node)
        if all(x in found or x.source not in found for x in carries):
            return found


def whole(node: Node) -> tuple[Node, int]:
    """The node whose memory holds this one, which may be a slice of it, and from which feature."""
    if node.op == "take" and isinstance(node.which, range):
        parent, first = whole(node.inputs[0])
        return parent, first + node.which.start
    return node, 0
