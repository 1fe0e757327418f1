"""Gradients of a solve. With λ the solution for the incoming gradient, b's is λ, and A's −λxᵀ."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fastrl._extension import core
from fastrl.ops.cg_definition import (
    Settings,
    Solution,
    default_steps,
    dense_product,
    solve_in_torch,
)
from fastrl.ops.cuda_cg import solve_dense


def _warn_unless_converged(*statuses: Tensor) -> None:
    if any(status.any() for status in statuses):
        warnings.warn(
            "conjugate_gradient: backward through a solve that hadn't converged; the gradient is "
            "that of the exact solution, and may be far off",
            RuntimeWarning,
            stacklevel=2,
        )


def _solve(
    A: Tensor,
    b: Tensor,
    x0: Tensor | None,
    preconditioner: Tensor | None,
    steps: int,
    tolerance: float,
    damping: float,
    forward_status: Tensor | None,
) -> Solution:
    """Solves dense systems on the best kernel that takes them.

    A is [n, n] or [systems, n, n]. In a backward pass, `forward_status` is the first solve's.
    """
    A, b = A.detach().contiguous(), b.detach().contiguous()
    x0, diagonal = (v if v is None else v.detach().contiguous() for v in (x0, preconditioner))
    settings = Settings(steps, tolerance, damping)
    solution: Solution | None = core.solve(A, b, x0, diagonal, *settings)
    solution = solution or solve_dense(A, b, x0, diagonal, settings)
    solution = solution or solve_in_torch(dense_product(A), b, x0, diagonal, settings, True)
    if forward_status is not None:  # checked here, where torch.compile needn't trace it
        _warn_unless_converged(forward_status, solution[3])
    return solution


def _shapes(_: Tensor, b: Tensor, *__: Any) -> Solution:
    each = (b.new_empty(b.shape[:-1], dtype=dtype) for dtype in (b.dtype, torch.int64, torch.int8))
    return b.new_empty(b.shape), next(each), next(each), next(each)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Solution) -> None:
    A, _, _, preconditioner, _, ctx.tolerance, ctx.damping, _ = inputs
    ctx.save_for_backward(A, preconditioner, output[0], output[3])
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, gradient: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    A, preconditioner, x, status = ctx.saved_tensors
    settings = (default_steps(x.shape[-1]), ctx.tolerance, ctx.damping)
    of_b = torch.ops.fastrl.solve(A.mT, gradient, None, preconditioner, *settings, status)[0]
    of_a = None
    if ctx.needs_input_grad[0]:
        of_a = -of_b.mT @ x if A.dim() == 2 else -of_b.unsqueeze(-1) * x.unsqueeze(-2)
    return of_a, of_b, *[None] * 6


torch.library.define(
    "fastrl::solve",
    "(Tensor A, Tensor b, Tensor? x0, Tensor? preconditioner, SymInt steps, float tolerance, "
    "float damping, Tensor? forward_status) -> (Tensor, Tensor, Tensor, Tensor)",
)
torch.library.impl("fastrl::solve", "default", _solve)
torch.library.register_fake("fastrl::solve", _shapes)
torch.library.register_autograd("fastrl::solve", _backward, setup_context=_remember)


class ThroughResidual(torch.autograd.Function):
    """Gives x the gradient of A⁻¹·residual, where the residual b − Ax was built on a constant x.

    That reaches b and whatever a product function depends on, to first order.
    """

    @staticmethod
    def forward(
        ctx: Any, _: Tensor, x: Tensor, status: Tensor, solve: Callable[[Tensor], Solution]
    ) -> Tensor:
        ctx.status, ctx.solve = status, solve
        return x.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        with torch.enable_grad():  # the function may itself call autograd
            solution = ctx.solve(gradient.detach())
        _warn_unless_converged(ctx.status, solution[3])
        return solution[0], None, None, None
