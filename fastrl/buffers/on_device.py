"""Versions of the core's Ring and Replay whose rows live on a CUDA device.

Counts and the sampler's state stay on the host, so nothing here waits for the device unless it
says so. With the same seed, both draw the rows that the core's versions would.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastrl._extension import core
from fastrl.ops import cuda

MOST_COLUMNS = 32  # csrc/cuda/kernels.h
_INCREMENT = 0x9E3779B97F4A7C15  # csrc/core/random.h
_HEADER = core.replay_header_bytes

Layout = Sequence[tuple[Sequence[int], torch.dtype, int]]  # each field's shape, dtype and offset


def _bytes(shape: Sequence[int], dtype: torch.dtype) -> int:
    return math.prod(shape) * dtype.itemsize


def allocate_on(device: torch.device, rows: int, row_bytes: int, what: str) -> Tensor:
    try:
        return torch.zeros(rows, row_bytes, dtype=torch.uint8, device=device)
    except RuntimeError:
        raise MemoryError(
            f"{what} needs {rows * row_bytes / 1e9:,.1f} GB, more than {device} has free"
        ) from None


class _Rows:
    def __init__(self, rows: Tensor, seed: int) -> None:
        self.rows, self.added, self.sampler = rows, 0, seed

    def size(self) -> int:
        return min(self.added, len(self.rows))

    @property
    def _calls(self) -> core.CudaCalls:
        return cuda.calls(self.rows.device)

    @property
    def _ring(self) -> tuple[Tensor, int, int, int]:
        return self.rows, len(self.rows), self.rows.shape[1], self.added

    def _new(self, dtype: torch.dtype, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.rows.device)

    def _draws(self, count: int) -> int:
        if self.added == 0:
            raise ValueError("can't sample from an empty buffer")
        before, self.sampler = self.sampler, (self.sampler + count * _INCREMENT) % 2**64
        return before

    def _ids_at(self, indices: NDArray[np.int64]) -> Tensor:
        size, flat = self.size(), indices.ravel()
        for index in flat[(flat < -size) | (flat >= size)][:1]:
            raise IndexError(f"index {index} is out of range for {size} rows")
        return torch.from_numpy(self.added + flat - size * (flat >= 0)).to(self.rows.device)

    def _gather(self, layout: Layout, later: int, slots: Tensor) -> list[Tensor]:
        """Gathers each field from these slots, and the last `later` from their second half."""
        count = len(slots) // 2
        tables = [self._new(dtype, count, *shape) for shape, dtype, _ in layout]
        columns = _columns(layout, tables, later)
        for first in range(0, len(columns), MOST_COLUMNS):
            self._calls.gather(self._ring, columns[first : first + MOST_COLUMNS], slots, count)
        return tables


def _columns(
    layout: Layout, tables: Sequence[Tensor], later: int
) -> list[tuple[int, int, Tensor, bool]]:
    return [
        (offset, _bytes(shape, dtype), table, k >= len(layout) - later)
        for k, ((shape, dtype, offset), table) in enumerate(zip(layout, tables, strict=True))
    ]


class DeviceRing(_Rows):
    def __init__(self, rows: Tensor, names: list[str], layout: Layout, seed: int) -> None:
        super().__init__(rows, seed)
        self._names, self._layout = names, layout

    def add(self, row: dict[str, Any]) -> bool:
        return False

    def extend(self, tables: list[Tensor], count: int) -> None:
        columns = _columns(self._layout, tables, 0)
        for first in range(0, len(columns), MOST_COLUMNS):
            self._calls.write(self._ring, columns[first : first + MOST_COLUMNS], count)
        self.added += count

    def sample(self, count: int) -> dict[str, Tensor]:
        slots = self._new(torch.int64, 2 * count)
        self._calls.choose(self._ring, None, (slots,), count, self._draws(count), False, 1, 0, 0)
        return dict(zip(self._names, self._gather(self._layout, 0, slots), strict=True))

    def at(self, indices: NDArray[np.int64]) -> dict[str, Tensor]:
        slots = (self._ids_at(indices) % len(self.rows)).repeat(2)
        return dict(zip(self._names, self._gather(self._layout, 0, slots), strict=True))

    def state(self) -> tuple[int, int]:
        return self.added, self.sampler

    def restore(self, added: int) -> None:
        if not 0 <= added <= 2**62:
            raise ValueError("wrong counts")
        self.added = added


class DeviceReplay(_Rows):
    """A replay buffer's rows on a CUDA device.

    Each row holds its next observation too: sharing them would need the host to read flags.
    """

    def __init__(
        self,
        device: torch.device,
        capacity: int,
        layout: Layout,
        settings: dict[str, Any],
        seed: int,
    ) -> None:
        self._obs_bytes = layout[-1][2]
        self._host_bytes = _HEADER + self._obs_bytes + _bytes(*layout[-1][:2])
        self._next_at = -(-self._host_bytes // 4) * 4
        row_bytes = -(-(self._next_at + self._obs_bytes) // _HEADER) * _HEADER
        what = f"a capacity of {capacity:,} rows of {row_bytes:,} bytes"
        super().__init__(allocate_on(device, capacity, row_bytes, what), seed)
        self._leaves, self._settings = len(layout) - 1, settings
        self._layout = [(shape, dtype, _HEADER + at) for shape, dtype, at in layout]
        self._layout += [(shape, dtype, self._next_at + at) for shape, dtype, at in layout[:-1]]
        self._open_rows = self._new(torch.int64, settings["n_envs"]).fill_(-1)
        self._tree: Any = None
        self._may_be_zero = False
        if (alpha := settings["priority_alpha"]) is not None:
            levels = [capacity, -(-capacity // 8)]
            while levels[-1] > 1:
                levels.append(-(-levels[-1] // 8))
            nodes = sum(-(-size // 8) * 8 for size in levels)
            starts = ((nodes, 0), (nodes, math.inf), (1, 1))
            tables = [self._new(torch.float64, size).fill_(value) for size, value in starts]
            self._tree = (*tables, self._new(torch.int32, capacity).fill_(-1), alpha)

    def add(
        self, tables: list[Tensor], outcomes: Sequence[Tensor], valid: NDArray[np.bool_] | None
    ) -> None:
        """Adds a step of every environment.

        `tables` are the observation's leaves, the action, and the next observation's leaves.
        """
        envs, device = len(self._open_rows), self.rows.device
        ids, count = torch.arange(self.added, self.added + envs, device=device), envs
        if valid is not None:
            ids = torch.from_numpy(np.where(valid, self.added + valid.cumsum() - 1, -1)).to(device)
            count = int(valid.sum())
        columns = _columns(self._layout, tables, self._leaves)
        self._calls.add(self._ring, columns, (ids, *outcomes, self._open_rows), envs, count)
        self.added += count
        if self._tree:
            self._calls.prioritize(self._ring, self._tree, ids, None, False, envs)

    def _read(self, ids: Tensor, sampler: int, given: bool, beta: float) -> Any:
        count, settings = len(ids), self._settings
        slots, (reward, discount, weight) = (
            self._new(torch.int64, 2 * count),
            self._new(torch.float32, 3, count),
        )
        arrays = (slots, ids, reward, discount, weight)
        self._calls.choose(
            self._ring,
            self._tree,
            arrays,
            count,
            sampler,
            given,
            settings["n_step"],
            settings["gamma"],
            beta,
        )
        tables = self._gather(self._layout, self._leaves, slots)
        return tables[: self._leaves + 1], tables[self._leaves + 1 :], reward, discount, ids, weight

    def sample(self, count: int, beta: float) -> Any:
        """Draws transitions. It reads the device only once some priority has been zero."""
        if self._may_be_zero and self._tree[0][-8].item() == 0:
            raise ValueError("can't sample: every priority is zero")
        return self._read(self._new(torch.int64, count), self._draws(count), False, beta)

    def at(self, indices: NDArray[np.int64]) -> Any:
        return self._read(self._ids_at(indices), 0, True, 0.0)

    def seed_for(self, seed: int, update: int) -> None:
        self.sampler = core.sampler_state(seed, update)

    def update_priorities(self, id: Any, priority: Any) -> bool:
        """Sets priorities, or returns False if they need converting. It reads the device once."""
        if self._tree is None:
            raise ValueError("this buffer has no priorities: give priority_alpha")
        if not all(isinstance(x, Tensor | np.ndarray) and x.ndim == 1 for x in (id, priority)):
            return False
        ids, given = (torch.as_tensor(x).detach().to(self.rows.device) for x in (id, priority))
        if ids.dtype != torch.int64 or ids.shape != given.shape or not given.is_floating_point():
            return False
        ids, given = ids.contiguous(), given.double().resolve_neg().contiguous()
        weight = given ** self._tree[-1]
        sound = (given >= 0) & (given <= 1e280) & (weight <= 1e280)
        known = (ids >= 0) & (ids < self.added)
        all_known, all_sound, any_zero = torch.stack(
            [known.all(), sound.all(), (weight == 0).any()]
        ).tolist()
        if not all_known:
            raise ValueError(f"id holds {ids[~known][0]}, which no row has had")
        if not all_sound:
            at = int((~sound).nonzero()[0])
            raise ValueError(
                f"priority must be finite and not negative, got {given[at]} at index {at}"
            )
        self._may_be_zero |= any_zero
        self.prioritize(ids, given)
        return True

    def prioritize(self, ids: Tensor, priority: Tensor) -> None:
        self._calls.prioritize(self._ring, self._tree, ids, priority, False, len(ids))

    def state(self) -> dict[str, Any]:
        """Returns the state in the form in which a buffer on the CPU saves its own."""
        rows = self.rows[: self.size()].cpu().numpy().copy()
        link = rows[:, :8].view(np.int64)[:, 0]
        finals = rows[link < 0, self._next_at :][:, : self._obs_bytes]
        link[link < 0] = ~np.arange(len(finals))
        return {
            "added": self.added,
            "sampler": self.sampler,
            "open_rows": self._open_rows.tolist(),
            "largest_priority": self._tree[2].item() if self._tree else 1.0,
            "rows": torch.from_numpy(rows[:, : self._host_bytes].copy()),
            "finals": torch.from_numpy(finals.copy()),
            "weights": self._tree[0][: self.size()].cpu()
            if self._tree
            else torch.zeros(0, dtype=torch.float64),
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Takes the state of a buffer on the CPU, which has checked it."""
        self.added, self.sampler = state["added"], state["sampler"]
        rows, device = state["rows"].numpy(), self.rows.device
        link = rows[:, :8].copy().view(np.int64)[:, 0]
        following = rows[np.maximum(link, 0) % len(self.rows), _HEADER : _HEADER + self._obs_bytes]
        following[link < 0] = state["finals"].numpy()[~link[link < 0]]
        self.rows[: len(rows), : self._host_bytes] = state["rows"].to(device)
        successors = self.rows[: len(rows), self._next_at :][:, : self._obs_bytes]
        successors.copy_(torch.from_numpy(following))
        self._open_rows.copy_(torch.tensor(state["open_rows"]))
        if self._tree:
            ids = torch.arange(self.added - len(rows), self.added, device=device)
            weights = state["weights"].to(device)[ids % len(self.rows)]
            self._tree[2].fill_(state["largest_priority"])
            self._may_be_zero = bool((weights == 0).any())
            self._calls.prioritize(self._ring, self._tree, ids, weights, True, len(ids))
