"""Gives a graph's values their memory, and writes the instructions of csrc/cpu/instructions.h."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import groupby
from typing import NamedTuple, TypeAlias

import numpy as np

from fastrl.compiler.graph import CARRIES, NOT_MAPS, SUMS, Node, needed_by, positions, whole
from fastrl.compiler.loops import Loop
from fastrl.compiler.schedule import operands, schedule

_ABSENT, _SCRATCH, _KEPT, _RECORDS, _SUMS, _SHARED, TENSORS = range(-1, 6)
_BLOCK_ROWS, _CACHE_LINE = 64, 16


class Place(NamedTuple):
    memory: int
    step: int  # from one feature to the next; 0 broadcasts the first
    at: int


class Instruction(NamedTuple):
    opcode: str
    operation: str
    activation: str
    which: int
    features: int
    depth: int
    a: float
    b: float
    places: list[Place]  # out, x, y, z and w


Code: TypeAlias = list[Instruction]
_NONE = Place(_ABSENT, 0, 0)


def instruction(
    opcode: str, features: int, *places: Place, depth: int = 1, which: int = 0
) -> Instruction:
    """Makes an instruction, in which the operands that it doesn't use repeat its last."""
    return Instruction(
        opcode, "add", "", which, features, depth, 0, 0, [*places, *places[-1:] * 4][:5]
    )


def _stored(node: Node) -> int:
    """Returns the number of features that a node has in memory, where a norm keeps one more."""
    converted = node.op in ("to_records", "from_records")
    return node.features + (node.op == "normalize" or (converted and bool(node.b)))


def _is_tiled(node: Node, whole_only: bool = True) -> bool:
    """Whether an assembled node's parts are slices that don't overlap, and cover all of it."""
    counts = np.zeros(node.features, np.int64)
    for places in node.which:
        np.add.at(counts, positions(places), 1)
    slices = all(isinstance(x, range) for x in node.which)
    return bool(slices and counts.max() <= 1 and (counts.all() or not whole_only))


def _recorded(nodes: list[Node]) -> list[Node]:
    """The values in records, of these nodes and of their loops."""
    within = (x for node in nodes if node.op == "loop" for x in node.which.recorded)
    return [*(x for x in nodes if x.op == "to_records"), *within]


class Lowering:
    """The code that computes some results.

    Attributes:
        phases: for each stage, each phase's shared code and its strands.
        sizes: of the scratch, kept, record, sums and shared memories.
        lasting: whether any row value is read in a later phase.
        inputs: the features of each input that the code reads, by its number.
        constants, indices: the tables that the code reads.
        strands: for each sum over rows, the number of the strand that takes it.
        linears: how many linear layers there are.
    """

    def __init__(self, results: Collection[Node], stages: int) -> None:
        scheduled, kept, self.lasting = schedule(results, stages)
        self._at: dict[Node, tuple[int, int]] = {}
        nodes = [x for x in needed_by(results) if whole(x)[0] is x]
        loops = (x.which for x in nodes if x.op == "loop")
        self._by_row = {*_recorded(nodes), *(x for y in loops for x in y.body)}  # not in blocks
        # Unless records last, each strand's take the same memory, which then stays in the cache.
        strands = [x for stage in scheduled for phase in stage for x in phase.strands]
        apart = [nodes] if self.lasting else strands
        record = max((self._lay_out(_recorded(x), _RECORDS, 0) for x in apart), default=0)
        record |= _CACHE_LINE * bool(record)  # an odd number of lines spreads rows over the cache
        self._kept = self._lay_out(kept, _KEPT, 0)
        sums = self._lay_out([x for x in nodes if x.op in SUMS], _SHARED, 0)
        self.constants: list[float] = []
        for node in nodes:
            if node.op == "tensor":
                self._at[node] = TENSORS + node.which[0], 0
            elif node.op in ("count", "constant"):
                self._at[node] = _SHARED, sums + (node.op == "constant") * (1 + len(self.constants))
                self.constants += np.frombuffer(node.which or b"", np.float32).tolist()
        first = sums + (len(self.constants) // _CACHE_LINE + 1) * _CACHE_LINE
        shared = self._lay_out([x for x in nodes if x.shared and x not in self._at], _SHARED, first)
        self.indices: list[int] = []
        self._patches: dict[bytes, int] = {}  # where they begin among the indices
        self.strands: dict[Node, int] = {}
        self.inputs: dict[int, int] = {}
        self._scratch = self.linears = 0
        self.phases = [
            [
                (
                    [i for x in phase.shared for i in self._instructions(x)],
                    [self._strand(k, x) for k, x in enumerate(phase.strands)],
                )
                for phase in stage
            ]
            for stage in scheduled
        ]
        self.sizes = self._scratch, self._kept, record, sums, shared

    def _room(self, node: Node) -> int:
        """Returns the floats that a node takes: for a block, or else for one row."""
        if node.shared or node in self._by_row:
            return -(-_stored(node) // _CACHE_LINE) * _CACHE_LINE
        return _stored(node) * _BLOCK_ROWS

    def _lay_out(self, nodes: list[Node], memory: int, at: int) -> int:
        for node in nodes:
            self._at[node], at = (memory, at), at + self._room(node)
        return at

    def place(self, node: Node, offset: int = 0) -> Place:
        parent, first = whole(node)
        memory, at = self._at[parent]
        step = 1 if node.shared or parent in self._by_row else _BLOCK_ROWS
        return Place(memory, step * (node.features > 1), at + step * (first + offset))

    def _strand(self, number: int, nodes: list[Node]) -> Code:
        self.strands |= {x: number for x in nodes if x.op in SUMS}
        code: Code = []
        for loops, run in groupby(nodes, lambda x: x.op == "loop"):
            if loops:
                code += [i for x in run for i in self._loop(x.which)]
            else:
                own, used = self._straight(list(run))
                code, self._scratch = code + own, max(self._scratch, used)
        return code

    def _loop(self, loop: Loop) -> Code:
        """Returns the code of a loop.

        The parts of an assembled record are computed in their places, where they can be.
        """
        for node in (x for x in loop.recorded if x.op == "assemble" and _is_tiled(x)):
            for part, places in zip(node.inputs, node.which, strict=True):
                aligned = not (places.start % _CACHE_LINE or part.features % _CACHE_LINE)
                if aligned and part in loop.body and part.op not in NOT_MAPS:
                    self._at.setdefault(part, (_RECORDS, self._at[node][1] + places.start))
        body, used = self._straight(loop.body)
        self._scratch = max(self._scratch, (used := used or _CACHE_LINE) * _BLOCK_ROWS)
        head = instruction("loop", len(body), Place(_SCRATCH, 0, 0), depth=used)
        return [head._replace(a=loop.backwards), *body]

    def _straight(self, nodes: list[Node]) -> tuple[Code, int]:
        """Returns the code of nodes with no loop, and the scratch memory that it uses.

        A value's scratch is free again after its last reader.
        """
        last_reader = {x: node for node in nodes for x in operands(node)}
        free: defaultdict[int, list[int]] = defaultdict(list)  # by size
        code: Code = []
        used = 0

        def release(values: list[Node]) -> None:
            for x in values:
                free[self._room(x)].append(self._at[x][1])

        for node in nodes:
            read = dict.fromkeys(x for x in operands(node) if x.op != "loop")
            ending = [x for x in read if last_reader[x] is node and self._at[x][0] == _SCRATCH]
            # An element-wise result may overwrite an operand, unless that is also read as a slice.
            in_place = node.op not in NOT_MAPS and all(whole(x)[0] is x for x in node.inputs)
            early = [x for x in ending if in_place and x.features == node.features]
            release(early)
            if node.op != "output" and self._at.get(node, (_SCRATCH,))[0] == _SCRATCH:
                if not free[room := self._room(node)]:
                    free[room].append(used)
                    used += room
                self._at[node] = _SCRATCH, free[room].pop()
            code += self._instructions(node)
            release([x for x in ending if x not in early])
        return code, used

    def _indexed(
        self, opcode: str, places: bytes | range, depth: int, *operands: Place
    ) -> Instruction:
        first = len(self.indices)
        self.indices += positions(places)
        return instruction(opcode, len(self.indices) - first, *operands, depth=depth, which=first)

    def _convolution(self, node: Node, made: Instruction) -> Instruction:
        patches, (x, y, *bias) = node.which, node.inputs
        if patches.features not in self._patches:
            self._patches[patches.features] = len(self.indices)
            self.indices += positions(patches.features)
        forward = node.op == "convolve"
        read = x if forward else y if node.op in SUMS else node
        made.places[3] = made.places[3] if bias else _NONE
        return made._replace(
            activation=patches.activation,
            which=self._patches[patches.features],
            features=(node if forward else x).features // patches.positions,
            depth=patches.depth,
            a=patches.positions,
            b=read.features,
        )

    def _assembled(self, node: Node) -> Iterator[Instruction]:
        tiles = _is_tiled(node, whole_only=False)
        if not _is_tiled(node):
            yield instruction("fill", node.features, self.place(node))
        for part, places in zip(node.inputs, node.which, strict=True):
            if not tiles:
                yield self._indexed(
                    "put", places, node.features, self.place(node), self.place(part)
                )
            elif (to := self.place(node, places.start)) != self.place(part):
                yield instruction("copy", part.features, to, self.place(part))

    def _instructions(self, node: Node) -> Iterator[Instruction]:
        op, features = node.op, node.features
        inputs = [self.place(x) for x in ([node.which] if op == "from_records" else node.read())]
        if op == "assemble":
            yield from self._assembled(node)
            return
        out = inputs[0] if op == "output" else self.place(node)
        out = out._replace(memory=_SUMS) if op in SUMS else out
        depth = node.inputs[0].features if inputs else 1
        made = instruction(op, features, out, *inputs)._replace(a=node.a, b=node.b)
        match op:
            case "spread":
                made = made._replace(opcode="map", operation="affine", a=1)
            case "take":
                made = self._indexed(op, node.which, depth, out, *inputs)
            case "input" | "output" | "noise":
                made = made._replace(which=node.which, depth=int(node.b) or 1)
                self.inputs |= {node.which: features} if op == "input" else {}
            case "to_records" | "from_records":
                made = made._replace(features=_stored(node))
            case "pack":
                made = made._replace(features=node.which, depth=depth // node.which)
                made.places[2] = inputs[1] if inputs[1:] else _NONE
            case "product":
                made = made._replace(depth=depth)
                made.places[4] = inputs.pop() if node.a else _NONE
                made.places[3] = inputs[2] if inputs[2:] else _NONE
            case _ if op in CARRIES:
                made = made._replace(opcode="carry")
            case "reduce" | "argmax":
                made = made._replace(operation=node.which or "add", depth=depth // features)
            case "total":
                made = made._replace(operation=node.which)
            case "cumsum":
                made = made._replace(features=1, depth=depth)
            case "pick":
                made = made._replace(depth=depth)
            case "lookup":
                made = made._replace(depth=depth // features)
            case "outer" | "scatter":
                made = made._replace(features=depth, depth=features // depth)
            case "linear" | "linear_onto" | "transposed":
                made = made._replace(activation=node.which or "", depth=depth, which=self.linears)
                if op == "linear":
                    made.places[3] = inputs[2] if inputs[2:] else _NONE
                    self.linears += 1
                elif not node.which:  # the slope's operand is read even where there is no slope
                    made.places[4] = out
            case "convolve" | "convolve_transposed" | "convolve_outer":
                made = self._convolution(node, made)
            case _ if op not in NOT_MAPS:
                made = made._replace(opcode="map", operation=op)
        yield made
