"""Loads the compiled core, at the SIMD level that the environment asks for."""

import os
from importlib.util import find_spec

import torch  # noqa: F401  (first, so that the core shares torch's OpenMP runtime)

__all__ = ["__version__", "core"]
__version__ = "0.1.0"

if find_spec("fastrl._core") is None:
    raise ImportError("fastrl's extension is not built: run `pip install .` in the checkout")

import fastrl._core as core

try:
    core.set_simd_level(os.environ.get("FASTRL_SIMD", "").strip().lower() or "auto")
except ValueError as error:
    raise ImportError(f"FASTRL_SIMD: {error}") from None
