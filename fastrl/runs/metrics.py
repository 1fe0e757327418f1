"""Reading metrics.csv, as fastrl wrote it or as a spreadsheet has saved it again."""

import csv
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

Row: TypeAlias = dict[str, float]

_WHOLE = ("steps", "iteration", "episodes", "updates")


class Metrics:
    """A reader of metrics.csv, with its columns, that iterates over its rows. Empty is NaN."""

    def __init__(self, path: Path) -> None:
        self._path = path
        data = path.read_bytes() if path.exists() else b""
        text = data.decode(json.detect_encoding(data), "replace")
        # Where a kill has cut the last line short, it has fewer cells and no line break.
        self._last_is_whole = text.endswith(("\n", "\r"))
        self._lines = text.splitlines(keepends=True)
        # The first two names are fastrl's own, while a later one may hold any character.
        self._separator = next((x for x in ";\t" if x in text[: len('"steps",')]), ",")
        self.columns = [name for name in next(self._records(), (0, []))[1] if name]
        if len(self._lines) == 1 and not self._last_is_whole:
            self.columns = []
        elif len(set(self.columns)) < len(self.columns):
            raise ValueError(f"{path} was edited: its first row names a column twice")
        elif self.columns and not {"steps", "seconds"} <= set(self.columns):
            raise ValueError(f"{path} was edited: its first row doesn't name steps and seconds")

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(self._lines, delimiter=self._separator)
        try:
            yield from ((reader.line_num, cells) for cells in reader if any(cells))
        except csv.Error as error:
            raise ValueError(f"{self._path} was edited: {error}") from None

    def __iter__(self) -> Iterator[Row]:
        records, width, steps = self._records(), len(self.columns), -1.0
        next(records, None)
        for line, cells in records:
            if line == len(self._lines) and not self._last_is_whole and len(cells) < width:
                return
            if any(cells[width:]):
                raise ValueError(f"{self._path} was edited: line {line} is longer than the header")
            cells += [""] * (width - len(cells))
            row = {
                x: self._number(x, cell, line) for x, cell in zip(self.columns, cells, strict=False)
            }
            if not row["steps"] >= steps:
                raise ValueError(
                    f"{self._path} was edited: the steps in line {line} are out of order"
                )
            steps = row["steps"]
            yield row

    def _number(self, column: str, cell: str, line: int) -> float:
        try:
            # Where commas separate the cells, a comma within one can only group thousands.
            value = float(cell.replace(",", "" if self._separator == "," else ".") or math.nan)
            if column in _WHOLE and cell and not value.is_integer():
                raise ValueError
        except ValueError:
            if line == len(self._lines) and not self._last_is_whole:
                return math.nan
            raise ValueError(
                f"{self._path} was edited: {column!r} in line {line} holds {cell[:40]!r}, which is "
                f"no plain {'whole ' * (column in _WHOLE)}number"
            ) from None
        return value
