"""CSV as people save it. pyarrow splits the cells, and each row is read or accounted for."""

import codecs
import re
from collections.abc import Collection, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from fastrl._extras import needed
from fastrl.data.cells import Cells, raw
from fastrl.data.columns import Planner, columns_of, plain, unused
from fastrl.data.csv_header import Header, find_header, stray_quote
from fastrl.data.log import CHUNK_BYTES, Log, require_loadable
from fastrl.data.numerals import DecimalMark
from fastrl.data.tables import Filling

LONGEST_ROW = 1 << 24  # in bytes
_BLOCK_BYTES = 1 << 17  # pyarrow reads many blocks ahead, and needs a row to fit into one
_BATCH_BYTES = 1 << 20  # of blocks that are converted together
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252", "latin-1"]
_NUL = "\N{SYMBOL FOR NULL}"  # stands in for the byte, at which pyarrow's vector code stops looking


class _LongRow(ValueError):
    """A row doesn't fit into a block."""


def read_csv(
    path: Path,
    planner: Planner,
    decimal: str | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
    categories: Collection[str] = (),
) -> Log:
    """Reads a CSV file as a log.

    Columns with `categories` or a `date_format` are text, even where they look like numbers.
    """
    require_loadable(path.stat().st_size // 8)  # no number takes many more characters than bytes
    encoding = encoding or _encoding(path)
    with path.open(encoding=encoding, errors="backslashreplace", newline="") as file:
        sample = file.read(CHUNK_BYTES) + file.readline(LONGEST_ROW)
    header = find_header(sample.removeprefix("\ufeff").replace("\0", _NUL), planner)
    named = {plain(name) for name in categories}
    texts = columns_of(header.plan, "step") if date_format else []
    for (field, keys), columns in header.plan.items():
        if field in ("obs", "action"):
            texts += [name for name in columns if plain(name) in named]
        elif field == "next_obs":
            pairs = zip(columns, header.plan.get(("obs", keys), []), strict=False)
            texts += [later for later, name in pairs if plain(name) in named]

    def read(mark: DecimalMark) -> Log:
        block = max(_BLOCK_BYTES, 1024 * len(header.names))
        while block < LONGEST_ROW:
            with suppress(_LongRow):
                return _Pass(header, mark, texts).read(path, encoding, block)
            block *= 8
        return _Pass(header, mark, texts).read(path, encoding, LONGEST_ROW)

    log = read(mark := DecimalMark(decimal, header.separator))
    notes = mark.notes()
    if found := mark.misread_as():
        del log
        log = read(DecimalMark(found, header.separator))
    log.notes += notes
    return log


def _encoding(path: Path) -> str:
    with path.open("rb") as file:  # chardet would take a note with colour codes for binary data
        sample = file.read(CHUNK_BYTES).replace(b"\x1b", b" ")
    chardet = needed("chardet", "CSV")
    found = chardet.detect(sample, max_bytes=CHUNK_BYTES, include_encodings=_ENCODINGS)["encoding"]
    return "utf-8" if found in (None, "ascii") else str(found)


class _Pass:
    """One reading of the rows below a header. It numbers them as a spreadsheet does."""

    def __init__(self, header: Header, mark: DecimalMark, worded: list[str]) -> None:
        self._arrow, self._compute = (needed(x, "CSV") for x in ("pyarrow", "pyarrow.compute"))
        self._header = header
        self._filling = Filling(header.plan, self._where)
        self._cells = Cells(header.plan, mark, worded, self._where)
        self._ragged: list[int] = []  # the numbers of the empty rows that the parser passed over
        self._blank: list[int] = []  # the indices of the empty ones among the rows that it gave
        self._partial: list[int] = []  # the numbers of those that hold something in another column
        self._split = 0  # rows that the parser has given
        self._wrapped = 0  # cells that hold a line break
        self._problem: str | None = None

    def read(self, path: Path, encoding: str, block: int) -> Log:
        header = self._header
        try:
            with closing(self._batches(path, encoding, block)) as batches:
                for columns in batches:
                    share = min(max(block, _BATCH_BYTES) / path.stat().st_size, 1)
                    self._filling.expected = int(len(columns[0]) / share)
                    self._add(columns)
        except self._arrow.ArrowInvalid as error:
            beyond_block = "straddl" in str(error) or "block size" in str(error)
            if self._problem is None and beyond_block and 4 * path.stat().st_size > block:
                raise _LongRow(
                    f"row {self._numbers_of_given(self._split)} is longer than the limit of "
                    f"{LONGEST_ROW >> 20} MiB, or has a quote that is never closed"
                ) from None
            reason = (
                "there are no rows" if beyond_block or "Empty CSV" in str(error) else str(error)
            )
            raise ValueError(self._problem or reason) from None
        format = f"CSV (separator {header.separator!r}, header in row {header.row})"
        texts = self._cells.texts()
        # Beside columns of text, a row without numbers could also be a damaged row of data.
        notes = [x if "warning" in x or not texts else f"warning: {x}" for x in header.notes]
        log = self._filling.log(format, unused(header.names, header.plan) + notes, texts)
        log.notes += self._notes()
        log.row_numbers = self._numbers
        return log

    def _batches(self, path: Path, encoding: str, block: int) -> Generator[Any, None, None]:
        """The columns of one batch of rows after another, as text."""
        arrow, csv, header = self._arrow, needed("pyarrow.csv", "CSV"), self._header
        decode = codecs.getincrementaldecoder(encoding)("backslashreplace").decode
        names = list(map(str, range(len(header.names))))

        def as_utf8(data: Any) -> bytes:
            return decode(bytes(data), not data.size).replace("\0", _NUL).encode()

        reader = csv.open_csv(
            arrow.TransformInputStream(arrow.OSFile(str(path)), as_utf8),
            csv.ReadOptions(
                use_threads=False, block_size=block, skip_rows=header.lines, column_names=names
            ),
            csv.ParseOptions(
                delimiter=header.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=self._on_ragged,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, arrow.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        blocks = max(_BATCH_BYTES // block, 1)

        def split() -> Any:
            batches = []
            for batch in islice(reader, blocks):
                batches.append(batch)
                self._split += len(batch)
            table = arrow.Table.from_batches(batches, reader.schema)
            return [column.combine_chunks() for column in table.columns] if batches else None

        # pyarrow's own threads would lose the rows' numbers, so one of ours splits the next batch.
        with ThreadPoolExecutor(1) as splitter:
            coming = splitter.submit(split)
            while columns := coming.result():
                coming = splitter.submit(split)
                yield columns

    def _on_ragged(self, row: Any) -> str:
        header, text = self._header, row.text.strip("\r\n")
        number = row.number - header.lines + header.rows
        if not text.strip(' \t\r\n"' + header.separator):
            self._ragged.append(number)
            return "skip"
        first, *others = re.split(r"[\r\n]", text, maxsplit=1)
        extra = row.actual_columns - row.expected_columns
        self._problem = (
            f"row {number} has {row.actual_columns} cells, but the header has "
            f"{row.expected_columns}: {first[:60]!r}"
        )
        if first.count('"') % 2 and (others or extra < 0):
            self._problem = stray_quote(number, first.rpartition('"')[2] or first)
        elif extra > 0 and first.rstrip().endswith(header.separator):
            self._problem += "; a separator ends this row, but not the others"
        elif extra > 0 and header.separator == ",":
            self._problem += "; a decimal comma, or any other in a cell, needs quotes here"
        return "error"

    def _add(self, columns: list[Any]) -> None:
        header, given = self._header, self._filling.count + len(self._blank)
        for position, cells in enumerate(columns):
            self._require_whole_rows(position, cells, given)
        used = {name: columns[position] for name, position in header.used.items()}
        # Only a row without an action can be empty, and most batches have none.
        if not self._filled([used[columns_of(header.plan, "action")[0]]]).all():
            filled = self._filled(list(used.values()))
            partial = given + np.flatnonzero(self._filled(columns) & ~filled)
            self._partial += self._numbers_of_given(partial).tolist()
            self._blank += (given + np.flatnonzero(~filled)).tolist()
            used = {name: cells.filter(self._arrow.array(filled)) for name, cells in used.items()}
        if len(next(iter(used.values()))):
            first = self._filling.count
            self._filling.add({x: self._cells.read(x, cells, first) for x, cells in used.items()})

    def _filled(self, columns: list[Any]) -> Any:
        return np.any([self._cells.trimmed(x).is_valid().to_numpy(False) for x in columns], 0)

    def _require_whole_rows(self, position: int, cells: Any, given: int) -> None:
        """Raises if a stray quote has run a cell of this column into the next rows.

        Every column is searched, used or not, since a stray quote in any swallows rows.
        """
        if b"\n" not in (text := raw(cells)) and b"\r" not in text:
            return
        wrapped = self._compute.match_substring_regex(cells, r"[\r\n]").fill_null(False)
        rows = np.flatnonzero(wrapped.to_numpy(zero_copy_only=False))
        self._wrapped += len(rows)
        for row, cell in zip(rows, cells.filter(wrapped).to_pylist(), strict=True):
            if self._header.swallows_rows(cell, position):
                raise ValueError(stray_quote(self._numbers_of_given(given + row), cell))

    def _notes(self) -> list[str]:
        notes = []
        if empty := len(self._blank) + len(self._ragged) - len(self._partial):
            notes.append(f"{empty:,} rows are empty")
        if self._wrapped:
            notes.append(f"{self._wrapped:,} quoted cells hold a line break")
        if partial := self._partial:
            shown = ", ".join(map(str, partial[:8])) + ", …" * (len(partial) > 8)
            notes.append(
                f"warning: passed over {len(partial):,} rows that are empty in every column that "
                f"is used, though not in others: {shown}"
            )
        return notes

    def _numbers_of_given(self, rows: Any) -> Any:
        return _past(self._ragged, rows + self._header.rows + 1)

    def _numbers(self, rows: Any) -> Any:
        return self._numbers_of_given(_past(self._blank, rows))

    def _where(self, row: int) -> str:
        return f"row {self._numbers(row)}"


def _past(skipped: list[int], rows: Any) -> Any:
    """Returns the rows' positions once the skipped ones are counted too."""
    earlier = np.array(skipped[:], np.int64)  # a copy, since the splitter may be adding to them
    earlier -= np.arange(len(earlier))
    return rows + np.searchsorted(earlier, rows, "right")
