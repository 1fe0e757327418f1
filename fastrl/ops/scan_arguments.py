"""The general path of the scans: it checks and converts, then runs the kernel or the definition."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastrl._arguments import integer, number
from fastrl._extension import core
from fastrl.ops import cuda_scans, scan_definitions
from fastrl.ops.arrays import Operands, plain, traced, transformed, working_dtype
from fastrl.ops.scan_definitions import GAE, N_STEP, RETURNS, VTRACE

_NAMES = {RETURNS: "discounted_returns", GAE: "gae", VTRACE: "vtrace", N_STEP: "n_step_returns"}
_REQUIRED = {
    RETURNS: ("reward", "terminated"),
    GAE: ("reward", "value", "next_value", "terminated"),
    VTRACE: ("reward", "value", "next_value", "log_ratio", "terminated"),
    N_STEP: ("reward", "next_value", "terminated"),
}
_FLOATS = ("reward", "value", "next_value", "log_ratio")
_FLAGS = ("terminated", "truncated")


def general_scan(kind: int, *arguments: Any) -> Any:
    """Runs a scan on any arguments that `core.scan` names, after checking and converting them."""
    *arrays, gamma, gae_lambda, rho_max, c_max, n, time_axis, out = arguments
    name = _NAMES[kind]
    given = dict(zip(_FLOATS + _FLAGS, arrays, strict=True))
    for required in _REQUIRED[kind]:
        if given[required] is None:
            raise TypeError(f"{name}: {required} must be an array, got None")
    gamma = gamma.item() if isinstance(gamma, np.ndarray) and gamma.ndim == 0 else gamma
    if isinstance(gamma, (Tensor, np.ndarray, list, tuple)):
        given["gamma"] = gamma
    else:
        gamma = number(f"{name}: gamma", gamma, 0, 1, ends="[]")
    gae_lambda = number(f"{name}: gae_lambda", gae_lambda, 0, 1, ends="[]")
    rho_max = number(f"{name}: rho_max", rho_max, 0, math.inf, ends="[]")
    c_max = number(f"{name}: c_max", c_max, 0, math.inf, ends="[]")
    n = integer(f"{name}: n", n, 1)

    operands = Operands(name, given)
    shape = operands.tensors["reward"].shape
    if not shape:
        raise ValueError(f"{name}: reward needs a time axis, got a scalar")
    axis = integer(f"{name}: time_axis", time_axis, -len(shape), len(shape) - 1) % len(shape)
    dtype = operands.result_dtype(_FLOATS)
    x = _converted(operands, axis, working_dtype(dtype))
    _check_next_value(name, x, shape, needs_all=kind == N_STEP and n < shape[axis])

    n = min(n, max(shape[axis], 1))
    ready = [*map(x.get, _FLOATS + _FLAGS), x.get("gamma", gamma)]
    ready += [gae_lambda, rho_max, c_max, n, axis, None]
    results = None if traced() else core.scan(kind, *ready)
    numbers = (gamma, gae_lambda, rho_max, c_max)
    if results is None and not traced() and not transformed():
        results = cuda_scans.scan(kind, x, numbers, n, axis)
    if results is None:
        results = scan_definitions.scan(kind, x, numbers, n, axis)
    paired = kind in (GAE, VTRACE)
    results = results if paired else (results,)
    if out is not None:
        _write(operands, results, out if paired else (out,))
        return tuple(out) if paired else out
    results = tuple(operands.result(result.to(dtype)) for result in results)
    return results if paired else results[0]


def _converted(operands: Operands, axis: int, dtype: torch.dtype) -> dict[str, Tensor]:
    shape = operands.tensors["reward"].shape
    one_step = shape[:axis] + shape[axis + 1 :]
    converted = {}
    for name, tensor in operands.tensors.items():
        if name == "gamma" and (tensor.dim() == 0 or tensor.shape == (shape[axis],)):
            tensor = tensor.reshape(-1, *[1] * (len(shape) - axis - 1)).expand(shape)
        if tensor.shape != shape and (name != "next_value" or tensor.shape != one_step):
            other = {
                "gamma": f" or [{shape[axis]}]",
                "next_value": f" or one step's, {list(one_step)}",
            }
            raise ValueError(
                f"{operands.operation}: {name} must have reward's shape {list(shape)}"
                f"{other.get(name, '')}, got {list(tensor.shape)}"
            )
        is_flag = name in _FLAGS
        converted[name] = _flag(operands, name, tensor) if is_flag else plain(tensor, dtype)
    return converted


def _flag(operands: Operands, name: str, tensor: Tensor) -> Tensor:
    flag = plain(tensor, torch.bool)
    # Reading values would stall another device, and can't be traced.
    readable = not traced() and tensor.is_cpu and not transformed()
    if tensor.dtype != torch.bool and readable and not torch.equal(flag.to(tensor.dtype), tensor):
        raise ValueError(f"{operands.operation}: {name} must hold only booleans, or 0 and 1")
    return flag


def _check_next_value(name: str, x: dict[str, Tensor], shape: torch.Size, needs_all: bool) -> None:
    if "next_value" in x and x["next_value"].shape == shape:
        return
    if "truncated" in x or needs_all:
        cause = "a truncated episode" if "truncated" in x else "a window shorter than the input"
        raise ValueError(
            f"{name}: {cause} is bootstrapped where it ends, so next_value must have reward's "
            f"shape {list(shape)}"
        )


def _write(operands: Operands, results: tuple[Tensor, ...], out: Any) -> None:
    name, first = operands.operation, results[0]
    if not isinstance(out, tuple | list) or len(out) != len(results):
        raise TypeError(f"{name}: out must be a pair of arrays, for advantage and value_target")
    if first.requires_grad:
        raise ValueError(f"{name}: out can't be used where an input requires a gradient")
    for target in out:
        if not isinstance(target, Tensor if operands.returns_tensors else np.ndarray):
            kind = "a tensor" if operands.returns_tensors else "a NumPy array"
            raise TypeError(f"{name}: out must be {kind}, like the inputs")
        if tuple(target.shape) != first.shape:
            raise ValueError(
                f"{name}: out must have shape {list(first.shape)}, got {list(target.shape)}"
            )
        if isinstance(target, Tensor):
            floating = target.is_floating_point()
            if target.device != first.device:
                raise ValueError(f"{name}: out is on {target.device}, reward on {first.device}")
        else:
            floating = target.dtype.kind == "f"
            if not target.flags.writeable:
                raise ValueError(f"{name}: out is read-only")
        if not floating:
            raise TypeError(f"{name}: out must be floating point, got {target.dtype}")
    if len(out) == 2 and _overlap(out[0], out[1]):
        raise ValueError(f"{name}: the two arrays of out share memory")
    for target, result in zip(out, results, strict=True):
        target[...] = operands.result(result)


def _overlap(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray):
        return bool(np.shares_memory(a, b))
    if traced() or not a.is_cpu or a.dtype == torch.bfloat16 or b.dtype == torch.bfloat16:
        return a is b
    return bool(np.shares_memory(a.detach().numpy(), b.detach().numpy()))
