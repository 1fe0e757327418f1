"""Batched conjugate gradient."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple

from fastrl._extension import core
from fastrl.ops.arrays import traced
from fastrl.ops.cg_arguments import general_solve
from fastrl.ops.cg_definition import CGStatus, default_steps, effective_tolerance
from fastrl.ops.scans import Array, Numbers


class CGResult(NamedTuple, Generic[Array]):
    """The result of `conjugate_gradient`, for a batch of systems.

    Attributes:
        x: The [..., n] solutions.
        residual: Each system's ‖b − (A + damping·I)x‖, as the iteration tracked it.
        steps: The number of steps that each system took.
        status: Each system's `CGStatus`, which says why it stopped.
    """

    x: Array
    residual: Array
    steps: Array
    status: Array

    @property
    def converged(self) -> Any:
        """A flag for each system, which is true where it has reached the tolerance."""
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
    """Solves (A + damping·I)x = b, for a batch of symmetric positive definite systems.

    Each system stops on its own: when ‖r‖ ≤ tolerance·‖b‖, after `steps`, or on meeting curvature
    that isn't positive or a number that isn't finite. It then keeps its last x.

    Args:
        A: The [..., n, n] matrices, or a function from [..., n] vectors to their products.
        b: The [..., n] right-hand sides. The batch axes of all arguments broadcast.
        steps: The most steps to take. None allows enough to converge.
        tolerance: The relative residual to reach. None is 1e-6 in float32, and 1e-12 in float64.
        damping: A number that is added to the diagonal of A.
        x0: The [..., n] vectors to start from. None is zero.
        preconditioner: A positive [..., n] diagonal that approximates A's. Residuals are divided by
            it.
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
