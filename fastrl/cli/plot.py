"""`fastrl plot DIR...`"""

import argparse
from pathlib import Path

from fastrl.cli.terminal import show
from fastrl.runs.plots import plot


def plot_command(arguments: argparse.Namespace) -> None:
    paths = arguments.paths
    out = arguments.out or (paths[0] if len(paths) == 1 else Path()) / "curves.png"
    plot(paths, out, arguments.x, arguments.metric)
    show(f"Wrote {out}")
