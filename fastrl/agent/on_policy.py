"""The loop that on-policy algorithms share: collect a rollout, update on it."""

import math
import time
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, ClassVar

from fastrl.agent.acting import Actor, draw_noise
from fastrl.agent.actor_critic import ConfigT
from fastrl.agent.device_acting import DeviceActor
from fastrl.agent.on_policy_update import OnPolicyUpdate, StatsT
from fastrl.agent.pool import Pool
from fastrl.agent.rehearsal import NeedsPythonError, rehearsed
from fastrl.agent.stretch import Stretch
from fastrl.collect.checked_rollout import CheckedRollout
from fastrl.collect.collector import Collected, Collector
from fastrl.collect.device_collector import DeviceCollector, on_host
from fastrl.collect.rollout import Rollout
from fastrl.collect.steppers import Reading
from fastrl.config.on_policy import JointLossConfig, OnPolicyConfig
from fastrl.engine.native_engine import NativeEngine
from fastrl.engine.torch_engine import Engine
from fastrl.training.ranks import summing
from fastrl.training.stats import OnPolicyStats

_STRETCH_SECONDS = 0.1  # and then an ordinary iteration, whose stats the progress bar shows


class OnPolicyAgent(OnPolicyUpdate[ConfigT, StatsT]):
    """The base of on-policy algorithms. Each defines `policy_loss` and `improve`.

    Attributes:
        policy_has_optimizer: False where `improve` moves the policy's weights itself.
    """

    config_type: ClassVar[type[OnPolicyConfig]] = JointLossConfig
    stats_type: ClassVar[type[OnPolicyStats]] = OnPolicyStats
    _distributes = True

    def collect(self) -> Rollout:
        """Returns `rollout_steps` steps of each environment, going on from the last call."""
        self._check_memory()
        collected = self._collect()
        rollout, episodes, progress = on_host(collected, self._config.gamma, self._screen_now)
        if rollout.log_prob is None:
            rollout = rollout._replace(log_prob=self._log_prob_now(rollout))
        self._source.leave()
        layouts = self._model.observations, self._model.actions
        return rollout.for_user(*layouts, self._device, _progress=progress, _episodes=episodes)

    def _new_collector(self) -> Any:
        config, model = self._config, self._model
        reading = Reading(config.info_keys, config.step_info_keys, self._mask_use)
        if config.workers:
            self._source.require_environment()
            return Pool(self._source, self._engines, self._routines, config, reading)
        gathers = "the ranks gather their rollouts" if self._ranks and not self._peers else None
        obstacle = "the networks have memory" if model.memory else gathers
        return self._collector_for(model.actions, reading, obstacle)

    def _collect(self) -> Collected:
        config, model, streams, routines = self._config, self._model, self._streams, self._routines
        collector = self._source.collecting(self._new_collector, config.rollout_steps)
        steps, envs, engine = config.rollout_steps, config.n_envs, self._engines.for_training()
        actor: Any
        if isinstance(collector, DeviceCollector):
            actor = DeviceActor(engine, routines, steps, envs, int(streams.acting.integers(2**63)))
        else:
            noise = draw_noise(model.actions, streams.acting, steps, envs)
            actor = Actor(engine, routines, noise, routines.packs(steps * envs))
        seed = streams.env_seed() if collector.fresh else None
        collected: Collected
        if collector.fresh and model.normalizer._wants_priming():
            with model.normalizer._blind():
                collected = collector.collect(steps, config.gamma, actor, seed)
            collected = self._primed(collected)
        else:
            collected = collector.collect(steps, config.gamma, actor, seed)
        self._engines.after_rollout(routines.acting)
        return collected

    def _screen_now(self, rollout: CheckedRollout, episodes: Any) -> None:
        self._screen(engine := self._engines.for_training(), rollout, episodes)
        engine.read()

    def _primed(self, collected: Collected) -> Collected:
        """Gives the normaliser its first statistics, from the first rollouts of all ranks.

        The policy under those statistics then stands in for the one that acted.
        """
        (rollout, episodes, _), peers = collected, self._peers
        if ranks := not peers and self._ranks:
            rollout, episodes = ranks.gather_rollouts(rollout, episodes)
        if not ranks or ranks.leads:
            with ranks.sharing_errors() if ranks else nullcontext():
                with self._together():
                    self._screen_now(rollout, episodes)
                self.normalizer._prime(rollout.obs, rollout.valid, summing(peers))
        if ranks:
            self._broadcast(ranks, None)
        own = collected.rollout._replace(log_prob=None, distribution=None)
        return collected._replace(rollout=self._remembering(own) if self._model.memory else own)

    def _adapt_config(self, options: Mapping[str, Any]) -> None:
        config = self._config
        if (config.workers or 0) > config.n_envs:
            if "n_envs" in options:
                raise ValueError(f"workers={config.workers} is more than n_envs={config.n_envs}")
            self._options.take(config.replace(n_envs=config.workers))
        super()._adapt_config(options)

    def _begin_learning(self, last_step: int) -> None:
        self._source.require_environment()
        if not self._config.workers:
            self._source.environments(self._config)
        self._optimizers.begin_learning(last_step)

    def _learn_once(self) -> StatsT | None:
        self._optimizers.follow_schedules(self._steps)
        if self._overrides("collect") or self._overrides("update"):
            return self._iterate_publicly()
        # The same without a Rollout, whose tensors and checks would cost as much as an A2C update.
        rollout, episodes, _ = self._collect()
        stats: StatsT | None = self._update(rollout, episodes, True, True)
        return stats

    def _iterate_unseen(self, last_step: int) -> dict[str, Any] | None:
        size, began = self._config.rollout_steps * self._config.n_envs, time.perf_counter()
        if last_step - self._steps <= 2 * size or not (stretch := self._stretch()):
            return None
        returns, first = list[float](), self._iteration
        steady = not (self._optimizers.vary or self._config.schedules) and stretch.needs_no_python
        holds = partial(self._holds, stretch, self._engines.for_training(), self._options.count)
        while (left := (last_step - 1 - self._steps) // size) > 0:
            self._optimizers.follow_schedules(self._steps)
            if (took := time.perf_counter() - began) > _STRETCH_SECONDS or not holds():
                break
            try:
                if steady and self._iteration > first:  # which has changed nothing that is read
                    pace = (self._iteration - first) / took
                    try:
                        declined = stretch.run(min(left, math.ceil(pace * _STRETCH_SECONDS)))
                    finally:  # the iterations before an error or a Ctrl-C count too
                        returns += self._book_episodes(*stretch.take_episodes())
                else:
                    declined = collected = stretch.collect()
                    self._engines.after_rollout(self._routines.acting)
                    self._optimizers.follow_rates(self._steps)
                    if holds() and stretch.update(collected):
                        declined = None
                        returns += self._book_episodes(*collected.episodes[:2])
            finally:
                self._reward_scale, iteration = stretch.learned()
                self._steps += (iteration - self._iteration) * size
                self._iteration = iteration
            if declined:
                self._progress = declined.progress
                self._update(declined.rollout, declined.episodes, True, True)
                break
        mean = sum(returns) / len(returns) if returns else math.nan
        return {"steps": self._steps, "episodes": len(returns), "episode_return": mean}

    def _book_episodes(self, returns: list[float], lengths: list[int]) -> list[float]:
        """Notes the open episodes and those that a stretch has ended, and passes on `returns`."""
        self._progress = self._source.collector.progress
        self._source.longest_episode = max([self._source.longest_episode, *lengths])
        return returns

    def _stretch(self) -> Stretch | None:
        """Binds the next iterations to the core, if none of them needs the agent's Python."""
        collector, engine = self._source.collector, self._engines.for_training()
        own_loop = self._overrides("collect") or self._overrides("update")
        if own_loop or not (isinstance(engine, NativeEngine) and isinstance(collector, Collector)):
            return None
        size, learned = self._config.rollout_steps * self._config.n_envs, self._reward_scale
        with suppress(NeedsPythonError):
            descents = rehearsed(self.improve, self.conclude, size)
            counts = learned, self._seed, self._iteration
            return Stretch(engine, self._routines, collector, self._streams, descents, counts)
        return None

    def _holds(self, stretch: Stretch, engine: Engine, changes: int) -> bool:
        same = self._engines.for_training() is engine and self._options.count == changes
        return same and stretch.holds() and not self._source.collector.fresh

    def _iterate_publicly(self) -> StatsT | None:
        """One iteration through `collect` and `update`, for a subclass that overrides either."""
        rollout = self.collect()
        return self.update(rollout) if self._ranks or rollout.valid.any() else None

    def _overrides(self, name: str) -> bool:
        return getattr(getattr(self, name), "__func__", None) is not getattr(OnPolicyAgent, name)
