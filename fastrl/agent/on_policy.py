"""The loop that on-policy algorithms share: collect a rollout, update on it."""

import math
from abc import abstractmethod
from contextlib import nullcontext
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from fastrl._extension import core
from fastrl.agent.acting import noise_from
from fastrl.agent.actor_critic import ActorCritic, ConfigT
from fastrl.agent.iteration import Iteration
from fastrl.agent.reward_scale import RewardScale
from fastrl.agent.stats import Stats
from fastrl.engine.batch import Batch, Terms
from fastrl.engine.seam import Objective, Update
from fastrl.engine.torch_update import TorchUpdate, standardized
from fastrl.envs.collector import Collector
from fastrl.envs.rollout import Rollout
from fastrl.envs.transitions import Transitions, checked
from fastrl.nets.distributions import entropy

StatsT = TypeVar("StatsT", bound=Stats)

_WARM_UP_TRANSITIONS, _WARM_UP_STEPS = 256, 8


class OnPolicyAgent(ActorCritic[ConfigT, StatsT]):
    """An algorithm adds `policy_loss`, its description `_objective`, and `_improve`."""

    _stats_type: ClassVar[type[Stats]]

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

    @abstractmethod
    def _objective(self) -> Objective: ...

    @abstractmethod
    def _improve(self, iteration: Iteration) -> dict[str, Any]:
        """Updates the networks, and returns the algorithm's part of the stats."""

    def collect(self) -> Rollout:
        """`rollout_steps` steps of each environment, going on from the last call."""
        config, model = self.config, self._model
        envs = self._link.environments(config)
        if self._collector is None or self._collector.envs is not envs:
            seeds = self._streams.env_seed
            self._collector = Collector(envs, model.observations, model.actions, seeds)
        engine, noise = self._engines.current(), noise_from(model, self._streams.acting)

        def run(collector: Collector, steps: int) -> Rollout:
            return collector.collect(steps, config.gamma, lambda *x: engine.act(*x, noise))  # type: ignore[call-arg]

        if model.normalizer._wants_priming():
            steps = max(math.ceil(_WARM_UP_TRANSITIONS / len(envs)), _WARM_UP_STEPS)
            warm_up = checked(run(self._collector, steps), model.observations, model.actions)
            model.normalizer._absorb(warm_up.obs, warm_up.valid)
            self._collector.restart()
        rollout = run(self._collector, config.rollout_steps)
        return rollout if self._device.type == "cpu" else rollout.to(self._device)

    def update(
        self, rollout: Rollout, *, update_policy: bool = True, update_critic: bool = True
    ) -> StatsT:
        """One update. If it fails or is interrupted, the agent stays as it was."""
        host = self._checked(rollout)
        data = host.to(self._device)
        progress, scale, returns, lengths = self._follow_episodes(rollout, host)
        lr = self._optimizers.follow_schedules(self._steps)
        update = self._engines.current().update(data)
        try:
            iteration = self._iteration_on(update, data, scale, update_policy, update_critic)
            own_stats = self._improve(iteration)
        except FloatingPointError as error:
            update.roll_back()
            raise FloatingPointError(f"{error}; the update was undone") from None
        except BaseException:
            update.roll_back()
            raise
        self._progress = progress
        if update_critic:
            self._reward_scale = scale
        if update_policy:  # only now: the update must see the normaliser that acting saw
            self._model.normalizer._absorb(host.obs, host.valid)
        self._steps += data.size
        self._iteration += 1
        return self._stats_type(  # type: ignore[return-value]
            steps=self._steps,
            iteration=self._iteration,
            episodes=len(returns),
            episode_return=sum(returns) / len(returns) if returns else math.nan,
            episode_length=sum(lengths) / len(lengths) if lengths else math.nan,
            explained_variance=iteration.explained_variance,
            lr=lr,
            **own_stats,
        )

    def batch(self, rollout: Rollout) -> Batch:
        """The rollout's valid rows as a loss would see them. It changes nothing."""
        host = self._checked(rollout)
        data = host.to(self._device)
        update, scale = TorchUpdate(self._model, data), self._follow_episodes(rollout, host)[1]
        targets = self._iteration_on(update, data, scale, True, True).targets
        advantage = targets.advantage
        if self.config.normalize_advantage == "batch":
            advantage = standardized(advantage)
        rows = torch.arange(data.size, device=self._device)
        return update.samples.batch(rows, targets, advantage, policy=True, critic=True)

    def _checked(self, rollout: Rollout) -> Transitions:
        host = checked(rollout, self._model.observations, self._model.actions)
        if host.size == 0:
            raise ValueError("the rollout has no valid transition")
        return host

    def _iteration_on(
        self, update: Update, data: Transitions, scale: RewardScale, policy: bool, critic: bool
    ) -> Iteration:
        return Iteration(
            update,
            data,
            scale.divisor,
            self,
            self.config,
            self._streams.minibatches,
            update_policy=bool(policy),
            update_critic=bool(critic),
        )

    def _follow_episodes(
        self, rollout: Rollout, host: Transitions
    ) -> tuple[Any, RewardScale, list[float], list[int]]:
        """The episodes left open, the new reward scale, and the episodes that ended."""
        shape = host.reward.shape
        progress = self._progress if rollout._progress is None else rollout._progress
        progress = progress.copy() if len(progress) == shape[1] else np.zeros((shape[1], 3))
        discounted = np.empty(shape) if self.config.normalize_reward else None
        outcomes = (host.reward, host.terminated, host.truncated, host.valid)
        ended = core.follow_episodes(*outcomes, self.config.gamma, progress, discounted)
        scale = RewardScale()
        if discounted is not None:
            scale = self._reward_scale.absorbing(discounted, host.valid)
        return progress, scale, *ended

    def _begin_learning(self, last_step: int) -> None:
        self._link.environments(self.config)
        self._optimizers.begin_learning(last_step)

    def _iterate(self) -> StatsT | None:
        rollout = self.collect()
        # One step of a next-step VectorEnv may be nothing but resets.
        if len(rollout.valid) == 1 and not rollout.valid.any():
            return None
        return self.update(rollout)


def _scalar(name: str, loss: Any) -> Tensor:
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        found = list(loss.shape) if isinstance(loss, Tensor) else type(loss).__name__
        raise ValueError(f"{name} must return the mean over the batch as a tensor, got {found}")
    return loss.reshape(())
