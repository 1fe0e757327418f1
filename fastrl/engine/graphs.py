"""The graphs of a model's routines, kept true as the state that they read changes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import TreeSpec, tree_flatten, tree_unflatten

from fastrl.compiler.baseline import Address, Slot
from fastrl.compiler.graphed import Graphed
from fastrl.compiler.unsupported import Unsupported
from fastrl.engine.model import Model
from fastrl.engine.programs import Refusal
from fastrl.engine.routine import Routine
from fastrl.nets.seeding import seeded_torch

# A graph that is dropped after fewer calls was wasted, and so many in a row select torch.
_WORTH_CAPTURING, _MOST_WASTED = 24, 8
_MOST_SHAPES = 12  # for each function


class Graphs:
    """Captures each function when it is first called with tensors of some shapes.

    Attributes:
        refusals: of the routines, and of the functions without one, that are left to torch.
    """

    def __init__(self, model: Model, owner: object, refused: Callable[[Refusal], None]) -> None:
        """Starts with no graphs. Routines reach Python state through `owner`."""
        self.model, self._roots, self._refused = model, (owner, *model.networks), refused
        self.refusals: dict[Hashable, Refusal] = {}
        self._graphs = defaultdict[Hashable, dict[Hashable, Graphed]](dict)
        self._varying: dict[Address, Slot] = {}
        self._calls, self._wasted = Counter[Graphed](), Counter[Hashable]()
        self._checks: dict[Graphed, list[tuple[Tensor, str]]] = {}

    def forget(self) -> None:
        self._graphs.clear()
        self._calls.clear()

    def take_checks(self) -> list[tuple[Tensor, str]]:
        """Returns the flags of the checks within all graphs that have run since the last call."""
        checks = [x for each in self._checks.values() for x in each]
        taken = [(flag.clone(), message) for flag, message in checks]
        for flag, _ in checks:
            flag.fill_(True)
        self._checks.clear()
        return taken

    def run(
        self,
        routine: Routine | None,
        function: Callable[..., Any],
        inputs: tuple[Any, ...],
        key: int = 0,
    ) -> Any:
        """Returns `function(*inputs)`, or None where torch must compute that.

        The inputs are trees of tensors and of hashable settings. A function that calls a routine is
        guarded, and any other must depend on nothing but its inputs. Autograd is off within both.
        """
        if (owner := routine or function) in self.refusals:
            return None
        leaves, structure = tree_flatten(inputs)
        form = function, *[(x.shape, x.dtype) if isinstance(x, Tensor) else x for x in leaves]
        graphs = self._graphs[owner]
        if (graph := graphs.get(form)) and graph.outdated():
            self._drop(owner, graphs.pop(form))
        if routine is None and form not in graphs and len(graphs) >= _MOST_SHAPES:
            return None  # its few operations need no wait, and so lose little without a graph
        try:
            if form not in graphs:
                self._require_worthwhile(owner)
                graphs[form] = self._captured(routine, partial(_call, function, structure), leaves)
        except Unsupported as reason:
            part = routine.name if routine else "the bookkeeping"
            self.refusals[owner] = Refusal(part, str(reason), reason.advice)
            self._refused(self.refusals[owner])
            del self._graphs[owner]
            return None
        self._calls[graph := graphs[form]] += 1
        self._checks[graph] = graph.checks
        with seeded_torch(key, self.model.device) if graph.draws else nullcontext():
            return graph(leaves)

    def _captured(
        self, routine: Routine | None, function: Callable[..., Any], leaves: list[Any]
    ) -> Graphed:
        model, roots = self.model, (routine.function, *self._roots) if routine else None
        try:
            with torch.inference_mode(False), torch.no_grad(), model.rounding():
                return Graphed(function, leaves, model.device, roots, self._varying)
        except Exception:
            if not self._varying:
                raise
            self._varying = {}  # the code may need a real number where it got a stand-in
            return self._captured(routine, function, leaves)

    def _drop(self, owner: Hashable, graph: Graphed) -> None:
        """Drops an outdated graph, and makes the numbers that have changed inputs from now on."""
        if graph.guard:
            self._varying |= {x.address: x for x in graph.guard.baseline.changed_numbers()}
        wasted = self._calls.pop(graph, 0) < _WORTH_CAPTURING
        self._wasted[owner] = (self._wasted[owner] + 1) * wasted

    def _require_worthwhile(self, owner: Hashable) -> None:
        if self._wasted[owner] > _MOST_WASTED:
            raise Unsupported(
                "it depends on Python state that changes too often for capturing it again to pay",
                "keep what changes in a tensor or a plain number, and only do arithmetic on it",
            )
        if len(self._graphs[owner]) >= _MOST_SHAPES:
            raise Unsupported(
                "the sizes of its batches or the optimizer's settings keep changing",
                "use environments that reset in the same step, so that all rollouts have one size",
            )


def _call(function: Callable[..., Any], structure: TreeSpec, *leaves: Any) -> Any:
    return function(*tree_unflatten(leaves, structure))
