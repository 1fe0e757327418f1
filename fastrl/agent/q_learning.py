"""What algorithms that learn Q values share."""

import functools
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor

from fastrl.engine.method import Method, Minibatch


class DiscreteQ(Method):
    """A Method whose network `critic`, which has a target, values each discrete action."""

    acts_by_critic = True
    action_spaces = (spaces.Discrete,)

    def q(self, obs: Tensor, action: Tensor) -> Tensor:
        return self.lowest_q(self.networks, obs, action)

    def lowest_q(self, networks: Any, obs: Tensor, action: Tensor) -> Tensor:
        """Returns the one critic's [B] values. `networks` is `self.networks` or `self.targets`."""
        return torch.flatten(networks["critic"](obs).gather(-1, action))

    @torch.no_grad()
    def td_target(self, batch: Minibatch) -> Tensor:
        """Returns double Q-learning's target: `act` picks the next action, the target rates it."""
        action = self.act(batch.next_obs, False, batch.next_action_mask)
        q = self.lowest_q(self.targets, batch.next_obs, action)
        target: Tensor = self.config.reward_scale * batch.reward + batch.discount * q
        return target

    def update_critics(self, batch: Minibatch) -> None:
        """Takes one step of the critic on its squared error from `td_target`."""
        target, q = self.td_target(batch), self.q(batch.obs, batch.action)
        loss = batch.weight * (q - target).square()
        self.report(critic_loss=loss, mean_q=q)
        self.prioritize(q - target)
        self.descend(loss, "critic")


class ContinuousQ(Method):
    """A Method with the networks of `NetworkBuilder.critics`: critic1, critic2 and so on."""

    action_spaces = (spaces.Box,)

    def critic_names(self) -> list[str]:
        """Returns the names of the critics, for `descend`."""
        return [name for name in self.networks if name.removeprefix("critic").isdigit()]

    def q(self, obs: Tensor, action: Tensor) -> Tensor:
        return torch.flatten(self.networks["critic1"](obs, action))

    def each_q(self, networks: Any, obs: Tensor, action: Tensor) -> list[Tensor]:
        """Returns each critic's [B] values. `networks` is `self.networks` or `self.targets`."""
        return [networks[name](obs, action).flatten() for name in self.critic_names()]

    def lowest_q(self, networks: Any, obs: Tensor, action: Tensor) -> Tensor:
        """Returns the [B] lowest values of all critics in `self.networks` or `self.targets`."""
        return functools.reduce(torch.minimum, self.each_q(networks, obs, action))

    def update_critics(self, batch: Minibatch) -> None:
        """Takes one step of all critics on their squared errors from `td_target`."""
        target, each = self.td_target(batch), self.each_q(self.networks, batch.obs, batch.action)
        errors = torch.stack(each, -1) - target[:, None]
        loss = batch.weight * errors.square().sum(-1)
        self.report(critic_loss=loss / len(each), mean_q=each[0])
        self.prioritize(errors.abs().mean(-1))
        self.descend(loss, *self.critic_names())
