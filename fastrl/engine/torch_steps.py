"""What every update on torch needs: seeded draws, gradient steps, and a way to undo them."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.optim import Optimizer

from fastrl.compiler.draws import Draws
from fastrl.engine.model import Model
from fastrl.engine.routine import Steering
from fastrl.nets.seeding import seeded_torch


@contextmanager
def drawing(key: int, device: torch.device) -> Iterator[None]:
    """Makes all that torch draws within the block follow from the key.

    Its generators are spared.
    """
    with seeded_torch(key, device), Draws(key, key) if device.type == "cpu" else nullcontext():
        yield


class Snapshot(Protocol):
    """The weights and the optimizers as they were before an update."""

    def restore(self) -> None:
        """Puts the weights and the optimizers back, bit for bit."""

    def finite(self) -> bool:
        """Whether all weights are finite now."""


class TorchSnapshot:
    def __init__(self, model: Model) -> None:
        self._weights = model.parameters()
        self._tensors = [(x, x.detach().clone()) for x in (*self._weights, *model.buffers())]
        self._states = [
            (optimizer, {key: _copied(state) for key, state in optimizer.state.items()})
            for optimizer in model.optimizers
        ]

    @torch.no_grad()
    def restore(self) -> None:
        for tensor, saved in self._tensors:
            tensor.copy_(saved)
        for optimizer, states in self._states:
            optimizer.state.clear()
            optimizer.state.update(states)

    def finite(self) -> bool:
        return bool(self.flag())

    @torch.no_grad()
    def flag(self) -> Tensor:
        """Returns whether all weights are finite, as a tensor."""
        return torch.cat([x.reshape(-1) for x in self._weights]).isfinite().all()


def _copied(state: dict[str, object]) -> dict[str, object]:
    return {k: v.clone() if isinstance(v, Tensor) else copy.deepcopy(v) for k, v in state.items()}


def clip_gradients(optimizer: Optimizer, max_norm: float) -> bool:
    """Clips the norm of the optimizer's gradients, unless `max_norm` is 0. False if it has none."""
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    gradients = [p.grad for p in parameters if p.grad is not None]
    if not gradients:
        return False
    dense = [g.coalesce().values() if g.is_sparse else g for g in gradients]
    norm = torch.stack(torch._foreach_norm(dense)).norm().item()
    if not norm < float("inf"):
        raise FloatingPointError("the gradient is not finite")
    if 0 < max_norm < norm + 1e-6:
        torch._foreach_mul_(gradients, max_norm / (norm + 1e-6))
    return True


def steer(model: Model, steering: Steering, kl: Any) -> bool:
    """Returns whether a minibatch's KL stops the descent, and otherwise adapts the rates."""
    if steering.stop is not None and kl > steering.stop:
        return True
    for group, adaptive in model.groups() if steering.rate else ():
        if adaptive and steering.rate:
            group["lr"] = steering.rate.after(float(group["lr"]), kl)
    return False


def step_optimizers(model: Model, backward: Callable[[], float] | None) -> None:
    """Steps each optimizer that has a gradient. `backward` computes that again, and the loss."""
    max_norm = model.max_grad_norm()

    def closure(optimizer: Optimizer) -> float:
        assert backward is not None
        loss = backward()
        clip_gradients(optimizer, max_norm)
        return loss

    for optimizer in model.optimizers:
        if not clip_gradients(optimizer, max_norm):
            continue
        if isinstance(optimizer, torch.optim.LBFGS):
            optimizer.step(partial(closure, optimizer))
        else:
            optimizer.step()
