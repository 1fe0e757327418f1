"""Batched conjugate gradient."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple

from fastrl._extension import core
from fastrl.ops.arrays import traced
from fastrl.ops.cg_arguments import general_solve
from fastrl.ops.cg_definition import CGStatus, default_steps, effective_tolerance
from fastrl.ops.scans import Array, Numbers


class CGResult(NamedTuple, Generic[Array]):
    """All but `x` hold one number a system."""

    x: Array
    residual: Array  # ‖b − (A + damping·I)x‖, as the iteration tracked it
    steps: Array
    status: Array  # a CGStatus

    @property
    def converged(self) -> Any:
        return self.status == int(CGStatus.CONVERGED)


def conjugate_gradient(
    A: Numbers | Callable[[Array], Array],
    b: Array,
    *,
    steps: int | None = None,
    tolerance: float | None = None,
    damping: float = 0.0,
    x0: Numbers | None = None,
    preconditioner: Numbers | None = None,
) -> CGResult[Array]:
    """Solves (A + damping·I)x = b, for symmetric positive definite systems.

    Each system stops on its own: when ‖r‖ ≤ tolerance·‖b‖, after `steps`, or on meeting curvature
    that isn't positive or a number that isn't finite. It then keeps its last x.

    Args:
        A: [..., n, n], or a function from [..., n] vectors to their products.
        b: [..., n]. The batch axes of all arguments broadcast.
        steps: None allows enough to converge.
        tolerance: None is 1e-6 in float32, and 1e-12 in float64.
        x0: where to start; None is zero.
        preconditioner: a positive diagonal that approximates A's. Residuals are divided by it.
    """
    solution = None
    if not traced() and not callable(A) and (shape := getattr(b, "shape", None)):
        limit = default_steps(shape[-1]) if steps is None else steps
        if tolerance is None or (type(tolerance) in (int, float) and tolerance >= 0):
            relative = effective_tolerance(tolerance, getattr(b.dtype, "itemsize", 0))
            solution = core.solve(A, b, x0, preconditioner, limit, relative, damping)
    if solution is None:
        solution = general_solve(A, b, x0, preconditioner, steps, tolerance, damping)
    return CGResult(*solution)
