"""Some of a dataset's episodes: by index, by slice, by mask or at random."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastrl._arguments import integer, number
from fastrl.data.assembly import MaskTables, Rows, returns_of
from fastrl.data.log import require_loadable

DatasetT = TypeVar("DatasetT")


class EpisodeSequence(Sequence[DatasetT]):
    """The episodes of a dataset that hold a transition, of which any index gives a `Dataset`.

    An integer or a slice without a step gives read-only views of the parent's arrays. Any other
    slice, a list of integers or a boolean mask gives a copy.

    Attributes:
        returns: The return of each of these episodes as it was logged, or None without rewards.
        lengths: The number of steps of each of these episodes, as it was logged.
    """

    def __init__(self, rows: Rows, wrap: Callable[..., DatasetT]) -> None:
        """Indexes the episodes of these rows. `wrap(rows, views=)` makes a dataset of some."""
        self._rows, self._wrap = rows, wrap
        self._returns, self.lengths = outcomes(rows)
        self.returns: Any = self._returns if rows.rewarded else None

    def __len__(self) -> int:
        return len(self._rows.ends)

    def __iter__(self) -> Iterator[DatasetT]:
        return (self[k] for k in range(len(self)))

    def __repr__(self) -> str:
        return f"<{len(self):,} episodes>"

    def __getitem__(self, index: int | slice | Sequence[int] | NDArray[Any]) -> DatasetT:  # type: ignore[override]
        chosen: Any = range(len(self))[index] if isinstance(index, slice) else self._numbers(index)
        if not len(chosen):
            raise ValueError(
                f"{index!r:.60} chooses none of the {len(self):,} episodes, and a dataset can't "
                "be empty"
            )
        views = isinstance(chosen, range) and chosen.step == 1
        chosen = np.asarray(chosen)
        part = _viewed(self._rows, chosen) if views else _gathered(self._rows, chosen)
        part.returns, part.lengths = self._returns[chosen], self.lengths[chosen]
        part.logged, part.dropped = None, np.zeros(0, np.int64)
        return self._wrap(part, views=views)

    def _numbers(self, index: Any) -> range | NDArray[np.int64]:
        array, count, rows = np.asarray(index), len(self), self._rows
        if array.dtype == np.bool_ and array.ndim == 1:
            if len(array) == len(rows.lengths) and rows.logged is not None:
                array = array[rows.logged]  # as from `data.returns > 0`
            if len(array) != count:
                raise IndexError(
                    f"the mask has {len(array):,} flags, but there are {count:,} episodes"
                )
            return np.flatnonzero(array)
        if (
            isinstance(index, tuple)
            or array.ndim > 1
            or (array.size and array.dtype.kind not in "iu")
        ):
            raise TypeError(
                "episodes are chosen by an integer, a slice, a list of integers or a boolean "
                f"mask, got {index!r:.60}"
            )
        if (outside := (array < -count) | (array >= count)).any():
            raise IndexError(f"there is no episode {array[outside][0]} among {count:,}")
        if array.ndim:
            return array.astype(np.int64) % count
        return range(first := operator.index(array) % count, first + 1)


def outcomes(rows: Rows) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Returns the return and the length of each episode in `rows.ends`."""
    if rows.logged is not None:
        return rows.returns[rows.logged], rows.lengths[rows.logged]
    if len(rows.lengths) == len(rows.ends):
        return rows.returns, rows.lengths
    # An earlier release's file doesn't say which episodes lost all their rows.
    return returns_of(rows.reward, rows.ends), np.diff(rows.ends, prepend=-1)


def random_share(count: int, share: float, seed: int) -> NDArray[np.bool_]:
    """Returns a flag for each of `count` episodes. At least one is true, and one is false."""
    share, seed = number("share", share, 0, 1, ends="()"), integer("seed", seed, 0, 2**64 - 1)
    if count < 2:
        raise ValueError(
            "a split is by whole episodes, and the dataset has only one episode; if the log holds "
            "more, name their ids with episode=, or give max_episode_steps="
        )
    first = min(max(int(count * share + 0.5), 1), count - 1)
    return np.random.default_rng(seed).permutation(count) < first


def close_episodes(rows: Rows) -> None:
    """Truncates an unfinished episode that another now follows, in rows that own their flags."""
    inner = rows.ends[:-1]
    rows.truncated[inner] |= ~rows.terminated[inner]


def read_only(rows: Rows) -> Rows:
    """Returns views of the rows, through which nothing can be written."""
    views = _taken(rows, slice(None), slice(None), rows.breaks, rows.ends)
    for table in _tables(views):
        table.flags.writeable = False
    return views


def bytes_of(rows: Rows) -> int:
    return sum(table.nbytes for table in _tables(rows))


def _tables(rows: Rows) -> list[NDArray[Any]]:
    outcome = rows.reward, rows.terminated, rows.truncated
    return [*rows.obs, *rows.finals, rows.action, *outcome, *(rows.masks or ())]


def _spans(rows: Rows, chosen: NDArray[np.int64]) -> tuple[Any, Any]:
    """Where each chosen episode starts and stops, among the rows and among the final states."""
    spans = np.stack([np.where(chosen, rows.ends[chosen - 1] + 1, 0), rows.ends[chosen] + 1])
    return spans, np.searchsorted(rows.breaks, spans)


def _viewed(rows: Rows, chosen: NDArray[np.int64]) -> Rows:
    own, finals = (slice(x[0, 0], x[1, -1]) for x in _spans(rows, chosen))
    breaks, ends = rows.breaks[finals] - own.start, rows.ends[chosen] - own.start
    return _taken(rows, own, finals, breaks, ends)


def _gathered(rows: Rows, chosen: NDArray[np.int64]) -> Rows:
    (starts, stops), (first, last) = _spans(rows, chosen)
    new_stops = np.cumsum(stops - starts)
    require_loadable(bytes_of(rows) * int(new_stops[-1]) // len(rows.reward))
    own, finals = _ranges(starts, stops), _ranges(first, last)
    breaks = rows.breaks[finals] + np.repeat(new_stops - stops, last - first)
    close_episodes(part := _taken(rows, own, finals, breaks, new_stops - 1))
    return part


def _ranges(starts: NDArray[np.int64], stops: NDArray[np.int64]) -> NDArray[np.int64]:
    """The numbers of several ranges, none empty, made within a single array."""
    places = np.cumsum(stops - starts)
    steps = np.ones(places[-1], np.int64)
    steps[0], steps[places[:-1]] = starts[0], starts[1:] - stops[:-1] + 1
    return np.cumsum(steps, out=steps)


def _taken(rows: Rows, own: Any, finals: Any, breaks: Any, ends: Any) -> Rows:
    return replace(
        rows,
        obs=[table[own] for table in rows.obs],
        finals=[table[finals] for table in rows.finals],
        masks=rows.masks and MaskTables(rows.masks.rows[own], rows.masks.finals[finals]),
        breaks=breaks,
        ends=ends,
        **{x: getattr(rows, x)[own] for x in ("action", "reward", "terminated", "truncated")},
    )
