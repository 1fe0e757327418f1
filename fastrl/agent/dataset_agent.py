"""The loop of updates on a dataset's transitions."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastrl.agent.parts import StatsT
from fastrl.agent.replay_agent import ReplayAgent
from fastrl.agent.screening import screen_dataset
from fastrl.buffers.replay import ReplayBuffer
from fastrl.config.replay import OfflineConfig
from fastrl.data.assembly import MaskTables
from fastrl.data.dataset import Dataset
from fastrl.nets.action_scale import ActionScale
from fastrl.training.offline_source import OfflineSource

ConfigT = TypeVar("ConfigT", bound=OfflineConfig)

_UPDATES_AN_ITERATION = 100


class DatasetAgent(ReplayAgent[ConfigT, StatsT]):
    """An agent that runs its Method's updates on those episodes that aren't held out.

    Attributes:
        needs_rewards: Whether the algorithm refuses a dataset that has no rewards.
    """

    config_type: ClassVar[type[OfflineConfig]] = OfflineConfig
    needs_rewards: ClassVar[bool] = True
    _source_type = OfflineSource
    _source: OfflineSource
    _replay: ReplayBuffer | None = None

    @property
    def dataset(self) -> Dataset:
        """The dataset that the agent learns from. A loaded agent reads its file again."""
        return self._source.dataset()

    def _adapt_config(self, options: Mapping[str, Any]) -> None:
        if self.needs_rewards and self._source.data is not None:
            self._source.data._require_rewards(type(self).__name__)

    def _action_scale(self) -> ActionScale:
        data = self._source.data
        return ActionScale(self.action_space, None if data is None else data._rows.action)

    def _build(self, networks: dict[str, Any], options: Mapping[str, Any]) -> None:
        super()._build(networks, options)
        if (data := self._source.data) is not None:
            screen_dataset(data, self.normalizer)
            self.normalizer._absorb(data._rows.obs, ~self._held_out(data))

    def _held_out(self, data: Dataset) -> Any:
        """A flag for each row of the dataset, true in the held-out episodes."""
        ends, random = data._rows.ends, np.random.default_rng(self._model.seed)
        count = min(int(len(ends) * self._config.held_out + 0.5), len(ends) - 1)
        return np.repeat(random.permutation(len(ends)) < count, np.diff(ends, prepend=-1))

    def _begin_learning(self, last_step: int) -> None:
        if self._replay is None:
            self._fill_buffers()
        self._last_step = last_step
        self._optimizers.begin_learning(last_step)

    def _reconfigure(self, names: set[str]) -> None:
        if self._replay is not None and "gamma" in names:
            self._fill_buffers()

    def _fill_buffers(self) -> None:
        data = self.dataset
        masks = data._masks(self._observed_mask) if self._config.use_masks else None
        self._learned_with_masks |= masks is not None
        held_out, self._source.longest_episode = self._held_out(data), int(data.lengths.max())
        self._set_aside(np.flatnonzero(held_out), masks)
        self._replay = self._buffer_of(np.flatnonzero(~held_out), masks)

    def _buffer_of(self, rows: NDArray[np.int64], masks: MaskTables | None) -> ReplayBuffer:
        placed: Any = {"mmap_dir": self._config.mmap_dir, "device": self._device}
        gamma = getattr(self._config, "gamma", 1.0)
        replay = ReplayBuffer(max(len(rows), 1), *self._source.spaces, gamma=gamma, **placed)
        self.dataset._add_to(replay, rows, masks)
        return replay

    def _set_aside(self, rows: NDArray[np.int64], masks: MaskTables | None) -> None:
        """Lets a subclass keep the held-out rows, for `_measure`."""

    def _measure(self, first: int, last: int) -> dict[str, float]:
        """Returns more stats of the iteration whose updates lie between these steps."""
        return {}

    def _learn_once(self) -> StatsT:
        assert self._replay is not None
        first, optimizers = self._steps, self._optimizers
        begun = first - first % _UPDATES_AN_ITERATION  # so that it matters not where learn ended
        last = min(begun + _UPDATES_AN_ITERATION, self._last_step)
        optimizers.follow_schedules(begun)
        stats: dict[str, Any] = {"lr": optimizers.follow_rates(first)}
        with self._updating(self._replay, stats) as bind:
            bind().run(first, last - first, optimizers.follow_rates if optimizers.vary else None)
            stats |= self._measure(first, last)
        self._steps, self._iteration = last, self._iteration + 1
        return self._stats({**stats, "steps": last, "iteration": self._iteration})
