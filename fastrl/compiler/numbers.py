"""Python numbers that keep changing, such as a loss's weight, become inputs of a program.

While the code is recorded, each such number is replaced by a `Number`, which remembers the
arithmetic that is done on it. Where that meets a tensor, the program reads the result from memory.
Whatever else the code does with it is right for as long as some condition holds, which is checked.
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._pytree import tree_map_only

from fastrl.compiler.baseline import NUMBERS, Slot
from fastrl.compiler.unsupported import Unsupported

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_CONVERSIONS = "float int index hash round floor ceil trunc format repr str".split()
_CLAMPS = ("clamp", "clip", "clamp_min", "clamp_max")
# These take a tensor with no axes in place of a number, and give the same.
_TAKE_TENSORS = frozenset(
    [
        *_ARITHMETIC,
        *_COMPARISONS,
        *_CLAMPS,
        "div",
        "where",
        "lerp",
        "masked_fill",
        "broadcast_tensors",
    ]
    + [side + name for side in "ri" for name in (*_ARITHMETIC, "div")]
)


class Inputs:
    """The numbers of one recording.

    Attributes:
        tensors: those that the program reads, which `refresh` keeps up to date.
    """

    def __init__(
        self,
        slots: Iterable[Slot],
        checks: list[Callable[[], bool]],
        device: torch.device | None = None,
    ) -> None:
        """Takes the numbers in `slots`, and adds the recording's conditions to `checks`.

        With a `device`, the tensors lie there, and not in the arrays' memory.
        """
        self._slots, self._checks, self._device = list(slots), checks, device
        self._arrays: list[tuple[NDArray[np.float32], Callable[[], Any]]] = []
        self.tensors: list[Tensor] = []
        self.exist = bool(self._slots)

    @contextmanager
    def substituted(self) -> Iterator[None]:
        """Puts a Number into each slot within the block."""
        values = [slot.get() for slot in self._slots]
        for slot, value in zip(self._slots, values, strict=True):
            self.holding(lambda slot=slot: type(slot.get()), type(value))  # type: ignore[misc]
            slot.put(Number(self, slot.get, value) if type(value) in NUMBERS else value)
        given = [slot.get() for slot in self._slots]
        try:
            yield
        finally:
            written = [
                slot for slot, x in zip(self._slots, given, strict=True) if slot.get() is not x
            ]
            for slot, value in zip(self._slots, values, strict=True):
                slot.put(value)
        for slot in written:
            raise Unsupported(f"the code changes `{slot.key}`", "do that in a callback")

    def holding(self, compute: Callable[[], Any], value: Any) -> Any:
        """Makes it a condition that `compute` goes on giving the value, and returns that."""
        self._checks.append(lambda: _or_none(compute) == value)
        return value

    def tensor(self, number: "Number") -> Tensor:
        self._checks.append(lambda: _or_none(lambda: float(number.compute())) is not None)
        with np.errstate(over="ignore"):
            self._arrays.append((array := np.array(number.value, np.float32), number.compute))
        tensor = torch.from_numpy(array)
        self.tensors.append(tensor.to(self._device, copy=True) if self._device else tensor)
        return self.tensors[-1]

    def refresh(self) -> bool:
        """Gives the tensors their numbers as they are now, and says whether any has moved."""
        moved = False
        for (array, compute), tensor in zip(self._arrays, self.tensors, strict=True):
            before = array.tobytes()
            with np.errstate(over="ignore"):
                array[()] = compute()
            moved |= (differs := array.tobytes() != before)
            if differs and self._device:
                tensor.fill_(float(array))
        return moved


def _or_none(compute: Callable[[], Any]) -> Any:
    try:
        return compute()
    except (ArithmeticError, TypeError):  # the next recording meets this in the user's own code
        return None


class Number:
    """Stands in for a float or an int. It is neither, so that no compiled code reads it unseen."""

    def __init__(self, inputs: Inputs, compute: Callable[[], Any], value: Any) -> None:
        self.inputs, self.compute, self.value = inputs, compute, value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The class of its value, so that `isinstance` takes it for that."""
        return type(self.value)

    def fixed(self) -> Any:
        """Returns the number's value, and makes it a condition of the recording that it stays."""
        return self.inputs.holding(self.compute, self.value)

    def derived(self, function: Callable[..., Any], *operands: Any) -> "Number":
        def compute() -> Any:
            return function(*(x.compute() if type(x) is Number else x for x in operands))

        return Number(
            self.inputs, compute, function(*(x.value if type(x) is Number else x for x in operands))
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.fixed(), name)

    def __deepcopy__(self, memo: Any) -> "Number":
        return self

    def __bool__(self) -> bool:
        return bool(self.derived(bool, self).fixed())

    def __neg__(self) -> "Number":
        return self.derived(operator.neg, self)

    def __abs__(self) -> "Number":
        return self.derived(abs, self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **settings: Any) -> Any:
        if (
            method == "__call__"
            and not settings
            and all(type(x) in (*NUMBERS, Number) for x in operands)
        ):
            result = self.derived(ufunc, *operands)
            return result if type(result.value) in NUMBERS else result.fixed()
        return getattr(ufunc, method)(*map(_fixed, operands), **settings)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        return np.array(self.fixed(), dtype)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(
            lambda x: type(x) is Number, Number.fixed, (args, kwargs or {})
        )
        return func(*args, **kwargs)


def _fixed(x: Any) -> Any:
    return x.fixed() if type(x) is Number else x


def _binary(name: str, reflected: bool) -> Callable[[Number, Any], Any]:
    function = getattr(operator, name)

    def method(self: Number, other: Any) -> Any:
        operands = (other, self) if reflected else (self, other)
        if isinstance(other, Tensor):
            return NotImplemented
        if type(other) not in (*NUMBERS, Number, bool):
            return function(*map(_fixed, operands))
        result = self.derived(function, *operands)
        return result.fixed() if name in _COMPARISONS else result

    return method


def _conversion(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(self.fixed(), f"__{name}__")(*args)


for _name in _ARITHMETIC:
    setattr(Number, f"__r{_name}__", _binary(_name, True))
for _name in (*_ARITHMETIC, *_COMPARISONS):
    setattr(Number, f"__{_name}__", _binary(_name, False))
for _name in _CONVERSIONS:
    setattr(Number, f"__{_name}__", _conversion(_name))


def with_tensors(func: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """A call of torch's with tensors for its Numbers, where that means the same."""
    name, given = getattr(func, "__name__", "").strip("_"), (*args, *kwargs.values())
    if (inputs := next((x.inputs for x in given if type(x) is Number), None)) is None:
        return func, args, kwargs
    made = name in ("tensor", "as_tensor") and type(args[0]) is Number
    if made and (kwargs.get("dtype") or torch.as_tensor(args[0].value).dtype) == torch.float32:
        return torch.clone, [inputs.tensor(args[0])], {}
    if name == "full_like" and len(given) == len(args) == 2 and args[0].dtype == torch.float32:
        return lambda x, fill: torch.zeros_like(x) + fill, [args[0], inputs.tensor(args[1])], {}
    on_floats = any(isinstance(x, Tensor) and x.dtype == torch.float32 for x in given)
    if name == "where" and all(isinstance(x, float) for x in given[1:]):
        on_floats = torch.get_default_dtype() == torch.float32

    def converted(x: Any, key: str = "") -> Any:
        if not on_floats or name not in _TAKE_TENSORS or key == "alpha":
            return _fixed(x)
        if name in _CLAMPS and type(x) in NUMBERS:  # both bounds must be tensors, if one is
            return inputs.tensor(Number(inputs, lambda: x, x))
        return inputs.tensor(x) if type(x) is Number else x

    return func, [converted(x) for x in args], {key: converted(x, key) for key, x in kwargs.items()}
