"""Which format a file has, by its content, and what to say of those that fastrl doesn't read."""

import json
import re
import zipfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from fastrl._extras import needed

_SAMPLE_BYTES = 1 << 16
OTHER_JSON = "it is JSON, but neither RLlib's output nor an object a line for each transition"
_NO_TABLE = {
    rb"version https://(git-lfs|hawser)": "is a Git LFS pointer, not the data: run `git lfs pull`",
    rb"(\.\./|/)[^\n]*annex/objects/": "is a git-annex pointer, not the data: run `git annex get`",
    rb"\s*[\[{][^\r\n]*(\s*\Z|[\r\n]\s*[\[\]{}\"])": OTHER_JSON.removeprefix("it "),
    rb"(?i:\s*<(!doctype|html|\?xml))": "is HTML or XML, perhaps from a download that failed",
    rb"\x80[\x02-\x05]": "is a pickle, which fastrl never loads",
    rb"\x1f\x8b|BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!": "is compressed; unpack it first",
    rb"(?s:.{257})ustar": "is a tar archive; unpack it first",
    rb"PK\x03\x04": "is a zip or npz file that is cut short or damaged",
    rb"\xd0\xcf\x11\xe0": "is an Excel workbook; save it as CSV",
    rb"\x93NUMPY": "is one NumPy array; save the arrays by name, with numpy.savez",
    rb"ARROW1|FEA1": "is an Arrow or Feather file; save the table as Parquet",
    rb"SQLite format": "is an SQLite database; save the table as Parquet or CSV",
    rb"([^\0]\0){4}": "seems to be UTF-16 without a mark: give encoding= or --encoding utf-16-le",
    rb"(\0[^\0]){4}": "seems to be UTF-16 without a mark: give encoding= or --encoding utf-16-be",
    rb"(?s:.{0,15}\0|.{0,1000}[\x01-\x08])": (
        "is none of Minari, HDF5, npz, Parquet, JSON lines, CSV or fastrl's own format"
    ),
}


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_SAMPLE_BYTES)


def format_of(path: Path) -> Literal["fastrl", "parquet", "hdf5", "npz", "json", "csv"]:
    """Returns a file's format, by its content.

    Any file of no other format is tried as CSV, which has no signature.
    """
    start = _start(path)
    if start[6:9] == b"\0\0{":  # safetensors begins with the length of its JSON header
        return "fastrl"
    if start.startswith(b"PAR1"):  # pyarrow can only tell by reading, which fails on damage too
        return "parquet"
    if find_spec("h5py") and needed("h5py", "HDF5").is_hdf5(path):
        return "hdf5"
    if zipfile.is_zipfile(path):
        return "npz"
    if _is_json_lines(start):
        return "json"
    return "hdf5" if start.startswith(b"\x89HDF") else "csv"  # whose reader asks for h5py


def _is_json_lines(start: bytes) -> bool:
    """Tells whether most lines begin an object, since a few above a CSV table are its title."""
    lines = re.split(r"[\r\n]+", start.decode(json.detect_encoding(start), "replace").strip())
    objects = [bool(re.match(r'\s*\[?\s*\{\s*"', line)) for line in lines]
    if objects[0]:
        return 2 * sum(objects) > len(objects)
    # Below a comment, the keys of the first object could pass for a CSV header.
    with suppress(ValueError, IndexError, RecursionError):
        return 2 * sum(objects) >= len(objects) and isinstance(json.loads(lines[1]), dict)
    return False


def other_format(path: Path) -> str | None:
    """Says what a file that failed as CSV is instead, if that can be told."""
    start = _start(path).removeprefix(b"\xef\xbb\xbf")
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):  # text, for all its NULs
        return None
    return next((f"it {x}" for pattern, x in _NO_TABLE.items() if re.match(pattern, start)), None)
