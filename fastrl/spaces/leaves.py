"""One array of a space: how it is stored, and which values it may hold."""

import math
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor

from fastrl._arguments import real_array
from fastrl._extension import core
from fastrl.spaces.nesting import Path, require_shallow_space

Kind: TypeAlias = Literal["continuous", "image", "one_hot", "binary"]

_STORED_AS_THEY_ARE = "bool uint8 int8 int16 int32 int64 float32 float64".split()
_LARGEST = float(np.finfo(np.float32).max)
FINITE = (np.array([-_LARGEST]), np.array([_LARGEST]))
_SMALLEST_IMAGE, _SMALLEST_BOARD = 8, 5

# Bounds beyond this stand for "no bound", as ± the largest float32 does in many environments.
UNBOUNDED = 1e30


class Leaf:
    """A Box, Discrete, MultiDiscrete or MultiBinary space, at `path` in a Dict or a Tuple."""

    def __init__(self, space: Space[Any], name: str, path: Path = ()) -> None:
        self.space, self.path = space, path
        self.label = "".join(f"[{key!r}]" for key in path)
        self.start: list[int] = []
        self.choices: list[int] = []
        self.bounds = FINITE
        self.kind: Kind
        if isinstance(space, spaces.Box):
            self.kind = "image" if _is_image(space) else "continuous"
        elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            self.kind = "one_hot"
            sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
            self.start, self.choices = np.ravel(space.start).tolist(), np.ravel(sizes).tolist()
            low = np.array(self.start, np.float64)
            self.bounds = (low, low + self.choices - 1)
        elif isinstance(space, spaces.MultiBinary):
            self.kind, self.bounds = "binary", (np.zeros(1), np.ones(1))
        else:
            require_shallow_space(space, f"the {name} space")  # or it couldn't be shown
            raise ValueError(f"unsupported space for {name}{self.label}: {space!r}")
        self.shape: tuple[int, ...] = tuple(map(int, space.shape or ()))
        self.size = math.prod(self.shape)
        if self.size == 0:
            raise ValueError(f"unsupported space for {name}{self.label}: {space!r} is empty")
        self.features = sum(self.choices) or self.size
        dtype = native_dtype(space)
        if dtype.name not in _STORED_AS_THEY_ARE:
            dtype = np.dtype(np.float32 if dtype.kind == "f" else np.int64)
        self.store_as(dtype)

    @cached_property
    def declared_size(self) -> float:
        """The size of a Box's largest finite bound, and otherwise 0."""
        if not isinstance(self.space, spaces.Box):
            return 0.0
        sizes = np.abs(np.array([self.space.low, self.space.high], np.float64))
        return float(sizes.max(initial=0, where=sizes < UNBOUNDED))

    @cached_property
    def grid(self) -> tuple[int, int, int, int] | None:
        """The `image_shape` of an image or a board, and otherwise None.

        A board has three axes, or four as a stack, and holds flags, bytes or numbers from 0 to 1.
        """
        if self.kind == "image":
            return image_shape(self.shape)
        if not isinstance(space := self.space, spaces.Box | spaces.MultiBinary):
            return None
        in_unit = isinstance(space, spaces.Box) and space.low.min() >= 0 and space.high.max() <= 1
        if len(self.shape) not in (3, 4) or not (self.dtype.itemsize == 1 or in_unit):
            return None
        *stack, first, middle, last = self.shape
        planes, *rest = (
            (1, first, middle, last) if first == middle else image_shape(self.shape[-3:])
        )
        shape = image_shape((planes * math.prod(stack), *rest))
        return shape if min(shape[1:3]) >= _SMALLEST_BOARD else None

    def store_as(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self.torch_dtype: torch.dtype = getattr(torch, dtype.name)

    def conform(self, name: str, value: Any, batch: tuple[int, ...] = ()) -> NDArray[Any]:
        """Returns `value` in this leaf's dtype, or raises unless it has shape [*batch, *shape]."""
        name += self.label
        array = as_array(name, value)
        if array.shape != batch + self.shape:
            raise ValueError(
                f"{name} must have shape {list(batch + self.shape)}, got {list(array.shape)}"
            )
        if array.dtype == self.dtype:
            return array
        with np.errstate(invalid="ignore", over="ignore"):
            cast = array.astype(self.dtype)
        if self.dtype.kind != "f" and not np.array_equal(cast, array):
            wrong = array[cast != array].flat[0]
            raise ValueError(f"{name} holds {wrong}, which is no {self.dtype} value")
        return cast

    def fault(self, table: NDArray[Any] | Tensor, valid: Any = None) -> tuple[int, str] | None:
        """The first valid row with a value that is not finite or not allowed, and what is wrong."""
        if self.bounds is FINITE and self.dtype.kind != "f":
            return None
        index = core.first_outside(table, self.size, *self.bounds, valid)
        if index < 0:
            return None
        row, column = divmod(index, self.size)
        value = table.reshape(-1)[index].item()
        if self.bounds is FINITE:
            return row, f"holds {value}" + (", too large for float32" * math.isfinite(value))
        low, high = (int(bound[column % len(bound)]) for bound in self.bounds)
        return row, f"holds {value}, outside its space's {low} to {high}"


def native_dtype(space: Space[Any]) -> np.dtype[Any]:
    """Returns a space's dtype, in this machine's byte order."""
    dtype = np.dtype(space.dtype)
    return dtype if dtype.isnative else np.dtype(dtype.name)


def as_array(name: str, value: Any) -> NDArray[Any]:
    if isinstance(value, Tensor):
        if value.is_meta or value.layout != torch.strided:
            raise TypeError(f"{name} is on {value.device}, as {value.layout}: it can't be read")
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    return real_array(name, value)


def image_shape(shape: tuple[int, ...]) -> tuple[int, int, int, int]:
    """Returns (planes, height, width, colours). Planes times colours are a CNN's channels."""
    if len(shape) == 3:
        first, middle, last = shape
        channels_last = middle != last and (first == middle or last < first)
        shape = (1, *shape) if channels_last else (*shape, 1)
    planes, height, width, colours = (1, *shape, 1) if len(shape) == 2 else shape
    return planes, height, width, colours


def _is_image(space: spaces.Box) -> bool:
    if space.dtype != np.uint8 or len(space.shape) not in (2, 3, 4):
        return False
    pixels = bool(np.all(space.low == 0) and np.all(space.high == 255))
    return pixels and min(image_shape(space.shape)[1:3]) >= _SMALLEST_IMAGE


SCALAR = Leaf(spaces.Box(-np.inf, np.inf, ()), "a scalar")
FLAG = Leaf(spaces.Box(0, 1, (), np.bool_), "a flag")
