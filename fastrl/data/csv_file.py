"""CSV as people save it. pyarrow splits the cells; what they mean is settled here."""

import codecs
import csv
import io
import re
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastrl._extras import needed
from fastrl.data.array_files import Planner
from fastrl.data.cells import Cells
from fastrl.data.columns import Plan, unused
from fastrl.data.log import CHUNK_BYTES, Log, require_loadable
from fastrl.data.tables import Filling

_SEPARATORS = ",;\t| "
_ROWS_ABOVE_THE_HEADER = 50
_BLOCK_BYTES = 1 << 17  # pyarrow reads several blocks ahead


class _Header(NamedTuple):
    separator: str
    row: int  # counted from 1
    lines: int  # up to and including it
    names: list[str]
    plan: Plan


def _encoding(sample: bytes) -> str:
    if sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in sample:
        raise ValueError("it is none of Minari, HDF5, npz, Parquet, CSV or fastrl's own format")
    try:
        codecs.getincrementaldecoder("utf-8")().decode(sample)
    except UnicodeDecodeError:
        return "latin-1"
    return "utf8"


def _find_header(sample: str, planner: Planner) -> _Header:
    """The first row, under any separator, that names the fields."""
    failures = []
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(sample, newline=""), delimiter=separator)
        try:
            for row, cells in enumerate(islice(reader, _ROWS_ABOVE_THE_HEADER), start=1):
                names = [cell.strip() for cell in cells]
                try:
                    return _Header(separator, row, reader.line_num, names, planner(names))
                except ValueError as error:
                    words = sum(bool(re.match(r"[^\W\d]", name)) for name in names)
                    failures.append((words > 2, separator != " ", words, -row, str(error)))
        except csv.Error:
            continue
    if not any(words for _, _, words, _, _ in failures):
        raise ValueError("no header row names the columns" if sample.strip() else "it is empty")
    raise ValueError(max(failures, key=lambda x: (x[0] and x[1], *x[1:4]))[-1])


def _most_rows(path: Path) -> int:
    with path.open("rb") as file:
        blocks = iter(lambda: file.read(CHUNK_BYTES), b"")
        return 1 + sum(max(block.count(b"\n"), block.count(b"\r")) for block in blocks)


class _RowNumbers:
    """As a spreadsheet counts: the title, the header and empty rows included."""

    def __init__(self, header: int) -> None:
        self._first = header + 1
        self.ragged: list[int] = []  # empty rows that the parser passed over
        self.blank: list[int] = []  # among the rows that it gave

    def __call__(self, rows: Any) -> Any:
        for skipped, offset in ((self.blank, 0), (self.ragged, self._first)):
            earlier = np.array(skipped, np.int64) - offset - np.arange(len(skipped))
            rows = rows + np.searchsorted(earlier, rows, "right")
        return rows + self._first


def read_csv(path: Path, planner: Planner, decimal: str | None) -> Log:
    arrow, compute, reader = (needed(f"pyarrow{x}", "CSV") for x in ("", ".compute", ".csv"))
    require_loadable(path.stat().st_size // 8)  # no number takes many more characters than bytes
    with path.open("rb") as file:
        sample = file.read(CHUNK_BYTES)
    encoding = _encoding(sample)
    header = _find_header(sample.decode(encoding, "replace").removeprefix("\ufeff"), planner)
    numbers, problems = _RowNumbers(header.row), []

    def on_ragged(row: Any) -> str:
        number = row.number - header.lines + header.row
        if not row.text.strip(' \t\r\n"' + header.separator):
            numbers.ragged.append(number)
            return "skip"
        commas = header.separator == "," and row.actual_columns > row.expected_columns
        problems.append(
            f"row {number} has {row.actual_columns} cells, but the header has "
            f"{row.expected_columns}" + "; a decimal comma needs quotes here" * commas
        )
        return "error"

    def where(row: int) -> str:
        return f"row {numbers(row)}"

    used = {str(header.names.index(x)): x for columns in header.plan.values() for x in columns}
    options = {
        "read_options": reader.ReadOptions(
            use_threads=False,
            block_size=max(_BLOCK_BYTES, 1024 * len(header.names)),
            skip_rows=header.lines,
            column_names=list(map(str, range(len(header.names)))),
            encoding=encoding,
        ),
        "parse_options": reader.ParseOptions(
            delimiter=header.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_ragged,
        ),
        "convert_options": reader.ConvertOptions(
            column_types=dict.fromkeys(used, arrow.string()), include_columns=list(used)
        ),
    }
    filling, cells = Filling(header.plan, _most_rows(path), where), Cells(decimal, where)
    ids, actions = header.plan.get(("episode", ()), []), header.plan["action", ()]
    try:
        with path.open("rb") as file:  # as a file, so that its suffix means nothing
            for batch in reader.open_csv(file, **options):
                texts = {x: compute.utf8_trim_whitespace(batch[k]) for k, x in used.items()}
                filled = np.any([compute.binary_length(x).to_numpy() for x in texts.values()], 0)
                numbers.blank += (
                    filling.count + len(numbers.blank) + np.flatnonzero(~filled)
                ).tolist()
                if filled.any():
                    filling.add(
                        {
                            name: cells.read(
                                name, x.filter(filled), filling.count, name in ids, name in actions
                            )
                            for name, x in texts.items()
                        }
                    )
    except arrow.ArrowInvalid as error:
        reason = "there are no rows" if "Empty CSV" in str(error) else str(error)
        raise ValueError(problems[0] if problems else reason) from None
    notes = unused(header.names, header.plan) + cells.notes()
    if empty := len(numbers.blank) + len(numbers.ragged):
        notes.append(f"{empty:,} rows are empty in every column that is used")
    log = filling.log(f"CSV (separator {header.separator!r}, header in row {header.row})", notes)
    log.row_numbers = numbers
    return log
