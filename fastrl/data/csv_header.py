"""The top of a CSV file: its separator, its header, and the titles and units around that."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fastrl.data.columns import Plan, Planner, columns_of, listed
from fastrl.data.numerals import MISSING

_SEPARATORS = ",;\t| "
_ROWS_ABOVE_THE_HEADER, _ROWS_OF_UNITS, _ROWS_SAMPLED = 50, 3, 70
# A loose test of whether a cell holds a number, a list of them, a date or a flag.
_VALUE = re.compile(r"(?i)[-+−.,\[\s]*\d[-+−.,:/'’e\d\s\[\]]*|true|false|yes|no|[-+]?inf(inity)?")
_BRACKETED = re.compile(r"(?s)\s*[\w.]*[\[({].*[\])}]\s*")


class _Row(NamedTuple):
    number: int  # counted from 1, as a spreadsheet does
    lines: int  # of the file, up to and including this row
    cells: list[str]


@dataclass
class Header:
    separator: str
    row: int
    names: list[str]  # one for each cell of a data row
    plan: Plan
    rows: int  # above the data
    lines: int  # above the data, where a quoted cell may take several
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        position = {name: k for k, name in enumerate(self.names)}
        self.used = {name: position[name] for name in columns_of(self.plan)}

    def holds_data(self, cells: Sequence[str]) -> bool:
        return any(_VALUE.fullmatch(cells[k].strip()) for k in self.used.values() if k < len(cells))

    def swallows_rows(self, cell: str, position: int) -> bool:
        """Whether the lines of a quoted cell are whole rows, which a stray quote has run into."""
        width, texts = len(self.names), re.split(r"[\r\n]+", cell, maxsplit=_ROWS_SAMPLED)
        if len(texts) == 1 or _BRACKETED.fullmatch(cell):  # NumPy and JSON wrap their own lines
            return False
        first, *middle, last = (text.split(self.separator, width) for text in texts)
        rows = [cells for cells in middle if len(cells) >= width]
        if len(first) >= width - position and len(last) > position:  # one row's end, and a start
            rows += [[""] * (position + 1) + first[1:], last[:position]]
        return any(map(self.holds_data, rows))


def stray_quote(row: int, cell: str) -> str:
    start = '"' + "".join(cell.strip()[:40].splitlines()[:1])
    return (
        f"row {row} has a quote that isn't closed, at {start!r}, so the rows below it would become "
        "part of that cell: close the quote or remove it"
    )


def find_header(sample: str, planner: Planner) -> Header:
    """Finds the row that names the fields.

    A title may do so too, but the rows below don't fit it.
    """
    doubtful: list[tuple[tuple[int, bool, bool, int, bool], Header, list[_Row]]] = []
    for separator in _SEPARATORS:
        rows = list(_rows(sample, separator))
        for k, row in enumerate(rows):
            if row.number > _ROWS_ABOVE_THE_HEADER or (plan := _plan(row, planner)) is None:
                continue
            header = Header(separator, row.number, row.cells, plan, row.number, row.lines)
            below = rows[k + 1 :]
            _fit_width(header, below)
            fitting = [x.cells for x in below if len(x.cells) == len(header.names)]
            fits = len(fitting) == len(below) and (not below or header.holds_data(fitting[0]))
            # Two names are weak evidence, so a row that names no reward competes with all others.
            if (rewarded := ("reward", ()) in plan) and fits:
                return _settled(header, rows)
            values = sum(bool(_VALUE.fullmatch(cell)) for cells in fitting for cell in cells)
            named = 0 if rewarded else len(header.used)
            doubtful.append(((values, bool(fitting), rewarded, named, fits), header, rows))
    if not doubtful:
        raise _fault(sample, planner) or ValueError(
            f"no header row names the columns, in the first {_ROWS_ABOVE_THE_HEADER}"
        )
    (values, _, rewarded, _, fits), header, rows = max(doubtful, key=lambda each: each[0])
    if not (values or rewarded or fits) and (fault := _fault(sample, planner)):
        raise fault  # only a title was found, above a header that has this fault
    return _settled(header, rows)


def _rows(sample: str, separator: str) -> Iterator[_Row]:
    """The first rows that aren't empty."""
    reader = csv.reader(io.StringIO(sample, newline=""), delimiter=separator)
    for number in range(1, _ROWS_SAMPLED):
        try:
            cells = [cell.strip() for cell in next(reader, [])]
        except csv.Error:  # a cell beyond the module's limit, which no header holds
            continue
        if any(cells):
            yield _Row(number, reader.line_num, cells)


def _plan(row: _Row, planner: Planner) -> Plan | None:
    try:
        return planner.plan(row.cells) if planner.finds_action(row.cells) else None
    except ValueError:
        return None


def _fit_width(header: Header, below: list[_Row]) -> None:
    """Fits the header's width to that of the data.

    A separator may follow each row of data and not the header, or the header alone.
    """
    first = next((x.cells for x in below if header.holds_data(x.cells)), header.names)
    if not any(first[len(header.names) :] + header.names[len(first) :]):
        header.names = (header.names + [""] * len(first))[: len(first)]


def _settled(header: Header, rows: list[_Row]) -> Header:
    """Checks that no data hides in the header or above it, and passes over the units below it."""
    for position, name in enumerate(header.names):
        if header.swallows_rows(name, position):
            raise ValueError(stray_quote(header.row, name))
    telling = columns_of(header.plan, "reward") or columns_of(header.plan, "obs", "action")
    for row in (x for x in rows if x.number < header.row and len(x.cells) == len(header.names)):
        if any(_VALUE.fullmatch(row.cells[header.used[name]]) for name in telling):
            header.notes.append(f"warning: row {row.number} is above the header, so isn't read")
    for row in [x for x in rows if x.number > header.row][:_ROWS_OF_UNITS]:
        units = [row.cells[k] for k in header.used.values() if k < len(row.cells)]
        fits = len(units) == len(header.used) and not any(row.cells[len(header.names) :])
        if not fits or header.holds_data(row.cells) or all(x.casefold() in MISSING for x in units):
            break
        for position, (name, cell) in enumerate(zip(header.names, row.cells, strict=False)):
            if header.swallows_rows(cell, position):
                raise ValueError(stray_quote(row.number, cell))
            if cell and not name and position:
                raise ValueError(
                    f"rows {header.row} and {row.number} seem to be one header, since {cell!r} has "
                    "no name above it: give each column one name, in one row"
                )
        header.rows, header.lines = row.number, row.lines
        header.notes.append(f"row {row.number} has no number, so counts as units: {listed(units)}")
    return header


def _fault(sample: str, planner: Planner) -> ValueError | None:
    """The fault of the row that looks most like a header."""
    if not sample.strip():
        return ValueError("it is empty")

    def likeness(separator: str, row: _Row, widths: list[int]) -> tuple[bool, bool, int, int]:
        words = sum(bool(re.match(r"[^\W\d]", cell)) for cell in row.cells)
        fits = words > 1 and widths.count(len(row.cells)) > max(len(widths) // 2, 1)
        return fits, words > 2 and separator != " ", words, -row.number

    ranked = []
    for separator in _SEPARATORS:
        rows = list(_rows(sample, separator))
        widths = [len(row.cells) for row in rows]
        ranked += [(likeness(separator, row, widths), row) for row in rows]
    for _, row in ranked:
        for cell in row.cells:
            if "\n" in cell and planner.finds_action(re.split(r"[,;\t|\r\n]", cell)):
                return ValueError(stray_quote(row.number, cell))
    ranked = [(rank, row) for rank, row in ranked if rank[2]]
    if ranked:
        try:
            planner.plan(max(ranked)[1].cells)
        except ValueError as error:
            return error
    return None
