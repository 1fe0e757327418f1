"""The flags of `tune`."""

from collections.abc import Mapping
from typing import Any

from fastrl.cli.parsing import datasets
from fastrl.cli.parsing.algorithms import add_options, add_source
from fastrl.cli.parsing.settings import SETTINGS, text
from fastrl.cli.parsing.stock import Description, facts
from fastrl.config.options import FLAG, count

TRIALS = 50
_AS_IN_TRAIN = "preset engine device init_from eval_env eval_max_episode_steps".split()
TUNING = {
    "trials": (
        count(1),
        f"The search has this many trials in all; the same command goes on with it. [{TRIALS}]",
    ),
    "steps": (count(1), "Each run takes this many steps. [the preset's, or 100000]"),
    "seeds": (SETTINGS["seeds"][0], "Each trial has a run for each of these seeds. [0-2]"),
    "space": (
        text("FILE"),
        "This TOML file gives each option's range or choices. [the algorithm's own]",
    ),
    "out": (
        text("DIR"),
        f"This folder gets the study, the confirming runs and {facts()['best_config']}.",
    ),
    "jobs": (count(1), "This many trials run at once. [one a core]"),
    "prune": (FLAG, "A trial stops early where it trails half of the others. [true]"),
    "fresh_seeds": (
        count(1),
        "The winner and the defaults are compared on this many new seeds. [10]",
    ),
    "storage": (
        text("URL|FILE"),
        "Processes share the search through this database or journal. [one in DIR]",
    ),
    "study": (text("NAME"), "The search has this name in its storage. [fastrl]"),
    "eval_episodes": (count(1), "This many episodes score a run. [10]"),
    "estimate_steps": (
        count(1),
        "Offline, each estimate takes this many updates. [200 / (1 − gamma)]",
    ),
    **{name: SETTINGS[name] for name in _AS_IN_TRAIN},
}


def add_commands(commands: Any, algorithms: Mapping[str, Description]) -> None:
    command = commands.add_parser(
        "tune",
        help="search for an algorithm's best options",
        epilog="ALGO may be your own, as module:Class.",
    )
    each = command.add_subparsers(required=True, metavar="ALGO", dest="algorithm")
    for name, algorithm in algorithms.items():
        parser = each.add_parser(
            name,
            help=algorithm.summary,
            description="An option that you give as a flag is fixed, and not searched.",
            usage="%(prog)s SOURCE --out DIR [flags]",
        )
        add_source(parser, algorithm, TUNING)
        if algorithm.offline:
            datasets.add_flags(parser)
        add_options(parser, algorithm)
        parser.set_defaults(settings=TUNING)
