"""`load_dataset`: finds a file's format, and reads it."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

from gymnasium import Space

from fastrl.data.array_files import read_hdf5, read_npz
from fastrl.data.columns import Patterns, Planner
from fastrl.data.csv_file import read_csv
from fastrl.data.dataset import Dataset
from fastrl.data.formats import format_of, other_format
from fastrl.data.json_lines import read_json_lines
from fastrl.data.log import Log
from fastrl.data.minari_folder import find_minari, read_minari
from fastrl.data.parquet_file import read_parquet
from fastrl.data.reading import Reading
from fastrl.data.rllib_files import read_rllib, rllib_files
from fastrl.data.saving import read_own
from fastrl.envs.sources import EnvSource
from fastrl.files.state_file import PathLike

_READERS = {
    "fastrl": read_own,
    "hdf5": read_hdf5,
    "npz": read_npz,
    "parquet": read_parquet,
    "json": read_json_lines,
}


def load_dataset(
    source: PathLike,
    *,
    obs: Patterns | Mapping[str, Patterns] | None = None,
    action: Patterns | Mapping[str, Patterns] | None = None,
    reward: str | Literal[False] | None = None,
    next_obs: Patterns | Mapping[str, Patterns] | None = None,
    terminated: str | None = None,
    truncated: str | None = None,
    episode: str | None = None,
    step: str | None = None,
    action_mask: Patterns | None = None,
    next_action_mask: Patterns | None = None,
    env: EnvSource | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    observation_space: Space[Any] | None = None,
    action_space: Space[Any] | None = None,
    max_episode_steps: int | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
    categories: Mapping[str, Sequence[str]] | None = None,
) -> Dataset:
    """Reads a dataset from Minari, HDF5, npz, Parquet, CSV, JSON lines, RLlib or fastrl's files.

    The dataset's `report` says what was found. Name a field's columns only where their own names
    don't say enough, by a name, a pattern such as "state_*", or a list of those.

    Args:
        source: A file, a folder of Minari or RLlib, or the id of a Minari dataset on this machine.
        obs: The columns of the observation. A dict of them makes Dict observations.
        action: The columns of the action. A dict of them makes Dict actions.
        reward: The column of the reward. False says that there is none, or leaves it out.
        next_obs: The columns of the next observation, in the form of `obs`.
        terminated: The column that flags the steps that ended their episode for good.
        truncated: The column that flags the steps after which the episode was cut off.
        episode: The column of the episodes' ids.
        step: The column of the step numbers or times that order an episode's rows.
        action_mask: The columns with a flag for each choice, which is true where it is allowed.
        next_action_mask: The columns with those flags for the next observation.
        env: An environment that gives the spaces and the time limit, where those aren't given.
        env_kwargs: Keyword arguments for making `env`.
        observation_space: The space of one observation. None takes it from `env` or the file.
        action_space: The space of one action. None takes it from `env` or the file.
        max_episode_steps: The time limit, by which time-outs are told from terminations.
        decimal: The decimal mark, "." or ",", of a CSV file that leaves it in doubt.
        encoding: The encoding of a CSV file that is none of UTF-8, UTF-16 with a byte order mark,
            cp1252 and Latin-1.
        date_format: The format of the step column's dates, as `datetime.strptime` takes it, where
            that is in doubt.
        categories: The names in each column of text, in the order of their numbers. They are
            otherwise sorted. `Dataset.categories` has the same form.
    """
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"the source must be a path or a Minari id, got {type(source).__name__}")
    reading, name = Reading(locals()), os.fspath(source)
    folder = find_minari(name)
    if folder is None and not Path(name).is_file():
        if not Path(name).is_dir():
            raise FileNotFoundError(f"{name} doesn't exist")
        if not rllib_files(Path(name)):
            raise FileNotFoundError(
                f"{name} is a folder, but no Minari dataset, and has no output-*.json of RLlib"
            )
    data = Dataset._read(reading, name, partial(_read, Path(name), folder, reading))
    data._origin = {
        "source": str((folder or Path(name)).resolve()),
        "arguments": {**reading.patterns, "max_episode_steps": reading.limit, **reading.spelling},
    }
    return data._warned()


def _read(path: Path, minari_folder: Path | None, reading: Reading, planner: Planner) -> Log:
    if minari_folder is not None:
        log = read_minari(minari_folder, planner, reading.observation_space, reading.action_space)
    elif (format := "json" if path.is_dir() else format_of(path)) == "csv":
        return _read_csv(path, planner, reading.spelling)
    elif format == "json" and (files := rllib_files(path)):
        log = read_rllib(files, planner, reading.action_space)
    else:
        log = _READERS[format](path, planner)
    for name, value in (reading.patterns | reading.spelling).items():
        idle = name in ("decimal", "encoding") or not log.columns
        if idle and (name, value) != ("reward", False):
            raise ValueError(f"{name}= has no meaning for its format, {log.format}")
    return log


def _read_csv(path: Path, planner: Planner, spelling: Mapping[str, Any]) -> Log:
    try:
        return read_csv(path, planner, **spelling)
    except (ValueError, ImportError):
        if "encoding" not in spelling and (instead := other_format(path)):
            raise ValueError(instead) from None
        raise
