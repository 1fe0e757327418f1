"""One step for a replay buffer, checked: on the host, or where its tensors already are."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastrl.spaces.leaves import FINITE, Leaf
from fastrl.spaces.nesting import is_nested


class Part(NamedTuple):
    name: str
    leaf: Leaf
    value: Any


def on_host(parts: Sequence[Part], batch: tuple[int, ...], valid: Any) -> list[NDArray[Any]]:
    tables = []
    for name, leaf, value in parts:
        tables.append(np.require(leaf.conform(name, value, batch), None, ["C", "A"]))
        if fault := leaf.fault(tables[-1], valid):
            raise ValueError(f"{name}{leaf.label} from env {fault[0]} {fault[1]}")
    return tables


def on_device(
    parts: Sequence[Part], batch: tuple[int, ...], valid: Any, device: torch.device
) -> list[Tensor]:
    """Returns a step's checked parts as tensors on the device.

    Tensors that are already there stay there, and their check reads one flag back.
    """
    if all(
        type(x) is Tensor
        and not is_nested(leaf.space)
        and x.device == device
        and x.shape == batch + leaf.shape
        and not x.is_complex()
        for _, leaf, x in parts
    ):
        tables = [
            x.detach().to(leaf.torch_dtype).resolve_neg().contiguous() for _, leaf, x in parts
        ]
        if torch.stack([_sound(part, x) for part, x in zip(parts, tables, strict=True)]).all():
            return tables
    return [torch.tensor(table, device=device) for table in on_host(parts, batch, valid)]


def _sound(part: Part, table: Tensor) -> Tensor:
    if table.is_floating_point():
        return table.float().isfinite().all()
    kept: Tensor = (table == part.value).all()
    if part.leaf.bounds is FINITE:
        return kept
    low, high = (torch.tensor(bound, device=table.device) for bound in part.leaf.bounds)
    rows = table.reshape(-1, part.leaf.size)
    return kept & ((rows >= low) & (rows <= high)).all()
