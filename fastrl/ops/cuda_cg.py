"""Conjugate gradient on a CUDA device. Each function gives None where its kernel can't run."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from fastrl.ops import cuda
from fastrl.ops.cg_definition import Settings, Solution, dense_product, solve_in_torch

_DENSE, _BEGIN, _ADVANCE, _FINISH = -1, 0, 1, 2  # csrc/cuda/kernels.h: CgPhase
_STEPS_UNREAD, _STEPS_BETWEEN_READS = 32, 8


class _Solver:
    def __init__(
        self, b: Tensor, x0: Tensor | None, diagonal: Tensor | None, settings: Settings
    ) -> None:
        batch, self._device = b.shape[:-1], b.device
        each = (b.new_empty(batch, dtype=dtype) for dtype in (b.dtype, torch.int64, torch.int8))
        self.solution: Solution = (b.new_empty(b.shape), next(each), next(each), next(each))
        self.vectors, self.scalars = b.new_empty((3, *b.shape)), b.new_empty((math.prod(batch), 6))
        self._arrays = (b, x0, diagonal, *self.solution, self.vectors)
        self._settings = (b.shape[-1], *settings)

    def run(self, phase: int, operand: Tensor | None, shared: bool = False) -> Solution:
        calls = cuda.calls(self._device)
        run = calls.cg64 if self.scalars.dtype == torch.float64 else calls.cg32
        run(phase, len(self.scalars), self._settings, self._arrays, operand, shared, self.scalars)
        return self.solution


def solve_dense(
    A: Tensor, b: Tensor, x0: Tensor | None, diagonal: Tensor | None, settings: Settings
) -> Solution | None:
    if not cuda.plain(A, b, x0, diagonal) or not cuda.supports(
        "conjugate gradient", b.device, _trial
    ):
        return None
    return _Solver(b, x0, diagonal, settings).run(_DENSE, A, A.dim() == 2)


def solve_by_products(
    multiply: Callable[[Tensor], Tensor],
    b: Tensor,
    x0: Tensor | None,
    diagonal: Tensor | None,
    settings: Settings,
) -> Solution | None:
    """Solves systems that are given by their products.

    Only a long solve reads the device, now and then, to stop once all systems have.
    """
    if not cuda.plain(b, x0, diagonal) or not cuda.supports("conjugate gradient", b.device, _trial):
        return None
    solver = _Solver(b, x0, diagonal, settings)
    solver.run(_BEGIN, None if x0 is None else multiply(x0))
    for step in range(settings.steps):
        reads = settings.steps > _STEPS_UNREAD and step % _STEPS_BETWEEN_READS == 0
        if reads and not (solver.scalars[:, -1] < 0).any():
            break
        solver.run(_ADVANCE, multiply(solver.vectors[1]))
    return solver.run(_FINISH, None)


def _trial(device: torch.device) -> bool:
    random, settings = torch.Generator().manual_seed(0), Settings(3, 1e-10, 0.5)
    for dtype, n in ((torch.float32, 70), (torch.float64, 5)):
        factor = torch.randn(2, n, n, generator=random, dtype=dtype, device="cpu")
        b, x0, diagonal = torch.rand(3, 2, n, generator=random, dtype=dtype, device="cpu") + 0.5
        A = factor @ factor.mT / n
        expected = solve_in_torch(dense_product(A), b, x0, diagonal, settings, True)
        A, b, x0, diagonal = (x.to(device) for x in (A, b, x0, diagonal))
        by_products = solve_by_products(partial(_exact_product, A), b, x0, diagonal, settings)
        if not cuda.agree([solve_dense(A, b, x0, diagonal, settings), by_products], [expected] * 2):
            return False
    return True


def _exact_product(A: Tensor, v: Tensor) -> Tensor:
    """Returns A·v by elementwise products, since a matrix product may round as TF32."""
    return (A * v[:, None]).sum(-1)
