"""The flags that say how to read a dataset, and those of `inspect` and `split`."""

import argparse
import json
from typing import Any

from fastrl.cli.parsing.flags import add_flag
from fastrl.config.options import KEYWORDS, Kind, choice, count


def _parse_patterns(text: str) -> Any:
    """Parses patterns of columns.

    `a,b*` is a list; `price=p_*,charge=soc` or JSON is a dict, and `x=a,b` has two columns.
    """
    if text.lstrip().startswith("{"):
        return json.loads(text)
    groups: dict[str | None, list[str]] = {}
    key = None
    for part in text.split(","):
        name, equals, pattern = part.rpartition("=")
        key = name.strip() if equals else key
        groups.setdefault(key, []).append(pattern)
    if None in groups and len(groups) > 1:
        raise ValueError(text)
    return groups.get(None, groups)


def _parse_reward(text: str) -> str | bool:
    return False if text.lower() == "none" else text


def _as_it_is(parse: Any, shown: str) -> Kind:
    return Kind(lambda _, value: value, parse, shown)


_COLUMN, _COLUMNS = _as_it_is(str, "COLUMN"), _as_it_is(_parse_patterns, "PATTERNS")
DATASET_KEYS = {
    "obs": (
        _COLUMNS,
        "These columns hold the observation: 'state_*', or 'price=p_*,charge=soc' for a Dict.",
    ),
    "action": (
        _COLUMNS,
        "These columns hold the action: 'act_*', or 'supplier=vendor,price=bid' for a Dict.",
    ),
    "reward": (
        _as_it_is(_parse_reward, "COLUMN|none"),
        "This column holds the reward; give none for a log without rewards.",
    ),
    "next_obs": (_COLUMNS, "These columns hold the next observation."),
    "terminated": (_COLUMN, "This column flags the steps that ended their episode for good."),
    "truncated": (_COLUMN, "This column flags the steps after which the episode was cut off."),
    "episode": (_COLUMN, "This column holds the episodes' ids."),
    "step": (_COLUMN, "This column gives the order of the rows within an episode."),
    "action_mask": (_COLUMNS, "These columns flag the choices that the observation allows."),
    "next_action_mask": (
        _COLUMNS,
        "These columns flag the choices that the next observation allows.",
    ),
    "env": (
        _as_it_is(str, "SOURCE"),
        "This environment gives the spaces and the time limit. [train's --eval-env]",
    ),
    "env_kwargs": (KEYWORDS, "These keyword arguments make the environment of --env."),
    "max_episode_steps": (
        count(1),
        "This is the time limit: shorter episodes with no end flag count as terminated.",
    ),
    "decimal": (
        choice(".", ","),
        "This is the decimal mark of a CSV file that leaves it in doubt.",
    ),
    "encoding": (
        _as_it_is(str, "NAME"),
        "A CSV file has this encoding, such as cp1251. [UTF-8, UTF-16 or cp1252]",
    ),
    "date_format": (
        _as_it_is(str, "FORMAT"),
        "The step column's dates have this format, such as '%%d/%%m/%%Y %%H:%%M'.",
    ),
    "categories": (
        _as_it_is(_parse_patterns, "COLUMN=NAMES"),
        "A text column's names have this order, such as 'action=hold,buy,sell'.",
    ),
}


def add_flags(parser: argparse.ArgumentParser, without: tuple[str, ...] = ()) -> None:
    group = parser.add_argument_group("reading the dataset, where its names don't say enough")
    for name, (kind, meaning) in DATASET_KEYS.items():
        if name not in without:
            add_flag(group, name, kind, meaning, dest=f"dataset_{name}")


def given(arguments: argparse.Namespace) -> dict[str, Any]:
    flags = vars(arguments)
    return {name: flags[f"dataset_{name}"] for name in DATASET_KEYS if f"dataset_{name}" in flags}


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("inspect", help="show a dataset's episodes, spaces and warnings")
    parser.add_argument("source", metavar="DATASET", help="a file, a folder or a Minari id")
    add_flags(parser)

    parser = commands.add_parser("split", help="write a dataset's episodes to two files, at random")
    parser.add_argument("source", metavar="DATASET", help="a file, a folder or a Minari id")
    written = "a .safetensors, .h5 or .npz file, or a Minari folder"
    parser.add_argument("first", metavar="FIRST", help=f"{written}, for the share")
    parser.add_argument("second", metavar="SECOND", help="the same, for the other episodes")
    parser.add_argument(
        "--share",
        type=float,
        required=True,
        metavar="X",
        help="FIRST gets this share of the episodes, such as 0.8.",
    )
    parser.add_argument(
        "--seed", type=int, default=0, metavar="S", help="This seed chooses the episodes. [0]"
    )
    add_flags(parser)
