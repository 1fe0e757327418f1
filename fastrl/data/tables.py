"""Tables that pyarrow reads in batches: Parquet here, and CSV with csv_file.py."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._extras import needed
from fastrl.data.array_files import Planner
from fastrl.data.columns import Plan, natural, unused
from fastrl.data.log import Log, require_loadable

_BATCH_ROWS = 4096


class Filling:
    """Arrays for at most `rows` rows, which batches fill. `where` names a row."""

    def __init__(self, plan: Plan, rows: int, where: Callable[[int], str]) -> None:
        self._plan, self._rows, self._where = plan, rows, where
        self._tables: dict[Any, NDArray[Any]] = {}
        self._widths: dict[str, int] = {}
        self._ids: dict[str, int] = {}
        self._integer_actions = self._float32_actions = True
        self.count = 0

    def add(self, columns: dict[str, Any]) -> None:
        """Numbers or lists of numbers; episode ids may be anything."""
        parts = {
            key: [
                (self._codes if key[0] == "episode" else self._numbers)(x, columns[x]) for x in each
            ]
            for key, each in self._plan.items()
        }
        if not self._tables:
            self._allocate(parts)
        rows = slice(self.count, self.count + len(parts["reward", ()][0]))
        with np.errstate(over="ignore"):
            for key, arrays in parts.items():
                self._tables[key][rows] = np.hstack(arrays)
        self.count = rows.stop

    def _allocate(self, parts: dict[Any, list[NDArray[Any]]]) -> None:
        shapes = {}
        for key, arrays in parts.items():
            wide = key[0] in ("episode", "step", "action")  # these may be integers, to keep exact
            wide &= not (key[0] == "action" and self._float32_actions)
            shapes[key] = (
                sum(x.shape[1] for x in arrays),
                np.dtype(np.float64 if wide else np.float32),
            )
        require_loadable(self._rows * sum(n * dtype.itemsize for n, dtype in shapes.values()))
        self._tables = {key: np.empty((self._rows, n), dtype) for key, (n, dtype) in shapes.items()}

    def _numbers(self, name: str, column: Any) -> NDArray[Any]:
        """[rows, width], with NaN where a cell is null."""
        arrow, rows = needed("pyarrow", "a table"), len(column)
        present = np.ones(rows, np.bool_)
        width = 1
        if hasattr(column, "value_lengths"):
            present = column.is_valid().to_numpy(zero_copy_only=False)
            lengths = column.value_lengths().fill_null(0).to_numpy()
            width = self._widths.setdefault(name, int(lengths[present.argmax()]))
            if (ragged := present & (lengths != width)).any():
                row = int(ragged.argmax())
                raise ValueError(
                    f"{name!r} in {self._where(self.count + row)} holds {lengths[row]} numbers, "
                    f"where other rows hold {width}"
                )
            column = column.flatten()
        kinds = (arrow.types.is_integer, arrow.types.is_boolean, arrow.types.is_null)
        whole = any(kind(column.type) for kind in kinds)
        if not (
            whole or arrow.types.is_floating(column.type) or arrow.types.is_decimal(column.type)
        ):
            raise ValueError(f"{name!r} must hold numbers or flat lists of them, got {column.type}")
        if name in self._plan["action", ()]:
            self._integer_actions &= whole
            self._float32_actions &= arrow.types.is_float32(column.type)
        table = np.full((rows, width), np.nan)
        values = column.cast(arrow.float64(), safe=False).to_numpy(zero_copy_only=False)
        table[present] = values.reshape(present.sum(), width)
        return table

    def _codes(self, _: str, column: Any) -> NDArray[Any]:
        encoded = column.cast("string").dictionary_encode()
        ids = encoded.dictionary.to_pylist()
        codes = np.array([*(self._ids.setdefault(x, len(self._ids)) for x in ids), np.nan])
        numbers: NDArray[Any] = codes[encoded.indices.fill_null(-1).to_numpy(), None]
        return numbers

    def log(self, format: str, notes: list[str]) -> Log:
        if not self.count:
            raise ValueError("there are no rows")
        fields: dict[str, Any] = {}
        for (field, keys), table in self._tables.items():
            if field in ("obs", "next_obs"):
                fields.setdefault(field, {})[keys] = table[: self.count]
            else:
                fields[field] = table[: self.count]
        self._tables = {}
        if (episode := fields.get("episode")) is not None and not np.isnan(episode).any():
            order = [self._ids[x] for x in sorted(self._ids, key=natural)]
            fields["episode"] = np.argsort(order).astype(np.int32)[episode.astype(np.int32)]
        empty = np.isnan(fields["reward"]).all(1)
        empty[empty] = np.isnan(fields["action"][empty]).all(1)
        return Log(
            format=format,
            columns=self._plan,
            notes=notes,
            discrete=self._integer_actions,
            state_only=empty if empty.any() and not empty.all() else None,
            **fields,
        )


def _flattened(name: str, column: Any) -> Iterator[tuple[str, Any]]:
    if needed("pyarrow", "Parquet").types.is_struct(column.type):
        for field, part in zip(column.type, column.flatten(), strict=True):
            yield from _flattened(f"{name}/{field.name}", part)
    else:
        yield name, column


def read_parquet(path: Path, planner: Planner) -> Log:
    with needed("pyarrow.parquet", "Parquet").ParquetFile(
        path, pre_buffer=False, buffer_size=1 << 16
    ) as file:
        empty = file.schema_arrow.empty_table()
        roots = [
            (name, root)
            for root, column in zip(empty.column_names, empty.columns, strict=True)
            for name, _ in _flattened(root, column)
        ]
        names = [name for name, _ in roots]
        plan = planner(names)
        used = {column for columns in plan.values() for column in columns}
        wanted = sorted({root for name, root in roots if name in used})
        # Not the columns' own counts: pyarrow aborts the process where those are damaged.
        metadata = file.metadata
        groups = (metadata.row_group(k) for k in range(metadata.num_row_groups))
        require_loadable(max((group.total_byte_size for group in groups), default=0))
        filling = Filling(plan, metadata.num_rows, "row {}".format)
        for batch in file.iter_batches(_BATCH_ROWS, columns=wanted, use_threads=False):
            filling.add(dict(x for root in wanted for x in _flattened(root, batch[root])))
    needed("pyarrow", "Parquet").default_memory_pool().release_unused()
    return filling.log("Parquet", unused(names, plan))
