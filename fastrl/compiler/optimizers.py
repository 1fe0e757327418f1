"""Describes torch's optimizers to the core, which steps their own state in place."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer, RMSprop

from fastrl.compiler.unsupported import Unsupported

_KNOWN = "use Adam, AdamW, RMSprop or SGD"


RATES = 4  # for each parameter group


def rates_of(group: dict[str, Any]) -> list[float]:
    """The settings of a parameter group that a program takes anew for each run."""
    momentum, decay = group.get("betas") or (group["momentum"], group.get("alpha", 0))
    return [float(group["lr"]), float(group["weight_decay"]), float(momentum), float(decay)]


def fixed_settings(group: dict[str, Any]) -> list[str]:
    """The keys on which a program depends. A momentum of 0 is one, since it has no state."""
    free = {"lr", "weight_decay", "betas", "alpha", "momentum" if group.get("momentum") else "lr"}
    return [name for name in group if name not in free]


class Settings(NamedTuple):
    """The settings of one parameter group, except those of `rates_of`."""

    rule: str
    epsilon: float
    decoupled: bool
    maximize: bool
    nesterov: bool


def settings_of(optimizer: Optimizer, group: dict[str, Any]) -> Settings:
    """Returns a group's settings, or raises Unsupported if the core can't step as it does."""
    kind = type(optimizer)
    if kind not in (Adam, AdamW, RMSprop, SGD):
        raise Unsupported(f"the optimizer is a {kind.__name__}", _KNOWN)
    for name in ("differentiable", "dampening"):
        if group.get(name):
            raise Unsupported(f"the optimizer has {name} set", "leave it at its default")
    if any(isinstance(x, Tensor) for name, x in group.items() if name != "lr"):
        raise Unsupported("a setting of the optimizer is a tensor", "give it as a number")
    return Settings(
        {RMSprop: "rmsprop", SGD: "sgd"}.get(kind, "adam"),
        float(group.get("eps", 0)),
        *(bool(group.get(x)) for x in ("decoupled_weight_decay", "maximize", "nesterov")),
    )


def state_of(optimizer: Optimizer, group: dict[str, Any], parameter: Tensor) -> list[Tensor | None]:
    """The count of steps and the core's three moments, which it makes if they are missing."""
    momentum = "momentum_buffer" if group.get("momentum") else None
    names = {
        SGD: (None, momentum, None, None),
        RMSprop: ("step", momentum, "square_avg", "grad_avg" if group.get("centered") else None),
    }.get(
        type(optimizer),
        ("step", "exp_avg", "exp_avg_sq", "max_exp_avg_sq" if group.get("amsgrad") else None),
    )
    for name in filter(None, names):
        state = optimizer.state[parameter]
        if state.get(name) is None:
            shape = () if name == "step" else parameter.shape
            state[name] = torch.zeros(shape, dtype=torch.float32, device=parameter.device)
        if state[name].device != parameter.device:  # torch may count steps on the host
            state[name] = state[name].to(parameter.device)
        if state[name].dtype != torch.float32 or not state[name].is_contiguous():
            raise Unsupported("the optimizer's state is not contiguous float32")
    return [name and optimizer.state[parameter][name] for name in names]  # type: ignore[misc]
