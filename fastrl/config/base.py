"""What every config can do: check itself, be overridden, and round-trip through TOML."""

import dataclasses
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import tomli_w

from fastrl._limits import KEYWORD_NESTING, too_deep
from fastrl.config.options import Kind, unchecked
from fastrl.config.other_names import answer

# TOML has no null. An option that may be None is written "none"; within env_kwargs, where that
# could be a real string, None is this table.
_NESTED_NONE = {"$none": True}
_TUPLE = "$tuple"
UNSTORABLE = "<not stored>"


@dataclass(frozen=True, kw_only=True)
class Config:
    """The base of all configs: a frozen dataclass whose options check their own values."""

    def __new__(cls, **options: Any) -> Self:
        if any(isinstance(x, dataclasses.Field) for x in vars(cls).values()):
            raise TypeError(f"{cls.__name__} needs @dataclass(frozen=True, kw_only=True)")
        known = [field.name for field in dataclasses.fields(cls)]
        for name in options.keys() - known:
            raise TypeError(f"{cls.__name__} has no option {name!r}; {answer(name, known)}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, (kind, _) in options_of(type(self)).items():
            object.__setattr__(self, name, kind.check(name, getattr(self, name)))

    def replace(self, **options: Any) -> Self:
        """Returns a copy of the config with these options changed."""
        return dataclasses.replace(self, **options)

    def to_toml(self) -> str:
        """Returns the options as TOML text.

        Functions and objects are left out: `from_toml` asks for them.
        """
        return tomli_w.dumps(self._to_plain())

    @classmethod
    def from_toml(cls, text: str, **options: Any) -> Self:
        """Reads a config from TOML text.

        `options` override the text's, and those in neither keep defaults.
        """
        try:
            return cls._from_plain(tomllib.loads(text.removeprefix("\ufeff")), options)
        except RecursionError:
            raise too_deep(KEYWORD_NESTING, "an option") from None

    def _to_plain(self) -> dict[str, Any]:
        plain: dict[str, Any] = {}
        options = options_of(type(self))
        for field in dataclasses.fields(self):
            kind, value = options.get(field.name, [None])[0], getattr(self, field.name)
            value = kind.plain(value) if kind else value
            try:
                plain[field.name] = _encode(list(value) if isinstance(value, tuple) else value)
            except TypeError:
                plain[field.name] = UNSTORABLE
            if value is None and kind and kind.optional:
                plain[field.name] = "none"
        return plain

    @classmethod
    def _from_plain(cls, plain: Mapping[str, Any], options: Mapping[str, Any]) -> Self:
        kinds = options_of(cls)
        values = {name: _decode(value) for name, value in plain.items() if name not in options}
        for name, value in values.items():
            if value == UNSTORABLE:
                raise ValueError(f"{name} was an object that a file can't hold: pass {name}= again")
            if name in kinds and kinds[name][0].optional and str(value).lower() == "none":
                values[name] = None
        return cls(**values, **options)

    def unused_options(self) -> Iterator[tuple[str, str]]:
        """Yields each option that has no effect given the others, with the reason."""
        yield from ()


def options_of(config: type) -> Mapping[str, tuple[Kind, str]]:
    """Each option's kind and meaning. A subclass that only changes a default inherits both."""
    found = {}
    for name, field in _declarations(config):
        if "kind" in field.metadata:
            found[name] = (field.metadata["kind"], field.metadata["meaning"])
        elif name not in found and field.init and (kind := unchecked(field)):
            found[name] = (kind, "")
    return {x.name: found[x.name] for x in dataclasses.fields(config) if x.name in found}


def fixed_options(config: type) -> set[str]:
    """The names of the options that give the weights their meaning."""
    return {name for name, field in _declarations(config) if field.metadata.get("fixed")}


def _declarations(config: type) -> Iterator[tuple[str, "dataclasses.Field[Any]"]]:
    for base in reversed(config.__mro__):
        yield from vars(base).get("__dataclass_fields__", {}).items()


def _encode(value: Any, depth: int = 0) -> Any:
    if depth > KEYWORD_NESTING:  # it holds itself
        raise TypeError(type(value))
    if value is None:
        return _NESTED_NONE
    value = value.item() if isinstance(value, np.generic) else value
    if type(value) in (bool, int, float, str):
        return value
    if type(value) in (list, tuple):
        items = [_encode(item, depth + 1) for item in value]
        return items if isinstance(value, list) else {_TUPLE: items}
    if type(value) is dict and all(type(key) is str and not key.startswith("$") for key in value):
        return {key: _encode(item, depth + 1) for key, item in value.items()}
    raise TypeError(value)


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    if _TUPLE in value:
        return tuple(_decode(value[_TUPLE]))
    return None if value == _NESTED_NONE else {key: _decode(item) for key, item in value.items()}
