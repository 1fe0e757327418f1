"""The network that decides an agent's action, in a form that is the same for every algorithm."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastrl.spaces.actions import ActionLayout

# Checkpoints of format 1 may not say which network decides.
_DECIDING = {"bc": "policy", "sac": "policy", "td3": "policy", "dqn": "critic"}


def deciding_name(state: Mapping[str, Any]) -> str | None:
    """Returns the name of a checkpoint's deciding network, if one alone decides."""
    if "policy" in state:
        return "policy"
    name: str | None = state.get("deciding_network", _DECIDING.get(state["algorithm"]))
    return name


def tensors_of(tensors: Mapping[str, Tensor], prefix: str) -> list[Tensor]:
    return [x for key, x in tensors.items() if key.startswith(prefix)]


class DecidingNetwork(NamedTuple):
    """The tensors of a network whose last layer is linear, and what that layer's rows mean.

    A row of -1 stands for an output that is always 0.

    Attributes:
        means, logits: the row of each continuous component, and of each discrete choice.
        deviations: the row of each continuous component's log σ, or none if that is a constant.
        log_std: in parts, what is added to those rows, or is all of log σ. It may be empty too.
    """

    tensors: list[Tensor]
    means: list[int]
    logits: list[int]
    deviations: list[int]
    log_std: list[Tensor]

    @classmethod
    def of(cls, state: Mapping[str, Any], layout: ActionLayout) -> "DecidingNetwork":
        """Finds the deciding network in a checkpoint's state, and shares that state's tensors."""
        if "policy" in state:
            return cls._of_a_policy(state["policy"], state["config"], layout)
        tensors = tensors_of(state["method"], f"networks.{deciding_name(state)}.")
        real, choices = layout.components.count(0), sum(layout.components)
        both = not choices and tensors[-1].shape == (2 * real,)
        rows = range(real), range(real, real + choices), range(real, 2 * real if both else 0)
        return cls(tensors, *map(list, rows), tensors_of(state["method"], "networks.log_std."))  # type: ignore[call-arg, arg-type]

    @classmethod
    def _of_a_policy(
        cls, policy: Mapping[str, Tensor], config: Mapping[str, Any], layout: ActionLayout
    ) -> "DecidingNetwork":
        """Finds the deciding network of an on-policy agent.

        The heads of nets/heads.py read the outputs part after part.
        """
        found = cls(tensors_of(policy, "net."), [], [], [], tensors_of(policy, "head."))
        row = 0
        for part in layout.parts:
            own = range(row, row := row + (part.features if part.choices else part.size))
            if part.family == "gaussian":
                found.means.extend(own)
                if config["state_dependent_std"]:
                    found.deviations.extend(range(row, row := row + part.size))
                    found.log_std.append(torch.full((part.size,), math.log(config["initial_std"])))
            else:  # a bit has the logit of 1 alone
                found.logits.extend(own if part.choices else (x for k in own for x in (-1, k)))
        return found

    @torch.no_grad()
    def take(self, other: "DecidingNetwork", log_std: float | None) -> bool:
        """Makes this network act as the other, if their layers match, and returns whether so.

        Its deviations become the other's or, where those can't be carried, `log_std`. With None
        they stay as they are.
        """
        mine, theirs = ([x.shape for x in each.tensors] for each in (self, other))
        if (mine, self[1:4]) == (theirs, other[1:4]) and not self.deviations:
            torch._foreach_copy_(
                self.tensors, [x.to(self.tensors[0].device) for x in other.tensors]
            )
        elif self._ends_in_a_layer() and other._ends_in_a_layer() and mine[:-2] == theirs[:-2]:
            if mine[-2][1] != theirs[-2][1]:
                return False
            for own, given in zip(self.tensors[:-2], other.tensors, strict=False):
                own.copy_(given)
            self._take_outputs(other)
        else:
            return False
        if log_std is not None and self.means:
            self._take_deviations(other, log_std)
        return True

    def _ends_in_a_layer(self) -> bool:
        rows = 1 + max(*self.means, *self.logits, *self.deviations, -1)
        shapes = [x.shape for x in self.tensors[-2:]]
        return list(map(len, shapes)) == [2, 1] and shapes[0][0] == shapes[1][0] >= rows

    def _read(self, rows: list[int]) -> Tensor:
        """Returns these rows of the last layer, each with its bias at the end."""
        weight, bias = (x.cpu() for x in self.tensors[-2:])
        layer = torch.cat([weight, bias[:, None]], 1)
        return torch.cat([layer, torch.zeros_like(layer[:1])])[rows]

    def _write(self, rows: list[int], values: Tensor) -> None:
        weight, bias = self.tensors[-2:]
        weight[rows], bias[rows] = values[:, :-1].to(weight), values[:, -1].to(bias)

    def _take_outputs(self, other: "DecidingNetwork") -> None:
        self._write(self.means, other._read(other.means))
        logits = other._read(other.logits)
        for k in (k for k, row in enumerate(self.logits) if row < 0):
            logits[k + 1] -= logits[k]
        written = [k for k, row in enumerate(self.logits) if row >= 0]
        self._write([self.logits[k] for k in written], logits[written])

    def _take_deviations(self, other: "DecidingNetwork", log_std: float) -> None:
        varying = bool(self.deviations and other.deviations)
        constant = torch.full((len(self.means),), 0.0 if varying else log_std)
        if other.log_std and (varying or not other.deviations):
            constant = torch.cat(other.log_std).cpu()
        if self.deviations:
            rows = other._read(other.deviations if varying else [-1] * len(self.means))
            rows[:, -1] += constant - (torch.cat(self.log_std).cpu() if self.log_std else 0)
            self._write(self.deviations, rows)
        elif self.log_std:
            parts = constant.split([len(x) for x in self.log_std])
            for own, part in zip(self.log_std, parts, strict=True):
                own.copy_(part)
