"""The CUDA kernels, built for the CPU (see native/cuda_emulator.h), behind the usual dispatch."""

import ctypes
import os
import subprocess
from pathlib import Path

from fastrl._extension import core
from fastrl.ops import cuda

TESTS = Path(__file__).parent
SOURCES = TESTS.parent / "csrc"
ORDERS = ["cuda-ascending", "cuda-shuffled"]


def build(folder, changed=None):
    """`changed` holds texts that stand in for some files of csrc/cuda/."""
    for name, text in (changed or {}).items():
        (folder / "cuda").mkdir(exist_ok=True)
        (folder / "cuda" / name).write_text(text)
    command = [
        *(os.environ.get("CXX", "c++"), "-std=c++20", "-O1", "-shared", "-fPIC"),
        *("-fvisibility=hidden", "-U_FORTIFY_SOURCE", '-DFASTRL_CUDA_BUILD="the emulator"'),
        *("-I", folder, "-I", SOURCES, "-include", TESTS / "native" / "cuda_emulator.h"),
        *("-x", "c++", SOURCES / "cuda" / "library.cu", "-o", folder / "emulated.so"),
    ]
    subprocess.run(command, check=True)
    return folder / "emulated.so"


def steer(path, shuffled, failing=False):
    """Returns how many launches there have been."""
    return ctypes.CDLL(str(path)).emulate(shuffled, failing)


_passed = {}  # so that each trial runs once for each build and order


def install(monkeypatch, path, order):
    """CPU tensors then take the path of CUDA ones."""
    steer(path, order == "cuda-shuffled")
    library = core.CudaLibrary(str(path))
    monkeypatch.setattr(cuda, "library", lambda: library)
    monkeypatch.setattr(cuda, "_DEVICE_TYPE", "cpu")
    monkeypatch.setattr(cuda, "_verdicts", _passed.setdefault((path, order), {}))
    for name in ("scan", "solve"):
        monkeypatch.setattr(core, name, lambda *_: None)
