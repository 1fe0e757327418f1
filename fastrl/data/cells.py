"""Numbers, lists of numbers and text from the cells of a CSV file."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from fastrl._extras import needed
from fastrl.data.columns import MAY_BE_TEXT, Plan, columns_of
from fastrl.data.log import Text
from fastrl.data.numerals import WORDS, DecimalMark
from fastrl.data.tables import TextColumn

_NO_INTEGER = re.compile(rb"[.eEiI]")  # a fraction, an exponent or an infinity
_LARGEST_INTEGER = 1e15  # a float64 holds all below it
_PROBE = 8  # pyarrow is slow to refuse a column, so a few cells go first


def raw(cells: Any) -> bytes:
    """The bytes of all cells of a whole array, in which a search is far quicker than by cell."""
    return bytes(cells.buffers()[2] or b"")


class Cells:
    """A reader of columns, batch after batch. A column that never holds a number may be text."""

    def __init__(
        self, plan: Plan, mark: DecimalMark, worded: Collection[str], where: Callable[[int], str]
    ) -> None:
        self._arrow, self._compute = (needed(x, "CSV") for x in ("pyarrow", "pyarrow.compute"))
        self._mark, self._where = mark, where
        self._ids, self._actions = (set(columns_of(plan, x)) for x in ("episode", "action"))
        self._worded = set(worded)  # the columns that are text for sure
        self._numberless = {name: TextColumn() for name in columns_of(plan, *MAY_BE_TEXT)}

    def texts(self) -> dict[str, Text]:
        return {x: column.text() for x, column in self._numberless.items() if x in self._worded}

    def trimmed(self, cells: Any) -> Any:
        """The cells without the spaces around them, and null where nothing else is in them."""
        # As signed bytes, all that could be part of a space come before the printable ones.
        if np.frombuffer(raw(cells), np.int8).min(initial=127) > ord(" "):
            return cells
        cells = self._compute.utf8_trim_whitespace(cells)
        return self._compute.if_else(self._compute.equal(cells, ""), None, cells)

    def read(self, name: str, cells: Any, first: int) -> Any:
        """Converts the cells of a column that begin at row `first`.

        Actions stay integers where they were written so.
        """
        numeric = name not in self._ids and name not in self._worded
        if numeric and (numbers := self._plain(name, cells)) is not None:
            return numbers
        cells, untrimmed = self.trimmed(cells), cells
        if name in self._ids:
            return cells
        if name in self._worded:
            numbers = self._arrow.nulls(len(cells))
        elif b"[" in raw(cells) and self._compute.starts_with(cells, "[").true_count:
            numbers = self._lists(name, cells, first)
        elif cells is untrimmed or (numbers := self._plain(name, cells)) is None:
            numbers = self._spelled(name, cells, lambda k: first + k)
        if name in self._numberless:
            self._numberless[name].add(cells)
        return numbers

    def _plain(self, name: str, cells: Any, listed: bool = False) -> Any:
        """Returns the numbers if pyarrow can read them all and they don't show the decimal mark."""
        text = raw(cells)
        if b"." in text and not (listed or self._mark.is_sure(".")):
            return None
        if b"," in text:
            if b"." in text or not self._mark.is_sure(","):
                return None
            cells, text = self._compute.replace_substring(cells, ",", "."), b"."
        with suppress(self._arrow.ArrowInvalid):
            cells[:_PROBE].cast(self._arrow.float64())
            numbers = cells.cast(self._arrow.float64())
            if b"." not in text and numbers.null_count < len(numbers):
                self._mark.whole.add(name)
            if name in self._numberless and not np.isnan(numbers.to_numpy(False)).all():
                del self._numberless[name]
            return self._as_written(name, numbers, text)
        return None

    def _lists(self, name: str, cells: Any, first: int) -> Any:
        compute = self._compute
        self._numberless.pop(name, None)
        lists = compute.split_pattern_regex(compute.utf8_trim(cells, "[] \t\r\n"), r"\s*,\s*|\s+")
        parts, rows = lists.flatten(), compute.list_parent_indices(lists).to_numpy() + first
        if (k := compute.index(compute.match_substring(parts, "."), True).as_py()) >= 0:
            self._mark.notice(".", lambda: self._place(name, rows[k], parts[k].as_py()))
        if (numbers := self._plain(name, parts, listed=True)) is None:
            numbers = self._spelled(name, parts, rows.__getitem__)
        return self._arrow.ListArray.from_arrays(lists.offsets, numbers, mask=lists.is_null())

    def _spelled(self, name: str, cells: Any, row_of: Callable[[int], int]) -> Any:
        """Reads each distinct cell by itself, which is slow but takes any ordinary spelling."""
        encoded = cells.dictionary_encode()

        def place(cell: str) -> str:
            return self._place(name, row_of(cells.index(cell).as_py()), cell)

        written, wrong = [], []
        for cell in encoded.dictionary.to_pylist():
            if (word := WORDS.get(cell.casefold())) is not None:
                written.append(f"{word:g}")
            elif (number := self._mark.for_python(cell, name, partial(place, cell))) is not None:
                written.append(number)
                self._numberless.pop(name, None)
            else:
                wrong.append(cell)
        if wrong:
            if name not in self._numberless:
                again = "; is the header repeated there?" * (wrong[0] == name)
                raise ValueError(f"{place(wrong[0])}, which is no number{again}")
            self._worded.add(name)
            return self._arrow.nulls(len(cells))
        numbers = self._arrow.array(map(float, written), "float64").take(encoded.indices)
        return self._as_written(name, numbers, "".join(written).encode())

    def _as_written(self, name: str, numbers: Any, text: bytes) -> Any:
        if name not in self._actions or _NO_INTEGER.search(text):
            return numbers
        values = numbers.to_numpy(False)
        if (abs(values) >= _LARGEST_INTEGER).any():
            return numbers
        return self._arrow.array(values, mask=np.isnan(values)).cast("int64")

    def _place(self, name: str, row: int, cell: str) -> str:
        return f"{name!r} in {self._where(row)} holds {cell[:40]!r}"
