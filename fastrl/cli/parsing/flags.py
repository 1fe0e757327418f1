"""Flags from the kinds of options."""

import argparse
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from fastrl.config.options import FLAG, NAMES, SIZES, Kind


def parsed(kind: Kind) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            return kind.parse(text)
        except ValueError:
            raise argparse.ArgumentTypeError(f"expected {kind.shown}, got {text!r}") from None

    return parse


class _Joined(argparse.Action):
    """Takes `64 64` as well as `64,64`."""

    def __call__(self, _: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        setattr(namespace, self.dest, None if values == [None] else sum(values, ()))


class _Once(argparse.Action):
    """Refuses a repeated flag whose repetition looks like adding, and would only replace."""

    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        if hasattr(namespace, self.dest):
            parser.error(f"{flag} takes one dataset: join several with Dataset.concatenate")
        setattr(namespace, self.dest, values)


def add_flag(parser: Any, name: str, kind: Kind, meaning: str, dest: str | None = None) -> None:
    """Adds a flag that is absent from the parsed result unless it is given."""
    extra: dict[str, Any] = {}
    if kind is FLAG:
        extra = {"nargs": "?", "const": True}
    elif kind.shown.removesuffix("|none") in (SIZES.shown, NAMES.shown):
        extra = {"nargs": "+", "action": _Joined}
    elif kind.shown == "DATASET":
        extra = {"action": _Once}
    common = {"dest": dest or name, "type": parsed(kind), "default": argparse.SUPPRESS, **extra}
    parser.add_argument("--" + name.replace("_", "-"), metavar=kind.shown, help=meaning, **common)
    if "_" in name:
        parser.add_argument("--" + name, help=argparse.SUPPRESS, **common)


def given_settings(arguments: argparse.Namespace, kinds: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the checked value of each of these flags that was given."""
    given = {name: getattr(arguments, name) for name in kinds if hasattr(arguments, name)}
    return {k: kinds[k][0].check(f"--{k.replace('_', '-')}", x) for k, x in given.items()}


def given_options(arguments: argparse.Namespace, config_type: type) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(config_type)]
    return {name: getattr(arguments, name) for name in names if hasattr(arguments, name)}
