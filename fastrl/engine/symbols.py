"""Stand-ins for tensors, which record what is done to them.

A symbol is some features for each row of a batch, in one or more copies (see `repeated`). It has
the few torch operations that fastrl's own methods use; any other makes a method ineligible. It
ignores how many axes a tensor would have, which is why users' code never runs on symbols.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fastrl.engine.eligibility import IneligibleError


class Layer(NamedTuple):
    weight: int  # places among the parameters
    bias: int
    activation: str
    outputs: int


@dataclass(eq=False)
class Node:
    """`op` names an Opcode or an Operation of the core, or is slice, join or reduce."""

    op: str
    inputs: tuple["Node", ...]
    features: int
    a: float = 0.0
    b: float = 0.0
    which: Any = 0
    stage: int = 0
    tracked: bool = False  # made where autograd would have recorded it
    trains: bool = False


class Graph(TorchFunctionMode):
    """Within it, torch's functions take symbols and parameters, and give symbols."""

    def __init__(self, parameters: list[nn.Parameter]) -> None:
        super().__init__()
        self.place = {id(parameter): k for k, parameter in enumerate(parameters)}
        self._shapes = [tuple(parameter.shape) for parameter in parameters]
        self.nodes: list[Node] = []
        self.stage = 0

    def node(self, op: str, inputs: tuple[Node, ...], features: int = 0, **rest: Any) -> Node:
        features = features or max(x.features for x in inputs)
        tracked = torch.is_grad_enabled()
        self.nodes.append(Node(op, inputs, features, stage=self.stage, tracked=tracked, **rest))
        return self.nodes[-1]

    def source(self, op: str, features: int, which: int = 0) -> "Symbol":
        return Symbol(self, [self.node(op, (), features, which=which)])

    def lifted(self, value: Any) -> "Symbol":
        if isinstance(value, Symbol):
            return value
        if id(value) not in self.place or len(self._shapes[self.place[id(value)]]) != 1:
            raise IneligibleError("the update reads a tensor that is none of its parameters")
        return self.source("vector", self._shapes[self.place[id(value)]][0], self.place[id(value)])

    def layer(self, weight: Tensor, bias: Tensor | None) -> Layer:
        place = self.place[id(weight)]
        return Layer(place, self.place.get(id(bias), -1), "none", self._shapes[place][0])

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__name__
        if name == "_set_grad_enabled":
            return func(*args)
        if name == "cat":
            return args[0][0].join(*args[0][1:])
        return getattr(self.lifted(args[0]), name)(*args[1:], **(kwargs or {}))


class Symbol:
    def __init__(self, graph: Graph, copies: list[Node]) -> None:
        self.graph, self.copies = graph, copies
        self.features = copies[0].features

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> Any:
        return NotImplemented  # it only makes torch accept a symbol; the graph does the work

    def __getattr__(self, name: str) -> Any:
        raise IneligibleError(f"the update uses {name}, which has no native twin")

    def each(self, make: Callable[..., Node], *others: Any) -> "Symbol":
        symbols = [self, *map(self.graph.lifted, others)]
        count = max(len(x.copies) for x in symbols)
        columns = [x.copies * (count // len(x.copies)) for x in symbols]
        return Symbol(self.graph, [make(*nodes) for nodes in zip(*columns, strict=True)])

    def apply(self, op: str, *others: Any, features: int = 0, **rest: Any) -> "Symbol":
        return self.each(lambda *nodes: self.graph.node(op, nodes, features, **rest), *others)

    # Networks. Consecutive layers become one node, which runs them while they are in cache.

    def linear(self, weight: Tensor, bias: Tensor | None = None) -> "Symbol":
        layer = self.graph.layer(weight, bias)
        return self.each(lambda x: self._network(x, lambda layers: (*layers, layer)))

    def _network(self, x: Node, change: Callable[[tuple[Layer, ...]], tuple[Layer, ...]]) -> Node:
        layers: tuple[Layer, ...] = ()
        if self._ends_a_network(x):
            x, layers = x.inputs[0].inputs[0], x.inputs[0].which
        layers = change(layers)
        size, outputs = sum(layer.outputs for layer in layers), layers[-1].outputs
        tape = self.graph.node("forward", (x,), size, which=layers)
        return self.graph.node("slice", (tape,), outputs, which=size - outputs)

    def _ends_a_network(self, x: Node) -> bool:
        current = (x.stage, x.tracked) == (self.graph.stage, torch.is_grad_enabled())
        return x.op == "slice" and x.inputs[0].op == "forward" and current

    def _activate(self, name: str) -> "Symbol":
        x = self.copies[0]
        if not self._ends_a_network(x) or x.inputs[0].which[-1].activation != "none":
            if name != "tanh":
                raise IneligibleError(f"a {name} follows no Linear layer")
            return self.apply("tanh")
        return self.each(
            lambda x: self._network(x, lambda z: (*z[:-1], z[-1]._replace(activation=name)))
        )

    def tanh(self) -> "Symbol":
        return self._activate("tanh")

    def relu(self, inplace: bool = False) -> "Symbol":
        return self._activate("relu")

    def elu(self, alpha: float = 1.0, inplace: bool = False) -> "Symbol":
        if alpha != 1:
            raise IneligibleError(f"an ELU has alpha={alpha}")
        return self._activate("elu")

    # Arithmetic.

    def _sum(self, a: float, other: Any, b: float) -> "Symbol":
        if isinstance(other, int | float):
            return self.apply("affine", a=a, b=b * other)
        return self.apply("sum", other, a=a, b=b)

    def __add__(self, other: Any) -> "Symbol":
        return self._sum(1, other, 1)

    def __sub__(self, other: Any) -> "Symbol":
        return self._sum(1, other, -1)

    def __rsub__(self, other: Any) -> "Symbol":
        return self._sum(-1, other, 1)

    def __mul__(self, other: Any) -> "Symbol":
        number = isinstance(other, int | float)
        return self.apply("affine", a=other) if number else self.apply("product", other)

    def __neg__(self) -> "Symbol":
        return self * -1

    def __lt__(self, other: Any) -> "Symbol":
        return self.apply("less", self * 0 + other if isinstance(other, int | float) else other)

    def __invert__(self) -> "Symbol":
        return 1 - self

    __radd__ = add = __add__
    __rmul__ = mul = __mul__

    def square(self) -> "Symbol":
        return self * self

    def abs(self) -> "Symbol":
        return self.maximum(-self)

    def exp(self) -> "Symbol":
        return self.apply("exp")

    def softplus(self) -> "Symbol":
        return self.apply("softplus")

    def clamp(self, low: float, high: float) -> "Symbol":
        return self.apply("clamp", a=low, b=high)

    def minimum(self, other: Any) -> "Symbol":
        return self.apply("minimum", other)

    def maximum(self, other: Any) -> "Symbol":
        return self.apply("maximum", other)

    def masked_fill(self, mask: Any, value: float) -> "Symbol":
        return self.apply("fill", mask, a=value)

    def where(self, chosen: "Symbol", otherwise: "Symbol") -> "Symbol":
        return chosen.masked_fill(~self, 0) + otherwise.masked_fill(self, 0)

    def detach(self) -> "Symbol":
        with torch.no_grad():
            return self * 1

    # Across features, or with axis 0 across copies.

    def sum(self, dim: int, keepdim: bool = False) -> "Symbol":
        return self.apply("reduce", features=1, which="sum")

    def mean(self, dim: int) -> "Symbol":
        return self.sum(dim) * (1 / self.features)

    def amax(self, dim: int, keepdim: bool = False) -> "Symbol":
        if dim == 0:
            return reduce(Symbol.maximum, (Symbol(self.graph, [x]) for x in self.copies))
        return self.apply("reduce", features=1, which="maximum")

    def argmax(self, dim: int, keepdim: bool) -> "Symbol":
        return -(-self.apply("position")).masked_fill(self < self.amax(-1), -torch.inf).amax(-1)

    def gather(self, dim: int, index: "Symbol") -> "Symbol":
        return self.masked_fill(self.apply("position").apply("differs", index), 0).sum(-1)

    def log_softmax(self, dim: int) -> "Symbol":
        shifted = self - self.amax(-1).detach()
        return shifted - shifted.exp().sum(-1).apply("log")

    def join(self, *others: Any) -> "Symbol":
        return self.apply("join", *others, features=sum(x.features for x in (self, *others)))

    def chunk(self, count: int, dim: int) -> list["Symbol"]:
        size = self.features // count
        return [self.apply("slice", features=size, which=k * size) for k in range(count)]

    # Shapes.

    def repeat(self, copies: int, *_: int) -> "Symbol":
        return Symbol(self.graph, self.copies * copies)

    def dim(self) -> int:
        return 2

    def flatten(self, *_: int) -> "Symbol":
        return self

    view = flatten
