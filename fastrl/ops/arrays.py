"""The way into and out of torch for arguments that a kernel can't take as they stand."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from fastrl._arguments import real_array


def traced() -> bool:
    """Whether torch needs to see each operation, and would miss a direct call to the core."""
    return is_compiling() or forward_ad._current_level >= 0 or torch._C._is_tracing()


def transformed() -> bool:
    """Whether forward mode or torch.func is at work; a registered operator supports neither."""
    if is_compiling():
        return False
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def as_tensor(name: str, value: object) -> Tensor:
    """Real numbers as a tensor, sharing their memory where torch allows."""
    if isinstance(value, Tensor):
        if value.is_complex() or value.layout != torch.strided or value.is_nested:
            raise TypeError(f"{name} must be a dense tensor of real numbers")
        return value
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} must not be a masked array: its mask would be ignored")
    array = real_array(name, value)
    dtype = np.dtype(f"{array.dtype.kind}{min(array.dtype.itemsize, 8)}")
    return from_numpy(array, dtype)


def from_numpy(array: NDArray[Any], dtype: np.dtype[Any]) -> Tensor:
    """Returns an array as a tensor of this dtype, which shares its memory wherever torch can."""
    array = np.require(array, dtype, ["C", "A", "W"])
    # An axis of one element counts as contiguous whatever its stride, but torch minds.
    odd = any(stride < 0 or stride % array.itemsize for stride in array.strides)
    return torch.from_numpy(array.copy() if odd else array)


class Operands:
    """The arrays of one call, as tensors on one device."""

    def __init__(self, operation: str, arguments: Mapping[str, Any]) -> None:
        self.operation = operation
        self._given = {name: x for name, x in arguments.items() if x is not None}
        devices = {name: x.device for name, x in self._given.items() if isinstance(x, Tensor)}
        self.returns_tensors = bool(devices)
        self.device = next(iter(devices.values()), torch.device("cpu"))
        for name, device in devices.items():
            if device != self.device:
                first = next(iter(devices))
                raise ValueError(f"{operation}: {name} is on {device}, {first} on {self.device}")
        self.tensors = {
            name: as_tensor(f"{operation}: {name}", x).to(self.device)
            for name, x in self._given.items()
        }

    def result_dtype(self, names: tuple[str, ...]) -> torch.dtype:
        """The widest floating type among these arrays. Lists, numbers and integers have none."""
        floating = [
            self.tensors[name].dtype
            for name in names
            if isinstance(self._given.get(name), Tensor | np.ndarray)
            and self.tensors[name].is_floating_point()
        ]
        if floating:
            return reduce(torch.promote_types, floating)
        return torch.get_default_dtype() if self.returns_tensors else torch.float64

    def result(self, tensor: Tensor) -> Any:
        return tensor if self.returns_tensors else tensor.numpy()


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def plain(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.to(dtype).resolve_neg().contiguous()
