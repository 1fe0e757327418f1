"""Parquet files, whose columns hold numbers, lists, structs, text or times."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fastrl._extras import needed
from fastrl.data.columns import MAY_BE_TEXT, Planner, columns_of, unused
from fastrl.data.inferred_spaces import require_few_levels
from fastrl.data.log import Log, require_loadable
from fastrl.data.tables import Filling, TextColumn
from fastrl.data.times import ticks

_BATCH_ROWS = 4096


def read_parquet(path: Path, planner: Planner) -> Log:
    arrow, parquet = (needed(x, "Parquet") for x in ("pyarrow", "pyarrow.parquet"))
    with parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16) as file:
        leaves = [(name, x.name, kind) for x in file.schema_arrow for name, kind in _leaves(x)]
        names, types = [name for name, *_ in leaves], {name: kind for name, _, kind in leaves}
        plan = planner.plan(names)
        used = set(columns_of(plan))
        require_few_levels(max(name.count("/") for name in used))
        wanted = sorted({root for name, root, _ in leaves if name in used})
        texts = {x: TextColumn() for x in columns_of(plan, *MAY_BE_TEXT) if _is_text(types[x])}
        timed = [x for x in columns_of(plan, "step") if arrow.types.is_temporal(types[x])]
        # Not the columns' own counts: pyarrow aborts the process where those are damaged.
        metadata = file.metadata
        groups = (metadata.row_group(k) for k in range(metadata.num_row_groups))
        require_loadable(max((group.total_byte_size for group in groups), default=0))
        filling, origins = Filling(plan, "row {}".format, metadata.num_rows), dict[str, Any]()
        for batch in file.iter_batches(_BATCH_ROWS, columns=wanted, use_threads=False):
            columns = dict(x for root in wanted for x in _flattened(root, batch[root]))
            for name, text in texts.items():
                text.add(columns[name])
                columns[name] = arrow.nulls(len(batch))
            for name in timed - texts.keys():
                times = columns[name].to_numpy(zero_copy_only=False)
                origin = origins.setdefault(name, times[np.isnat(times).argmin()])
                columns[name] = arrow.array(ticks(times, origin))
            filling.add(columns)
    if filling.count < metadata.num_rows:
        raise ValueError(f"it declares {metadata.num_rows:,} rows, but holds {filling.count:,}")
    arrow.default_memory_pool().release_unused()
    log = filling.log("Parquet", unused(names, plan), {x: texts[x].text() for x in texts})
    log.timed = bool(timed)
    return log


def _is_text(kind: Any) -> bool:
    """A time of day counts too, since it is checked as its text is."""
    types = needed("pyarrow", "Parquet").types
    kind = kind.value_type if types.is_dictionary(kind) else kind
    return bool(types.is_time(kind)) or str(kind) in ("string", "large_string", "string_view")


def _leaves(field: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The name and type of each column within a field of the schema."""
    if needed("pyarrow", "Parquet").types.is_struct(field.type):
        for inner in field.type:
            yield from _leaves(inner, f"{prefix}{field.name}/")
    else:
        yield prefix + field.name, field.type


def _flattened(name: str, column: Any) -> Iterator[tuple[str, Any]]:
    if needed("pyarrow", "Parquet").types.is_struct(column.type):
        for field, part in zip(column.type, column.flatten(), strict=True):
            yield from _flattened(f"{name}/{field.name}", part)
    else:
        yield name, column
