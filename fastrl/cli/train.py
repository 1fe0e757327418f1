"""The commands `train` and `resume`: from their flags to settings."""

import argparse
import re
from itertools import count as counting
from pathlib import Path
from typing import Any

from fastrl.agent.offline import OfflineAgent
from fastrl.cli import algorithms
from fastrl.cli.parsing import datasets
from fastrl.cli.parsing.flags import given_options, given_settings
from fastrl.cli.parsing.settings import SETTINGS
from fastrl.cli.parsing.train import options_on_resuming
from fastrl.cli.run import run
from fastrl.cli.seeds import run_seeds
from fastrl.cli.settings import read_settings
from fastrl.runs.folder import CONFIG
from fastrl.runs.seed_folders import SEEDS
from fastrl.search.saved_runs import require_named
from fastrl.training.ranks import Ranks, launched


def _merged(
    stored: dict[str, Any], flags: dict[str, Any], command: str, source_flag: str
) -> dict[str, Any]:
    """Returns the stored settings with the flags on top.

    A module is imported only when the command line names it, never on a file's word.
    """
    offline = issubclass(algorithms.known()[stored["algorithm"]], OfflineAgent)
    if "source" not in flags and not offline:
        require_named(stored.get("source"), f"{command} {source_flag}")
    if (
        "eval_env" in stored
        and "eval_env" not in flags
        and stored["eval_env"] != flags.get("source")
    ):
        named = f" {source_flag}{flags['source']}" if "source" in flags else ""
        require_named(stored["eval_env"], f"{command}{named} --eval-env ")
    if "env" in stored["dataset"]:
        require_named(stored["dataset"]["env"], f"{command} --env ")
    return {**stored, **flags}


def train_command(arguments: argparse.Namespace) -> None:
    name, flags = arguments.algorithm, given_settings(arguments, SETTINGS)
    flags |= {} if arguments.source is None else {"source": arguments.source}
    if {"seed", "seeds"} <= flags.keys():
        raise ValueError("give --seed or --seeds, not both")
    settings: dict[str, Any] = {"algorithm": name, "options": {}, "dataset": {}, **flags}
    if arguments.config:
        stored = read_settings(arguments.config, name)
        for key in datasets.given(arguments):
            stored["dataset"].pop(key, None)
        if "seed" in flags:
            stored.pop("seeds", None)
        settings = _merged(stored, flags, f"fastrl train --config {arguments.config}", "")
    if "source" not in settings:
        raise ValueError("the following arguments are required: SOURCE")
    settings["options"] |= given_options(arguments, algorithms.known()[name].config_type)
    settings["dataset"] |= datasets.given(arguments)
    if launched():
        settings["out"], resuming = Ranks().from_leader(lambda: _folder_of_launch(settings))
        _start(settings, resuming)
    else:
        _start({**settings, "out": settings.get("out") or str(_folders(settings)[-1])}, False)


def resume_command(arguments: argparse.Namespace) -> None:
    path = arguments.path

    def read() -> dict[str, Any]:
        file = next((path / x for x in (SEEDS, CONFIG) if (path / x).is_file()), None)
        if file is None:
            raise FileNotFoundError(f"{path} is no run folder: it has no {CONFIG}")
        return read_settings(file)

    stored = Ranks().from_leader(read) if launched() else read()
    flags = given_settings(arguments, SETTINGS)
    flags |= {} if arguments.env is None else {"source": arguments.env, "moved": True}
    flagged = options_on_resuming(arguments)
    stored["options"] |= flagged
    stored["record"] |= {"flagged": list(flagged)} if stored["record"] else {}
    _start({**_merged(stored, flags, f"fastrl resume {path}", "--env "), "out": str(path)}, True)


def _start(settings: dict[str, Any], resuming: bool) -> None:
    if "seeds" in settings and launched():
        raise ValueError("under torchrun all ranks train one agent, so --seeds can't be used")
    if "jobs" in settings and "seeds" not in settings:
        raise ValueError("--jobs says how many seeds run at once, so it needs --seeds")
    (run_seeds if "seeds" in settings else run)(settings, resuming)


def _folders(settings: dict[str, Any]) -> list[Path]:
    """The folders under runs/ for such a run; the last is still free."""
    source = settings["source"]
    source = Path(source).stem if Path(source).is_file() else source
    name = settings["algorithm"].rpartition(":")[2].lower()
    stem = f"{name}-{re.sub(r'[^A-Za-z0-9_.-]+', '-', source)[:100]}"
    folders = []
    for number in counting(1):
        folders.append(Path("runs") / (f"{stem}-{number}" if number > 1 else stem))
        if not folders[-1].exists():
            break
    return folders


def _folder_of_launch(settings: dict[str, Any]) -> tuple[str, bool]:
    """The run folder, and whether torchrun has restarted a run that this launch began there."""
    folders = [Path(settings["out"])] if "out" in settings else _folders(settings)
    for folder in folders:
        try:
            if read_settings(folder / CONFIG)["record"].get("launch") == Ranks().launch:
                return str(folder), True
        except (OSError, ValueError):
            continue
    return str(folders[-1]), False
