"""The flags of `train` and `resume`."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fastrl.cli.parsing import datasets
from fastrl.cli.parsing.algorithms import add_class_flag, add_options, add_source
from fastrl.cli.parsing.flags import add_flag
from fastrl.cli.parsing.settings import SETTINGS
from fastrl.cli.parsing.stock import Description
from fastrl.config.options import Kind

_ON_RESUMING = (
    "steps",
    "jobs",
    "engine",
    "device",
    "eval_env",
    "eval_every",
    "eval_episodes",
    "eval_max_episode_steps",
    "save_every",
    "estimate_steps",
)


def add_commands(commands: Any, algorithms: Mapping[str, Description]) -> None:
    train = commands.add_parser(
        "train",
        help="train an agent, and write a run folder",
        epilog="ALGO may be your own, as module:Class. "
        "With --config FILE, the file may name ALGO and SOURCE.",
    )
    each = train.add_subparsers(required=True, metavar="ALGO", dest="algorithm")
    for name, algorithm in algorithms.items():
        summary = algorithm.summary
        parser = each.add_parser(
            name, help=summary, description=summary, usage="%(prog)s SOURCE [flags]"
        )
        parser.add_argument(
            "--config",
            type=Path,
            metavar="FILE",
            help="This TOML file gives the settings, and flags override it.",
        )
        add_source(parser, algorithm, SETTINGS, nargs="?")
        if algorithm.offline:
            datasets.add_flags(parser)
        elif algorithm.off_policy:
            datasets.add_flags(parser, without=("env", "env_kwargs"))
        add_options(parser, algorithm)

    resume = commands.add_parser(
        "resume",
        help="go on with a run, exactly where it stopped",
        epilog="The algorithm's options can be changed too, by train's flags or in config.toml.",
    )
    resume.add_argument("path", type=Path, metavar="DIR", help="a run folder")
    resume.add_argument(
        "--env", metavar="SOURCE", help="This names the source again, if it is code or has moved."
    )
    add_class_flag(resume)
    for setting in _ON_RESUMING:
        kind, meaning = SETTINGS[setting]
        if setting == "steps":
            meaning = "The run goes on until it has had this many steps in all."
        if setting != "jobs":
            meaning = meaning.partition(" [")[0] + " [the run's]"
        add_flag(resume, setting, kind, meaning)
    for name, kind in _all_options(algorithms).items():
        add_flag(resume, name, kind, argparse.SUPPRESS, dest=f"option_{name}")


def _all_options(algorithms: Mapping[str, Description]) -> dict[str, Kind]:
    """The options of every algorithm, since a run's is not yet known. Its config checks them."""
    kinds = [(name, kind) for x in algorithms.values() for name, (kind, _) in x.options.items()]
    return dict(sorted(kinds, key=lambda pair: pair[1].optional))


def options_on_resuming(arguments: argparse.Namespace) -> dict[str, Any]:
    """The algorithm's options that `resume` was given as flags."""
    given = vars(arguments)
    return {x.removeprefix("option_"): given[x] for x in given if x.startswith("option_")}
