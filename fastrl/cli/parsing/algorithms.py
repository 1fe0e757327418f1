"""The flags that depend on the algorithm, and the one that names a user's own."""

import argparse
from collections.abc import Mapping
from typing import Any

from fastrl.cli.parsing.flags import add_flag
from fastrl.cli.parsing.stock import Description
from fastrl.config.options import Kind


def add_source(
    parser: Any, algorithm: Description, settings: Mapping[str, tuple[Kind, str]], **source: Any
) -> None:
    """Adds SOURCE to an algorithm's parser, with the flags that say how it is learned from."""
    online = "a gymnasium id, module:factory or a compiled library"
    what = "a dataset" if algorithm.offline else online
    parser.add_argument("source", metavar="SOURCE", help=what, **source)
    for setting, (kind, meaning) in settings.items():
        add_flag(parser, setting, kind, meaning)
    parser.add_argument(
        "--no-preset",
        dest="preset",
        action="store_false",
        default=argparse.SUPPRESS,
        help="The run starts from the defaults, and not from a preset.",
    )


def add_options(parser: argparse.ArgumentParser, algorithm: Description) -> None:
    group = parser.add_argument_group("the algorithm's options")
    for name, (kind, meaning) in algorithm.options.items():
        add_flag(group, name, kind, meaning.replace("%", "%%"))


def add_class_flag(parser: Any) -> None:
    meaning = "This class loads a run whose algorithm is your own."
    parser.add_argument("--algorithm", dest="own_algorithm", metavar="MODULE:CLASS", help=meaning)
