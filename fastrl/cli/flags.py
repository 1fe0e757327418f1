"""Flags from a config's fields."""

import argparse
import dataclasses
from collections.abc import Callable
from typing import Any

from fastrl.agent.config import Config, options_of
from fastrl.agent.options import FLAG, SIZES, Kind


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
        setattr(namespace, self.dest, sum(values, ()))


def add_options(parser: argparse.ArgumentParser, config_type: type[Config]) -> None:
    group, defaults = parser.add_argument_group("the algorithm's options"), config_type()
    for name, (kind, meaning) in options_of(config_type).items():
        flag, extra = "--" + name.replace("_", "-"), dict[str, Any]()
        if kind is FLAG:
            extra = {"nargs": "?", "const": True}
        elif kind is SIZES:
            extra = {"nargs": "+", "action": _Joined}
        common = {"dest": name, "type": parsed(kind), "default": argparse.SUPPRESS, **extra}
        shown = f"{meaning} [{str(getattr(defaults, name)).lower()}]"
        group.add_argument(flag, metavar=kind.shown, help=shown, **common)
        if "_" in name:
            group.add_argument("--" + name, help=argparse.SUPPRESS, **common)


def given_options(arguments: argparse.Namespace, config_type: type[Config]) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(config_type)]
    return {name: getattr(arguments, name) for name in names if hasattr(arguments, name)}
