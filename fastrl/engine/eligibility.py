"""Whether the native engine computes exactly what torch would. In doubt, it doesn't."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import torch
from torch import nn
from torch.nn.modules import module as torch_module
from torch.optim import optimizer as torch_optimizer

from fastrl._extension import core
from fastrl.engine.method import ReplayModel
from fastrl.engine.seam import Model
from fastrl.nets.defaults import ACTIVATIONS
from fastrl.nets.heads import BernoulliHead, CategoricalHead, GaussianHead

Layers: TypeAlias = list[tuple[nn.Linear, str]]  # each with the activation that follows it

_ACTIVATION_NAMES = {kind: name for name, kind in ACTIVATIONS.items()}
_MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_PARAMETER_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
_OPTIMIZER_HOOKS = ("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")
_GLOBAL_HOOKS = [
    *(getattr(torch_module, f"_global{name}") for name in _MODULE_HOOKS),
    torch_optimizer._global_optimizer_pre_hooks,
    torch_optimizer._global_optimizer_post_hooks,
]
_MUST_BE_OFF = ("weight_decay", "amsgrad", "maximize", "momentum", "centered", "differentiable")


class IneligibleError(Exception):
    """Its message is the reason."""


def layers_of(model: Model) -> tuple[Layers, Layers, Layers]:
    """The shared trunk, and the policy's and the critic's own layers. Raises where ineligible."""
    check_setting(model)
    if type(model.policy.head) not in (CategoricalHead, BernoulliHead, GaussianHead):
        raise IneligibleError("the policy makes its own distribution")
    flat = len(model.observations.feature_shape) == 1
    policy, critic = _stack("policy", model.policy.net, flat), _stack("critic", model.critic, flat)
    shared = len(policy) - 1 if model.shared_trunk and policy[:-1] == critic[:-1] else 0
    trunk, policy, critic = policy[:shared], policy[shared:], critic[shared:]
    used = [p for layer, _ in trunk + policy + critic for p in layer.parameters()]
    used += model.policy.head.parameters()  # type: ignore[union-attr]
    check_parameters(used, used)
    stepped = used if model.policy_has_optimizer else list(model.critic.parameters())
    check_optimizers(model.optimizers, stepped)
    return trunk, policy, critic


def check_setting(model: Model | ReplayModel) -> None:
    """The device, the observations, and hooks."""
    if model.device.type != "cpu":
        raise IneligibleError(f"the device is {model.device}")
    if model.observations.has_images:
        raise IneligibleError("the observations hold images")
    if any(_GLOBAL_HOOKS):
        raise IneligibleError("a global module or optimizer hook is registered")
    for module in model.modules():
        if any(getattr(module, name) for name in _MODULE_HOOKS):
            raise IneligibleError(f"a {type(module).__name__} layer has a hook")
        if "forward" in vars(module):
            raise IneligibleError(f"a {type(module).__name__} layer's forward is replaced")


def _flattened(module: nn.Module) -> Iterator[nn.Module]:
    if type(module) is nn.Sequential:
        for child in module:
            yield from _flattened(child)
    elif type(module) is not nn.Identity:
        yield module


def _stack(name: str, network: nn.Module, flat: bool) -> Layers:
    layers: Layers = []
    for module in _flattened(network):
        kind = type(module)
        if type(module) is nn.Flatten and (module.start_dim, module.end_dim) == (1, -1):
            flat = True
        elif type(module) is nn.Linear and flat:
            layers.append((module, "none"))
        elif kind is nn.Linear:
            raise IneligibleError(f"the {name} applies a Linear layer to unflattened observations")
        elif kind not in _ACTIVATION_NAMES or getattr(module, "alpha", 1.0) != 1.0:
            shown = repr(module) if kind is nn.ELU else kind.__name__
            raise IneligibleError(f"the {name} has a layer with no native twin, {shown}")
        elif not layers or layers[-1][1] != "none":
            raise IneligibleError(f"the {name} has a {kind.__name__} that follows no Linear layer")
        else:
            layers[-1] = (layers[-1][0], _ACTIVATION_NAMES[kind])
    if not layers:
        raise IneligibleError(f"the {name} has no Linear layer")
    return layers


def check_parameters(used: list[nn.Parameter], trained: list[nn.Parameter]) -> None:
    if not all(parameter.requires_grad for parameter in trained):
        raise IneligibleError("a weight is frozen")
    for parameter in used:
        if any(getattr(parameter, name) for name in _PARAMETER_HOOKS):
            raise IneligibleError("a weight has a hook")
        plain = type(parameter) is nn.Parameter and parameter.is_cpu and parameter.is_contiguous()
        if not plain or parameter.dtype != torch.float32:
            raise IneligibleError("a weight is not a contiguous float32 parameter on the CPU")
    spans = sorted((p.data_ptr(), p.data_ptr() + p.nbytes) for p in used)
    if any(end > start for (_, end), (start, _) in zip(spans, spans[1:], strict=False)):  # noqa: RUF007
        raise IneligibleError("some weights are tied")


def check_optimizers(optimizers: list[torch.optim.Optimizer], used: list[nn.Parameter]) -> None:
    for optimizer in optimizers:
        if type(optimizer) not in (torch.optim.Adam, torch.optim.RMSprop):
            raise IneligibleError(f"the optimizer is a {type(optimizer).__name__}")
        if any(getattr(optimizer, name) for name in _OPTIMIZER_HOOKS) or "step" in vars(optimizer):
            raise IneligibleError("the optimizer has a hook or a scheduler")
        if len(optimizer.param_groups) != 1:
            raise IneligibleError("the optimizer has several parameter groups")
        for setting in _MUST_BE_OFF:
            if optimizer.param_groups[0].get(setting):
                raise IneligibleError(f"the optimizer has {setting} set")
    trained = [p for optimizer in optimizers for p in optimizer.param_groups[0]["params"]]
    if sorted(map(id, trained)) != sorted(map(id, used)):
        raise IneligibleError("the optimizers' parameters are not those of the layers")


def watch(model: Model | ReplayModel, attributes: list[tuple[object, str]]) -> core.Watch:
    """Notices a change to anything that the checks look at, or to `attributes`."""
    dicts: list[dict[Any, Any]] = list(_GLOBAL_HOOKS)
    for module in [*model.modules(), model.normalizer]:
        dicts += [vars(module), module._modules, module._parameters, module._buffers]
        dicts += [getattr(module, name) for name in _MODULE_HOOKS]
    for parameter in model.parameters():
        attributes = attributes + [(parameter, x) for x in ("requires_grad", *_PARAMETER_HOOKS)]
        hooks = (getattr(parameter, name) for name in _PARAMETER_HOOKS)
        dicts += [registered for registered in hooks if registered is not None]
    for optimizer in model.optimizers:
        dicts += [vars(optimizer), optimizer.state, *optimizer.state.values()]
        dicts += [*optimizer.param_groups, *(getattr(optimizer, x) for x in _OPTIMIZER_HOOKS)]
    dicts = [each for each in dicts if isinstance(each, dict)]  # a scripted module has imitations
    return core.Watch(dicts, attributes, "lr")  # the rate is read anew for each update
