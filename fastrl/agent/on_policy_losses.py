"""The loss of an on-policy algorithm, in the parts that a subclass overrides."""

from abc import abstractmethod
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from fastrl.agent.actor_critic import ActorCritic, ConfigT
from fastrl.agent.batch import Batch, Terms
from fastrl.agent.parts import StatsT
from fastrl.config.on_policy import JointLossConfig
from fastrl.nets.distributions import entropy
from fastrl.nets.memory import copied, for_one_pass


class OnPolicyLosses(ActorCritic[ConfigT, StatsT]):
    @abstractmethod
    def policy_loss(self, distribution: Distribution, batch: Batch) -> Tensor:
        """Returns the batch's mean policy loss, given the current policy's distribution for it."""

    def value_loss(self, value: Tensor, batch: Batch) -> Tensor:
        """Returns the batch's mean value loss, given the critic's [B] values for it."""
        return self.value_errors(value, batch.value_target).mean()

    def loss(self, batch: Batch) -> Tensor:
        """Returns policy_loss − entropy_coef·entropy + value_coef·value_loss, with a gradient."""
        terms, (entropy_coef, value_coef) = self._terms(batch), self._coefficients()
        parts = [] if terms.policy_loss is None else [terms.policy_loss]
        if terms.entropy is not None and entropy_coef:
            parts.append(-entropy_coef * terms.entropy)
        if terms.value_loss is not None:
            parts.append(value_coef * terms.value_loss)
        return sum(parts[1:], parts[0])

    def _terms(self, batch: Batch) -> Terms:
        distribution = policy_loss = mean_entropy = value_loss = None
        obs = for_one_pass(batch.obs)
        if batch._trains_policy:
            distribution = self.policy(self._spare(obs), batch.action_mask)
            policy_loss = _scalar("policy_loss", self.policy_loss(distribution, batch))
            with nullcontext() if self._coefficients()[0] else torch.no_grad():
                mean_entropy = entropy(distribution, batch.action, batch.old_log_prob).mean()
        if batch._trains_critic:
            value = self.critic(self._spare(obs)).reshape(-1)
            value_loss = _scalar("value_loss", self.value_loss(value, batch))
        batch._terms = Terms(distribution, policy_loss, mean_entropy, value_loss)
        return batch._terms

    def _spare(self, obs: Any) -> Any:
        """Returns a copy of the observations for a user's network, which may write to them."""
        return copied(obs) if self._model.given else obs

    def value_errors(self, value: Tensor, target: Tensor) -> Tensor:
        """Returns the [B] errors of values from their targets, by the option `value_loss`."""
        kind = self.config.value_loss
        if callable(kind):
            return kind(value, target)
        if kind == "huber":
            return nn.functional.huber_loss(value, target, reduction="none")
        return (value - target).square()

    def _coefficients(self) -> tuple[float, float]:
        """The weights of the entropy and of the value loss."""
        config = self._config
        joint = isinstance(config, JointLossConfig)
        return (config.entropy_coef, config.value_coef) if joint else (0.0, 1.0)  # type: ignore[attr-defined]

    def _measured_loss(self, batch: Batch) -> dict[str, Tensor]:
        loss = self.loss(batch)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise ValueError("loss(batch) must return one number, as a tensor")
        detached = torch.is_grad_enabled() and not loss.requires_grad
        if detached and self._routines.trained(batch._trains_policy, batch._trains_critic):
            raise ValueError("the loss has no gradient: is a part of it detached?")
        with torch.no_grad():
            terms = batch._terms or self._terms(batch)
            means = {name: x for name, x in terms._asdict().items() if isinstance(x, Tensor)}
            others = (
                {} if terms.distribution is None else self.measure_policy(terms.distribution, batch)
            )
        return {"loss": loss.reshape(()), **means, **others}

    def measure_policy(self, distribution: Distribution, batch: Batch) -> dict[str, Tensor]:
        """Returns values for the stats, which are taken on each minibatch whatever the loss is."""
        return {}


def _scalar(name: str, loss: Any) -> Tensor:
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        found = list(loss.shape) if isinstance(loss, Tensor) else type(loss).__name__
        raise ValueError(f"{name} must return the mean over the batch as a tensor, got {found}")
    return loss.reshape(())
