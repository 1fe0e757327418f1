"""Tables in memory: Arrow streams, pandas frames and dicts of columns. None is ever changed."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sized
from typing import Any

import numpy as np
from torch import Tensor

from fastrl._extras import needed
from fastrl.data.arrow_tables import (
    FEWEST_ROWS,
    Table,
    arrow_leaves,
    arrow_table,
    batch_rows,
    flattened,
    from_numpy,
    is_text,
    read_table,
)
from fastrl.data.columns import Plan, Planner, columns_of
from fastrl.data.log import Log
from fastrl.data.python_cells import TEXT, column_of, ids_of, is_missing, named_leaves
from fastrl.spaces.leaves import as_array


def table_reader(table: Any) -> Callable[[Planner], Log]:
    """Returns a function that reads the table, also a second time if its masks are at fault."""
    # pandas has the stream interface too, but converts every column at once to give it.
    if isinstance(table, getattr(sys.modules.get("pandas"), "DataFrame", ())):
        return lambda planner: read_table(_of_columns("pandas", _frame_columns(table)), planner)
    if isinstance(table, Mapping):
        return lambda planner: read_table(_of_columns("dict", [*named_leaves("", table)]), planner)
    if hasattr(table, "__arrow_c_stream__"):
        return _Stream(table).read
    hint = ": call its collect()" if hasattr(table, "collect") else ""
    hint = ": read a file with fastrl.load_dataset" if isinstance(table, str) else hint
    raise TypeError(
        "table must be a pandas DataFrame, a dict of columns or an object with the Arrow stream "
        f"interface, got {type(table).__name__}{hint}"
    )


class _Stream:
    """A reader of an Arrow stream, which keeps its batches while a second reading may come."""

    def __init__(self, source: Any) -> None:
        self._source, self._arrow = source, needed("pyarrow", "a table")
        self._reader: Any = None
        self._kept: list[Any] = []

    def read(self, planner: Planner) -> Log:
        if self._reader is None:
            self._reader = self._arrow.RecordBatchReader.from_stream(self._source)

        def batches(_: list[str]) -> Iterator[Any]:
            yield from self._kept
            for batch in self._reader:
                if planner.found_masks and planner.seeks_masks:
                    self._kept.append(batch)
                yield batch

        rows = len(self._source) if isinstance(self._source, Sized) else 0
        return read_table(arrow_table("Arrow", self._reader.schema, batches, rows), planner)


def _frame_columns(frame: Any) -> list[tuple[str, Any]]:
    """The columns, and the index's levels that have a name. One of times is called `index`."""

    def spelled(name: Any) -> str:
        return "/".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name)

    columns = [(spelled(name), column) for name, column in frame.items()]
    taken = {name for name, _ in columns}
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        name = "index" if name is None and values.dtype.kind in "mM" else name
        if name is not None and spelled(name) not in taken:
            columns.append((spelled(name), values))
    return columns


def _of_columns(format: str, given: list[tuple[str, Any]]) -> Table:
    columns = [_Column(name, values) for name, values in given]
    rows = len(columns[0].values) if columns else 0
    for column in columns:
        if len(column.values) != rows:
            raise ValueError(
                f"{column.name!r} has {len(column.values):,} rows, but {columns[0].name!r} has "
                f"{rows:,}"
            )

    def batches(plan: Plan) -> Iterator[dict[str, Any]]:
        used, ids = set(columns_of(plan)), columns_of(plan, "episode")
        wanted, first, size = [x for x in columns if used & x.leaves.keys()], 0, FEWEST_ROWS
        while first < rows:
            span = slice(first, first + size)
            yield (batch := dict(x for column in wanted for x in column.batch(span, used, ids)))
            first, size = span.stop, batch_rows(sum(x.nbytes for x in batch.values()) // size)

    texts = {name for x in columns for name, text in x.leaves.items() if text}
    return Table(format, [name for x in columns for name in x.leaves], texts, batches, rows)


class _Column:
    """A table's column, which is converted a batch at a time, and only if it is used.

    Attributes:
        leaves: the name of each column within this one, and whether it holds text.
    """

    def __init__(self, name: str, values: Any) -> None:
        self._arrow, self.name = needed("pyarrow", "a table"), name
        if isinstance(values, Tensor):
            values = as_array(name, values)
        elif hasattr(values, "to_arrow"):  # polars
            values = values.to_arrow()
        elif type(values).__module__.startswith("pandas"):
            plain = isinstance(values.dtype, np.dtype) or hasattr(values.dtype, "fill_value")
            values = np.asarray(values) if plain else getattr(values, "array", values)
        if (
            isinstance(values, str)
            or not isinstance(values, Sized)
            or not getattr(values, "ndim", 1)
        ):
            raise ValueError(f"{name!r} must be a column, with a value a row, got {values!r:.40}")
        self.values: Any = values
        try:
            kind = None if self._holds_objects() else self._typed(slice(0, 1)).type
        except self._arrow.ArrowException:  # such as complex numbers, a fault only if used
            kind = None
        self._of_objects = kind is None
        if kind is None:
            self.leaves = self._leaves_of_objects()
        else:
            self.leaves = {leaf: is_text(x) for leaf, x in arrow_leaves(name, kind)}

    def _holds_objects(self) -> bool:
        if isinstance(self.values, np.ndarray):
            return self.values.dtype.kind not in "biufmMU"
        return not hasattr(self.values, "type") and not hasattr(self.values, "dtype")

    def _leaves_of_objects(self) -> dict[str, bool]:
        first = next((cell for cell in self.values if not is_missing(cell)), None)
        if not isinstance(first, Mapping):
            return {self.name: isinstance(first, TEXT)}
        leaves: dict[str, bool] = {}
        for cell in (x for x in self.values if isinstance(x, Mapping)):
            for name, value in named_leaves(self.name, cell):
                leaves[name] = leaves.get(name) or isinstance(value, TEXT)
        return leaves

    def _typed(self, span: slice) -> Any:
        part = self.values[span]
        if isinstance(part, np.ndarray):
            return from_numpy(part)
        part = part if hasattr(part, "type") else self._arrow.array(part)
        return part.combine_chunks() if isinstance(part, self._arrow.ChunkedArray) else part

    def batch(self, span: slice, used: set[str], ids: list[str]) -> Iterator[tuple[str, Any]]:
        if not self._of_objects:
            yield from flattened(self.name, self._typed(span))
            return
        cells = list(self.values[span])
        nested = (
            [] if self.name in self.leaves else [dict(named_leaves(self.name, x)) for x in cells]
        )
        for name in used & self.leaves.keys():
            own = [cell.get(name) for cell in nested] or cells
            if name in ids:
                yield name, ids_of(own)
            else:
                yield name, column_of(name, own, lambda k: f"row {span.start + k}")
