"""`fastrl inspect` and `fastrl split`, and the loading of a dataset for any command."""

import argparse
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fastrl.cli.parsing.datasets import given
from fastrl.cli.terminal import show
from fastrl.data.dataset import Dataset
from fastrl.data.loading import load_dataset
from fastrl.data.report import summary
from fastrl.data.saving import save_all


def loaded(source: str, keywords: Mapping[str, Any]) -> Dataset:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="fastrl.cli")  # its report has them
        return load_dataset(source, **keywords)


def _same(path: Path, other: Path) -> bool:
    """Tells whether two names mean one file, also through links or a case-blind file system."""
    return (
        path.samefile(other)
        if path.exists() and other.exists()
        else path.resolve() == other.resolve()
    )


def inspect_command(arguments: argparse.Namespace) -> None:
    show(loaded(arguments.source, given(arguments)).report)


def split_command(arguments: argparse.Namespace) -> None:
    paths = [Path(arguments.first), Path(arguments.second)]
    if _same(*paths):
        raise ValueError(f"both parts would be written to {paths[0]}: give two names")
    data = load_dataset(arguments.source, **given(arguments))
    assert data._origin is not None
    source = Path(data._origin["source"])
    for path in (x for x in paths if x.exists()):
        if _same(path, source) or source in path.resolve().parents:
            raise ValueError(f"{path} would overwrite the dataset that is split: give another name")
    parts = data.split(arguments.share, arguments.seed)
    save_all({path: part._rows for path, part in zip(paths, parts, strict=True)})
    for path, part in zip(paths, parts, strict=True):
        show(f"{path}: {summary(part._rows)}")
