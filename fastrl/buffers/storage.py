"""Memory for a buffer's rows, refused at once where it can't be had."""

import mmap
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastrl._machine import WORTH_CHECKING, available_memory
from fastrl.files.state_file import PathLike

LARGE_SAMPLE = 2**14  # rows; beside a smaller sample, a look at the free memory would be slow
_CACHE_LINE = 64


def require_room(size: int, mmap_dir: PathLike | None, what: str) -> None:
    """Raises a MemoryError unless `size` bytes are free, in memory or in `mmap_dir`.

    The system hands out memory that it doesn't have, and kills the process once it is used.
    """
    if mmap_dir is not None and not Path(mmap_dir).is_dir():
        raise NotADirectoryError(f"mmap_dir must be an existing folder, got {mmap_dir}")
    if mmap_dir is None and size <= WORTH_CHECKING:
        return
    room = available_memory() if mmap_dir is None else shutil.disk_usage(mmap_dir).free
    if size > room:
        where = "of memory; mmap_dir= keeps rows on disk" if mmap_dir is None else f"in {mmap_dir}"
        raise MemoryError(
            f"{what} needs {size / 1e9:,.1f} GB, and {room / 1e9:,.1f} GB is free {where}"
        )


def padded(row_bytes: int) -> int:
    """Rounds a row's size up to whole cache lines, where that costs little.

    A sample then waits for one line fewer a row.
    """
    spare = -row_bytes % _CACHE_LINE
    return max(row_bytes + spare * (spare <= row_bytes / 6 and row_bytes < 4 * _CACHE_LINE), 1)


def allocate(rows: int, row_bytes: int, mmap_dir: PathLike | None, what: str) -> NDArray[np.uint8]:
    """Returns [rows, row_bytes] zeros. Any file behind them is nameless, and goes with them."""
    size = rows * row_bytes
    require_room(size, mmap_dir, what)
    if mmap_dir is None:
        raw = np.zeros(size + _CACHE_LINE, np.uint8)
        return raw[-raw.ctypes.data % _CACHE_LINE :][:size].reshape(rows, row_bytes)
    with tempfile.TemporaryFile(dir=mmap_dir) as file:
        if hasattr(os, "posix_fallocate"):  # a write to a hole in a full disk would be a crash
            os.posix_fallocate(file.fileno(), 0, size)
        file.truncate(size)
        memory = mmap.mmap(file.fileno(), size)
    memory.madvise(mmap.MADV_RANDOM)
    return np.frombuffer(memory, np.uint8).reshape(rows, row_bytes)


def fill(rows: NDArray[np.uint8] | Tensor, saved: Tensor) -> None:
    if tuple(saved.shape) != rows.shape or saved.dtype != torch.uint8:
        raise ValueError(
            f"it declares {list(rows.shape)} bytes of rows, but holds {list(saved.shape)}"
        )
    torch.as_tensor(rows).copy_(saved)
