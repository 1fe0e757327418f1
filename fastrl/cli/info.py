"""`fastrl info`"""

import argparse
import platform
from importlib.metadata import version

import torch

from fastrl._extension import __version__, core
from fastrl._machine import available_memory, fit_threads_to_cores, usable_cores
from fastrl.envs.compiled import get_include
from fastrl.ops import cuda


def _cuda() -> str:
    library, seen = cuda.library(), torch.cuda.is_available()
    if isinstance(library, str):
        return f"{library}; CUDA tensors use torch operations"
    device = (
        f"in use on {torch.cuda.get_device_name()}" if seen else "not in use: torch sees no GPU"
    )
    return f"built with {library.description()}; {device}"


def info_command(arguments: argparse.Namespace) -> None:
    if arguments.include:
        print(get_include())
        return
    fit_threads_to_cores()
    rows = {
        "fastrl": f"{__version__}, built with {core.compiler}",
        "SIMD": f"{core.simd_level()} (FASTRL_SIMD can force {', '.join(core.simd_levels())})",
        "machine": f"{usable_cores()} usable cores, {available_memory() / 1e9:,.1f} GB free",
        "threads": torch.get_num_threads() if core.threads_available() else "1 (no OpenMP)",
        "CUDA": _cuda(),
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: version(name) for name in ("torch", "numpy", "gymnasium")},
    }
    for name, value in rows.items():
        print(f"{name:<10} {value}")
