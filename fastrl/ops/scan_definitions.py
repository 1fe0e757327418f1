"""What the scans compute, in torch operations with time first.

These are for autograd, torch.compile and devices with no kernel. All rest on one operator,
`fastrl::reverse_scan`, whose gradient is the same scan run the other way.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastrl._extension import core
from fastrl.ops.arrays import transformed

LINEAR, RETURNS, GAE, VTRACE, N_STEP = range(5)  # csrc/cpu/scan.h: ScanKind

# Other devices' kernels for `reverse_scan`. Each gives None where it can't run.
KERNELS: list[Callable[[Tensor, Tensor], Tensor | None]] = []


def reverse_scan(offset: Tensor, slope: Tensor) -> Tensor:
    """y[t] = offset[t] + slope[t]·y[t + 1], and 0 after the end. A zero slope stops a NaN too."""
    if transformed():
        return by_halving(offset, slope)
    result: Tensor = torch.ops.fastrl.reverse_scan(offset, slope)
    return result


def _following(y: Tensor) -> Tensor:
    return torch.cat([y[1:], torch.zeros_like(y[:1])])


def _affine(offset: Tensor, slope: Tensor, x: Tensor) -> Tensor:
    return offset + slope * torch.where(slope == 0, x.nan_to_num(0, 0, 0), x)


def by_halving(offset: Tensor, slope: Tensor) -> Tensor:
    """Joins neighbouring steps and recurses: linear work in log T rounds."""
    length = len(offset)
    if length <= 1:
        return offset.clone(memory_format=torch.contiguous_format)
    if length % 2:
        offset, slope = (torch.cat([x, torch.zeros_like(x[:1])]) for x in (offset, slope))
    joined = _affine(offset[::2], slope[::2], offset[1::2])
    even = by_halving(joined, _affine(torch.zeros_like(joined), slope[::2], slope[1::2]))
    odd = _affine(offset[1::2], slope[1::2], _following(even))
    return torch.stack([even, odd], dim=1).flatten(0, 1)[:length]


def _run(offset: Tensor, slope: Tensor) -> Tensor:
    offset, slope = offset.detach().contiguous(), slope.detach().contiguous()
    result: Tensor | None = core.scan(
        LINEAR, offset, None, None, None, None, None, slope, 1.0, 1.0, 1.0, 1, 0, None
    )
    for kernel in KERNELS:
        result = kernel(offset, slope) if result is None else result
    return by_halving(offset, slope) if result is None else result


def _remember(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1], output)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
    slope, y = ctx.saved_tensors
    of_offset = reverse_scan(gradient.flip(0), _following(slope.flip(0))).flip(0)
    return of_offset, of_offset * _following(y) if ctx.needs_input_grad[1] else None


torch.library.define("fastrl::reverse_scan", "(Tensor offset, Tensor slope) -> Tensor")
torch.library.impl("fastrl::reverse_scan", "default", _run)
torch.library.register_fake(
    "fastrl::reverse_scan", lambda offset, _: offset.new_empty(offset.shape)
)
torch.library.register_autograd("fastrl::reverse_scan", _backward, setup_context=_remember)


class Steps(NamedTuple):
    one_step: Tensor  # reward + γ·next_value
    offset: Tensor  # the reward; the one-step return where the trace is cut
    slope: Tensor  # γ; 0 where the trace is cut
    cut: Tensor


def _steps(
    reward: Tensor, next_value: Tensor, terminated: Tensor, truncated: Tensor | None, gamma: Tensor
) -> Steps:
    ended = terminated if truncated is None else terminated | truncated
    cut = torch.cat([ended[:-1], torch.ones_like(ended[:1])])
    one_step = _affine(reward, torch.where(terminated, 0, gamma), next_value)
    return Steps(one_step, torch.where(cut, one_step, reward), torch.where(cut, 0, gamma), cut)


def discounted_returns(s: Steps) -> Tensor:
    return reverse_scan(s.offset, s.slope)


def gae(s: Steps, value: Tensor, gae_lambda: float) -> tuple[Tensor, Tensor]:
    advantage = reverse_scan(s.one_step - value, s.slope * gae_lambda)
    return advantage, advantage + value


def vtrace(
    s: Steps, value: Tensor, log_ratio: Tensor, gae_lambda: float, rho_max: float, c_max: float
) -> tuple[Tensor, Tensor]:
    # As in the kernel, the ratio stops short of overflow, where its gradient would be NaN.
    ratio = log_ratio.clamp(max=88 if log_ratio.dtype == torch.float32 else 709).exp()
    rho, c = ratio.clamp(max=rho_max), ratio.clamp(max=c_max)
    delta, trace = s.one_step - value, s.slope * gae_lambda
    y = reverse_scan(rho * delta, _affine(torch.zeros_like(c), trace, c))
    return rho * _affine(delta, trace, _following(y)), value + y


def n_step_returns(s: Steps, n: int) -> Tensor:
    """Returns the n-step returns, at a cost that doesn't depend on n.

    With time in blocks of n, a window is the tail of one block and the head of the next.
    """
    length, batch = len(s.offset), s.offset.shape[1:]
    count = (length + n - 1) // n + 1

    def blocks(x: Tensor) -> Tensor:  # [n, count, ...]
        padded = torch.cat([x, x.new_zeros(count * n - length, *batch)])
        return padded.reshape(count, n, *batch).transpose(0, 1)

    one_step, offset, slope = blocks(s.one_step), blocks(s.offset), blocks(s.slope)
    zero = torch.zeros_like(offset)
    reach = torch.cat([torch.ones_like(slope[:1]), slope[:-1].cumprod(0)])
    before = torch.cat([zero[:1], _affine(zero, reach, offset)[:-1].cumsum(0)])
    head = _affine(before, reach, one_step)
    tail, tail_reach = reverse_scan(offset, slope), slope.flip(0).cumprod(0).flip(0)
    straddling = _affine(tail[1:, :-1], tail_reach[1:, :-1], head[:-1, 1:])
    return torch.cat([head[-1:, :-1], straddling]).transpose(0, 1).flatten(0, 1)[:length]


def scan(kind: int, x: Mapping[str, Tensor], numbers: tuple[Any, ...], n: int, axis: int) -> Any:
    """Computes any of the scans, on checked arrays.

    `numbers` are gamma, gae_lambda, rho_max and c_max.
    """
    gamma, gae_lambda, rho_max, c_max = numbers
    full = x["reward"].dim()
    x = {name: t.movedim(axis, 0) if t.dim() == full else t for name, t in x.items()}
    reward = x["reward"]
    next_value = x.get("next_value", reward.new_zeros(reward.shape[1:]))
    if next_value.dim() < full:
        earlier = x.get("value", torch.zeros_like(reward))[1:]
        next_value = torch.cat([earlier, next_value[None]])[: len(reward)]
    discount = x["gamma"] if "gamma" in x else torch.full_like(reward, gamma)
    steps = _steps(reward, next_value, x["terminated"], x.get("truncated"), discount)
    if kind == RETURNS:
        return discounted_returns(steps).movedim(0, axis)
    if kind == N_STEP:
        return n_step_returns(steps, n).movedim(0, axis)
    if kind == GAE:
        pair = gae(steps, x["value"], gae_lambda)
    else:
        pair = vtrace(steps, x["value"], x["log_ratio"], gae_lambda, rho_max, c_max)
    return pair[0].movedim(0, axis), pair[1].movedim(0, axis)
