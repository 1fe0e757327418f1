"""A recording as a program of the core, and its check against what torch computed."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, count, repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from fastrl._extension import core
from fastrl.compiler.fusion import fused
from fastrl.compiler.graph import SUMS, needed_by, whole
from fastrl.compiler.lowering import TENSORS, Code, Lowering, Place, instruction
from fastrl.compiler.optimizers import RATES, settings_of, state_of
from fastrl.compiler.recording import KEY, OptimizerStep, Recording, Stage

_GRADIENT = "a gradient"
_TOLERANCE = 1e-3  # of a result's norm; a wrong rule is off by far more, and rounding by far less


def signature(recording: Recording) -> tuple[Hashable, Hashable]:
    """Returns a recording's structure and its constants, by which two recordings are compared."""
    stages = recording.stages
    nodes = needed_by([x for stage in stages for x in stage.nodes()])
    at = {node: k for k, node in enumerate(nodes)}
    numbered = {id(x): k for k, x in enumerate(recording.guard.inputs.tensors)}
    tensors = [numbered.get(id(x), id(x)) for x in recording.tensors.borrowed]

    def which(x: Any) -> Hashable:
        return tensors[x.which[0]] if x.op == "tensor" else None if x.op == "constant" else x.which

    graph = tuple(
        (x.op, *map(at.get, x.read()), x.features, x.shared, x.stage, which(x)) for x in nodes
    )
    ends = tuple(
        (x.every, *map(at.get, x.nodes()), *(name for name, _ in x.reports)) for x in stages
    )
    numbers = [(x.a, x.b, x.which if x.op == "constant" else None) for x in nodes]
    settings = [(*x.counters, *(each[:2] for each in x.followers)) for x in stages]
    return (graph, ends), repr((numbers, settings))


class Program(NamedTuple):
    """Code for the block machine.

    Attributes:
        core: the program itself. Its rates are `rates_of` all groups of the optimizers, in order.
        reads: the numbers of the inputs that it reads, in order.
        reports: the names of the means that a run gives.
        outputs: the shape of one row of each output, and its dtype.
        vector: where in a machine's shared memory the flat result lies, if there is one.
        reached: where that is a gradient, whether the loss depends on each parameter.
        row_wise: whether it would give the same if its batch were cut into parts.
        written: the tensors that it assigns to, beside those that optimizers step.
        convolved: for a row, the multiply-adds of the trained convolutions in each strand that has
            any. They are those of the phase with the most.
    """

    core: core.Program
    reads: list[int]
    reports: list[str]
    outputs: list[tuple[tuple[int, ...], type]]
    vector: slice
    reached: tuple[bool, ...]
    row_wise: bool
    written: list[Tensor]
    convolved: list[float]


class Translation:
    """Makes the `program` of a recording, and can run it beside that recording."""

    def __init__(self, recording: Recording, optimizers: Sequence[Optimizer] = ()) -> None:
        stages, tensors = recording.stages, recording.tensors
        self._new = fused([x for stage in stages for x in stage.nodes()])
        self._code = code = Lowering(list(self._new.values()), len(stages))
        self._recording, self._number = recording, tensors.number
        self._groups = [(x, group) for x in optimizers for group in x.param_groups]
        self._reports = list(dict.fromkeys(name for x in stages for name, _ in x.reports))
        described = [self._stage(stage, code.phases[k]) for k, stage in enumerate(stages)]
        outputs, follows = [x for stage in stages for x in stage.outputs], recording.follows
        read = code.inputs | ({} if follows is None else {follows: 1})
        program = core.Program(
            described,
            code.sizes,
            code.constants,
            code.indices,
            tuple(tensors.borrowed),
            [read.get(k, 0) for k in range(len(recording.inputs))],
            [x.node.features for x in outputs],
            (len(self._reports), RATES * len(self._groups), code.linears),
            None if follows is None else (follows, code.lasting),
        )
        one_pass = all(sum(bool(strands) for _, strands in stage) <= 1 for stage in code.phases)
        self.program = Program(
            program,
            sorted(read),
            self._reports,
            [
                (tuple(x.shape[1:]), np.float32 if x.is_floating_point() else np.int64)
                for _, x in outputs
            ],
            next((self._span(x.vector.node) for x in stages if x.vector), slice(0)),
            recording.reached,
            one_pass and not recording.count,
            [tensors.borrowed[k] for x in stages for k, _ in (*x.assignments, *x.counters)],
            max((_convolved(x) for stage in code.phases for _, x in stage), key=sum, default=[]),
        )

    def _span(self, node: Any) -> slice:
        at = self._code.place(self._new[node]).at
        return slice(at, at + node.features)

    def _stage(self, stage: Stage, phases: list[Any]) -> core.Stage:
        place, new = self._code.place, self._new
        return core.Stage(
            stage.every,
            phases,
            [(self._span(x).start, message) for x, message in stage.requirements],
            [(self._reports.index(name), self._span(x.node).start) for name, x in stage.reports],
            [
                instruction("copy", x.features, Place(TENSORS + k, 1, 0), place(new[x]))
                for k, x in stage.assignments
            ],
            stage.counters,
            [(self._slots(step), self._span(step.max_norm).start) for step in stage.steps],
            [(x, y, self._span(tau).start) for x, y, tau in stage.followers],
        )

    def _slots(self, step: OptimizerStep) -> list[Any]:
        slots, gradients = [], dict(step.gradients)
        for rate, (optimizer, group) in zip(count(0, RATES), self._groups):
            for parameter in group["params"] if optimizer is step.optimizer else ():
                if parameter in gradients:
                    state = [
                        -1 if x is None else self._number(x)
                        for x in state_of(optimizer, group, parameter)
                    ]
                    node = gradients[parameter].node
                    settings, at = settings_of(optimizer, group), self._span(node).start
                    slots.append(
                        (self._number(parameter), state, settings, rate, at, self._strand(node))
                    )
        return slots

    def _strand(self, gradient: Any) -> int:
        node = whole(self._new[gradient])[0]
        return self._code.strands[node] if node.op in SUMS else 0

    def beside_torch(self) -> Iterator[tuple[str, Tensor, Tensor]]:
        """Runs on the recording's batch, and gives each result's name, its value and torch's."""
        machine, rows = core.Machine(self.program.core), self._recording.rows
        inputs = tuple(x if x is None else x.contiguous().numpy() for x in self._recording.inputs)
        outputs: Any = tuple(
            np.empty((rows, *shape), dtype) for shape, dtype in self.program.outputs
        )
        for k, stage in enumerate(self._recording.stages):
            machine.compute(k, inputs, rows, None, outputs, KEY)
            for node, expected in stage.outputs:
                yield "an output", torch.from_numpy(outputs[node.which]), expected
            names = [name for name, _ in stage.reports]
            for name, (node, expected) in zip(
                chain(names, repeat(_GRADIENT)), stage.results(), strict=False
            ):
                found = machine.shared[self._span(node)].copy()
                yield name, torch.from_numpy(found).view(expected.shape), expected

    def disagreement(self) -> str | None:
        """The name of a result that differs from torch's, if one does."""
        results = list(self.beside_torch())
        # A gradient that should be zero is all rounding error, on the scale of the others.
        scale = max((_norm(x) for name, _, x in results if name == _GRADIENT), default=0)
        for name, found, expected in results:
            floor = 0.01 * scale + 1e-4 if name == _GRADIENT else 0.1
            error = _norm(found.double() - expected.double())
            if error > _TOLERANCE * (_norm(expected) + floor) or not torch.equal(
                found.isfinite(), expected.isfinite()
            ):
                return name
        return None


def _convolved(strands: list[Code]) -> list[float]:
    layers = ([i for i in strand if i.opcode == "convolve_outer"] for strand in strands)
    return [sum(i.features * i.depth * i.a for i in each) for each in layers if each]


def _norm(x: Tensor) -> float:
    return float(torch.linalg.vector_norm(x.double().nan_to_num(0, 0, 0)))
