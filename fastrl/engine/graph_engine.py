"""The graph engine runs each routine as one launch, and keeps its results on the device."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from fastrl._extension import core
from fastrl.buffers.replay import ReplayBuffer
from fastrl.collect.checked_rollout import Table
from fastrl.compiler.tape import undone_unless
from fastrl.engine.device_steps import DeviceSteps, Fixed
from fastrl.engine.gradients import add_gradients, flat_gradient, flattened, parted
from fastrl.engine.graph_replay import Conditions, GraphUpdates
from fastrl.engine.graphs import Graphs
from fastrl.engine.measures import Measured, averaged, weighted
from fastrl.engine.method import Kept, Updates
from fastrl.engine.routine import Deferred, Descent, Gradient, Routine, Rows, Steering
from fastrl.engine.torch_engine import Engine
from fastrl.engine.torch_steps import Snapshot, TorchSnapshot
from fastrl.engine.torch_tables import Batches, minibatches


class GraphEngine(Engine):
    """An engine whose numbers are tensors with no axes, and whose checks wait for `read`."""

    name, defers = "graph", True

    @torch.inference_mode(False)
    def __init__(self, graphs: Graphs) -> None:
        super().__init__(graphs.model)
        self.graphs, self.stepping = graphs, DeviceSteps(graphs.model)
        self._checks: list[tuple[Tensor, Callable[[], object]]] = []
        self._snapshot: _Snapshot | None = None
        self.conditions = Conditions(graphs.model, self.stepping)

    def check(self, holds: Any, otherwise: Callable[[], object]) -> None:
        if isinstance(holds, Tensor):
            self._checks.append((holds, otherwise))
        else:
            super().check(holds, otherwise)

    @property
    def unread(self) -> bool:
        """Whether any checks are waiting for the next `read`."""
        return bool(self._checks)

    def read(self, *tables: dict[Any, Any]) -> tuple[dict[Any, Any], ...]:
        for holds, message in self.graphs.take_checks():
            self.require(holds, message, ValueError)
        checks, self._checks = self._checks, []
        flags = {k: holds for k, (holds, _) in enumerate(checks)}
        weights = {"finite": self._snapshot.flag()} if self._snapshot else {}
        flags, weights, rates, *found = super().read(
            flags, weights, self.stepping.adapted_rates(), *tables
        )
        if self._snapshot:
            self._snapshot.was_finite = bool(weights["finite"])
        for holds, (_, otherwise) in zip(flags.values(), checks, strict=True):
            super().check(holds, otherwise)
        self.stepping.take_rates(rates)
        return tuple(found)

    def snapshot(self) -> Snapshot:
        self.stepping.begin_update()
        self._snapshot = _Snapshot(self)
        increment_version(self.model.parameters())
        for optimizer in self.model.optimizers:
            optimizer._opt_called = True  # type: ignore[attr-defined]
        return self._snapshot

    def end_update(self) -> None:
        """Forgets the snapshot, and any checks of an update that has failed."""
        self._checks, self._snapshot = [], None
        self.graphs.take_checks()

    def compute(
        self, function: Callable[..., Any], *inputs: Any, routine: Any = None, key: int = 0
    ) -> Any:
        found = self.graphs.run(routine, function, inputs, key)
        if found is None:
            return super().compute(function, *inputs, routine=routine, key=key)
        return found

    def _placed(self, rows: Rows) -> tuple[tuple[Any, ...], Any]:
        """The tables and the flat order, on the device."""

        def placed(k: int, x: Any) -> Any:
            if isinstance(x, Deferred):
                return x.table(k)
            if isinstance(x, tuple):
                return (placed(k, x[0]),)
            return self.table(x) if isinstance(x, np.ndarray) else x

        order = None if rows.order is None else placed(0, rows.order).reshape(-1)
        return tuple(placed(k, x) for k, x in enumerate(rows.tables)), order

    def _run(self, routine: Routine, function: Callable[..., Any], rows: Rows, *others: Any) -> Any:
        inputs = routine, rows.size, *self._placed(rows), *others
        return self.graphs.run(routine, function, inputs, rows.key)

    def _chunks(
        self, routine: Routine, size: int, tables: tuple[Any, ...], order: Tensor | None
    ) -> Iterator[tuple[float, Mapping[str, Tensor]]]:
        """Each chunk's share of the rows, and the routine's results for it."""
        batches = Batches(self.model, Rows(tables, size, 0, order))
        for _, share, inputs in batches.chunks(batches.positions):
            yield share, self.model.call(routine, *inputs)

    def rows(self, routine: Routine, rows: Rows, outputs: tuple[Table, ...]) -> None:
        if (results := self._run(routine, self._rows, rows)) is None:
            return super().rows(routine, rows, outputs)
        for table, result in zip(outputs, results, strict=False):
            if table is not None:
                torch.as_tensor(table).copy_(result.reshape(table.shape))
        if isinstance(outputs[0], np.ndarray):  # the host has waited already
            for holds, message in self.graphs.take_checks():
                self.require(bool(holds), message, ValueError)
        return None

    @torch.no_grad()
    def _rows(self, routine: Routine, *rows: Any) -> list[Tensor]:
        chunks = (results.values() for _, results in self._chunks(routine, *rows))
        return [torch.cat(parts) if parts[1:] else parts[0] for parts in zip(*chunks, strict=True)]

    def means(self, routine: Routine, rows: Rows) -> dict[str, Any]:
        found = self._run(routine, self._means, rows)
        return super().means(routine, rows) if found is None else _by_name(found)

    @torch.no_grad()
    def _means(self, routine: Routine, *rows: Any) -> Measured:
        return _total([_means_of(*chunk) for chunk in self._chunks(routine, *rows)])

    @torch.enable_grad()
    def _backward(
        self, routine: Routine, fixed: Fixed | None, *rows: Any
    ) -> tuple[dict[Tensor, Tensor], Measured]:
        """The gradient of each weight that the loss reaches, and the results' means."""
        trained, gradients, means = routine.parameters(), dict[Tensor, Tensor](), []
        # What follows a stop still runs, and must leave no trace in a buffer that it writes.
        with undone_unless(~self.stepping.stopped) if fixed and fixed.stops else nullcontext():
            for share, results in self._chunks(routine, *rows):
                means.append(_means_of(share, results))
                with torch._C.DisableTorchFunction():
                    self.model.audit.see(results["loss"], trained)
                add_gradients(gradients, results["loss"].mean() * share, trained)
        return gradients, _total(means)

    def descend(self, routine: Routine, rows: Rows, batch_size: int, steering: Steering) -> Descent:
        (tables, order), spans = self._placed(rows), list(minibatches(rows.shape, batch_size))
        order = torch.arange(rows.size, device=self.model.device) if order is None else order
        fixed, totals = self.begin_descent(steering), list[Measured]()
        for step, span in enumerate(spans):
            own = tuple((x[0][span],) if isinstance(x, tuple) else x for x in tables)
            inputs = routine, fixed, rows.size, own, order[span]
            found = self.graphs.run(routine, self._descend, inputs, core.subkey(rows.key, step))
            if found is not None:
                totals.append(found)
            elif not self.read({0: self.stepping.stopped})[0][0]:  # which takes the rates too
                return self._descend_from(step, routine, rows, batch_size, steering)
        means, seen, steps = averaged(totals)
        if steering.stop is None:
            return Descent(means, len(order), len(spans), False)
        return Descent(means, seen, steps.long(), self.stepping.stopped.clone())

    def begin_descent(self, steering: Steering) -> Any:
        return self.stepping.begin_descent(steering)

    def _descend(self, routine: Routine, fixed: Fixed, *rows: Any) -> Measured:
        gradients, measured = self._backward(routine, fixed, *rows)
        counts, going = self.stepping.steered(gradients, _by_name(measured).get("kl"), fixed)
        return weighted(measured, counts * len(rows[-1]), going)

    def apply(self, routine: Routine, gradient: Gradient, begun: Any) -> tuple[Any, Any]:
        inputs = routine, gradient.vector, gradient.reached, gradient.means.get("kl"), begun
        return self.compute(self._apply, *inputs, routine=routine)  # type: ignore[no-any-return]

    def _apply(self, routine: Routine, vector: Tensor, reached: Any, kl: Any, fixed: Fixed) -> Any:
        return self.stepping.steered(parted(vector, routine.parameters(), reached), kl, fixed)

    def measured_gradient(self, routine: Routine, rows: Rows, begun: Any = None) -> Gradient:
        if (found := self._run(routine, self._gradient, rows, begun)) is None:
            return super().measured_gradient(routine, rows)
        ((reached, vector),) = found[0].items()
        return Gradient(vector, reached, _by_name(found[1]))

    def _gradient(self, routine: Routine, size: int, tables: Any, order: Any, fixed: Any) -> Any:
        """Returns the flat gradient, keyed by flags of the weights it reaches, and the means.

        The flags are a key because a graph's results can only be tensors.
        """
        found, measured = self._backward(routine, fixed, size, tables, order)
        weights = routine.parameters()
        return {tuple(x in found for x in weights): flattened(found, weights)}, measured

    def curvature(self, routine: Routine, rows: Rows) -> Callable[[Tensor], Tensor]:
        """Returns a function that multiplies a vector by the Hessian of the mean loss.

        Each product differentiates anew, since a graph keeps nothing between two launches.
        """
        on_torch = cache(partial(super().curvature, routine, rows))

        def product(v: Tensor) -> Tensor:
            found: Tensor | None = self._run(routine, self._product, rows, v)
            return on_torch()(v) if found is None else found

        return product

    @torch.enable_grad()
    def _product(self, routine: Routine, size: int, tables: Any, order: Any, v: Tensor) -> Tensor:
        weights, total = routine.parameters(), torch.zeros_like(v)
        for share, results in self._chunks(routine, size, tables, order):
            gradient = flat_gradient(results["loss"].mean() * share, weights, True)
            total = total + flat_gradient(gradient.dot(v), weights, False)
        return total

    def updates(
        self, routine: Routine, acting: Routine | None, replay: ReplayBuffer, kept: Kept | None
    ) -> Updates:
        return GraphUpdates(self, routine, acting, replay, kept)


class _Snapshot(TorchSnapshot):
    """A snapshot that learns whether the weights are finite at the engine's last `read`."""

    def __init__(self, engine: GraphEngine) -> None:
        super().__init__(engine.model)
        self._engine = engine
        self.was_finite: bool | None = None

    def finite(self) -> bool:
        if self.was_finite is None or self._engine.unread:
            self._engine.read()
        self._engine.end_update()
        return bool(self.was_finite)

    def restore(self) -> None:
        self._engine.end_update()
        super().restore()


@torch.no_grad()
def _means_of(share: float, results: Mapping[str, Tensor]) -> Measured:
    device = next(iter(results.values())).device  # a reported number begins on the host
    means = [(x.float().mean() if x.dim() else x.float()).to(device) for x in results.values()]
    return {tuple(results): torch.stack(means) * share}


def _total(parts: list[Measured]) -> Measured:
    return {names: sum((x[names] for x in parts[1:]), first) for names, first in parts[0].items()}


def _by_name(measured: Measured) -> dict[str, Any]:
    return {k: x for names, means in measured.items() for k, x in zip(names, means, strict=True)}
