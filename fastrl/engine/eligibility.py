"""What rules the native engine out before anything is recorded, and noticing when that changes."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn.modules import module as torch_module
from torch.optim import optimizer as torch_optimizer

from fastrl._extension import core
from fastrl.compiler.optimizers import fixed_settings, settings_of, state_of
from fastrl.compiler.program import Program
from fastrl.compiler.unsupported import Unsupported
from fastrl.engine.model import Model
from fastrl.engine.programs import Refusal
from fastrl.engine.routine import Routine

_MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_PARAMETER_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
_OPTIMIZER_HOOKS = ("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")
_GLOBAL_HOOKS = [
    *(getattr(torch_module, f"_global{name}") for name in _MODULE_HOOKS),
    torch_optimizer._global_optimizer_pre_hooks,
    torch_optimizer._global_optimizer_post_hooks,
]
_UNHOOK = "remove the hook; for weight_norm, use that of torch.nn.utils.parametrizations"

# These come from bench/convolutions.py. The second is in multiply-adds for a row.
_MOST_PIXELS, _HEAVY_CONVOLUTIONS = 1 << 18, 4e6
_BLOCK_ROWS, _FEW_SHARDS, _BLOCKS_A_SHARD = 64, 8, 4  # csrc/cpu/dense.h and csrc/machine/split.cpp


def refusal_of_networks(model: Model) -> Refusal | None:
    """Returns the reason why nothing of the model can run natively, or None."""
    if model.device.type != "cpu":
        return Refusal("the networks", f"the device is {model.device}", costly=False)
    if (pixels := model.observations.pixels) > _MOST_PIXELS:
        cause = f"the images hold {pixels:,} numbers, and the limit is {_MOST_PIXELS:,}"
        return Refusal("the networks", cause, "scale them down", costly=False)
    if model.config.precision == "bfloat16":
        return Refusal("the networks", "the precision is bfloat16", costly=False)
    return refusal_of_modules(model)


def refusal_of_modules(model: Model) -> Refusal | None:
    """Returns the reason why no recording can stand for the model's modules, or None."""
    if any(_GLOBAL_HOOKS):
        return Refusal("the networks", "a global module or optimizer hook is registered", _UNHOOK)
    for module in model.modules():
        if isinstance(module, torch.jit.ScriptModule):
            return Refusal("the networks", "a module is scripted", "give the plain module")
        if any(getattr(module, name) for name in _MODULE_HOOKS):
            return Refusal("the networks", f"a {type(module).__name__} layer has a hook", _UNHOOK)
    weights = model.parameters()
    for weight in weights:
        plain = type(weight) is nn.Parameter and weight.layout == torch.strided
        plain = plain and weight.device == model.device and weight.dtype == torch.float32
        if not (plain and weight.is_contiguous()):
            place = "the CPU" if model.device.type == "cpu" else model.device
            cause = f"a weight is not a contiguous float32 parameter on {place}"
            return Refusal("the networks", cause, "make it one")
    spans = sorted((x.data_ptr(), x.data_ptr() + x.nbytes) for x in weights if not x.is_meta)
    if any(end > start for (_, end), (start, _) in pairwise(spans)):
        return Refusal("the networks", "two parameters share memory", "share one Parameter")
    return None


def refusal_of_convolutions(routine: Routine, program: Program, rows: int) -> Refusal | None:
    """Returns a refusal where torch's convolutions would be faster, and otherwise None.

    Torch shares even a small batch out among all its threads.
    """
    blocks = -(-rows // _BLOCK_ROWS)
    usable = len(program.convolved) * min(blocks, max(_FEW_SHARDS, blocks // _BLOCKS_A_SHARD))
    threads = torch.get_num_threads()
    if max(program.convolved, default=0) < _HEAVY_CONVOLUTIONS or threads < 2 * usable:
        return None
    cause = (
        f"torch is faster with large convolutions on {threads} threads, of which a native batch of "
        f"{rows:,} uses {usable}"
    )
    return Refusal(routine.name, cause, costly=False)


@torch.inference_mode(False)
def refusal_of_optimizers(model: Model) -> Refusal | None:
    """Returns the reason why the core can't step the optimizers, or None.

    If it can, they get any state that they lack.
    """
    if any(getattr(x, name) for x in model.parameters() for name in _PARAMETER_HOOKS):
        return Refusal("the optimizer", "a weight has a hook", _UNHOOK)
    for optimizer in model.optimizers:
        step = vars(optimizer).get("step")  # a scheduler wraps it, only to see that it was called
        replaced = step and getattr(step, "__wrapped__", None) is not type(optimizer).step
        replaced = replaced or (step and not hasattr(step, "_wrapped_by_lr_sched"))
        if replaced or any(getattr(optimizer, name) for name in _OPTIMIZER_HOOKS):
            return Refusal("the optimizer", "the optimizer has a hook", _UNHOOK)
        try:
            for group in optimizer.param_groups:
                settings_of(optimizer, group)
                for parameter in group["params"]:
                    if parameter.requires_grad:
                        state_of(optimizer, group, parameter)
        except Unsupported as reason:
            return Refusal("the optimizer", reason.what, reason.advice)
    return None


def watch_structure(model: Model) -> core.Watch:
    """A watch on all that these checks look at, and on which tensors the model has."""
    watch = core.Watch()
    registries = list(_GLOBAL_HOOKS)
    watch.entries(vars(model.normalizer), ["_clip"])
    for module in (*model.modules(), model.normalizer):
        watch.entries(vars(module), ["training"])
        registries += [module._modules, module._parameters, module._buffers]
        registries += [getattr(module, name) for name in _MODULE_HOOKS]
    for parameter in model.parameters():
        for name in ("requires_grad", *_PARAMETER_HOOKS):
            watch.attribute(parameter, name)
        registries += [getattr(parameter, name) for name in _PARAMETER_HOOKS]
    for optimizer in model.optimizers:
        watch.entries(vars(optimizer), ["state", "param_groups", "step"])
        registries += [optimizer.state, *optimizer.state.values()]
        registries += [getattr(optimizer, name) for name in _OPTIMIZER_HOOKS]
        watch.items(optimizer.param_groups)
        for group in optimizer.param_groups:
            watch.entries(group, fixed_settings(group))
            watch.items(group["params"])
    for registry in registries:
        if isinstance(registry, dict):  # a scripted module has imitations
            watch.entries(registry)
    return watch
