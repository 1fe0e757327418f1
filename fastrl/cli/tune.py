"""`fastrl tune ALGO SOURCE`"""

import argparse
import shlex
from pathlib import Path

from fastrl.agent.offline import OfflineAgent
from fastrl.cli import algorithms, datasets
from fastrl.cli.parsing.datasets import given as dataset_flags
from fastrl.cli.parsing.flags import given_options, given_settings
from fastrl.cli.parsing.tune import TRIALS, TUNING
from fastrl.cli.run import preset_for
from fastrl.cli.terminal import show
from fastrl.envs.sources import runs_code
from fastrl.search.confirmation import BEST, BEST_CONFIG, DEFAULTS
from fastrl.search.tuning import tune


def tune_command(arguments: argparse.Namespace) -> None:
    kind, source = algorithms.known()[arguments.algorithm], arguments.source
    settings = {"trials": TRIALS, **given_settings(arguments, TUNING)}
    if "out" not in settings:
        raise ValueError("the following arguments are required: --out")
    config, steps = preset_for(kind, settings.pop("preset", True), source)
    if issubclass(kind, OfflineAgent):
        keys = {"env": settings.get("eval_env"), **dataset_flags(arguments)}
        show((source := datasets.loaded(source, keys)).report)
    start = "its preset" if config else "the defaults"
    show(f"Tuning {kind.__name__} on {arguments.source}, from {start}")
    options, out = given_options(arguments, kind.config_type), Path(settings["out"])
    try:
        show(tune(kind, source, config, **{"steps": steps, **settings}, **options))
    except (KeyboardInterrupt, SystemExit):
        show("The same command goes on with the search.")
        raise
    show(
        f"\nThe runs are in {out / BEST} and {out / DEFAULTS}. To train with the winner's options:"
    )
    show(f"  {shlex.join(_train_command(arguments, out / BEST_CONFIG))}")


def _train_command(arguments: argparse.Namespace, config: Path) -> list[str]:
    """Returns the command that trains the winner. It names all code, since no file may."""
    words = ["fastrl", "train", arguments.algorithm, arguments.source, "--config", str(config)]
    given = {"--eval-env": getattr(arguments, "eval_env", None)}
    given["--env"] = dataset_flags(arguments).get("env", given["--eval-env"])
    if not issubclass(algorithms.known()[arguments.algorithm], OfflineAgent):
        del given["--env"]
    return words + [x for pair in given.items() if pair[1] and runs_code(pair[1]) for x in pair]
