"""The parser of the whole command line, and its answers to unknown flags."""

import argparse
from collections.abc import Mapping
from typing import Any, NoReturn

from fastrl.cli.parsing import datasets, diagnosis, saved, train, tune
from fastrl.cli.parsing.settings import SETTINGS
from fastrl.cli.parsing.stock import Description, facts
from fastrl.cli.terminal import complain
from fastrl.config.other_names import answer


class _Parser(argparse.ArgumentParser):
    def __init__(self, **keywords: Any) -> None:
        super().__init__(**keywords, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        complain("error", message)
        raise SystemExit(2)


def parse(arguments: list[str], algorithms: Mapping[str, Description]) -> argparse.Namespace:
    """Returns the flags, with the command's name as `_command`. Help and mistakes exit."""
    parser = _Parser(prog="fastrl", description="Reinforcement learning with a compiled core.")
    parser.add_argument("--version", action="version", version=f"fastrl {facts()['version']}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="_command")
    train.add_commands(commands, algorithms)
    tune.add_commands(commands, algorithms)
    for module in (saved, datasets, diagnosis):
        module.add_commands(commands)
    options, unknown = parser.parse_known_args(arguments)
    if unknown:
        parser.error(_explain_unknown(unknown[0], options, algorithms))
    return options


def _explain_unknown(
    argument: str, options: argparse.Namespace, algorithms: Mapping[str, Description]
) -> str:
    if not argument.startswith("--") or not hasattr(options, "algorithm"):
        return f"unrecognised argument {argument}"
    names = [
        *getattr(options, "settings", [*SETTINGS, "config"]),
        *algorithms[options.algorithm].options,
    ]
    flags = ["--" + name.replace("_", "-") for name in names]
    return f"unknown flag {argument}; {answer(argument.partition('=')[0], flags)}"
