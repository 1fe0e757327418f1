"""What conjugate gradient computes, in torch operations, for devices with no kernel."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

Solution: TypeAlias = tuple[Tensor, Tensor, Tensor, Tensor]  # x, residual, steps, status

MOST_STEPS = 2**24  # the kernels count steps in the solve's own dtype
_RUNNING = -1


class CGStatus(IntEnum):
    """The reason why conjugate gradient stopped on a system.

    Attributes:
        CONVERGED: The residual reached the tolerance.
        OUT_OF_STEPS: The steps ran out first.
        NOT_POSITIVE: The curvature along a direction, or an entry of the preconditioner, was not
            positive.
        NOT_FINITE: A number was infinite or NaN.
    """

    CONVERGED = 0
    OUT_OF_STEPS = 1
    NOT_POSITIVE = 2
    NOT_FINITE = 3


class Settings(NamedTuple):
    steps: int
    tolerance: float
    damping: float


def default_steps(n: int) -> int:
    """Returns a number of steps that lets a system of size n converge.

    n would do in exact arithmetic; with rounding, ill-conditioned systems take many times n.
    """
    return min(100 + 50 * n, MOST_STEPS)


def effective_tolerance(tolerance: float | None, item_bytes: int) -> float:
    """Returns the tolerance to use for numbers of this width.

    It is never so small that the squared residual underflows, which would look like zero curvature.
    """
    default, least = (1e-12, 1e-30) if item_bytes == 8 else (1e-6, 1e-11)
    return default if tolerance is None else max(tolerance, least)


def dense_product(A: Tensor) -> Callable[[Tensor], Tensor]:
    return lambda v: (v.unsqueeze(-2) @ A.mT).squeeze(-2)


def solve_in_torch(
    multiply: Callable[[Tensor], Tensor],
    b: Tensor,
    x0: Tensor | None,
    preconditioner: Tensor | None,
    settings: Settings,
    can_read: bool,
) -> Solution:
    """Runs conjugate gradient. Without `can_read`, no value is looked at, so all steps run."""

    def dot(u: Tensor, v: Tensor) -> Tensor:
        return (u * v).sum(-1, keepdim=True)

    def stop(where: Tensor, why: CGStatus) -> Tensor:
        return torch.where((status == _RUNNING) & where, int(why), status)

    def ratio(top: Tensor, bottom: Tensor) -> Tensor:
        running = status == _RUNNING
        return torch.where(running, top, 0) / torch.where(running, bottom, 1)

    # Scaled, so that b's square can't leave the range of its dtype.
    size, limits = b.detach().abs().sum(-1, keepdim=True), torch.finfo(b.dtype)
    scale = size.nan_to_num(1).clamp(limits.tiny, 1 / limits.tiny).log2().floor().exp2()
    x, r = torch.zeros_like(b), b / scale
    threshold = settings.tolerance**2 * dot(r, r)
    if x0 is not None:
        x = torch.where(size == 0, 0, x0 / scale)
        r = r - torch.where(size == 0, 0, multiply(x0) / scale + settings.damping * x)
    status = torch.full_like(size, _RUNNING, dtype=torch.int8)
    if preconditioner is not None:
        status = stop(~preconditioner.isfinite().all(-1, keepdim=True), CGStatus.NOT_FINITE)
        status = stop((preconditioner <= 0).any(-1, keepdim=True), CGStatus.NOT_POSITIVE)
    steps = torch.zeros_like(size, dtype=torch.int64)
    p, rr, rz = torch.zeros_like(b), dot(r, r), torch.ones_like(size)
    for step in range(settings.steps + 1):
        status = stop(~rr.isfinite(), CGStatus.NOT_FINITE)
        status = stop(rr <= threshold, CGStatus.CONVERGED)
        if step == settings.steps or (can_read and not (status == _RUNNING).any()):
            break
        z = r if preconditioner is None else r / preconditioner
        rz, earlier = dot(r, z), rz
        p = torch.where(status == _RUNNING, z + ratio(rz, earlier) * p, 0)
        product = multiply(p) + settings.damping * p
        curvature = dot(p, product)
        status = stop(~curvature.isfinite(), CGStatus.NOT_FINITE)
        status = stop(curvature <= 0, CGStatus.NOT_POSITIVE)
        status = stop(~(rz / curvature).isfinite(), CGStatus.NOT_FINITE)
        running, alpha = status == _RUNNING, ratio(rz, curvature)
        x, r = torch.where(running, x + alpha * p, x), torch.where(running, r - alpha * product, r)
        rr, steps = dot(r, r), steps + running
    status, x = stop(status == _RUNNING, CGStatus.OUT_OF_STEPS), x * scale
    status = torch.where(x.isfinite().all(-1, keepdim=True), status, int(CGStatus.NOT_FINITE))
    residual = rr.detach().sqrt() * scale
    return x, residual.squeeze(-1), steps.squeeze(-1), status.squeeze(-1)
