"""Updates from a replay buffer, each as one launch of a graph."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from fastrl._extension import core
from fastrl.engine.device_steps import DeviceSteps, follow
from fastrl.engine.measures import Measured
from fastrl.engine.method import ReplayModel
from fastrl.engine.routine import Routine
from fastrl.engine.torch_replay import TorchUpdates, encoded


class GraphUpdates(TorchUpdates):
    """Updates from a replay buffer, each of which is one launch of a graph.

    The buffer's own kernels draw each minibatch just before the graph, with no wait.

    There is a graph for each way in which the conditions of a Method's `every` can fall.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._measured = defaultdict[tuple[str, ...], list[Tensor]](list)

    def _update_on(self, raw: Any, ids: Tensor, number: int) -> None:
        engine, model = self.engine, self.model
        conditions: Conditions = engine.conditions
        inputs = conditions, self._update, conditions.at(number), engine.stepping.send_rates(), raw
        key = core.subkey(model.seed, number)
        if (found := engine.graphs.run(self._update, _update, inputs, key)) is None:
            return super()._update_on(raw, ids, number)
        for names, means in found[0].items():
            self._measured[names].append(means)
        for priority in found[1]:
            self.prioritize(ids, priority)
        model.audit.saw_whole_update |= all(holds for _, holds in conditions.at(number))
        return None

    def means(self) -> dict[str, Any]:
        each = {name: [torch.stack(x)] for name, x in self.reported.items()}
        for names, vectors in self._measured.items():
            for name, column in zip(names, torch.stack(vectors).unbind(1), strict=True):
                each.setdefault(name, []).append(column)
        return {name: torch.cat(x).double().mean() for name, x in each.items()}


class Conditions:
    """The periods that a Method has asked `every` about, with what its recordings need."""

    def __init__(self, model: Any, stepping: DeviceSteps) -> None:
        self.model, self.stepping = model, stepping
        self._periods, self._update_number = set[int](), 0

    def at(self, number: int) -> tuple[tuple[int, bool], ...]:
        """Returns whether each period is due in this update, the next to be recorded."""
        self._update_number = number
        return tuple((x, (number + 1) % x == 0) for x in sorted(self._periods))

    def holds(self, period: int) -> bool:
        self._periods.add(period)
        return (self._update_number + 1) % period == 0


def _update(
    conditions: Conditions, routine: Routine, _falls: Any, _fixed: Any, raw: Any
) -> tuple[Measured, list[Tensor]]:
    """Returns the means of the reports, and any priorities."""
    model, step = conditions.model, _Step(conditions)
    with torch.enable_grad():
        model.call(routine, step, *encoded(model, raw))
    names, means = tuple(name for name, _ in step.reports), [x for _, x in step.reports]
    return {names: torch.stack(means)} if means else {}, step.priorities


class _Step:
    def __init__(self, conditions: Conditions) -> None:
        self._model: ReplayModel = conditions.model
        self._stepping, self.every = conditions.stepping, conditions.holds
        self.reports: list[tuple[str, Tensor]] = []
        self.priorities: list[Tensor] = []

    def report(self, **values: Tensor) -> None:
        device = self._model.device
        self.reports += [(name, x.detach().mean().to(device)) for name, x in values.items()]

    def descend(self, loss: Tensor, *networks: str) -> None:
        optimizers, parameters = self._model.stepped(networks)
        if parameters:
            with torch._C.DisableTorchFunction():
                self._model.audit.see(loss, parameters)
            gradients = torch.autograd.grad(loss.mean(), parameters, allow_unused=True)
            pairs = zip(parameters, gradients, strict=True)
            self._stepping.step(optimizers, {x: y for x, y in pairs if y is not None})

    def follow(self, tau: float) -> None:
        follow(self._model.method._followers(tau))

    def prioritize(self, priority: Tensor) -> None:
        self.priorities.append(priority.detach())
