"""A log from batches of typed Arrow columns, whether of a file or of a table in memory."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastrl._extras import needed
from fastrl.data.columns import MAY_BE_TEXT, Plan, Planner, columns_of, unused
from fastrl.data.inferred_spaces import require_few_levels
from fastrl.data.log import CHUNK_BYTES, Log
from fastrl.data.tables import Filling, TextColumn
from fastrl.data.times import ticks

FEWEST_ROWS, _MOST_ROWS = 64, 8192


class Table(NamedTuple):
    """A source of columns, which gives them batch after batch.

    A struct's columns are named as in `obs/arm`.
    """

    format: str
    names: list[str]
    texts: Collection[str]  # the columns that hold text
    batches: Callable[[Plan], Iterable[dict[str, Any]]]  # with at least the plan's columns
    rows: int = 0  # where that is known beforehand
    where: Callable[[int], str] = "row {}".format


def read_table(table: Table, planner: Planner) -> Log:
    arrow, plan = needed("pyarrow", table.format), planner.plan(table.names)
    used, steps = columns_of(plan), columns_of(plan, "step")
    require_few_levels(max(name.count("/") for name in used))
    texts = {x: TextColumn() for x in columns_of(plan, *MAY_BE_TEXT) if x in table.texts}
    filling, origins = Filling(plan, table.where, table.rows), dict[str, Any]()
    for batch in table.batches(plan):
        columns = {name: _plain(batch[name]) for name in used}
        for name, text in texts.items():
            text.add(columns[name])
            columns[name] = arrow.nulls(len(columns[name]))
        for name in (x for x in steps if arrow.types.is_temporal(columns[x].type)):
            times = columns[name].to_numpy(zero_copy_only=False)
            origin = origins.setdefault(name, times[np.isnat(times).argmin()])
            columns[name] = arrow.array(ticks(times, origin))
        filling.add(columns)
    if filling.count < table.rows:
        raise ValueError(f"it declares {table.rows:,} rows, but holds {filling.count:,}")
    arrow.default_memory_pool().release_unused()
    log = filling.log(table.format, unused(table.names, plan), {x: texts[x].text() for x in texts})
    log.timed, log.place = bool(origins), table.where
    return log


def arrow_table(
    format: str, schema: Any, batches: Callable[[list[str]], Iterable[Any]], rows: int
) -> Table:
    """Makes a table of record batches. `batches` is told which of the schema's fields are used."""
    leaves = [(name, x.name, kind) for x in schema for name, kind in arrow_leaves(x.name, x.type)]

    def flat(plan: Plan) -> Iterator[dict[str, Any]]:
        used = set(columns_of(plan))
        wanted = sorted({root for name, root, _ in leaves if name in used})
        for batch in batches(wanted):
            batch = batch.select(wanted)
            # `nbytes` fails on polars' string views in older releases of pyarrow.
            total = needed("pyarrow", format).ipc.get_record_batch_size(batch)
            size = batch_rows(total // max(len(batch), 1))
            for part in (batch.slice(first, size) for first in range(0, len(batch), size)):
                yield dict(x for root in wanted for x in flattened(root, part[root]))

    texts = {name for name, _, kind in leaves if is_text(kind)}
    return Table(format, [name for name, *_ in leaves], texts, flat, rows)


def batch_rows(row_bytes: int) -> int:
    """Returns how many rows to convert at once, so that images need no large second copy."""
    return min(max(CHUNK_BYTES // max(row_bytes, 1), FEWEST_ROWS), _MOST_ROWS)


def is_text(kind: Any) -> bool:
    """Whether an Arrow type holds text. A time of day counts, since it is checked as text."""
    types = needed("pyarrow", "a table").types
    kind = kind.value_type if types.is_dictionary(kind) else kind
    return bool(types.is_time(kind)) or str(kind) in ("string", "large_string", "string_view")


def arrow_leaves(name: str, kind: Any) -> Iterator[tuple[str, Any]]:
    """Yields the name and the type of each column within one of this type."""
    if needed("pyarrow", "a table").types.is_struct(kind):
        require_few_levels(name.count("/") // 2)  # loosely, since a key may hold a slash
        for inner in kind:
            yield from arrow_leaves(f"{name}/{inner.name}", inner.type)
    else:
        yield name, kind


def flattened(name: str, column: Any) -> Iterator[tuple[str, Any]]:
    if needed("pyarrow", "a table").types.is_struct(column.type):
        for field, part in zip(column.type, column.flatten(), strict=True):
            yield from flattened(f"{name}/{field.name}", part)
    else:
        yield name, column


def _plain(column: Any) -> Any:
    """The values behind a categorical column or an extension type."""
    if hasattr(column, "to_numpy_ndarray") and not column.null_count:
        return from_numpy(column.to_numpy_ndarray())
    if hasattr(column, "storage"):
        return column.storage
    if hasattr(column, "dictionary"):
        values = column.dictionary
        # pyarrow can't take from the string views that polars gives.
        values = values.cast("large_string") if str(values.type) == "string_view" else values
        return values.take(column.indices)
    return column


def from_numpy(array: Any) -> Any:
    """Returns an Arrow column of the array's rows, as nested lists where they have axes."""
    arrow = needed("pyarrow", "a table")
    if 0 in array.shape[1:]:
        return arrow.nulls(len(array))
    column = arrow.array(np.ascontiguousarray(array, array.dtype.newbyteorder("=")).reshape(-1))
    for size in array.shape[:0:-1]:
        column = arrow.FixedSizeListArray.from_arrays(column, size)
    return column
