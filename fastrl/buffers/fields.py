"""The named fields of a RingBuffer."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastrl._arguments import integer
from fastrl.ops.arrays import from_numpy

_MOST_AXES = 15


class Field(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def declared(fields: Any) -> dict[str, Field]:
    if not isinstance(fields, Mapping) or not fields:
        raise TypeError(f"fields must map at least one name to (shape, dtype), got {fields!r}")
    return {name: _declared(name, declaration) for name, declaration in fields.items()}


def _declared(name: str, declaration: Any) -> Field:
    if (
        not isinstance(name, str)
        or not isinstance(declaration, tuple | list)
        or len(declaration) != 2
    ):
        raise TypeError(f"fields must map names to (shape, dtype), got {name!r}: {declaration!r}")
    shape, dtype = declaration
    sizes = shape if isinstance(shape, tuple | list) else (shape,)
    if len(sizes) > _MOST_AXES:
        raise ValueError(f"{name} has {len(sizes)} axes; a field may have {_MOST_AXES}")
    if not isinstance(dtype, torch.dtype):
        try:
            dtype = torch.from_numpy(np.empty(0, np.dtype(dtype).newbyteorder("="))).dtype
        except TypeError:
            raise TypeError(f"{name} must have a numeric dtype, got {dtype!r}") from None
    return Field(tuple(integer(f"each size of {name}", size, 0) for size in sizes), dtype)


def as_tensor(name: str, value: Any, device: torch.device | str = "cpu") -> Tensor:
    """Converts a value to a tensor of its own dtype. Python's floats are float64 here."""
    try:
        if isinstance(value, Tensor):
            return value.detach().to(device).to_dense().resolve_conj().resolve_neg()
        array = np.asarray(value)
        return from_numpy(array, array.dtype.newbyteorder("=")).to(device)
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(f"{name} must be a regular array of numbers, got {value!r:.60}") from None


def inferred(name: str, value: Any, batched: bool) -> Field:
    """Returns the field that a first value implies.

    Arrays keep their dtype. Python's floats become float32, as they do in torch.
    """
    tensor = as_tensor(name, value)
    narrow = tensor.dtype == torch.float64 and not hasattr(value, "dtype")
    return _declared(name, (tensor.shape[batched:], torch.float32 if narrow else tensor.dtype))


def as_bytes(name: str, field: Field, tensor: Tensor, batch: tuple[int, ...]) -> Tensor:
    """Returns a tensor's bytes in the field's dtype.

    A float may lose precision; any other change is refused.
    """
    if tensor.shape != batch + field.shape:
        wanted = list(batch + field.shape)
        raise ValueError(f"{name} must have shape {wanted}, got {list(tensor.shape)}")
    if tensor.dtype != field.dtype:
        if tensor.is_complex() and not field.dtype.is_complex:
            raise TypeError(f"{name} is complex, but its field is {field.dtype}")
        cast = tensor.to(field.dtype)
        if field.dtype.is_floating_point or field.dtype.is_complex:
            changed = tensor.to(torch.complex128).isfinite() & ~cast.to(torch.complex128).isfinite()
        else:
            changed = (cast.to(tensor.dtype) != tensor) | (cast.double() != tensor.double())
        if changed.any():
            wrong = tensor.flatten()[int(changed.flatten().nonzero()[0])].item()
            raise ValueError(f"{name} holds {wrong}, which its field's {field.dtype} can't")
        tensor = cast
    flat = tensor.contiguous().view(-1)
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8)
