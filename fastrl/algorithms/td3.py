"""Twin delayed deterministic policy gradient (arXiv:1802.09477)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from gymnasium import spaces
from torch import Tensor

from fastrl.authoring import (
    ContinuousQ,
    DeterministicConfig,
    Minibatch,
    NetworkBuilder,
    OffPolicyAgent,
    OffPolicyConfig,
    OffPolicyStats,
    bounded,
    jittered,
)


@dataclass(frozen=True, kw_only=True)
class TD3Config(DeterministicConfig, OffPolicyConfig):
    """The options of `TD3`."""

    search_space: ClassVar[Mapping[str, Any]] = {
        "exploration_std": {"low": 0.05, "high": 0.5, "log": True},
    }


@dataclass(frozen=True, kw_only=True)
class TD3Stats(OffPolicyStats):
    """The metrics of one iteration of `TD3`.

    Attributes:
        policy_loss: The negative of the first critic's mean Q value for the policy's actions.
    """

    policy_loss: float


class _Method(ContinuousQ):
    deciding_network = "policy"

    def __init__(self, builder: NetworkBuilder) -> None:
        builder.require(spaces.Box)
        policy = builder.network("policy", builder.size)
        networks = {"policy": policy, **builder.critics(builder.config.n_critics)}
        super().__init__(builder.config, networks, followed=networks)

    def update(self, batch: Minibatch) -> None:
        self.update_critics(batch)
        if self.every(self.config.policy_delay):
            policy_loss = self.policy_loss(batch, self.act(batch.obs))
            self.report(policy_loss=policy_loss)
            self.descend(policy_loss, "policy")
            self.follow(self.config.tau)

    def policy_loss(self, batch: Minibatch, action: Tensor) -> Tensor:
        return -self.q(batch.obs, action)

    @torch.no_grad()
    def td_target(self, batch: Minibatch) -> Tensor:
        config = self.config
        action = bounded(self.targets["policy"](batch.next_obs), config.action_bound)
        action = jittered(action, config.target_std, config.target_noise_clip)
        q = self.lowest_q(self.targets, batch.next_obs, action)
        return config.reward_scale * batch.reward + batch.discount * q

    def act(self, obs: Tensor, explore: bool = False, allowed: Tensor | None = None) -> Tensor:
        action = bounded(self.networks["policy"](obs), self.config.action_bound)
        return jittered(action, self.config.exploration_std) if explore else action


class TD3(OffPolicyAgent[TD3Config, TD3Stats]):
    """Twin delayed DDPG, which learns a deterministic policy off-policy from two critics.

    `policy=` maps normalised observations to actions before tanh. Each of `critics=` takes
    (obs, action), with actions scaled to ±1.
    """

    config_type, stats_type = TD3Config, TD3Stats
    method_type, network_names = _Method, ("policy", "critics")
