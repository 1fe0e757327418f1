"""Modules' weights and statistics as one run of bytes, for other processes."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn


def _tensors(modules: Iterable[nn.Module]) -> list[Tensor]:
    return [x for module in modules for x in (*module.parameters(), *module.buffers())]


def packed(modules: Iterable[nn.Module]) -> NDArray[np.uint8]:
    parts = [x.detach().cpu().contiguous().reshape(-1).view(torch.uint8) for x in _tensors(modules)]
    return torch.cat(parts).numpy()


@torch.no_grad()
def unpack(weights: NDArray[np.uint8], modules: Iterable[nn.Module]) -> None:
    tensors, at = _tensors(modules), 0
    if len(weights) != sum(x.nbytes for x in tensors):
        raise ValueError("the networks have changed shape since the other processes copied them")
    for x in tensors:
        part = torch.from_numpy(weights[at : (at := at + x.nbytes)].copy())
        if x.numel():
            x.copy_(part.view(x.dtype).reshape(x.shape))
