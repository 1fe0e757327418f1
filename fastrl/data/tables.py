"""A log from a table that pyarrow reads in batches, whether from Parquet or from CSV."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._extras import needed
from fastrl.data.columns import IN_PARTS, Plan, columns_of, natural
from fastrl.data.log import Keys, Log, Text, require_loadable
from fastrl.data.numerals import MISSING

_ERROR = re.compile(r"#(N/A|DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!)")


class TextColumn:
    """A column of text, gathered batch after batch."""

    def __init__(self) -> None:
        self._known: dict[str, int] = {}
        self._batches: list[NDArray[np.int32]] = []

    def add(self, column: Any) -> None:
        encoded, known = column.cast("string").dictionary_encode(), self._known
        indices = [known.setdefault(x, len(known)) for x in encoded.dictionary.to_pylist()]
        lookup = np.array([*indices, -1], np.int32)
        self._batches.append(lookup[encoded.indices.fill_null(-1).to_numpy()])

    def text(self) -> Text:
        return Text(list(self._known), np.concatenate(self._batches))


class Filling:
    """An array for each field, which grows as batches fill it. `where` names a row."""

    def __init__(self, plan: Plan, where: Callable[[int], str], expected: int = 0) -> None:
        self._arrow = needed("pyarrow", "a table")
        self._plan, self._where = plan, where
        self._actions = set(columns_of(plan, "action"))
        self._tables: dict[tuple[str, Keys], NDArray[Any]] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}  # of each column's cells
        self._images: set[str] = set()  # the columns of nested lists of bytes
        self._ids = TextColumn()
        self._fractional: set[str] = set()  # the actions' columns that are not of integers
        self._float32_actions = True
        self.count = 0
        self.expected = expected  # the number of rows, which may be an estimate

    def add(self, columns: dict[str, Any]) -> None:
        """Adds a batch of columns of numbers or lists of numbers. Episode ids may be anything."""
        parts = {}
        for key, names in self._plan.items():
            if key[0] == "episode":
                self._ids.add(columns[names[0]])
            else:
                parts[key] = [self._numbers(name, columns[name]) for name in names]
        rows = slice(self.count, self.count + len(next(iter(parts.values()))[0]))
        if not self._tables:
            self._allocate(parts)
        if rows.stop > len(next(iter(self._tables.values()))):
            self._resize(rows.stop + rows.start // 8)
        with np.errstate(over="ignore"):
            for key, arrays in parts.items():
                np.concatenate(arrays, 1, out=self._tables[key][rows], casting="unsafe")
        self.count = rows.stop

    def _allocate(self, parts: dict[tuple[str, Keys], list[NDArray[Any]]]) -> None:
        shapes = {}
        for key, arrays in parts.items():
            # These may be integers, to keep exact.
            wide = key[0] == "step" or (key[0] == "action" and not self._float32_actions)
            image = key[0] in ("obs", "next_obs") and self._images.issuperset(self._plan[key])
            dtype = np.dtype("u1" if image else "f8" if wide else "f4")
            shapes[key] = sum(x.shape[1] for x in arrays), dtype
        require_loadable(self.expected * sum(n * dtype.itemsize for n, dtype in shapes.values()))
        room = self.expected + self.expected // 4  # pages that stay untouched take no memory
        self._tables = {key: np.empty((room, n), dtype) for key, (n, dtype) in shapes.items()}

    def _resize(self, rows: int) -> None:
        """Resizes the tables in place, so that the allocator can remap pages and needn't copy."""
        tables = self._tables.values()
        require_loadable(
            rows * sum(x.shape[1] * x.itemsize for x in tables), sum(x.nbytes for x in tables)
        )
        for table in tables:
            table.resize((rows, table.shape[1]), refcheck=False)

    def _numbers(self, name: str, column: Any) -> NDArray[Any]:
        """Returns a column's numbers as [rows, width], with NaN where a cell is null."""
        types, rows = self._arrow.types, len(column)
        present = None
        if hasattr(column, "value_lengths") or self._shapes.setdefault(name, (1,)) != (1,):
            present = column.is_valid().to_numpy(zero_copy_only=False)
            column = self._within_lists(name, column, present)
        kind, width = column.type, math.prod(self._shapes[name])
        whole = types.is_integer(kind) or types.is_boolean(kind) or types.is_null(kind)
        if not (whole or types.is_floating(kind) or types.is_decimal(kind)):
            raise ValueError(f"{name!r} must hold numbers or lists of them, got {kind}")
        if name in self._actions:
            self._fractional |= set() if whole else {name}
            self._float32_actions &= types.is_float32(kind)
        if not self.count and self._shapes[name][1:] and types.is_uint8(kind):
            self._images.add(name)
        if name in self._images:
            return self._bytes(name, column, rows * width).reshape(rows, width)
        if not types.is_float64(kind):
            column = column.cast("float64", safe=False)
        values: NDArray[Any] = column.to_numpy(zero_copy_only=False)
        if present is None or present.all():
            return values.reshape(rows, width)
        table = np.full((rows, width), np.nan)
        table[present] = values.reshape(present.sum(), width)
        return table

    def _within_lists(self, name: str, column: Any, present: NDArray[np.bool_]) -> Any:
        """The values of the rows that are present, which must all have one shape."""
        rows, known, shape = np.flatnonzero(present), self._shapes.get(name, ()), list[int]()
        while (listed := hasattr(column, "value_lengths")) or len(shape) < len(known):
            column = column if shape else column.drop_null()
            lengths = (
                column.value_lengths().fill_null(0).to_numpy()
                if listed
                else np.ones(len(column), int)
            )
            own = int(lengths[0]) if len(lengths) else 0
            width = (*known[len(shape) :], 1)[0] if known else own
            if (ragged := lengths != width).any():
                row = self.count + int(rows[ragged.argmax() // math.prod(shape)])
                raise ValueError(
                    f"{name!r} in {self._where(row)} holds {lengths[ragged.argmax()]} numbers, "
                    f"where other rows hold {width}"
                )
            shape.append(width)
            column = column.flatten() if listed else column
        self._shapes.setdefault(name, tuple(shape))
        return column

    def _bytes(self, name: str, column: Any, size: int) -> NDArray[np.uint8]:
        """Returns a column of images as bytes, which have no NaN to stand for a missing value."""
        if len(column) - column.null_count != size or not self._arrow.types.is_uint8(column.type):
            raise ValueError(
                f"{name!r} holds images of bytes, but one is missing or of another type in or "
                f"after {self._where(self.count)}"
            )
        values: NDArray[np.uint8] = column.to_numpy()
        return values

    def log(self, format: str, notes: list[str], texts: dict[str, Text]) -> Log:
        """Returns the log of all the batches.

        `texts` holds the columns that turned out to be text, whatever was added for them.
        """
        if not self.count:
            raise ValueError("there are no rows")
        self._resize(self.count)
        fields: dict[str, Any] = {}
        for (field, keys), table in self._tables.items():
            names = self._plan[field, keys]
            if texts.keys() & names:
                numeric = [name not in texts for name in names]
                widths = [math.prod(self._shapes[name]) for name in names]
                table = table.compress(np.repeat(numeric, widths), 1)
            elif field in IN_PARTS and not names[1:]:
                table = table.reshape(self.count, *self._shapes[names[0]])
            if field in IN_PARTS:
                fields.setdefault(field, {})[keys] = table
            else:
                fields[field] = table
        self._tables = {}
        if ("episode", ()) in self._plan:
            fields["episode"] = _in_natural_order(self._ids.text())
        reward = fields.get("reward")
        empty = np.ones(self.count, np.bool_) if reward is None else np.isnan(reward).all(1)
        for table in fields["action"].values():
            empty[empty] = np.isnan(table.reshape(self.count, -1)[empty]).all(1)
        for text in (texts[name] for name in self._actions & texts.keys()):
            empty &= text.by_row([x.casefold() not in MISSING for x in text.spellings]) != 1
        return Log(
            format=format,
            columns=self._plan,
            notes=notes,
            texts=texts,
            discrete={
                k: self._fractional.isdisjoint(self._plan["action", k]) for k in fields["action"]
            },
            state_only=empty if empty.any() and not empty.all() else None,
            **fields,
        )


def _in_natural_order(ids: Text) -> NDArray[Any]:
    """Each row's id as a rank, or NaN where it is missing or is a spreadsheet's error."""
    known = set(ids.spellings)
    # A file may spell one id as both 7 and 7.0, which would otherwise split its episode.
    tidy = (re.sub(r"^(\d+)[.,]0$", r"\1", x.strip('"')) for x in ids.spellings)
    names = [short if short in known else x for short, x in zip(tidy, ids.spellings, strict=True)]
    rank = {name: k for k, name in enumerate(sorted(set(names), key=natural))}
    ranks = ids.by_row([np.nan if _ERROR.fullmatch(name) else rank[name] for name in names])
    return ranks if np.isnan(ranks).any() else ranks.astype(np.int32)
