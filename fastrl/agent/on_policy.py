"""The loop that on-policy algorithms share: collect a rollout, update on it."""

import math
import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from fastrl._extension import core
from fastrl.agent.acting import Actor, draw_noise
from fastrl.agent.actor_critic import ConfigT
from fastrl.agent.averaging_choice import averages
from fastrl.agent.batch import Batch
from fastrl.agent.device_acting import DeviceActor
from fastrl.agent.iteration import Iteration
from fastrl.agent.on_policy_losses import OnPolicyLosses
from fastrl.agent.own_modules import warn_of_untrained
from fastrl.agent.pool import Pool
from fastrl.agent.rehearsal import NeedsPythonError, rehearsed
from fastrl.agent.reward_scale import RewardScale
from fastrl.agent.routines import SAMPLES, Samples
from fastrl.agent.screening import screen_on_device, screen_rollout
from fastrl.agent.sequences import RecurrentIteration, remembering
from fastrl.agent.shared_iteration import SharedIteration
from fastrl.agent.stretch import Stretch
from fastrl.collect.checked_rollout import CheckedRollout, checked, with_memory, with_observed_mask
from fastrl.collect.collector import Collected, Collector
from fastrl.collect.device_collector import DeviceCollector, on_host
from fastrl.collect.episodes import Episodes, follow
from fastrl.collect.rollout import Rollout
from fastrl.collect.steppers import Reading
from fastrl.config.on_policy import JointLossConfig, OnPolicyConfig
from fastrl.engine.native_engine import NativeEngine
from fastrl.engine.reporting import REPORTS
from fastrl.engine.routine import Routine
from fastrl.engine.torch_engine import Engine
from fastrl.engine.torch_tables import Batches
from fastrl.nets.weights import packed, unpack
from fastrl.training.ranks import Ranks, summing
from fastrl.training.stats import OnPolicyStats

StatsT = TypeVar("StatsT", bound=OnPolicyStats)

_UNSCALED = RewardScale()
_STRETCH_SECONDS = 0.1  # and then an ordinary iteration, whose stats the progress bar shows


class OnPolicyAgent(OnPolicyLosses[ConfigT, StatsT]):
    """The base of on-policy algorithms. Each defines `policy_loss` and `improve`.

    Attributes:
        policy_has_optimizer: false where `improve` moves the policy's weights itself.
    """

    config_type: ClassVar[type[OnPolicyConfig]] = JointLossConfig
    stats_type: ClassVar[type[OnPolicyStats]] = OnPolicyStats
    _distributes = True
    _peers: Ranks | None = None  # the ranks, where they average their gradients

    def _build(self, networks: dict[str, Any], options: Mapping[str, Any]) -> None:
        super()._build(networks, options)
        # Once, since the other ranks' optimizers learn nothing while rollouts are gathered.
        stock = type(self).__module__.startswith("fastrl.") and not callable(
            self._config.value_loss
        )
        if self._ranks and averages(self._model, self._minibatch_rows()[0], stock):
            self._peers = self._ranks

    def unused_options(self) -> Iterator[tuple[str, str]]:
        yield from super().unused_options()
        if not self._ranks:
            yield "average_gradients", "this agent isn't distributed"

    def _minibatch_rows(self) -> tuple[int, int]:
        """The rows of all ranks in a gradient step of the critic, and in one of the policy."""
        config = self._config
        size = config.rollout_steps * config.n_envs * (self._ranks.count if self._ranks else 1)
        if parts := getattr(config, "minibatches", None):
            return -(-size // parts), -(-size // parts)
        prefixes = ("", "") if self.policy_has_optimizer else ("critic_", "policy_")
        critic, policy = (getattr(config, f"{x}batch_size", None) or size for x in prefixes)
        return min(critic, size), min(policy, size)

    def _training_routines(self) -> Iterator[tuple[Routine, int]]:
        config, routines, shares = self._config, self._routines, self._peers and self._peers.count
        gathered = self._ranks.count if self._ranks and not shares else 1
        size = config.rollout_steps * config.n_envs * gathered
        if self.policy.head is None:
            routines.make_room_for_old_policy()
        yield routines.acting, config.n_envs
        yield routines.values, size
        if not routines.packs(size) or self.normalizer._wants_priming():
            yield routines.old_policy, size
        if self._model.memory:
            yield routines.remembering, config.n_envs
        critic_rows, policy_rows = (-(-x // (shares or 1)) for x in self._minibatch_rows())
        if self.policy_has_optimizer:
            watches_kl = bool(getattr(config, "stop_kl", None)) or config._adapts_rates
            descent = routines.descent(True, True, watches_kl)
            yield routines.divergence, size
        else:
            descent = routines.descent(False, True)
            yield routines.measure, size
            if routines.trained(True, False):
                yield from ((routines.gradient, policy_rows), (routines.fisher, policy_rows))
        yield descent.without_steps if shares else descent, critic_rows

    @abstractmethod
    def improve(self, iteration: Iteration) -> Mapping[str, Any] | None:
        """Updates the networks on one rollout, and may return numbers for the stats.

        A number goes to the stats' field of its name, or else to `reported`.
        """

    def conclude(self, iteration: Iteration, numbers: Mapping[str, Any]) -> Mapping[str, Any]:
        """Is called after `improve` with the stats' numbers, and returns any more of them.

        These are Python's own on every engine, so it is the place for choices that rest on them.
        """
        return {}

    def collect(self) -> Rollout:
        """`rollout_steps` steps of each environment, going on from the last call."""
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

    def _screen(self, engine: Engine, rollout: CheckedRollout, episodes: Any) -> None:
        if not rollout.size:
            raise ValueError("average_gradients needs a transition from each rank in each rollout")
        if rollout.on_device:
            screen_on_device(engine, rollout, episodes, self._reward_scale.size)
        else:
            screen_rollout(rollout, self.normalizer, self._reward_scale.size)

    def _screen_now(self, rollout: CheckedRollout, episodes: Any) -> None:
        self._screen(engine := self._engines.for_training(), rollout, episodes)
        engine.read()

    def _together(self) -> AbstractContextManager[None]:
        return self._peers.failing_together() if self._peers else nullcontext()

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

    def _remembering(self, rollout: CheckedRollout, lengths: Any = None) -> CheckedRollout:
        """The rollout with the states of the present networks, from its own first ones.

        Without any, it goes on from the last update's, in episodes of these `lengths` so far.
        """
        if rollout.state is not None and rollout.start is not None:
            first, starting = rollout.state[0], rollout.start[0]
        elif len(self._open_state) == len(lengths):
            first, starting = self._open_state, lengths == 0
        else:
            first = np.zeros((len(lengths), self._model.memory.size), np.float32)
            starting = np.ones(len(lengths), np.bool_)
        return remembering(self._engines.for_training(), self._routines, rollout, first, starting)

    def _log_prob_now(self, rollout: CheckedRollout) -> NDArray[np.float32]:
        log_prob = np.zeros(rollout.valid.shape, np.float32)
        if rollout.size:
            iteration = self._iteration_on(
                self._engines.for_training(), rollout, _UNSCALED, True, True
            )
            log_prob[rollout.valid] = torch.as_tensor(iteration._samples.old_log_prob).numpy(
                force=True
            )
        return log_prob

    def _broadcast(self, ranks: Ranks, stats: dict[str, Any] | None) -> dict[str, Any] | None:
        """Gives every rank what the leader has learned, and returns the leader's stats."""
        modules = self._modules().values()
        with ranks.sharing_errors():
            learned: Any = (packed(modules), self._learned()) if ranks.leads else (None, None)
        message = ranks.broadcast((stats, learned, self._steps, self._iteration))
        stats, (weights, numbers), self._steps, self._iteration = message
        if not ranks.leads:
            unpack(weights, modules)
            self._restore_learned(numbers)
        return stats

    def update(
        self, rollout: Rollout, *, update_policy: bool = True, update_critic: bool = True
    ) -> StatsT:
        """One update. If it fails or is interrupted, the agent stays as it was."""
        token = REPORTS.set(self._reported)
        try:
            self._optimizers.follow_schedules(self._steps)
            stats: StatsT = self._update(
                *self._checked(rollout), bool(update_policy), bool(update_critic)
            )
        finally:
            REPORTS.reset(token)
        return stats

    def _update(self, rollout: CheckedRollout, episodes: Any, policy: bool, critic: bool) -> Any:
        """Ranks update together, or else gather their rollouts for the leader to update on."""
        progress, state, stats = episodes.progress, rollout.state, None
        if ranks := not self._peers and self._ranks:
            rollout, episodes = ranks.gather_rollouts(rollout, episodes)
        if not ranks or ranks.leads:
            with ranks.sharing_errors() if ranks else nullcontext():
                stats = self._update_here(rollout, episodes, policy, critic)
        if ranks:
            stats = self._broadcast(ranks, stats)
        elif self._peers:  # so that roundings can't drive them apart
            self._peers.follow_leader(self._model.parameters())
        self._progress = self._progress if rollout.on_device else progress
        if state is not None:
            self._open_state = state[-1].copy()
        return stats and self._stats(stats)

    def _update_here(
        self, rollout: CheckedRollout, episodes: Any, policy: bool, critic: bool
    ) -> dict[str, Any] | None:
        peers = self._peers
        if not rollout.size and not peers:  # a step of a next-step VectorEnv may be only resets
            return None
        lr = self._optimizers.follow_rates(self._steps)
        self._expect_info(rollout)
        with self._optimizers.undoing_rates(), self._all_or_nothing() as engine:
            with self._together():
                self._screen(engine, rollout, episodes)
            scale = self._scale_after(rollout, episodes, peers)
            iteration = self._iteration_on(engine, rollout, scale, policy, critic, peers)
            own = dict(self.improve(iteration) or {})
            own["kl"] = own["kl"] if "kl" in own else iteration.kl()
            unread = iteration._variances, scale._asdict(), self._totals(rollout, episodes)
            with self._together():
                numbers, variances, scaled, totals = engine.read(iteration._means() | own, *unread)
            spread = variances["target"]
            numbers["explained_variance"] = 1 - variances["advantage"] / spread if spread else 0.0
            numbers |= self.conclude(iteration, numbers)
        if self._model.audit.open and self._model.audit.reached and policy and critic:
            model, loss = self._model, "the loss" if self.policy_has_optimizer else "value_loss"
            warn_of_untrained(self, model, model.networks, dict(model.extras.items()), loss)
        if critic:
            self._reward_scale = RewardScale(**scaled)
        return {**self._count(rollout, totals, policy, peers), **numbers, "lr": lr}

    def batch(self, rollout: Rollout) -> Batch:
        """The rollout's valid rows as a loss would see them. It changes nothing."""
        return self._batch(*self._checked(rollout))

    def _batch(self, rollout: CheckedRollout, episodes: Episodes) -> Batch:
        self._model.set_eval_mode()
        scale, routines = self._scale_after(rollout, episodes), self._routines
        self._expect_info(rollout)
        rows = self._iteration_on(
            self._engines.torch, rollout, scale, True, True
        )._in_rollout_order()
        inputs = [x() if callable(x) else x for x in Batches(self._model, rows).whole()]
        weights = (
            {}
            if Samples(*inputs[:SAMPLES]).old_parameters is not None
            else routines.policy_weights()
        )
        return routines.batch(inputs, {name: x.clone() for name, x in weights.items()})

    def _expect_info(self, rollout: CheckedRollout) -> None:
        if rollout.info or self._routines.info_shapes:
            info = rollout.info or {}
            for key in sorted(set(self._config.step_info_keys) - info.keys()):
                raise ValueError(f"the rollout's info has no {key!r}, which step_info_keys names")
            self._routines.expect_info({key: table.shape[2:] for key, table in info.items()})

    def _checked(self, given: Rollout) -> tuple[CheckedRollout, Episodes]:
        rollout = checked(given, self._model.observations, self._model.actions)
        if rollout.action_mask is None and (observed := self._observed_mask):
            rollout = with_observed_mask(rollout, observed, self._model.observations)
        if rollout.size == 0 and not self._ranks:
            raise ValueError("the rollout has no valid transition")
        progress = self._progress if given._progress is None else given._progress
        if len(progress) != (envs := rollout.valid.shape[1]):
            progress = np.zeros((envs, 3))
        if size := self._model.memory.size:
            rollout = with_memory(rollout, given._memory, size)
            if rollout.state is None or rollout.log_prob is None:
                rollout = self._remembering(rollout, progress[:, 1])
        episodes = follow(rollout, self._config.gamma, progress)
        if (own := given._episodes) is not None:
            episodes = episodes._replace(returns=own.returns, lengths=own.lengths, info=own.info)
        return rollout, episodes

    def _iteration_on(
        self,
        engine: Engine,
        rollout: CheckedRollout,
        scale: RewardScale,
        policy: bool,
        critic: bool,
        peers: Ranks | None = None,
    ) -> Iteration:
        random, key = self._streams.minibatches, core.subkey(self._seed, self._iteration)
        kind: Any = RecurrentIteration if self._model.memory else Iteration
        kind = partial(SharedIteration, peers) if peers else kind
        iteration: Iteration = kind(
            engine, rollout, self._routines, scale.divisor, random, key, policy, critic
        )
        return iteration

    def _scale_after(
        self, rollout: CheckedRollout, episodes: Any, peers: Ranks | None = None
    ) -> RewardScale:
        if not self._config.normalize_reward:
            return _UNSCALED
        return self._reward_scale.absorbing(episodes.discounted, rollout.valid, summing(peers))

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
        collector, returns, first = self._source.collector, list[float](), self._iteration
        steady = not (self._optimizers.vary or self._config.schedules) and stretch.needs_no_python
        holds = partial(self._holds, stretch, self._engines.for_training(), self._options.count)
        while (left := (last_step - 1 - self._steps) // size) > 0:
            self._optimizers.follow_schedules(self._steps)
            if (took := time.perf_counter() - began) > _STRETCH_SECONDS or not holds():
                break
            try:
                if steady and self._iteration > first:  # which has changed nothing that is read
                    pace = (self._iteration - first) / took
                    declined = stretch.run(min(left, math.ceil(pace * _STRETCH_SECONDS)))
                    ended, lengths = stretch.take_episodes()
                else:
                    declined = collected = stretch.collect()
                    self._engines.after_rollout(self._routines.acting)
                    self._optimizers.follow_rates(self._steps)
                    if holds() and stretch.update(collected):
                        declined = None
                    ended, lengths = collected.episodes[:2]
            finally:
                self._reward_scale, iteration = stretch.learned()
                self._steps += (iteration - self._iteration) * size
                self._iteration, self._progress = iteration, collector.progress
            returns += ended
            self._source.longest_episode = max([self._source.longest_episode, *lengths])
            if declined:
                self._update(declined.rollout, declined.episodes, True, True)
                break
        mean = sum(returns) / len(returns) if returns else math.nan
        return {"steps": self._steps, "episodes": len(returns), "episode_return": mean}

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
