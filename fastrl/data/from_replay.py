"""A replay buffer's rows as a Dataset."""

from typing import Any

import numpy as np
from gymnasium import Space

from fastrl.buffers.replay import ReplayBuffer
from fastrl.buffers.replay_rows import by_segment, headers
from fastrl.data.dataset import Dataset
from fastrl.data.log import Log, action_parts, keys_of


def dataset_of(replay: ReplayBuffer, action_space: Space[Any]) -> Dataset:
    """Copies a replay buffer's rows into a Dataset, with an episode for each segment."""
    layout = replay._observations
    with replay._on_host() as replay, replay._lock:
        size, added = replay._core.size(), replay._added
        if not size:
            raise ValueError("the replay buffer is empty")
        header = headers(replay._rows, np.arange(added - size, added) % replay.capacity)
        order = by_segment(header["link"], added - size)
        header, last = header[order], header["link"][order] < 0
        tables = [x.numpy() for x in replay._core.at(order)[0]]
        finals = [x.numpy() for x in replay._core.at(order[last])[1]]
    keys, terminated = list(map(keys_of, layout.leaves)), header["terminated"].copy()
    log = Log(
        format="replay buffer",
        obs=dict(zip(keys, tables, strict=False)),
        finals=(np.flatnonzero(last), dict(zip(keys, finals, strict=False))),
        action=action_parts(replay._action, tables[-1]),
        action_mask=tables[-2] if replay._masked else None,
        next_action_mask=finals[-1] if replay._masked else None,
        reward=header["reward"].copy(),
        terminated=terminated,
        truncated=last & ~terminated,
        observation_space=layout.space,
        action_space=action_space,
    )
    return Dataset(log, "the replay buffer")
