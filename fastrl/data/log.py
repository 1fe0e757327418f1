"""Logged rows as a reader found them, before episodes and successors are worked out."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import Space
from numpy.typing import NDArray

from fastrl._machine import available_memory
from fastrl.spaces.actions import ActionLayout
from fastrl.spaces.leaves import Leaf
from fastrl.spaces.nesting import split

Keys: TypeAlias = tuple[str, ...]  # of a leaf within an observation; () for a plain one
Parts: TypeAlias = dict[Keys, NDArray[Any]]

CHUNK_BYTES = 1 << 20  # work on large arrays goes by chunks, so that it needs no second copy


class Text(NamedTuple):
    """A column of text, as its distinct spellings and each row's index of one, or -1 if empty."""

    spellings: list[str]
    indices: NDArray[Any]

    def by_row(self, values: Any) -> NDArray[np.float64]:
        """Each row's number, given one for each spelling. An empty row has NaN."""
        rows: NDArray[np.float64] = np.append(values, np.nan)[self.indices]
        return rows

    def first_row(self, spelling: str) -> int:
        return int((self.indices == self.spellings.index(spelling)).argmax())


class Place(NamedTuple):
    """The place in obs or in action where the numbers of a column of categories lie."""

    field: str
    keys: Keys
    element: int


def stored_places(stored: Mapping[str, Any]) -> dict[str, Place]:
    """Reads places back from the lists that JSON has made of them."""
    return {column: Place(x[0], tuple(x[1]), int(x[2])) for column, x in stored.items()}


@dataclass(kw_only=True)
class Log:
    """The rows that a reader found, in arrays of its own, which assembly changes in place."""

    format: str
    obs: Parts
    action: Parts  # once checked, its only entry has the parts side by side
    reward: NDArray[Any] | None = None
    next_obs: Parts | None = None
    action_mask: Any = None  # an array, or parts in the structure of the action
    next_action_mask: Any = None  # with `finals`, only those of their rows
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
    discrete: dict[Keys, bool] = field(default_factory=dict)  # of actions, where the format says
    texts: dict[str, Text] = field(default_factory=dict)  # columns that the arrays still lack
    categories: dict[str, list[str]] = field(default_factory=dict)  # the names in each of those
    places: dict[str, Place] = field(default_factory=dict)  # and where their numbers are
    timed: bool = False  # `step` is a time, and no count
    observation_space: Space[Any] | None = None
    action_space: Space[Any] | None = None
    once_inferred: Space[Any] | None = None  # of the actions, perhaps from more rows than these
    columns: dict[tuple[str, Keys], list[str]] = field(default_factory=dict)
    kept: dict[str, Any] = field(default_factory=dict)  # fields of Rows that a file knows better
    notes: list[str] = field(default_factory=list)
    row_numbers: Callable[[Any], Any] = lambda rows: rows  # as the user would count them
    place: Callable[[int], str] | None = None  # where "row n" wouldn't help

    @property
    def count(self) -> int:
        """The number of rows."""
        return len(next(iter(self.action.values())) if self.reward is None else self.reward)

    def where(self, row: Any) -> str:
        return self.place(int(row)) if self.place else f"row {self.row_numbers(row)}"

    def label(self, name: str, path: Keys = (), element: int = 0) -> str:
        """A field, with its name in the file."""
        columns = self.columns.get((name, path), [])
        column = columns[min(element, len(columns) - 1)] if columns else name
        return name + "".join(f"[{key!r}]" for key in path) + f" ({column!r})" * (column != name)


def keys_of(leaf: Leaf) -> Keys:
    return tuple(map(str, leaf.path))


def action_parts(layout: ActionLayout, table: NDArray[Any]) -> Parts:
    """The parts of actions that lie side by side."""
    parts = split(layout.space, layout.join(table), "action")
    return dict(zip(map(keys_of, layout.parts), parts, strict=True))


def leaves_of(tree: Any, path: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    if isinstance(tree, Mapping | tuple):
        for key, part in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from leaves_of(part, (*path, str(key)))
    else:
        yield path, tree


def chunks(rows: int, row_bytes: int) -> Iterator[slice]:
    size = max(CHUNK_BYTES // max(row_bytes, 1), 1)
    return (slice(first, min(first + size, rows)) for first in range(0, rows, size))


def require_loadable(size: int, held: int = 0) -> None:
    """Raises if `size` bytes are over half of the free memory, since an agent copies them.

    `held` is the part of `size` that is allocated already.
    """
    if size > held and size > (limit := (available_memory() + held) // 2):
        raise MemoryError(
            f"it declares {size / 1e9:,.1f} GB of data; the limit is half of the available "
            f"memory, {limit / 1e9:,.1f} GB"
        )
