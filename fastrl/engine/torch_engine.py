"""The torch engine runs routines as they stand, on any device. It defines their meaning."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from fastrl._extension import core
from fastrl.buffers.replay import ReplayBuffer
from fastrl.collect.checked_rollout import Table
from fastrl.collect.steppers import Acting
from fastrl.engine.acting import ActingTables, TorchActing
from fastrl.engine.gradients import add_gradients, flat_gradient, flattened, parted
from fastrl.engine.method import Kept, Updates
from fastrl.engine.model import Model
from fastrl.engine.routine import Descent, Gradient, Observed, Routine, Rows, Steering
from fastrl.engine.torch_replay import TorchUpdates
from fastrl.engine.torch_steps import (
    Snapshot,
    TorchSnapshot,
    drawing,
    steer,
    step_optimizers,
)
from fastrl.engine.torch_tables import Batches, RawImages, minibatches


class Engine:
    """Runs routines on torch. A faster engine overrides what it can, and leaves the rest to it."""

    name = "torch"
    defers = False  # whether it leaves its numbers on the device, as tensors, until `read`

    def __init__(self, model: Model) -> None:
        self.model = model

    def table(self, array: Table) -> Table:
        """The array as the kind of table that this engine reads and writes."""
        return torch.as_tensor(array, device=self.model.device)

    def zeros(self, *shape: int) -> Table:
        """A new table of float32."""
        return torch.zeros(shape, dtype=torch.float32, device=self.model.device)

    def number(self, value: Any) -> Tensor:
        """Returns a number as a tensor on the device, which unlike a copy needs no wait."""
        if isinstance(value, Tensor):
            return value.double()
        return torch.full((), value, dtype=torch.float64, device=self.model.device)

    def check(self, holds: Any, otherwise: Callable[[], object]) -> None:
        """Calls a function unless a flag is true: at once, or at the next `read` if it `defers`."""
        if not holds:
            otherwise()

    def require(self, holds: Any, message: str, kind: type[Exception] = FloatingPointError) -> None:
        """Raises unless a flag is true: at once, or at the next `read` if the engine `defers`."""
        if holds is not True:
            self.check(holds, partial(_raise, kind, message))

    def read(self, *tables: dict[Any, Any]) -> tuple[dict[Any, Any], ...]:
        """Returns the dicts with a number for each tensor, all of which come in one transfer."""
        if not (tensors := [x for each in tables for x in each.values() if _is_number(x)]):
            return tables
        found = iter(fetch(tensors))
        return tuple({k: next(found) if _is_number(x) else x for k, x in y.items()} for y in tables)

    def compute(
        self, function: Callable[..., Any], *inputs: Any, routine: Any = None, key: int = 0
    ) -> Any:
        """Returns a function of some tensors. Name the `routine` if the function calls one."""
        with torch.no_grad(), self._running(routine, key) if routine else nullcontext():
            return function(*inputs)

    def features(self, *parts: Observed) -> Table:
        """One table of the normalised observations of all parts."""
        normalizer, leaves = self.model.normalizer, self._raw(parts)
        if any(normalizer._divisors):
            return RawImages(normalizer, leaves)
        return normalizer._encode(leaves)

    def _raw(self, parts: Sequence[Observed]) -> list[Tensor]:
        """A [rows, size] tensor for each leaf."""
        leaves = []
        for k, leaf in enumerate(self.model.observations.leaves):
            flat = [(obs[k].reshape(-1, leaf.size), rows) for obs, rows in parts]
            chosen = [x if rows is None else x[rows] for x, rows in flat]
            tables = [torch.as_tensor(x, device=self.model.device) for x in chosen]
            leaves.append(torch.cat(tables) if tables[1:] else tables[0])
        return leaves

    def snapshot(self) -> Snapshot:
        """Saves the weights and the optimizers' state, so that an update can be undone."""
        return TorchSnapshot(self.model)

    def rows(self, routine: Routine, rows: Rows, outputs: tuple[Table, ...]) -> None:
        """Writes each result into its table of `outputs`, unless that is None."""
        batches = Batches(self.model, rows)
        with torch.no_grad(), self._running(routine, rows.key):
            for span, _, inputs in batches.chunks(batches.positions):
                results = self.model.call(routine, *inputs).values()
                for table, result in zip(outputs, results, strict=False):
                    if table is not None:
                        part = table[span]
                        part = part if isinstance(part, Tensor) else torch.from_numpy(part)
                        part.copy_(result.reshape(part.shape))

    def means(self, routine: Routine, rows: Rows) -> dict[str, float]:
        """The mean of each result."""
        batches, means = Batches(self.model, rows), defaultdict[str, float](float)
        with torch.no_grad(), self._running(routine, rows.key):
            for _, share, inputs in batches.chunks(batches.positions):
                _add_means(means, self.model.call(routine, *inputs), share)
        return dict(means)

    def descend(self, routine: Routine, rows: Rows, batch_size: int, steering: Steering) -> Descent:
        """Cuts each pass into minibatches, and steps the optimizers once for each."""
        return self._descend_from(0, routine, rows, batch_size, steering)

    def _descend_from(
        self, steps: int, routine: Routine, rows: Rows, batch_size: int, steering: Steering
    ) -> Descent:
        batches = Batches(self.model, rows)
        everything, trained = self.model.parameters(), routine.parameters()
        totals, seen, stopped = defaultdict[str, float](float), 0, False
        counts = defaultdict[str, int](int)

        def clear() -> None:
            for parameter in everything:
                parameter.grad = None

        def backward(positions: range) -> dict[str, float]:
            clear()
            means = defaultdict[str, float](float)
            for _, share, inputs in batches.chunks(positions):
                results = self.model.call(routine, *inputs)
                if trained and self.model.audit.open:
                    self.model.audit.see(results["loss"], trained)
                if trained:
                    loss = results["loss"] if share == 1 else results["loss"] * share
                    loss.backward(inputs=trained)
                _add_means(means, results, share)
            return means

        def loss_again(positions: range) -> float:
            return backward(positions)["loss"]

        try:
            for span in islice(minibatches(rows.shape, batch_size), steps, None):
                positions = range(span.start, seen := span.stop)
                with torch.enable_grad(), self._running(routine, core.subkey(rows.key, steps)):
                    means = backward(positions)
                    if not (stopped := steer(self.model, steering, means.get("kl"))):
                        step_optimizers(self.model, partial(loss_again, positions))
                        steps += 1
                for name, mean in means.items():
                    totals[name] += mean * len(positions)
                    counts[name] += len(positions)
                if stopped:
                    break
        finally:
            clear()
        return Descent(
            {name: total / counts[name] for name, total in totals.items()}, seen, steps, stopped
        )

    def begin_descent(self, steering: Steering) -> Any:
        """Returns what `apply` needs, for a descent whose gradients the caller brings."""
        return steering

    def apply(self, routine: Routine, gradient: Gradient, begun: Any) -> tuple[Any, Any]:
        """Steps on a gradient. Returns whether its minibatch counts, and whether it stepped."""
        if steer(self.model, begun, gradient.means.get("kl")):
            return True, False
        parts = parted(gradient.vector, routine.parameters(), gradient.reached)
        try:
            for weight, part in parts.items():
                weight.grad = part
            step_optimizers(self.model, None)
        finally:
            for weight in parts:
                weight.grad = None
        return True, True

    def gradient(self, routine: Routine, rows: Rows) -> Tensor:
        """The gradient of the mean loss, with the parameters end to end."""
        return self.measured_gradient(routine, rows).vector

    def measured_gradient(self, routine: Routine, rows: Rows, begun: Any = None) -> Gradient:
        """Returns the mean loss's gradient, with the mean of each result.

        `begun` is from `begin_descent`, if it belongs to one.
        """
        means, found = defaultdict[str, float](float), dict[Tensor, Tensor]()
        weights = routine.parameters()
        for loss, results, share in self._losses(routine, rows):
            add_gradients(found, loss, weights)
            _add_means(means, results, share)
        return Gradient(flattened(found, weights), tuple(x in found for x in weights), dict(means))

    def curvature(self, routine: Routine, rows: Rows) -> Callable[[Tensor], Tensor]:
        """Returns a function that multiplies a vector by the Hessian of the mean loss.

        The loss must be at its minimum in every row.
        """
        parameters = routine.parameters()

        def gradients() -> Iterator[Tensor]:
            return (flat_gradient(x, parameters, True) for x, *_ in self._losses(routine, rows))

        # One graph serves every product. Several would undo the bound that chunks put on memory.
        kept = list(gradients()) if rows.shape[1] <= self.model.chunk_size else None

        @torch.enable_grad()
        def product(v: Tensor) -> Tensor:
            return _sum(flat_gradient(g.dot(v), parameters, False) for g in kept or gradients())

        return product

    def acting(self, routine: Routine, tables: ActingTables) -> Acting:
        """Binds a policy, as a routine of the kind "rows", to the tables of a rollout."""
        return TorchActing(tables, self.features, partial(self.rows, routine))

    def updates(
        self, routine: Routine, acting: Routine | None, replay: ReplayBuffer, kept: Kept | None
    ) -> Updates:
        """Binds a routine of the kind "replay" to a buffer. `acting` explores between updates."""
        return TorchUpdates(self, routine, acting, replay, kept)

    @contextmanager
    def _running(self, routine: Routine, key: int) -> Iterator[None]:
        seeded = drawing(key, self.model.device) if routine.may_draw() else nullcontext()
        with seeded, self.model.rounding():
            yield

    def _losses(
        self, routine: Routine, rows: Rows
    ) -> Iterator[tuple[Tensor, Mapping[str, Tensor], float]]:
        """Each chunk's part of the mean loss, with its results and its share of the rows."""
        batches = Batches(self.model, rows)
        for span, share, inputs in batches.chunks(batches.positions):
            with torch.enable_grad(), self._running(routine, rows.key ^ span.start):
                results = self.model.call(routine, *inputs)
                loss = results["loss"].mean() * share
            yield loss, results, share


def _raise(kind: type[Exception], message: str) -> None:
    raise kind(message)


def _is_number(x: object) -> bool:
    return type(x) is Tensor and x.numel() == 1


def fetch(tensors: Sequence[Tensor]) -> list[Any]:
    """Returns the number in each tensor as Python's own kind. This waits for the device."""
    device = max((x.device for x in tensors), key=lambda x: x.type != "cpu")
    numbers = torch.stack([x.detach().to(device, torch.float64).reshape(()) for x in tensors])
    kinds = (
        float if x.is_floating_point() else bool if x.dtype == torch.bool else int for x in tensors
    )
    return [kind(x) for kind, x in zip(kinds, numbers.tolist(), strict=True)]


def _add_means(means: dict[str, float], results: Mapping[str, Tensor], share: float) -> None:
    for name, result in results.items():
        means[name] += share * (result.detach().float().mean() if result.dim() else result).item()


def _sum(vectors: Iterator[Tensor]) -> Tensor:
    return sum(vectors, next(vectors))
