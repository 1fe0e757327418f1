"""Checks of scalar arguments, with messages that name the argument and the value."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastrl._suggestions import suggestion as suggestion


def integer(name: str, value: object, low: int, high: int = 2**62) -> int:
    if type(value) is int and low <= value <= high:  # the abstract types are slow to test
        return value
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if int(value) < low:
        raise ValueError(f"{name} must be at least {low}, got {value}")
    if int(value) > high:
        raise ValueError(f"{name} must be at most {high}, got {value}")
    return int(value)


def step_count(name: str, value: object, low: int) -> int:
    """Returns a checked number of steps, which may be written as a whole float such as 1e6."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return integer(name, value, low)


def number(
    name: str, value: object, low: float, high: float = math.inf, *, ends: str = "[)"
) -> float:
    """Returns a checked number in an interval, whose `ends` are written as in mathematics."""
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise TypeError(f"{name} must be a number, got {value!r}")
    x = float(value)
    above = x >= low if ends[0] == "[" else x > low
    below = x <= high if ends[1] == "]" else x < high
    if not (above and below):
        raise ValueError(f"{name} must be in {ends[0]}{low:g}, {high:g}{ends[1]}, got {value}")
    return x


def names(name: str, value: object) -> tuple[str, ...]:
    each = (value,) if isinstance(value, str) else value
    if not isinstance(each, tuple | list) or not all(isinstance(x, str) for x in each):
        raise TypeError(f"{name} must be a tuple of names, got {value!r}")
    return tuple(dict.fromkeys(each))


def usable_device(device: torch.device | str) -> torch.device:
    try:
        probe = torch.zeros(1, device=device)
        probe.cpu()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).strip().splitlines()[0]
        raise ValueError(f"device {device!r} can't be used: {reason}") from None
    return probe.device


def real_array(name: str, value: Any) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"{name} is not a regular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        found = array.dtype if isinstance(value, np.ndarray) else type(value).__name__
        raise TypeError(f"{name} must hold real numbers, got {found}")
    return array
