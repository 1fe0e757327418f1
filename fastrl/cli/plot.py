"""`fastrl plot DIR...`"""

import argparse
from pathlib import Path
from typing import Any

from fastrl.cli.terminal import show
from fastrl.runs.plots import plot


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("plot", help="draw learning curves, with a band over seeds")
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="DIR", help="a run folder, or a folder of those")
    add("--x", choices=("steps", "seconds"), default="steps", help="[steps]")
    add("--metric", action="append", default=[], help="a column of metrics.csv; may repeat")
    add("--out", type=Path, metavar="FILE", help="PNG, SVG or PDF [curves.png, in a single DIR]")
    parser.set_defaults(run=_plot)


def _plot(arguments: argparse.Namespace) -> None:
    paths = arguments.paths
    out = arguments.out or (paths[0] if len(paths) == 1 else Path()) / "curves.png"
    plot(paths, out, arguments.x, arguments.metric)
    show(f"Wrote {out}")
