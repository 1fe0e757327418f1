"""The general path of conjugate gradient: it checks and converts, then picks how to solve."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from fastrl._arguments import integer, number
from fastrl._extension import core
from fastrl.ops.arrays import Operands, as_tensor, plain, transformed, working_dtype
from fastrl.ops.cg_autograd import ThroughResidual
from fastrl.ops.cg_definition import (
    MOST_STEPS,
    Settings,
    Solution,
    default_steps,
    dense_product,
    effective_tolerance,
    solve_in_torch,
)
from fastrl.ops.cuda_cg import solve_by_products

_NAME = "conjugate_gradient"


def general_solve(
    A: Any, b: Any, x0: Any, preconditioner: Any, steps: Any, tolerance: Any, damping: Any
) -> tuple[Any, ...]:
    if A is None or b is None:
        raise TypeError(f"{_NAME}: {'A' if A is None else 'b'} must not be None")
    arrays = {"b": b, "A": None if callable(A) else A, "x0": x0, "preconditioner": preconditioner}
    operands = Operands(_NAME, arrays)
    given, dtype = operands.tensors, operands.result_dtype(("A", "b"))
    shape, working = _broadcast_shape(given), working_dtype(dtype)
    if steps is None and callable(A) and is_compiling():
        raise ValueError(f"{_NAME}: torch.compile unrolls the products, so steps must be given")
    if tolerance is not None:
        tolerance = number(f"{_NAME}: tolerance", tolerance, 0, 1e18)
    settings = Settings(
        default_steps(shape[-1])
        if steps is None
        else min(integer(f"{_NAME}: steps", steps, 0), MOST_STEPS),
        effective_tolerance(tolerance, working.itemsize),
        number(f"{_NAME}: damping", damping, 0, 1e38),
    )
    b, x0, preconditioner = (
        plain(given[name].expand(shape), working) if name in given else None
        for name in ("b", "x0", "preconditioner")
    )
    if callable(A):
        solution = _by_products(_Products(A, operands, dtype, b), b, x0, preconditioner, settings)
    else:
        solution = _dense(plain(given["A"], working), b, x0, preconditioner, settings)
    x, residual, taken, status = solution
    return tuple(operands.result(each) for each in (x.to(dtype), residual, taken, status))


def _broadcast_shape(given: dict[str, Tensor]) -> tuple[int, ...]:
    if given["b"].dim() == 0:
        raise ValueError(f"{_NAME}: b must have shape [..., n], got a scalar")
    n, batch = given["b"].shape[-1], given["b"].shape[:-1]
    for name, tensor in given.items():
        last = (n, n) if name == "A" else (n,)
        own = tensor.shape[: -len(last)]
        pairs = zip(reversed(batch), reversed(own), strict=False)
        if tensor.shape[-len(last) :] != last or any(
            i != j and i != 1 and j != 1 for i, j in pairs
        ):
            raise ValueError(
                f"{_NAME}: for b of shape {list(given['b'].shape)}, {name} must have shape "
                f"{[*batch, *last]} or broadcast with that, got {list(tensor.shape)}"
            )
        batch = torch.broadcast_shapes(batch, own)
    return (*batch, n)


def _dense(
    A: Tensor, b: Tensor, x0: Tensor | None, preconditioner: Tensor | None, settings: Settings
) -> Solution:
    if transformed():
        return solve_in_torch(dense_product(A), b, x0, preconditioner, settings, can_read=False)
    batch, n = b.shape[:-1], b.shape[-1]
    systems = math.prod(batch)
    shared = math.prod(A.shape[:-2]) == 1
    A = A.reshape(n, n) if shared else A.expand(*batch, n, n).reshape(systems, n, n)
    vectors = [v if v is None else v.reshape(systems, n) for v in (b, x0, preconditioner)]
    x, residual, steps, status = torch.ops.fastrl.solve(A, *vectors, *settings, None)
    return x.reshape(b.shape), residual.reshape(batch), steps.reshape(batch), status.reshape(batch)


class _Products:
    """The user's function, called with the kind and dtype that they gave, and checked."""

    def __init__(self, function: Any, operands: Operands, dtype: torch.dtype, b: Tensor) -> None:
        self._function, self._operands, self._dtype, self._b = function, operands, dtype, b
        self.require_grad = False

    def attached(self, vector: Tensor) -> Tensor:
        # A copy, which the function may keep or change.
        product = self._function(self._operands.result(vector.to(self._dtype, copy=True)))
        product = as_tensor(f"{_NAME}: A's product", product)
        if product.shape != self._b.shape or product.device != self._b.device:
            raise ValueError(
                f"{_NAME}: A must return shape {list(self._b.shape)} on {self._b.device}, "
                f"got {list(product.shape)} on {product.device}"
            )
        return plain(product, self._b.dtype)

    def __call__(self, vector: Tensor) -> Tensor:
        product = self.attached(vector)
        self.require_grad |= product.requires_grad
        return product.detach()


def _by_products(
    products: _Products,
    b: Tensor,
    x0: Tensor | None,
    preconditioner: Tensor | None,
    settings: Settings,
) -> Solution:
    if is_compiling() or transformed() or b.is_meta:
        return solve_in_torch(products.attached, b, x0, preconditioner, settings, can_read=False)
    diagonal = preconditioner if preconditioner is None else preconditioner.detach()

    def solve(target: Tensor, start: Tensor | None, settings: Settings) -> Solution:
        run: Callable[..., Solution] = core.solve_by_products
        arguments = (products, target.detach().contiguous(), start, diagonal)
        if solution := solve_by_products(*arguments, settings):
            return solution
        if target.is_cpu and type(target) in (Tensor, torch.nn.Parameter):
            return run(*arguments, *settings)
        return solve_in_torch(*arguments, settings, can_read=True)

    x, residual, steps, status = solve(b, x0 if x0 is None else x0.detach(), settings)
    if torch.is_grad_enabled() and (b.requires_grad or products.require_grad):
        to_the_end = settings._replace(steps=default_steps(b.shape[-1]))
        x = ThroughResidual.apply(  # type: ignore[no-untyped-call]
            b - products.attached(x), x, status, lambda g: solve(g, None, to_the_end)
        )
    return x, residual, steps, status
