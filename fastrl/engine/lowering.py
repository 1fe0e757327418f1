"""From a graph of symbols to the instructions of csrc/engine/machine.h."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from fastrl.engine.symbols import Layer, Node

_NOWHERE = (-1, 0)
_SINKS = ("total", "output", "of_vector")


class Lowering:
    """Only what the `effects` need is kept, in the order in which it was made.

    Attributes:
        code: each stage's instructions.
        networks: the stacks of layers that instructions name by number.
        kept, features: the memory for values that outlive their stage, and for all values.
    """

    def __init__(self, nodes: list[Node], effects: list[Node]) -> None:
        self._last_reader: dict[Node, Node] = {}
        live = set(effects)
        for node in reversed(nodes):
            for x in node.inputs if node in live else ():
                live.add(x)
                self._last_reader.setdefault(x, node)
        self._at: dict[Node, int] = {}
        self.kept = 0
        for node, reader in self._last_reader.items():
            if reader.stage != node.stage:
                self._at[node], self.kept = self.kept, self.kept + node.features
        self.features = self.kept + 1
        self.networks: dict[tuple[Layer, ...], int] = {}
        self.code: defaultdict[int, list[tuple[Any, ...]]] = defaultdict(list)
        self._written: set[tuple[int, Any]] = set()

        free: defaultdict[int, list[int]] = defaultdict(list)  # by size
        for node in filter(live.__contains__, nodes):
            if node not in self._at and node in self._last_reader:
                if not free[node.features]:
                    free[node.features].append(self.features)
                    self.features += node.features
                self._at[node] = free[node.features].pop()
            self.code[node.stage] += self._instructions(node)
            for x in dict.fromkeys(node.inputs):
                if self._last_reader[x] is node and self._at[x] >= self.kept:
                    free[x.features].append(self._at[x])

    def _place(self, node: Node, offset: int = 0) -> tuple[int, int]:
        if node not in self._at or node.op in _SINKS:
            return _NOWHERE
        return self._at[node] + offset, int(node.features > 1)

    def _instructions(self, node: Node) -> Iterator[tuple[Any, ...]]:
        def copy(features: int, to: tuple[int, int], source: tuple[int, int]) -> tuple[Any, ...]:
            return "affine", 0, features, [to, source, source, _NOWHERE], 1, 0, False, False

        out, inputs = self._place(node), list(map(self._place, node.inputs))
        if node.op == "slice":
            yield copy(node.features, out, self._place(node.inputs[0], node.which))
        elif node.op == "join":
            at = 0
            for x in node.inputs:
                yield copy(x.features, self._place(node, at), self._place(x))
                at += x.features
        elif node.op == "reduce":
            yield copy(1, out, inputs[0])
            if rest := node.inputs[0].features - 1:
                places = [out, out, self._place(node.inputs[0], 1), _NOWHERE]
                yield node.which, 0, rest, places, 1, 1, False, False
        else:
            which = node.which
            adds = node.trains and (node.stage, which) in self._written
            self._written |= {(node.stage, which)} if node.trains else set()
            if node.op in ("forward", "backward"):
                which = self.networks.setdefault(which, len(self.networks))
            places = [out, *inputs, *(inputs[:1] or [_NOWHERE]) * 3][:4]
            yield node.op, which, node.features, places, node.a, node.b, node.trains, adds
