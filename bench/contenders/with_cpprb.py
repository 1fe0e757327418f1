from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import cpprb

from bench.inputs import BATCH, random_priorities, random_rows

VERSION = version("cpprb")


def _full(kind: Any, rows: int, **keywords: Any) -> Any:
    data = random_rows(rows)
    buffer = kind(rows, {name: {"shape": x.shape[1:] or 1} for name, x in data.items()}, **keywords)
    buffer.add(**data)
    return buffer


def ring_add(rows: int) -> Callable[[], object]:
    buffer, row = _full(cpprb.ReplayBuffer, rows), {k: x[0] for k, x in random_rows(1).items()}
    return lambda: buffer.add(**row)


def ring_sample(rows: int) -> Callable[[], object]:
    buffer = _full(cpprb.ReplayBuffer, rows)
    return lambda: buffer.sample(BATCH)


def replay_priority(rows: int) -> Callable[[], object]:
    buffer, priority = (
        _full(cpprb.PrioritizedReplayBuffer, rows, alpha=0.6),
        random_priorities(BATCH),
    )
    buffer.update_priorities(range(rows), random_priorities(rows))
    return lambda: buffer.update_priorities(buffer.sample(BATCH, beta=0.4)["indexes"], priority)
