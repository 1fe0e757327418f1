"""What every update on the torch engine needs: stepping an optimizer, and undoing it all."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim import Optimizer


class Snapshot:
    def __init__(self, tensors: Sequence[Tensor], optimizers: Sequence[Optimizer]) -> None:
        self._tensors = [(tensor, tensor.detach().clone()) for tensor in tensors]
        self._states = [
            (optimizer, {key: _copied(state) for key, state in optimizer.state.items()})
            for optimizer in optimizers
        ]

    @torch.no_grad()
    def restore(self) -> None:
        for tensor, saved in self._tensors:
            tensor.copy_(saved)
        for optimizer, states in self._states:
            optimizer.state.clear()
            optimizer.state.update(states)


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
