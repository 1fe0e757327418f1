"""Replacing a file in one step, so that a crash or a full disk leaves the old one whole."""

import errno
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a new file beside `path`, which takes its place if the block succeeds."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; give the name of a file")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        draft.touch()
        mode = draft.stat().st_mode  # as the umask has it; a writer may replace the draft
        yield draft
        if draft.stat().st_mode != mode:  # a file system with fixed modes may refuse any chmod
            draft.chmod(mode)
        _sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    _sync_folder(path.parent)


def _sync_folder(folder: Path) -> None:
    """Makes a rename last, where that can be asked for. The new file is in place either way."""
    try:
        _sync(folder)
    except OSError as error:
        # Some file systems can't sync a folder, and a folder that is only writable can't be opened.
        if error.errno not in (errno.EINVAL, errno.EBADF, errno.ENOTSUP, errno.EACCES):
            raise


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove_drafts(folder: Path) -> None:
    """Removes the drafts that a killed process left. No other process may be writing there."""
    for path in folder.iterdir():
        if re.fullmatch(
            r"\..+\.[0-9a-f]{8}\.tmp|\.tmp[0-9A-Za-z]{6}", path.name
        ):  # ours, safetensors'
            path.unlink()
