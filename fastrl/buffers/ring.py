"""A buffer of the newest rows of named fields."""

import threading
from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import Any, Self

import torch
from torch import Tensor

from fastrl._arguments import integer
from fastrl._extension import core
from fastrl._machine import require_memory
from fastrl.buffers.fields import Field, as_bytes, as_tensor, declared, inferred
from fastrl.buffers.indexing import positions, sampler_seed
from fastrl.buffers.on_device import DeviceRing, allocate_on
from fastrl.buffers.placement import place
from fastrl.buffers.storage import LARGE_SAMPLE, allocate, fill, padded, require_room
from fastrl.files.state_file import PathLike, read_state, reading, write_state

_CPU = torch.device("cpu")


class RingBuffer:
    """A buffer of the newest `capacity` rows of named fields. Threads may share it.

    Args:
        capacity: The number of rows that it keeps.
        seed: The seed of sampling. None draws one.
        fields: The (shape, dtype) of each field, by name. Without it, the first row decides.
        mmap_dir: A folder, in which the rows then live as a memory-mapped temporary file. They may
            then be larger than memory.
        device: The device of the samples. On a CUDA device, the rows live there too.
    """

    def __init__(
        self,
        capacity: int,
        seed: int | None = None,
        *,
        fields: Mapping[str, tuple[Any, Any]] | None = None,
        mmap_dir: PathLike | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        self._capacity = integer("capacity", capacity, 1)
        self._seed, self._mmap_dir = sampler_seed(seed), mmap_dir
        self._device, self._on_device = place(device, mmap_dir)
        self._lock = threading.Lock()
        self._fields: dict[str, Field] = {}
        self._core: core.Ring | DeviceRing | None = None
        self._add_as_it_stands: Callable[[dict[str, Any]], bool] = lambda _: False
        if fields is None:
            require_room(self._capacity, mmap_dir, f"a capacity of {capacity:,}, at a byte a row,")
        else:
            self._allocate(declared(fields))

    def _allocate(self, fields: dict[str, Field]) -> core.Ring | DeviceRing:
        offsets = [0, *accumulate(field.bytes for field in fields.values())]
        what = f"a capacity of {self._capacity:,} rows of {offsets[-1]:,} bytes"
        layout = [(*field, at) for field, at in zip(fields.values(), offsets, strict=False)]
        if self._on_device:
            self._rows = allocate_on(self._device, self._capacity, padded(offsets[-1]), what)
            self._core = DeviceRing(self._rows, list(fields), layout, self._seed)
        else:
            self._rows = torch.from_numpy(
                allocate(self._capacity, padded(offsets[-1]), self._mmap_dir, what)
            )
            self._core = core.Ring(self._rows, list(fields), layout, self._seed)
        self._fields, self._add_as_it_stands = fields, self._core.add
        return self._core

    @property
    def capacity(self) -> int:
        """The most rows that the buffer keeps."""
        return self._capacity

    @property
    def fields(self) -> dict[str, tuple[tuple[int, ...], torch.dtype]]:
        """The shape and the dtype of each field, by name."""
        return dict(self._fields)

    def __len__(self) -> int:
        with self._lock:
            return self._size()

    def _size(self) -> int:
        return min(self._core.state()[0], self._capacity) if self._core else 0

    def __repr__(self) -> str:
        return f"<RingBuffer of {list(self._fields)}, {len(self):,} of {self._capacity:,} rows>"

    def add(self, /, **row: Any) -> None:
        """Adds one row, with a value for every field."""
        with self._lock:
            if not self._add_as_it_stands(row):
                self._write(row, batched=False)

    def extend(self, /, **rows: Any) -> None:
        """Adds many rows: each value has one more axis, in front."""
        with self._lock:
            self._write(rows, batched=True)

    def _write(self, values: dict[str, Any], batched: bool) -> None:
        if not values or (self._fields and values.keys() != self._fields.keys()):
            wanted = f"the fields {list(self._fields)}" if self._fields else "at least one field"
            raise ValueError(f"a row must have {wanted}, got {list(values)}")
        fields = self._fields or {k: inferred(k, value, batched) for k, value in values.items()}
        tensors = {
            name: as_tensor(name, values[name], self._device if self._on_device else "cpu")
            for name in fields
        }
        first = next(iter(fields))
        batch = tuple(tensors[first].shape[:batched])
        if batched and not batch:
            raise ValueError(
                f"extend needs an axis of rows, which {first} lacks; add takes one row"
            )
        tables = [as_bytes(name, fields[name], tensors[name], batch) for name in fields]
        (self._core or self._allocate(fields)).extend(tables, batch[0] if batched else 1)

    def sample(self, batch_size: int) -> dict[str, Tensor]:
        """Draws rows uniformly with replacement, as a new [batch_size, ...] tensor a field."""
        batch_size = integer("batch_size", batch_size, 0)
        with self._lock:
            if self._core is None:
                raise ValueError("can't sample from an empty buffer")
            if batch_size > LARGE_SAMPLE and not self._on_device:
                row_bytes = sum(field.bytes for field in self._fields.values())
                require_memory(batch_size * row_bytes, f"a sample of batch_size={batch_size:,}")
            tables = self._core.sample(batch_size)
        return tables if self._device == _CPU else self._moved(tables)

    def _moved(self, tables: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: x.to(self._device) for name, x in tables.items()}

    def __getitem__(self, index: Any) -> dict[str, Tensor]:
        """Returns copies of these rows. Row 0 is the oldest, and −1 the newest."""
        with self._lock:
            wanted = positions(index, self._size())
            if self._core is None and wanted.size:
                raise IndexError("the buffer is empty")
            tables = self._core.at(wanted) if self._core else {}
        return {
            name: x.reshape(wanted.shape + x.shape[1:]) for name, x in self._moved(tables).items()
        }

    def save(self, path: PathLike) -> None:
        """Writes the rows and the sampler's state. An earlier file is replaced in one step."""
        with self._lock:
            write_state(path, "ring buffer", self._state_dict())

    def _state_dict(self) -> dict[str, Any]:
        added, sampler = self._core.state() if self._core else (0, self._seed)
        fields = [
            [name, list(field.shape), str(field.dtype).removeprefix("torch.")]
            for name, field in self._fields.items()
        ]
        rows = self._rows[: self._size()] if self._core else None
        state = {"capacity": self._capacity, "fields": fields, "added": added, "rows": rows}
        return {**state, "sampler": sampler}

    @classmethod
    def load(
        cls, path: PathLike, *, mmap_dir: PathLike | None = None, device: torch.device | str = "cpu"
    ) -> Self:
        """Reads a buffer that `save` wrote. `mmap_dir` and `device` are the constructor's."""
        place(device, mmap_dir)  # so that a mistake in these isn't blamed on the file
        state = read_state(path, "ring buffer", mapped=True)
        with reading(path):
            return cls._from_state_dict(state, mmap_dir, device)

    @classmethod
    def _from_state_dict(
        cls, state: Mapping[str, Any], mmap_dir: PathLike | None, device: torch.device | str
    ) -> Self:
        ring = cls(state["capacity"], mmap_dir=mmap_dir, device=device)
        ring._seed = integer("sampler", state["sampler"], 0, 2**64 - 1)
        if state["fields"]:
            fields = {name: (shape, vars(torch)[dtype]) for name, shape, dtype in state["fields"]}
            ring._allocate(declared(fields)).restore(state["added"])
            fill(ring._rows[: ring._size()], state["rows"])
        return ring

    def __deepcopy__(self, _: Any) -> Self:
        with self._lock:
            return self._from_state_dict(self._state_dict(), self._mmap_dir, self._device)
