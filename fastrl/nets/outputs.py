"""From a network's outputs to the actions of a Method."""

import math

import torch
from torch import Tensor

from fastrl.nets.distributions import tanh_log_jacobian


def bounded(x: Tensor, bound: str) -> Tensor:
    """Returns x within ±1, by the `bound` "tanh" or "clip", as in the option `action_bound`.

    A "clip" has the gradient of tanh, so that an output beyond the bound can still come back.
    """
    if bound == "tanh":
        return x.tanh()
    if not x.requires_grad:
        return x.clamp(-1, 1)
    smooth = x.tanh()
    return x.detach().clamp(-1, 1) + (smooth - smooth.detach())


def draw_bounded(output: Tensor, bound: str) -> tuple[Tensor, Tensor]:
    """Draws actions within ±1 from a Gaussian, and returns them with their [B] log-densities.

    `output` is [B, 2·size]: the means, and then the log standard deviations.

    Under "clip", the density is that of the draw before it is clipped.
    """
    mean, log_std = output.chunk(2, -1)
    log_std, z = log_std.clamp(-20, 2), torch.randn_like(mean)
    x = mean + log_std.exp() * z
    log_prob = -0.5 * (z.square() + math.log(2 * math.pi)) - log_std
    log_prob = log_prob - tanh_log_jacobian(x) if bound == "tanh" else log_prob
    return bounded(x, bound), log_prob.sum(-1)


def jittered(action: Tensor, std: float | Tensor, clip: float | None = None) -> Tensor:
    """Adds Gaussian noise, clipped to ±`clip`, to actions, and returns them within ±1."""
    noise = std * torch.randn_like(action)
    return (action + (noise if clip is None else noise.clamp(-clip, clip))).clamp(-1, 1)


def masked(scores: Tensor, allowed: Tensor | None) -> Tensor:
    """Returns [B, choices] scores, with minus infinity for each choice that isn't `allowed`."""
    return scores if allowed is None else scores.masked_fill(~allowed, -torch.inf)


def choose(scores: Tensor, allowed: Tensor | None = None, *, draw: bool = False) -> Tensor:
    """Returns the [B, 1] best choices by [B, choices] scores, or with `draw` a softmax's draws.

    A choice that isn't `allowed` never wins, however low the others' scores are.
    """
    if draw:  # the argmax under Gumbel noise follows the softmax
        scores = scores - (-torch.rand_like(scores).clamp(min=1e-20).log()).log()
    return masked(scores, allowed).argmax(-1, keepdim=True)


def repeated(rows: Tensor, copies: int) -> Tensor:
    """Returns [B, ...] rows repeated as [copies·B, ...], to score many candidates at once.

    `.view(copies, -1)` turns a result for those rows into [copies, B].
    """
    return rows.repeat(copies, *[1] * (rows.dim() - 1))
