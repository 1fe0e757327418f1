"""The native engine runs compiled routines in the core, in place on torch's own tensors."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from fastrl._extension import core
from fastrl.buffers.replay import ReplayBuffer
from fastrl.collect.checked_rollout import Table
from fastrl.collect.steppers import Acting
from fastrl.compiler.optimizers import RATES
from fastrl.compiler.program import Program
from fastrl.engine.acting import ActingTables, NativeActing
from fastrl.engine.method import MASK_INPUTS, Kept, Minibatch, ReplayModel, Updates
from fastrl.engine.native_replay import NativeUpdates
from fastrl.engine.programs import Programs
from fastrl.engine.routine import Deferred, Descent, Gradient, Observed, Routine, Rows, Steering
from fastrl.engine.torch_engine import Engine
from fastrl.engine.torch_tables import RawImages

_USUAL_BLOCK = 100  # updates from a replay buffer


class NativeEngine(Engine):
    """The engine that runs compiled programs, on tables that are NumPy arrays.

    It lasts only as long as the model keeps its structure.
    """

    name = "native"

    def __init__(self, programs: Programs) -> None:
        super().__init__(model := programs.model)
        self.programs, self._program = programs, programs.find
        self.encoder, self._shape = model.normalizer._describe(), model.observations.feature_shape
        self._weights, self.keeps_bytes = model.parameters(), any(model.normalizer._divisors)
        self._schedulers_ask = [x for x in model.optimizers if "step" in vars(x)]
        self._snapshot: core.Snapshot | None = None

    def table(self, array: Table) -> Table:
        return array

    def zeros(self, *shape: int) -> Table:
        return np.zeros(shape, np.float32)

    def compute(
        self, function: Callable[..., Any], *inputs: Any, routine: Any = None, key: int = 0
    ) -> Any:
        if routine is None:  # it gets arrays, and needs none of torch's modes
            return function(*inputs)
        return super().compute(function, *inputs, routine=routine, key=key)

    def features(self, *parts: Observed) -> Table:
        if self.keeps_bytes:
            return RawImages(self.model.normalizer, self._raw(parts))
        table = self.encoder.encode(parts)
        return table if len(self._shape) == 1 else table.reshape(-1, *self._shape)

    def snapshot(self) -> core.Snapshot:
        if self._snapshot is None:
            states = (state for each in self.model.optimizers for state in each.state.values())
            others = (*self.model.buffers(), *(x for state in states for x in state.values()))
            tensors = (*self._weights, *filter(_is_lendable, others))
            self._snapshot = core.Snapshot(tensors, len(self._weights))
        self._snapshot.save()
        # So that a backward pass still pending on the old weights fails, as it would in torch.
        increment_version(self._weights)
        for optimizer in self._schedulers_ask:
            optimizer._opt_called = True  # type: ignore[attr-defined]
        return self._snapshot

    def rows(self, routine: Routine, rows: Rows, outputs: tuple[Table, ...]) -> None:
        tables, size, key, order = rows
        if not (program := self._program(routine, tables, size if order is None else order.size)):
            return super().rows(routine, rows, outputs)
        core.Machine(program.core).compute(0, _read(program, tables), size, order, outputs, key)
        return None

    def means(self, routine: Routine, rows: Rows) -> dict[str, float]:
        tables, size, key, order = rows
        if not (program := self._program(routine, tables, size if order is None else order.size)):
            return super().means(routine, rows)
        means = core.Machine(program.core).compute(0, _read(program, tables), size, order, (), key)
        return dict(zip(program.reports, means, strict=True))

    def descend(self, routine: Routine, rows: Rows, batch_size: int, steering: Steering) -> Descent:
        tables, size, key, order = rows
        each = size if order is None else order.shape[1]
        whole = short = self._program(routine, tables, min(batch_size, each))
        if whole and each > batch_size and each % batch_size:
            short = self._program(routine, tables, each % batch_size)
        if not whole or not short:
            return super().descend(routine, rows, batch_size, steering)
        apart, read = None if short is whole else short.core, _read(whole, tables, short)
        descent = core.Descent(whole.core, apart, read, size, order, batch_size)
        groups = self.model.groups() if steering.rate else []
        adapted = {RATES * k: group for k, (group, adaptive) in enumerate(groups) if adaptive}
        stop, rule = math.inf if steering.stop is None else steering.stop, steering.rate or (0,) * 5
        steered = (whole.reports.index("kl"), stop, rule, [*adapted]) if any(steering) else None
        means, seen, steps, stopped, rates = descent.run(self.model.rates(), key, steered)
        for place, group in adapted.items():
            group["lr"] = rates[place]
        self.programs.updates += steps
        return Descent(dict(zip(whole.reports, means, strict=True)), seen, steps, stopped)

    def measured_gradient(self, routine: Routine, rows: Rows, begun: Any = None) -> Gradient:
        if not (program := self._program(routine, rows.tables, rows.shape[1])):
            return super().measured_gradient(routine, rows)
        vector, means = _vector(core.Machine(program.core), program, 0, rows)
        return Gradient(vector, program.reached, dict(zip(program.reports, means, strict=True)))

    def apply(self, routine: Routine, gradient: Gradient, begun: Any) -> tuple[Any, Any]:
        self.programs.updates += 1
        return super().apply(routine, gradient, begun)

    def curvature(self, routine: Routine, rows: Rows) -> Callable[[Tensor], Tensor]:
        if not (program := self._program(routine, rows.tables, rows.shape[1])):
            return super().curvature(routine, rows)
        machine, direction = core.Machine(program.core), self.programs.direction(routine)
        machine.compute(0, _read(program, rows.tables), rows.size, rows.order, (), rows.key)

        def product(v: Tensor) -> Tensor:
            direction.copy_(v)
            return _vector(machine, program, 1, rows)[0]

        return product

    def acting(self, routine: Routine, tables: ActingTables) -> Acting:
        rows = tables.obs[0].shape[1]
        if not (program := self._program(routine, (tables.obs, *tables.inputs), rows)):
            return super().acting(routine, tables)
        return NativeActing(tables, self.encoder, program.core)

    def updates(
        self, routine: Routine, acting: Routine | None, replay: ReplayBuffer, kept: Kept | None
    ) -> Updates:
        model = self.model
        assert isinstance(model, ReplayModel)
        inputs = seen = None  # the usual ones are absent
        if replay._masked:
            absent = set(routine.unusual) - set(MASK_INPUTS)
            inputs = [None if k in absent else True for k in range(len(Minibatch._fields))]
            seen = [True]
        update = self._program(routine, inputs, model.config.batch_size)
        explore = self._program(acting, seen, replay._envs) if acting else None
        if not update or (acting and not explore):
            return super().updates(routine, acting, replay, kept)
        self.programs.updates += _USUAL_BLOCK
        model.audit.saw_whole_update = True
        return NativeUpdates(model, self.encoder, update, explore, replay, kept)


def _read(
    program: Program, tables: tuple[Table, ...], other: Program | None = None
) -> tuple[Table, ...]:
    """Returns the tables, with any deferred ones that the program reads made. Those are last."""
    reads = (
        program.reads
        if other is None or other is program
        else sorted({*program.reads, *other.reads})
    )
    if not reads or type(tables[reads[-1]]) is np.ndarray:
        return tables
    return tuple(
        x.table(k) if k in reads and isinstance(x, Deferred) else x for k, x in enumerate(tables)
    )


def _is_lendable(x: object) -> bool:
    dense = isinstance(x, Tensor) and x.layout == torch.strided and x.is_cpu and x.is_contiguous()
    return dense and x.dtype in (torch.float32, torch.int64)  # type: ignore[attr-defined]


def _vector(
    machine: core.Machine, program: Program, stage: int, rows: Rows
) -> tuple[Tensor, list[float]]:
    means = machine.compute(stage, _read(program, rows.tables), rows.size, rows.order, (), rows.key)
    return torch.from_numpy(np.array(machine.shared[program.vector])), means
