"""The revisited behaviour-regularised actor-critic (arXiv:2305.09836)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from gymnasium import spaces
from torch import Tensor

from fastrl.authoring import (
    NOT_NEGATIVE,
    ContinuousQ,
    DeterministicConfig,
    Minibatch,
    NetworkBuilder,
    OfflineAgent,
    OfflineConfig,
    OfflineQStats,
    QConfig,
    bounded,
    jittered,
    option,
)


@dataclass(frozen=True, kw_only=True)
class ReBRACConfig(DeterministicConfig, OfflineConfig, QConfig):
    """The options of `ReBRAC`."""

    search_space: ClassVar[Mapping[str, Any]] = {
        "policy_penalty": {"low": 5e-4, "high": 0.5, "log": True},
        "critic_penalty": [0.0, 0.001, 0.01, 0.1],
    }

    hidden: tuple[int, ...] = (256, 256, 256)
    critic_layer_norm: bool | None = True
    batch_size: int = 1024

    policy_penalty: float = option(
        0.01,
        NOT_NEGATIVE,
        "The distance to the logged action has this weight in the policy's loss.",
    )
    critic_penalty: float = option(
        0.01,
        NOT_NEGATIVE,
        "The distance to the logged next action has this weight in the critics' target.",
    )


@dataclass(frozen=True, kw_only=True)
class ReBRACStats(OfflineQStats):
    """The metrics of one iteration of `ReBRAC`.

    Attributes:
        cloning_loss: The mean squared distance to the logged action, with both scaled to ±1.
    """

    cloning_loss: float


class _Method(ContinuousQ):
    deciding_network, reads_next_action = "policy", True

    def __init__(self, builder: NetworkBuilder) -> None:
        builder.require(spaces.Box)
        config, policy = builder.config, builder.network("policy", builder.size)
        networks = {"policy": policy, **builder.critics(config.n_critics)}
        super().__init__(config, networks, followed=networks)

    def update(self, batch: Minibatch) -> None:
        config = self.config
        self.update_critics(batch)
        if self.every(config.policy_delay):
            self.descend(self.policy_loss(batch, self.act(batch.obs)), "policy")
            self.follow(config.tau)

    def policy_loss(self, batch: Minibatch, action: Tensor) -> Tensor:
        q = self.lowest_q(self.networks, batch.obs, action)
        squares = (action - batch.action).square()
        loss = self.config.policy_penalty * squares.sum(-1) - q / (q.detach().abs().mean() + 1e-8)
        self.report(policy_loss=loss, cloning_loss=squares.mean(-1))
        return loss

    @torch.no_grad()
    def td_target(self, batch: Minibatch) -> Tensor:
        """Returns the target, whose penalty is left out where no next action is logged."""
        config = self.config
        assert batch.next_action is not None
        assert batch.has_next_action is not None
        action = bounded(self.targets["policy"](batch.next_obs), config.action_bound)
        action = jittered(action, config.target_std, config.target_noise_clip)
        distance = batch.has_next_action * (action - batch.next_action).square().sum(-1)
        q = self.lowest_q(self.targets, batch.next_obs, action) - config.critic_penalty * distance
        return config.reward_scale * batch.reward + batch.discount * q

    def act(self, obs: Tensor, explore: bool = False, allowed: Tensor | None = None) -> Tensor:
        action = bounded(self.networks["policy"](obs), self.config.action_bound)
        return jittered(action, self.config.exploration_std) if explore else action


class ReBRAC(OfflineAgent[ReBRACConfig, ReBRACStats]):
    """TD3+BC with deeper, normalised critics, whose target also stays near the logged actions.

    `policy=` gives actions before tanh, and each of `critics=` takes (obs, action). Both see
    normalised observations, and actions scaled to ±1.
    """

    config_type, stats_type = ReBRACConfig, ReBRACStats
    method_type, network_names = _Method, ("policy", "critics")
