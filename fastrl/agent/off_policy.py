"""The loop of algorithms that learn from a replay buffer of their own steps."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from fastrl._caller import first_level_outside
from fastrl.agent.exploring import Exploring
from fastrl.agent.network_builder import require_actions
from fastrl.agent.online import OnlineAgent
from fastrl.agent.parts import StatsT
from fastrl.agent.replay_agent import ReplayAgent
from fastrl.agent.screening import buffer_limits, screen_dataset, screen_on_device, screen_rollout
from fastrl.buffers.replay import ReplayBuffer
from fastrl.buffers.replay_rows import goal_places
from fastrl.collect.device_collector import DeviceCollector
from fastrl.collect.outliers import Usual
from fastrl.collect.rollout_buffer import RolloutBuffer
from fastrl.collect.steppers import Acting, Reading
from fastrl.config.replay import OffPolicyConfig
from fastrl.data.dataset import Dataset
from fastrl.data.from_replay import dataset_of
from fastrl.engine.device_exploring import DeviceExploring
from fastrl.engine.method import Exploration, Kept
from fastrl.engine.routine import Routine
from fastrl.envs.goals import task_of
from fastrl.envs.layers import stacked_frames
from fastrl.envs.sources import require_spaces
from fastrl.spaces.actions import ActionLayout
from fastrl.spaces.masks import ObservedMask
from fastrl.spaces.stored import within
from fastrl.training.offline_source import OfflineSource
from fastrl.training.stats import OnlineStats

ConfigT = TypeVar("ConfigT", bound=OffPolicyConfig)

_OF_THE_BUFFER = ("n_envs", "n_step", "gamma", "priority_alpha", "hindsight")
_USUAL_TRANSITIONS = 3200  # the most in an iteration, by default
_MANY_ENVS = 64


@dataclass(frozen=True, kw_only=True)
class OffPolicyStats(OnlineStats):
    """The metrics of one off-policy iteration. Losses are means over its updates.

    Attributes:
        updates: The number of updates so far.
        critic_loss: The squared TD error, as a mean over the critics.
        mean_q: The mean Q value of the sampled actions, in the units of the environment's reward.
    """

    updates: int
    critic_loss: float
    mean_q: float


class OffPolicyAgent(ReplayAgent[ConfigT, StatsT], OnlineAgent[ConfigT, StatsT]):
    """The base of off-policy algorithms, which stores each step and runs a Method's updates."""

    config_type: ClassVar[type[OffPolicyConfig]] = OffPolicyConfig
    stats_type: ClassVar[type[OffPolicyStats]] = OffPolicyStats
    _explores = True
    _replay: ReplayBuffer | None = None
    _kept: ReplayBuffer | None = None  # the datasets of `dataset_share`
    _updates = _ticks = 0  # the second counts steps of all environments at once

    def _build(self, networks: dict[str, Any], options: Mapping[str, Any]) -> None:
        super()._build(networks, options)
        space, actions = self.action_space, self._model.actions
        require_actions(type(self).__name__, space, spaces.Box, spaces.Discrete)
        if isinstance(space, spaces.Box) and not (actions.bounded and space.low.dtype.kind == "f"):
            raise ValueError(
                f"{type(self).__name__} needs real actions with finite bounds, got {space!r}"
            )
        self._layout = ActionLayout(space, scale_actions=False)
        self._prepare_hindsight()

    def _prepare_hindsight(self) -> None:
        """Checks the task, and has achieved goals normalised like the desired ones they replace."""
        places = goal_places(self._model.observations) if self._config.hindsight else []
        if places and self._source.envs:
            task_of(self._source.envs.parts[0])
        self.normalizer._pooled = list(zip(*places, strict=True))

    def _training_routines(self) -> Iterator[tuple[Routine, int]]:
        yield from super()._training_routines()
        yield self._routines.exploring, self._config.n_envs

    @property
    def replay(self) -> ReplayBuffer:
        """The replay buffer, with raw observations and the actions that the environment got."""
        if self._replay is None:
            self._replay = self._new_buffer()
        return self._replay

    def _new_buffer(self, **others: Any) -> ReplayBuffer:
        space, config = self.action_space, self._config
        settings = {name: getattr(config, name) for name in ("capacity", *_OF_THE_BUFFER)}
        if isinstance(space, spaces.Box):
            space = spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32))
        elif isinstance(space, spaces.Discrete):
            space = spaces.Discrete(space.n, start=space.start)
        return ReplayBuffer(
            observation_space=self.observation_space,
            action_space=space,
            **settings | others,
            seed=self._seed,
            mmap_dir=config.mmap_dir,
            device=self._device,
            frame_stack=self._frames(),
        )

    def _frames(self) -> int:
        """The number of frames in an observation that is a stack of images, and otherwise 1."""
        layout, envs = self._model.observations, self._source.envs
        if envs is None or layout.nested or not layout.leaves[0].grid:
            return self._replay._frames if self._replay is not None else 1
        frames = stacked_frames(envs.parts[0])
        return frames if layout.leaves[0].shape[0] == frames else 1

    def add_dataset(self, data: Dataset) -> None:
        """Adds a dataset's transitions to the replay buffer, where they count as warm-up.

        With a `dataset_share`, they are kept apart instead, and never overwritten.
        """
        if not isinstance(data, Dataset):
            raise TypeError(f"expected a Dataset, got {type(data).__name__}")
        data._require_rewards(type(self).__name__)
        if not within(data.action_space, self.action_space):
            raise ValueError(
                f"the dataset's actions, {data.action_space!r}, aren't among the agent's"
            )
        require_spaces((data.observation_space, self.action_space), self._source.spaces)
        screen_dataset(data, self.normalizer)
        if self._config_as_given().dataset_share:
            self._keep(data)
        else:
            self._fill(self.replay, data, self._observed_mask)
        self.normalizer._absorb(data._rows.obs, None)
        self._source.origin = data._origin

    def _fill(self, replay: ReplayBuffer, data: Dataset, observed: ObservedMask | None) -> None:
        masks = data._masks(observed) if self._config.use_masks else None
        data._add_to(replay, np.arange(len(data)), masks)

    def _keep(self, *added: Dataset) -> None:
        """Makes the buffer of kept rows again, with the present options and any more datasets."""
        earlier = [dataset_of(self._kept, self.action_space)] if self._kept else []
        size = sum(map(len, (*earlier, *added)))
        kept = self._new_buffer(capacity=size, n_envs=1, priority_alpha=None)
        for data in (*earlier, *added):
            self._fill(kept, data, self._observed_mask if data in added else None)
        self._kept = kept

    def _kept_rows(self) -> Kept | None:
        config, kept = self._config, self._kept
        rows = min(round(config.dataset_share * config.batch_size), config.batch_size - 1)
        if kept is None or not rows:
            return None
        if kept._masked or self.replay._masked:
            kept._keep_masks()
            self.replay._keep_masks()
        return Kept(kept, rows)

    def to_dataset(self) -> Dataset:
        """Returns a copy of the replay buffer as a Dataset.

        An episode that is still open counts as truncated.
        """
        return dataset_of(self.replay, self.action_space)

    def random_share(self, steps: Any) -> Any:
        """Returns the chance of a uniformly random action after an array of so many transitions.

        It counts after the warm-up, and never for an agent that has begun with `init_from`.
        """
        return 0.0

    def unused_options(self) -> Iterator[tuple[str, str]]:
        yield from super().unused_options()
        if self._init_from is not None:
            yield "exploration_steps", "with init_from, the policy acts from the first step"

    def _reconfigure(self, names: set[str]) -> None:
        self._prepare_hindsight()
        if self._replay is not None and names & {"capacity", *_OF_THE_BUFFER}:
            self._take_over(self._replay)
        if self._kept and names & set(_OF_THE_BUFFER):
            self._keep()

    def _begin_learning(self, last_step: int) -> None:
        self._source.environments(self._config)
        if self._replay is None and self._steps:
            warnings.warn("the checkpoint held no replay buffer, so it begins empty", stacklevel=4)
        self._require_kept_rows()
        self._warn_of_few_updates()
        _ = self.replay  # so that one which is too large is refused before a run folder is made
        self._optimizers.begin_learning(last_step)

    def _warn_of_few_updates(self) -> None:
        config, defaults = self._config, type(self._config)()
        paces = ("updates_per_step", "update_every", "gradient_steps")
        unset = all(getattr(config, name) == getattr(defaults, name) for name in paces)
        if unset and config.n_envs >= _MANY_ENVS and not self._steps:
            warnings.warn(
                f"with {config.n_envs:,} environments there is one update for each "
                f"{1 / self.updates_per_step:,.0f} transitions: choose that with updates_per_step",
                stacklevel=first_level_outside(),
            )

    def _require_kept_rows(self) -> None:
        if self._kept or not self._config_as_given().dataset_share:
            return
        if not isinstance(earlier := self._earlier_source, OfflineSource) or not earlier.origin:
            raise ValueError(
                "dataset_share needs a dataset that is added after it is set: call add_dataset "
                "now, or begin a run with --add-dataset, or from an offline run on a file"
            )
        if not Path(file := earlier.origin["source"]).exists():
            raise FileNotFoundError(
                f"dataset_share needs a dataset, and {file}, which the first run learned from, is "
                "gone: give add_dataset or --add-dataset its new place"
            )
        self._keep(earlier.dataset())  # which the normaliser has seen already

    @property
    def updates_per_step(self) -> float:
        """The number of updates for each transition, once the warm-up is over."""
        config = self.config
        by_steps = config.gradient_steps / (config.update_every * config.n_envs)
        return by_steps if config.updates_per_step is None else config.updates_per_step

    def _defaults_for_source(self) -> dict[str, Any]:
        """Shortens an iteration of many environments, since `learn` ends only after one."""
        steps = max(_USUAL_TRANSITIONS // self._config.n_envs, 1)
        shorter = {"rollout_steps": steps} if steps < self._config.rollout_steps else {}
        return super()._defaults_for_source() | shorter

    def _pace(self) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """Returns each step's chance of a random action and its updates, for the next rollout."""
        config, t = self._config, np.arange(self._config.rollout_steps)
        stored, steps = (x + t * config.n_envs for x in (self.replay._added, self._steps))
        warming_up = np.maximum(stored, steps) < config.warmup_steps
        chance = np.where(warming_up, 1, self.random_share(steps)) * (self._init_from is None)
        ticks = self._ticks + np.arange(config.rollout_steps + 1)
        if config.updates_per_step is None:
            owed = ticks // config.update_every * config.gradient_steps
        else:  # the small addend keeps 0.29 × 100 from being 28
            owed = (ticks * (config.updates_per_step * config.n_envs) + 1e-6).astype(np.int64)
        return chance, np.diff(owed) * (stored + config.n_envs >= config.warmup_steps)

    def _exploration(self, chance: NDArray[Any], due: NDArray[np.int64]) -> Exploration:
        config, random, layout = self._config, self._streams.acting, self._layout
        shape = config.rollout_steps, config.n_envs
        action: Any
        if isinstance(space := self.action_space, spaces.Box):
            action = random.uniform(space.low, space.high, (*shape, *space.shape))
            action = action.astype(np.float32)
        else:
            action = random.integers(layout.choices[0], size=shape) + layout.start[0]
        forced = random.random(shape) < chance[:, None]
        return Exploration(action, forced, due, self._updates, self._ticks)

    def _learn_once(self) -> StatsT | None:
        config, source = self._config, self._source
        reading = Reading(config.info_keys, (), self._mask_use)
        obstacle = "hindsight relabels there" if config.hindsight else None
        collector = source.collecting(
            lambda: self._collector_for(self._layout, reading, obstacle), config.rollout_steps
        )
        seed = self._streams.env_seed() if collector.fresh else None
        self._optimizers.follow_schedules(self._steps)
        stats: dict[str, Any] = {"lr": self._optimizers.follow_rates(self._steps)}
        pace, replay, totals = self._pace(), self.replay, dict[str, Any]()
        self._require_kept_rows()
        for each in (replay, self._kept) if config.hindsight else ():
            if each is not None:
                each.relabel(*task_of(source.environments(config).parts[0]), self._model.seed)
        on_device = isinstance(collector, DeviceCollector)
        early = self._updates < config.critic_warmup
        held = self._optimizers.critics_alone() if early else nullcontext()
        with held, self._updating(replay, stats, totals) as bind:
            explore = self._explore_on_device if on_device else self._explore
            rollout, episodes, _ = explore(collector, bind, pace, seed)
            totals |= self._totals(rollout, episodes)
        self._engines.after_rollout(self._routines.exploring)
        self._updates += int(pace[1].sum())
        self._ticks += config.rollout_steps
        if not rollout.size:
            return None
        return self._stats(
            {**stats, **self._count(rollout, totals, True), "updates": self._updates}
        )

    def _explore(self, collector: Any, bind: Any, pace: Any, seed: int | None) -> Any:
        """Collects a rollout, with the updates that are due between its steps."""
        config, plan, started = self._config, self._exploration(*pace), list[Exploring]()

        def begin(buffer: RolloutBuffer) -> Acting:
            limits = buffer_limits(buffer, self.normalizer, config.reward_scale)
            started.append(Exploring(bind, plan, buffer, limits, self.replay, self._streams.acting))
            return started[0]

        # On compiled environments the whole rollout is one call, which can't lock step by step.
        with self.replay._lock if collector.compiled else nullcontext():
            collected = collector.collect(config.rollout_steps, config.gamma, begin, seed)
        screen_rollout(collected.rollout, self.normalizer, 1 / config.reward_scale)
        started[0].finish()
        return collected

    def _explore_on_device(self, collector: Any, bind: Any, pace: Any, seed: int | None) -> Any:
        config, updates, limit = self._config, bind(), Usual(0.0).limit
        acting = DeviceExploring(updates, pace, (self._ticks, self._updates), limit)
        rollout, episodes, _ = collected = collector.collect(
            config.rollout_steps, config.gamma, acting, seed
        )
        screen_on_device(engine := updates.engine, rollout, episodes, 1 / config.reward_scale)
        engine.require(acting.sound, f"the environment gave a value beyond {limit:g}", ValueError)
        engine.require(acting.acted, "the policy's output is not finite")
        return collected

    def _experience(self) -> dict[str, Any]:
        buffers = {"replay": self._replay, "kept": self._kept}
        states = {name: x._state_dict() for name, x in buffers.items() if x is not None}
        return {"updates": self._updates, "ticks": self._ticks, **states}

    def _restore_experience(self, state: Mapping[str, Any]) -> None:
        self._updates, self._ticks = int(state.get("updates", 0)), int(state.get("ticks", 0))
        if not state.keys() & {"replay", "kept"}:
            return
        if (folder := self._config.mmap_dir) is not None and not Path(folder).is_dir():
            warnings.warn(f"mmap_dir {folder} is gone, so the buffer is in memory", stacklevel=5)
            self._options.take(self._config_as_given().replace(mmap_dir=None))
        if "replay" in state:
            self._replay = self._restored(state["replay"])
            if self._is_outdated(self._replay, ("capacity", *_OF_THE_BUFFER)):
                self._take_over(self._replay)
        if "kept" in state:
            self._kept = self._restored(state["kept"])
            if self._is_outdated(self._kept, ("n_step", "gamma", "hindsight")):
                self._keep()

    def _restored(self, state: Mapping[str, Any]) -> ReplayBuffer:
        return ReplayBuffer._from_state_dict(state, self._config.mmap_dir, self._device)

    def _is_outdated(self, saved: ReplayBuffer, options: tuple[str, ...]) -> bool:
        settings = {"capacity": saved.capacity, "hindsight": saved._hindsight, **saved._settings}
        changed = any(getattr(self._config, name) != settings[name] for name in options)
        return changed or (saved._masked and not self._config.use_masks)

    def _take_over(self, earlier: ReplayBuffer) -> None:
        """Moves the rows into a buffer with the present options."""
        replay = self._new_buffer()
        if len(earlier):
            self._fill(replay, dataset_of(earlier, self.action_space), None)
        self._replay = replay
