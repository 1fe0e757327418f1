"""Logged transitions, for offline learning."""

import hashlib
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from fastrl.buffers.replay import ReplayBuffer
from fastrl.data.assembly import MaskTables, Rows, assemble
from fastrl.data.columns import Patterns, Planner
from fastrl.data.joining import joined
from fastrl.data.log import Log, leaves_of
from fastrl.data.memory_tables import table_reader
from fastrl.data.reading import NAME_THE_REWARD, Reading, checked_space
from fastrl.data.report import report, summary
from fastrl.data.saving import save
from fastrl.data.selection import EpisodeSequence, random_share, read_only
from fastrl.data.to_replay import add_rows, masks_of
from fastrl.envs.sources import EnvSource
from fastrl.files.state_file import PathLike
from fastrl.spaces.leaves import as_array
from fastrl.spaces.masks import ObservedMask


class Dataset:
    """A log of transitions as NumPy arrays, episode after episode, for offline learning.

    Make one with `from_arrays`, `from_table`, `fastrl.load_dataset` or `fastrl.record_dataset`.
    Below, N is the number of transitions, `len(dataset)`.

    Attributes:
        obs: The [N, ...] observations; a dict or tuple of arrays for such a space.
        reward: The [N] rewards, or None for a log without rewards.
        terminated: The [N] flags of the steps that ended their episode for good.
        truncated: The [N] flags of the steps after which the episode was cut off.
        returns: Each episode's return as it was logged, before any row was dropped; None without
            rewards.
        lengths: Each episode's number of steps as it was logged, before any row was dropped.
        dropped: The numbers of the rows that have no successor, as their source counts them.
        observation_space: The space of one observation.
        action_space: The space of one action.
    """

    def __init__(self, log: Log, name: str) -> None:
        self._hold(assemble(log, None), name, log.format)
        self._notes, self._columns = log.notes, log.columns

    def _hold(self, rows: Rows, name: str, format: str, views: bool = False) -> None:
        self._rows, self._name, self._format = rows, name, format
        # Only what users see is guarded, since torch warns of any array that is read-only.
        self._shown = rows = read_only(rows) if views else rows
        self._notes, self._columns = [], {}
        self._origin: dict[str, Any] | None = None  # how load_dataset can read it again
        self.observation_space: Space[Any] = rows.layout.space
        self.action_space: Space[Any] = rows.actions.space
        self.obs = rows.layout.join(rows.obs)
        # Typed loosely, so that code for logs with rewards needs no test for None.
        self.reward: Any = rows.reward if rows.rewarded else None
        self.returns: Any = rows.returns if rows.rewarded else None
        self.terminated, self.truncated = rows.terminated, rows.truncated
        self.lengths, self.dropped = rows.lengths, rows.dropped

    @classmethod
    def _of(cls, rows: Rows, name: str, format: str, views: bool = False) -> Self:
        """Returns a dataset that shares these rows, which are checked already.

        With `views`, they belong to another dataset, so its public arrays are read-only.
        """
        data = object.__new__(cls)
        data._hold(rows, name, format, views)
        return data

    @classmethod
    def _read(cls, reading: Reading, name: str, read: Callable[[Planner], Log]) -> Self:
        rows, log = reading.rows(name, read)
        data = cls._of(rows, name, log.format)
        data._notes, data._columns = log.notes, log.columns
        return data

    def _require_rewards(self, user: str) -> None:
        """Raises if the log has no rewards, which `user` needs."""
        if not self._rows.rewarded:
            raise ValueError(
                f"{user} needs rewards, but {self._name} has no rewards: if the log holds them, "
                f"{NAME_THE_REWARD}. BC needs none"
            )

    @classmethod
    def from_arrays(
        cls,
        *,
        obs: Any,
        action: Any,
        reward: Any = None,
        terminated: Any,
        truncated: Any = None,
        next_obs: Any = None,
        observation_space: Space[Any] | None = None,
        action_space: Space[Any] | None = None,
        action_mask: Any = None,
        next_action_mask: Any = None,
    ) -> Self:
        """Makes a dataset from copies of arrays whose first axis is time.

        Spaces that aren't given are inferred from the data.

        Without `next_obs`, a row's successor is the next row of its episode. A last row that is no
        termination then has none, and is dropped with a warning.
        """

        def copied(name: str, value: Any) -> Any:
            return None if value is None else np.array(as_array(name, value))

        def parts(name: str, tree: Any) -> Any:
            return {path: copied(name, x) for path, x in leaves_of(tree)}

        for name, value in (("obs", obs), ("action", action)):
            if value is None or (isinstance(value, Mapping | tuple) and not value):
                raise TypeError(f"{name} must be an array, got {value!r}")
        nested = isinstance(action, Mapping) or isinstance(action_space, spaces.Tuple)
        log = Log(
            format="arrays",
            obs=parts("obs", obs),
            action=parts("action", action) if nested else {(): copied("action", action)},
            action_mask=action_mask,
            next_action_mask=next_action_mask,
            reward=copied("reward", reward),
            terminated=copied("terminated", terminated),
            truncated=copied("truncated", truncated),
            next_obs=None if next_obs is None else parts("next_obs", next_obs),
            observation_space=checked_space("observation_space", observation_space),
            action_space=checked_space("action_space", action_space),
        )
        return cls(log, "the dataset")._warned()

    @classmethod
    def from_table(
        cls,
        table: Any,
        *,
        obs: Patterns | Mapping[str, Patterns] | None = None,
        action: Patterns | Mapping[str, Patterns] | None = None,
        reward: str | Literal[False] | None = None,
        next_obs: Patterns | Mapping[str, Patterns] | None = None,
        terminated: str | None = None,
        truncated: str | None = None,
        episode: str | None = None,
        step: str | None = None,
        action_mask: Patterns | None = None,
        next_action_mask: Patterns | None = None,
        env: EnvSource | None = None,
        env_kwargs: Mapping[str, Any] | None = None,
        observation_space: Space[Any] | None = None,
        action_space: Space[Any] | None = None,
        max_episode_steps: int | None = None,
        date_format: str | None = None,
        categories: Mapping[str, Sequence[str]] | None = None,
    ) -> Self:
        """Makes a dataset from a table in memory, as `fastrl.load_dataset` reads Parquet.

        `table` is a pandas DataFrame, a dict of columns, or anything with the Arrow stream
        interface, such as a polars DataFrame. The keywords are those of `load_dataset`.
        """
        read = table_reader(table)
        return cls._read(Reading(locals()), "the table", read)._warned()

    @classmethod
    def concatenate(cls, datasets: Iterable["Dataset"]) -> Self:
        """Copies the episodes of several datasets into one, in their order.

        Action spaces that were inferred are widened to their union, and categories are renumbered
        where their names differ. Any other difference of spaces, rewards or masks is refused.
        """
        parts = list(datasets) if isinstance(datasets, Iterable) else None
        if parts is None or not all(isinstance(x, Dataset) for x in parts):
            raise TypeError(f"datasets must be a list of Datasets, got {datasets!r:.80}")
        if not parts:
            raise ValueError("there are no datasets to concatenate")
        rows = joined([x._rows for x in parts])
        data = cls._of(rows, "the joined dataset", f"joined from {len(parts):,} datasets")
        if any(x._rows.categories != rows.categories for x in parts):
            data._notes.append("the datasets' categories differed, so they were renumbered")
        return data

    @property
    def episodes(self) -> EpisodeSequence[Self]:
        """The episodes, as a sequence whose items and selections are datasets."""
        name = "a part of " + self._name.removeprefix("a part of ")
        return EpisodeSequence(self._rows, partial(self._of, name=name, format=self._format))

    def split(self, share: float, seed: int = 0) -> tuple[Self, Self]:
        """Copies a random `share` of the episodes into one dataset, and the rest into a second.

        The count is rounded to the nearest that leaves each of the two an episode.
        """
        first = random_share(len(episodes := self.episodes), share, seed)
        return episodes[first], episodes[~first]

    def _warned(self) -> Self:
        for note in self._notes:
            if note.startswith("warning: "):
                warnings.warn(f"{self._name}: {note.removeprefix('warning: ')}", stacklevel=3)
        return self

    @cached_property
    def action(self) -> Any:
        """The [N, ...] actions, in the structure of the action space.

        The parts of a Dict or a Tuple are copied out only once they are read.
        """
        return self._rows.actions.join(self._shown.action)

    @property
    def next_obs(self) -> Any:
        """The observations after each step, in the form of `obs`, as a new copy.

        After a termination whose successor wasn't logged, it repeats `obs`.
        """
        return self._rows.layout.join(self._rows.next_obs(np.arange(len(self))))

    @property
    def action_mask(self) -> Any:
        """The flags of the choices allowed at `obs`, in the action's structure, or None."""
        data = self._shown
        return data.masks and data.actions.mask_layout().join(data.masks.rows)

    @property
    def next_action_mask(self) -> Any:
        """The flags of the choices allowed at `next_obs`, in the action's structure, or None."""
        data, rows = self._rows, np.arange(len(self))
        return data.masks and data.actions.mask_layout().join(data.successors(*data.masks, rows))

    @property
    def categories(self) -> dict[str, list[str]]:
        """The names of the choices, in order, for each column that held text."""
        return {column: list(names) for column, names in self._rows.categories.items()}

    def __len__(self) -> int:
        return len(self._rows.reward)

    def __repr__(self) -> str:
        return f"<Dataset of {summary(self._rows)}>"

    @property
    def report(self) -> str:
        """A text that says what the dataset holds, and what was assumed or dropped to read it."""
        return report(self._rows, self._format, self._columns, self._notes)

    def save(self, path: PathLike) -> None:
        """Writes the dataset in the format that the path's suffix names.

        The suffix is `.safetensors`, or `.h5` or `.npz` for D4RL's layout. A name with no suffix
        makes a Minari folder. `fastrl.load_dataset` reads all of them.
        """
        save(self._rows, path)

    def _masks(self, observed: ObservedMask | None) -> MaskTables | None:
        return masks_of(self._rows, self._name, observed)

    def _add_to(
        self, replay: ReplayBuffer, rows: NDArray[np.int64], masks: MaskTables | None
    ) -> None:
        add_rows(self._rows, self._name, replay, rows, masks)

    def _fingerprint(self) -> str:
        digest, data = hashlib.sha256(), self._rows
        for table in (*data.obs, *data.finals, data.action, data.reward, data.terminated):
            digest.update(table.data)
        return digest.hexdigest()
