"""An on-policy update on one rollout, alone or among ranks."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from fastrl._extension import core
from fastrl.agent.actor_critic import ConfigT
from fastrl.agent.averaging_choice import averages
from fastrl.agent.batch import Batch
from fastrl.agent.iteration import Iteration
from fastrl.agent.on_policy_losses import OnPolicyLosses
from fastrl.agent.own_modules import warn_of_untrained
from fastrl.agent.reward_scale import RewardScale
from fastrl.agent.routines import SAMPLES, Samples
from fastrl.agent.screening import screen_on_device, screen_rollout
from fastrl.agent.sequences import RecurrentIteration, remembering
from fastrl.agent.shared_iteration import SharedIteration
from fastrl.collect.checked_rollout import CheckedRollout, checked, with_memory, with_observed_mask
from fastrl.collect.episodes import Episodes, follow
from fastrl.collect.rollout import Rollout
from fastrl.engine.reporting import REPORTS
from fastrl.engine.routine import Routine
from fastrl.engine.torch_engine import Engine
from fastrl.engine.torch_tables import Batches
from fastrl.nets.weights import packed, unpack
from fastrl.training.ranks import Ranks, summing
from fastrl.training.stats import OnPolicyStats

StatsT = TypeVar("StatsT", bound=OnPolicyStats)

_UNSCALED = RewardScale()


class OnPolicyUpdate(OnPolicyLosses[ConfigT, StatsT]):
    """The methods of an on-policy agent that learn from a rollout, wherever that comes from."""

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
        """Lets an algorithm see the stats' numbers after `improve`, and return more of them.

        The numbers are plain floats on every engine, so choices that rest on them belong here.
        """
        return {}

    def update(
        self, rollout: Rollout, *, update_policy: bool = True, update_critic: bool = True
    ) -> StatsT:
        """Learns from one rollout, and returns the stats.

        If it fails or is interrupted, the agent stays as it was.

        Args:
            rollout: Tables of shape [steps, envs, ...], from `collect` or from your own loop.
            update_policy: False leaves the policy and the observation normaliser as they are.
            update_critic: False leaves the critic and the scale of the rewards as they are.
        """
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
        """Updates on a rollout: on all ranks together, or else on the leader for them all."""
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
        """Returns the rollout's valid rows as a loss would see them, and changes nothing."""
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

    def _screen(self, engine: Engine, rollout: CheckedRollout, episodes: Any) -> None:
        if not rollout.size:
            raise ValueError("average_gradients needs a transition from each rank in each rollout")
        if rollout.on_device:
            screen_on_device(engine, rollout, episodes, self._reward_scale.size)
        else:
            screen_rollout(rollout, self.normalizer, self._reward_scale.size)

    def _together(self) -> AbstractContextManager[None]:
        return self._peers.failing_together() if self._peers else nullcontext()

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
