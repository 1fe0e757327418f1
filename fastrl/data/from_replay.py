"""A replay buffer's rows as a Dataset."""

from typing import Any

import numpy as np
from gymnasium import Space

from fastrl._extension import core
from fastrl.buffers.replay import ReplayBuffer
from fastrl.data.dataset import Dataset
from fastrl.data.log import Log


def dataset_of(replay: ReplayBuffer, action_space: Space[Any]) -> Dataset:
    """Each segment becomes an episode. csrc/buffers/replay.h describes the rows."""
    layout = replay._observations
    with replay._on_host() as replay, replay._lock:
        size, added = replay._core.size(), replay._core.state()[0]
        if not size:
            raise ValueError("the replay buffer is empty")
        slots = np.arange(added - size, added) % replay.capacity
        link = replay._rows[slots, :8].view(np.int64)[:, 0]
        end = np.where(link < 0, np.arange(size), link - (added - size))
        while ((further := end[end]) != end).any():  # each pass doubles the distance covered
            end = further
        order = np.argsort(end, kind="stable")
        rows, link = replay._rows[slots[order]], link[order]
        finals = replay._finals[~link[link < 0]]

    def field(table: Any, at: int, leaf: Any) -> Any:
        part = table[:, at : at + leaf.size * leaf.dtype.itemsize].copy()
        return part.view(leaf.dtype).reshape(len(table), *leaf.shape)

    body, offsets = rows[:, core.replay_header_bytes :], [at for _, _, at in replay._layout]
    leaves = {
        tuple(map(str, x.path)): (at, x) for at, x in zip(offsets, layout.leaves, strict=False)
    }
    terminated = rows[:, 12] != 0
    log = Log(
        format="replay buffer",
        obs={key: field(body, *place) for key, place in leaves.items()},
        finals=(np.flatnonzero(link < 0), {key: field(finals, *x) for key, x in leaves.items()}),
        action=field(body, offsets[-1], replay._action),
        reward=rows[:, 8:12].copy().view(np.float32),
        terminated=terminated,
        truncated=(link < 0) & ~terminated,
        observation_space=layout.space,
        action_space=action_space,
    )
    return Dataset(log, "the replay buffer")
