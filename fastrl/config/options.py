"""The kinds of value that an option takes: how each is checked, and read from text.

The command line parses flags with this file, so only the checks import torch or NumPy.
"""

import json
import math
import os
import tomllib
from argparse import ArgumentTypeError
from collections.abc import Callable, Iterable, Mapping
from dataclasses import Field, dataclass, field
from typing import Any, TypeVar

from fastrl._limits import KEYWORD_NESTING, require_shallow, too_deep

T = TypeVar("T")


@dataclass(frozen=True)
class Kind:
    """A kind of value, such as a positive number, that an option takes."""

    check: Callable[[str, Any], Any]  # from the option's name and a value, the value to keep
    parse: Callable[[str], Any]  # from the command line
    shown: str
    optional: bool = False
    plain: Callable[[Any], Any] = lambda value: value  # as a file holds it

    def from_file(self, value: Any) -> Any:
        """Returns a whole float as an integer if this is a count, for which people write 1e6."""
        counts = self.shown in ("N", "N|none") and isinstance(value, float) and value.is_integer()
        return int(value) if counts else value

    def or_none(self) -> "Kind":
        """Returns a kind that takes None as well as this one's values."""
        return Kind(
            lambda name, value: None if value is None else self.check(name, value),
            lambda text: None if text.lower() == "none" else self.parse(text),
            f"{self.shown}|none",
            True,
            self.plain,
        )

    def or_function(self) -> "Kind":
        """Returns a kind that takes any function as well as this one's values."""

        def check(name: str, value: Any) -> Any:
            return value if callable(value) else self.check(name, value)

        return Kind(check, self.parse, self.shown)


def option(default: T, kind: Kind, meaning: str, *, fixed: bool = False) -> T:
    """Declares a field of a config, which also becomes a keyword and a command-line flag.

    Args:
        default: The option's value where none is given.
        kind: What checks and parses its values, such as `POSITIVE` or `count(1)`.
        meaning: One sentence for the help of its flag.
        fixed: Whether the weights depend on it, as on a layer's size. It can then never change, and
            `init_from` takes it over.
    """
    metadata = {"kind": kind, "meaning": meaning, "fixed": fixed}
    if isinstance(default, dict):
        return field(default_factory=default.copy, metadata=metadata, hash=False)  # type: ignore[return-value]
    return field(default=default, metadata=metadata)


def whole_number(text: str) -> int:
    """Parses an integer, also when it is written as 1e6 or 100_000."""
    if text.strip().lstrip("-").isdigit():
        return int(text)
    if not (value := float(text)).is_integer():
        raise ValueError(text)
    return int(value)


def count(low: int, high: int = 2**62) -> Kind:
    """Returns the kind of option that is a whole number from `low` to `high`, both included."""

    def check(name: str, value: Any) -> int:
        from fastrl._arguments import integer

        return integer(name, value, low, high)

    return Kind(check, whole_number, "N")


def real(low: float, high: float = math.inf, ends: str = "[)") -> Kind:
    """Returns the kind of option that is a real number between `low` and `high`.

    `ends` says which bounds are included, as in mathematics: "[)" includes only `low`.
    """

    def check(name: str, value: Any) -> float:
        from fastrl._arguments import number

        return number(name, value, low, high, ends=ends)

    return Kind(check, float, "X")


def choice(*choices: str) -> Kind:
    """Returns the kind of option that is one of these words."""

    def check(name: str, value: Any) -> Any:
        if not isinstance(value, str) or value not in choices:
            raise ValueError(
                f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}"
            )
        return str(value)

    return Kind(check, str, "|".join(choices))


def _check_flag(name: str, value: Any) -> bool:
    import numpy as np

    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def _parse_flag(text: str) -> bool:
    return ("false", "true", "no", "yes", "0", "1").index(text.lower()) % 2 == 1


def _check_sizes(name: str, value: Any) -> tuple[int, ...]:
    if not isinstance(value, tuple | list):
        raise TypeError(f"{name} must be a tuple of layer sizes, such as (64, 64), got {value!r}")
    return tuple(count(1).check(f"each size in {name}", size) for size in value)


def _parse_sizes(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.strip("()[]").replace(",", " ").split()))


def _check_names(name: str, value: Any) -> tuple[str, ...]:
    from fastrl._arguments import names

    return names(name, value)


def _check_keywords(name: str, value: Any) -> dict[str, Any]:
    value = {} if value is None else value
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise TypeError(f"{name} must be a dict of keyword arguments, got {value!r}")
    require_shallow(KEYWORD_NESTING, name, keywords := dict(value), _items)
    return keywords


def _items(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list | tuple) else ()


def _parse_keywords(text: str) -> Any:
    """Parses a JSON object, or `a=1,b="x"`, which is the inside of a TOML table."""
    try:
        if text.lstrip().startswith("{"):
            return json.loads(text)
        return tomllib.loads(f"x={{{text}}}")["x"]
    except RecursionError:
        # Argparse would answer a ValueError by showing the whole text as a misspelling.
        raise ArgumentTypeError(too_deep(KEYWORD_NESTING, "it")) from None


def _check_folder(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be the path of a folder, got {value!r}")
    return os.fspath(value)


def unchecked(field: "Field[Any]") -> Kind | None:
    """The kind of a plain dataclass field, which is enough to give it a flag."""
    known: dict[type, Kind] = {
        bool: FLAG,
        int: count(0),
        float: real(0),
        str: Kind(_check_names, str, "TEXT"),
    }
    like = known.get(float if field.type in (float, "float") else type(field.default))
    return like and Kind(lambda _, value: value, like.parse, like.shown)


FOLDER = Kind(_check_folder, str, "DIR")
FLAG = Kind(_check_flag, _parse_flag, "true|false")
SIZES = Kind(_check_sizes, _parse_sizes, "N,N")
KEYWORDS = Kind(_check_keywords, _parse_keywords, "JSON")
NAMES = Kind(_check_names, lambda text: tuple(filter(None, text.split(","))), "KEY,KEY")
POSITIVE = real(0, 1e30, "()")
NOT_NEGATIVE = real(0, 1e30)
FRACTION = real(0, 1, "[]")
