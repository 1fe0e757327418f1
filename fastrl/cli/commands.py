"""The function that carries out each command."""

from argparse import Namespace
from collections.abc import Callable

from fastrl.cli import check, compare, datasets, estimate, info, plot, saved, train, tune

COMMANDS: dict[str, Callable[[Namespace], None]] = {
    "train": train.train_command,
    "resume": train.resume_command,
    "tune": tune.tune_command,
    "eval": saved.eval_command,
    "record": saved.record_command,
    "export": saved.export_command,
    "compare": compare.compare_command,
    "estimate": estimate.estimate_command,
    "plot": plot.plot_command,
    "inspect": datasets.inspect_command,
    "split": datasets.split_command,
    "check": check.check_command,
    "info": info.info_command,
}
