"""Logged rows as a reader found them, before episodes and successors are worked out."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from gymnasium import Space
from numpy.typing import NDArray

from fastrl._machine import available_memory

Keys: TypeAlias = tuple[str, ...]  # of a leaf within an observation; () for a plain one
Parts: TypeAlias = dict[Keys, NDArray[Any]]

CHUNK_BYTES = 1 << 20  # work on large arrays goes by chunks, so that it needs no second copy


@dataclass(kw_only=True)
class Log:
    """It owns its arrays, which assembly changes in place."""

    format: str
    obs: Parts
    action: NDArray[Any]
    reward: NDArray[Any]
    next_obs: Parts | None = None
    terminated: NDArray[Any] | None = None
    truncated: NDArray[Any] | None = None
    ended: NDArray[Any] | None = None  # for either reason
    started: NDArray[Any] | None = None
    episode: NDArray[Any] | None = None
    step: NDArray[Any] | None = None
    state_only: NDArray[Any] | None = None  # rows with neither action nor reward
    # In place of next_obs: the rows whose successor isn't the next row, and those successors.
    finals: tuple[NDArray[Any], Parts] | None = None
    ended_decides: bool = False  # flags on other rows end no episode
    discrete: bool | None = None  # whether actions are, where the format says
    observation_space: Space[Any] | None = None
    action_space: Space[Any] | None = None
    columns: dict[tuple[str, Keys], list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    row_numbers: Callable[[Any], Any] = lambda rows: rows  # as the user would count them
    place: Callable[[int], str] | None = None  # where "row n" wouldn't help

    def where(self, row: Any) -> str:
        return self.place(int(row)) if self.place else f"row {self.row_numbers(row)}"

    def label(self, name: str, path: Keys = (), element: int = 0) -> str:
        """A field, with its name in the file."""
        columns = self.columns.get((name, path), [])
        column = columns[min(element, len(columns) - 1)] if columns else name
        return name + "".join(f"[{key!r}]" for key in path) + f" ({column!r})" * (column != name)


def leaves_of(tree: Any, path: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    if isinstance(tree, Mapping | tuple):
        for key, part in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from leaves_of(part, (*path, str(key)))
    else:
        yield path, tree


def chunks(rows: int, row_bytes: int) -> Iterator[slice]:
    size = max(CHUNK_BYTES // max(row_bytes, 1), 1)
    return (slice(first, min(first + size, rows)) for first in range(0, rows, size))


def require_loadable(size: int) -> None:
    """Half of the available memory: an agent copies the rows into its replay buffer."""
    if size > (limit := available_memory() // 2):
        raise MemoryError(
            f"it declares {size / 1e9:,.1f} GB of data; the limit is half of the available "
            f"memory, {limit / 1e9:,.1f} GB"
        )
