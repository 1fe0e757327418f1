"""The loop that on-policy algorithms share: collect a rollout, update on it."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from fastrl.agent.acting import draw_noise
from fastrl.agent.actor_critic import ActorCritic, ConfigT
from fastrl.agent.iteration import Iteration
from fastrl.agent.on_policy_config import JointLossConfig
from fastrl.agent.pool import Begin, Pool
from fastrl.agent.reward_scale import RewardScale
from fastrl.agent.screening import screen_rollout
from fastrl.agent.sizes import check_memory
from fastrl.agent.stats import OnPolicyStats
from fastrl.engine.batch import Batch, Terms
from fastrl.engine.seam import Engine, Objective, Update
from fastrl.engine.torch_update import TorchUpdate, standardized
from fastrl.envs.collector import Collected, Collector, joined
from fastrl.envs.episodes import Episodes, follow
from fastrl.envs.rollout import Rollout
from fastrl.envs.transitions import Transitions, checked
from fastrl.nets.distributions import entropy
from fastrl.nets.weights import packed, unpack

StatsT = TypeVar("StatsT", bound=OnPolicyStats)

_WARM_UP_TRANSITIONS, _WARM_UP_STEPS = 256, 8
_UNSCALED = RewardScale()


class OnPolicyAgent(ActorCritic[ConfigT, StatsT]):
    """An algorithm adds `policy_loss`, its description `_objective`, and `_improve`."""

    _distributes = True

    @abstractmethod
    def policy_loss(self, distribution: Distribution, batch: Batch) -> Tensor:
        """The mean over the batch, given the current policy's distribution for it."""

    def value_loss(self, value: Tensor, batch: Batch) -> Tensor:
        """The mean over the batch, given the critic's [B] values for it."""
        return self._value_errors(value, batch.value_target).mean()

    def loss(self, batch: Batch) -> Tensor:
        """policy_loss − entropy_coef·entropy + value_coef·value_loss, as an autograd tensor."""
        terms, weights = self._terms(batch), self._objective()
        parts = [] if terms.policy_loss is None else [terms.policy_loss]
        if terms.entropy is not None and weights.entropy_coef:
            parts.append(-weights.entropy_coef * terms.entropy)
        if terms.value_loss is not None:
            parts.append(weights.value_coef * terms.value_loss)
        return sum(parts[1:], parts[0])

    def _terms(self, batch: Batch) -> Terms:
        distribution = policy_loss = mean_entropy = value_loss = None
        if batch._trains_policy:
            obs = batch.obs.clone() if self._model.given else batch.obs  # it may write to its input
            distribution = self.policy(obs, batch.action_mask)
            policy_loss = _scalar("policy_loss", self.policy_loss(distribution, batch))
            with nullcontext() if self._objective().entropy_coef else torch.no_grad():
                mean_entropy = entropy(distribution, batch.action, batch.old_log_prob).mean()
        if batch._trains_critic:
            value = self.critic(batch.obs.clone() if self._model.given else batch.obs).reshape(-1)
            value_loss = _scalar("value_loss", self.value_loss(value, batch))
        batch._terms = Terms(distribution, policy_loss, mean_entropy, value_loss)
        return batch._terms

    def _value_errors(self, value: Tensor, target: Tensor) -> Tensor:
        kind = self.config.value_loss
        if callable(kind):
            return kind(value, target)
        if kind == "huber":
            return nn.functional.huber_loss(value, target, reduction="none")
        return (value - target).square()

    def _objective(self) -> Objective:
        """The loss, for the native engine. An algorithm adds its own part."""
        return self._objective_with()

    def _objective_with(self, **own: Any) -> Objective:
        config = self._config
        if isinstance(config, JointLossConfig):
            own["entropy_coef"], own["value_coef"] = config.entropy_coef, config.value_coef
        return Objective(huber=config.value_loss == "huber", **own)

    @abstractmethod
    def _improve(self, iteration: Iteration) -> dict[str, Any]:
        """Updates the networks, and returns the algorithm's part of the stats."""

    def collect(self) -> Rollout:
        """`rollout_steps` steps of each environment, going on from the last call."""
        check_memory(self)
        data, episodes, progress = self._collect(self._engines.current())
        self._link.leave()
        return data.rollout(
            self._model.observations, self._device, _progress=progress, _episodes=episodes
        )

    def _new_collector(self) -> Collector | Pool:
        config, model = self._config, self._model
        if config.workers:
            self._link.require_environment()
            return Pool(self._link, self._engines, config)
        envs = self._link.environments(config)
        return Collector(envs, model.observations, model.actions, config.info_keys)

    def _collect(self, engine: Engine) -> Collected:
        config, model, streams = self._config, self._model, self._streams
        collector = self._link.collecting(self._new_collector, config.rollout_steps)

        def run(steps: int) -> Collected:
            begin = Begin(engine, draw_noise(model, streams.acting, steps, config.n_envs))
            seed = streams.env_seed() if collector.fresh else None
            collected: Collected = collector.collect(steps, config.gamma, begin, seed)
            return collected

        if collector.fresh and model.normalizer._wants_priming():
            first = run(max(math.ceil(_WARM_UP_TRANSITIONS / config.n_envs), _WARM_UP_STEPS))
            collector.restart()
            self._together(*first[:2], self._prime)
        return run(config.rollout_steps)

    def _prime(self, data: Transitions, _: Episodes) -> None:
        screen_rollout(data, self.normalizer, self._reward_scale.size)
        self.normalizer._absorb(data.obs, data.valid)

    def _together(
        self, data: Transitions, episodes: Episodes, work: Callable[[Transitions, Episodes], Any]
    ) -> Any:
        """Among ranks, the first works on everyone's rollouts, and the others take the outcome."""
        if (ranks := self._ranks) is None:
            return work(data, episodes)
        parts, modules = ranks.gather_rollouts(data, episodes), self._modules().values()

        def lead() -> Any:
            result = work(*joined(parts)[:2])
            return result, packed(modules), self._learned(), self._steps, self._iteration

        result, weights, learned, self._steps, self._iteration = ranks.from_leader(lead)
        if not ranks.leads:
            unpack(weights, modules)
            self._restore_learned(learned)
        return result

    def update(
        self, rollout: Rollout, *, update_policy: bool = True, update_critic: bool = True
    ) -> StatsT:
        """One update. If it fails or is interrupted, the agent stays as it was."""
        engine = self._engines.current()
        stats: StatsT = self._update(
            engine, *self._checked(rollout), bool(update_policy), bool(update_critic)
        )
        return stats

    def _update(
        self, engine: Engine, data: Transitions, episodes: Episodes, policy: bool, critic: bool
    ) -> Any:
        stats = self._together(data, episodes, partial(self._update_here, engine, policy, critic))
        self._progress = episodes.progress
        return stats and self._stats_type(**stats)

    def _update_here(
        self, engine: Engine, policy: bool, critic: bool, data: Transitions, episodes: Episodes
    ) -> dict[str, Any] | None:
        if not data.size:  # one step of a next-step VectorEnv may be nothing but resets
            return None
        screen_rollout(data, self.normalizer, self._reward_scale.size)
        scale = self._scale_after(data, episodes)
        lr = self._optimizers.follow_schedules(self._steps)
        update = engine.update(data)
        try:
            iteration = self._iteration_on(update, scale, policy, critic)
            own_stats = self._improve(iteration)
        except FloatingPointError as error:
            update.roll_back()
            raise FloatingPointError(f"{error}; the update was undone") from None
        except BaseException:
            update.roll_back()
            raise
        if critic:
            self._reward_scale = scale
        counted = self._count(data, episodes, absorb=policy)
        return {
            **counted,
            **own_stats,
            "explained_variance": iteration.explained_variance,
            "lr": lr,
        }

    def batch(self, rollout: Rollout) -> Batch:
        """The rollout's valid rows as a loss would see them. It changes nothing."""
        data, episodes = self._checked(rollout)
        update = TorchUpdate(self._model, data)
        targets = self._iteration_on(update, self._scale_after(data, episodes), True, True).targets
        advantage = targets.advantage
        if self.config.normalize_advantage == "batch":
            advantage = standardized(advantage)
        rows = torch.arange(data.size, device=self._device)
        return update.samples.batch(rows, targets, advantage, policy=True, critic=True)

    def _checked(self, rollout: Rollout) -> tuple[Transitions, Episodes]:
        data = checked(rollout, self._model.observations, self._model.actions)
        if data.size == 0 and not self._ranks:
            raise ValueError("the rollout has no valid transition")
        progress = self._progress if rollout._progress is None else rollout._progress
        if len(progress) != (envs := data.valid.shape[1]):
            progress = np.zeros((envs, 3))
        episodes = follow(data, self._config.gamma, progress)
        if (own := rollout._episodes) is not None:
            episodes = episodes._replace(returns=own.returns, lengths=own.lengths, info=own.info)
        return data, episodes

    def _iteration_on(
        self, update: Update, scale: RewardScale, policy: bool, critic: bool
    ) -> Iteration:
        random = self._streams.minibatches
        return Iteration(update, scale.divisor, self, self._config, random, policy, critic)

    def _scale_after(self, data: Transitions, episodes: Episodes) -> RewardScale:
        if not self._config.normalize_reward:
            return _UNSCALED
        return self._reward_scale.absorbing(episodes.discounted, data.valid)

    def _adapt_config(self, options: Mapping[str, Any]) -> None:
        config = self._config
        if (config.workers or 0) > config.n_envs:
            if "n_envs" in options:
                raise ValueError(f"workers={config.workers} is more than n_envs={config.n_envs}")
            self._config = config.replace(n_envs=config.workers)
        super()._adapt_config(options)

    def _begin_learning(self, last_step: int) -> None:
        self._link.require_environment()
        if not self._config.workers:
            self._link.environments(self._config)
        self._optimizers.begin_learning(last_step)

    def _iterate(self) -> StatsT | None:
        if self._overrides("collect") or self._overrides("update"):
            rollout = self.collect()
            return self.update(rollout) if self._ranks or rollout.valid.any() else None
        # The same without a Rollout, whose tensors and checks would cost as much as an A2C update.
        engine = self._engines.current()
        data, episodes, _ = self._collect(engine)
        stats: StatsT | None = self._update(engine, data, episodes, True, True)
        return stats

    def _overrides(self, name: str) -> bool:
        return getattr(getattr(self, name), "__func__", None) is not getattr(OnPolicyAgent, name)


def _scalar(name: str, loss: Any) -> Tensor:
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        found = list(loss.shape) if isinstance(loss, Tensor) else type(loss).__name__
        raise ValueError(f"{name} must return the mean over the batch as a tensor, got {found}")
    return loss.reshape(())
