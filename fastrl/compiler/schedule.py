"""Sorts a graph's nodes into the phases and strands of csrc/machine/program.h."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import groupby
from typing import NamedTuple

from fastrl.compiler.graph import SUMS, Node, needed_by, whole

_PRODUCTS = ("linear", "linear_onto", "transposed", "outer", "convolve", "convolve_outer", "loop")
_GIVEN = ("tensor", "constant", "count")  # in memory from the start
_READ_ANEW = ("input", "from_records")  # by all code that needs them
_ENDS = (*SUMS, "output", "to_records")


class Phase(NamedTuple):
    shared: list[Node]
    strands: list[list[Node]]


class Schedule(NamedTuple):
    phases: list[list[Phase]]  # of each stage
    kept: list[Node]  # the values in blocks that are read in a later phase, or after a loop
    lasting: bool  # whether any row value is read in a later phase


def operands(node: Node) -> list[Node]:
    return [whole(x)[0] for x in node.inputs]


def _sources(node: Node) -> list[Node]:
    """Returns a node's operands, with a loop in place of what is read from its records."""
    return [x.inputs[0] if x.op == "from_records" else x for x in operands(node)]


def schedule(results: Collection[Node], stages: int) -> Schedule:
    placed = (x for x in needed_by(results) if x.op not in (*_GIVEN, *_READ_ANEW))
    nodes = [x for x in placed if whole(x)[0] is x]
    phase_of: dict[Node, tuple[int, int]] = {}
    loops_before: dict[Node, int] = {}  # within its phase
    members = defaultdict(list)
    for node in nodes:
        earlier = [x for x in _sources(node) if x in phase_of and x.stage == node.stage]
        depth = max((phase_of[x][1] + (x.op in SUMS) for x in earlier), default=0)
        phase_of[node] = node.stage, depth
        loops_before[node] = max(
            (loops_before[x] + (x.op == "loop") for x in earlier if phase_of[x][1] == depth),
            default=0,
        )
        members[node.stage, depth].append(node)
    reads = [(x, y) for y in nodes for x in _sources(y) if x in phase_of and not x.shared]
    kept = {
        x: None
        for x, y in reads
        if (phase_of[x], loops_before[x]) != (phase_of[y], loops_before[y])
        if x.op not in ("loop", "to_records")
    }
    phases: list[list[Phase]] = [[] for _ in range(stages)]
    for (stage, _), own in sorted(members.items()):
        on_rows = [x for x in own if not x.shared or x.op in SUMS]
        strands = [_in_order(strand, loops_before, kept) for strand in _strands(on_rows)]
        phases[stage].append(Phase([x for x in own if x.shared and x.op not in SUMS], strands))
    return Schedule(phases, list(kept), any(phase_of[x] != phase_of[y] for x, y in reads))


def _strands(nodes: list[Node]) -> list[list[Node]]:
    """Returns the groups of nodes that have no row value in common.

    Those with no product join the first.
    """
    parent = {x: x for x in nodes}

    def leader(x: Node) -> Node:
        while parent[x] is not x:
            parent[x] = parent[parent[x]]
            x = parent[x]
        return x

    for node in nodes:
        for x in _sources(node):
            if x in parent:
                parent[leader(x)] = leader(node)
    heavy = list(dict.fromkeys(leader(x) for x in nodes if x.op in _PRODUCTS))
    strands: list[list[Node]] = [[] for _ in heavy or nodes[:1]]
    for node in nodes:
        strands[heavy.index(leader(node)) if leader(node) in heavy else 0].append(node)
    return strands


def _in_order(
    strand: list[Node], loops_before: Mapping[Node, int], kept: Collection[Node]
) -> list[Node]:
    """Orders a strand's nodes as code on blocks and loops, in turn."""
    ordered: list[Node] = []
    for _, group in groupby(sorted(strand, key=loops_before.__getitem__), loops_before.get):
        own = list(group)
        ordered += _depth_first(own, kept) + [x for x in own if x.op == "loop"]
    return ordered


def _depth_first(strand: list[Node], kept: Collection[Node]) -> list[Node]:
    """Orders nodes so that each value is used soon after it is made, with the inputs they read."""
    own = set(strand)
    ordered: dict[Node, None] = {}
    waiting = [x for x in reversed(strand) if x.op in _ENDS or x in kept]
    while waiting:
        unmade = (x for x in operands(waiting[-1]) if x not in ordered)
        needed = [x for x in unmade if x in own or x.op in _READ_ANEW]
        if needed:
            waiting.append(max(needed, key=lambda x: (x.op not in _READ_ANEW, -x.number)))
        else:
            ordered[waiting.pop()] = None
    return list(ordered)
