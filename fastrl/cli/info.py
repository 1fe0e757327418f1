"""`fastrl info`"""

import argparse
import platform
from importlib.metadata import version
from typing import Any

import torch

from fastrl._extension import __version__, core


def add_command(commands: Any) -> None:
    parser = commands.add_parser("info", help="show what was built, and what is in use")
    parser.set_defaults(run=_show)


def _show(_: argparse.Namespace) -> None:
    rows = {
        "fastrl": f"{__version__}, built with {core.compiler}",
        "SIMD": f"{core.simd_level()} (FASTRL_SIMD can force {', '.join(core.simd_levels())})",
        "threads": torch.get_num_threads() if core.threads_available() else "1 (no OpenMP)",
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: version(name) for name in ("torch", "numpy", "gymnasium")},
    }
    for name, value in rows.items():
        print(f"{name:<10} {value}")
