"""TD3 with a term of behaviour cloning (arXiv:2106.06860)."""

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
class TD3BCConfig(DeterministicConfig, OfflineConfig, QConfig):
    """The options of `TD3BC`."""

    search_space: ClassVar[Mapping[str, Any]] = {
        "alpha": {"low": 0.5, "high": 100.0, "log": True},
    }

    lr: float = 3e-4
    batch_size: int = 256

    alpha: float = option(
        2.5, NOT_NEGATIVE, "Q, divided by its mean size, has this weight against the cloning loss."
    )


@dataclass(frozen=True, kw_only=True)
class TD3BCStats(OfflineQStats):
    """The metrics of one iteration of `TD3BC`.

    Attributes:
        cloning_loss: The mean squared distance to the logged action, with both scaled to ±1.
    """

    cloning_loss: float


class _Method(ContinuousQ):
    deciding_network = "policy"

    def __init__(self, builder: NetworkBuilder) -> None:
        builder.require(spaces.Box)
        networks = {"policy": builder.network("policy", builder.size)}
        networks |= builder.critics(builder.config.n_critics)
        super().__init__(builder.config, networks, followed=networks)

    def update(self, batch: Minibatch) -> None:
        self.update_critics(batch)
        if self.every(self.config.policy_delay):
            self.descend(self.policy_loss(batch, self.act(batch.obs)), "policy")
            self.follow(self.config.tau)

    def policy_loss(self, batch: Minibatch, action: Tensor) -> Tensor:
        q, cloning = self.q(batch.obs, action), (action - batch.action).square().mean(-1)
        loss = cloning - self.config.alpha / (q.detach().abs().mean() + 1e-8) * q
        self.report(policy_loss=loss, cloning_loss=cloning)
        return loss

    @torch.no_grad()
    def td_target(self, batch: Minibatch) -> Tensor:
        config, obs = self.config, batch.next_obs
        action = bounded(self.targets["policy"](obs), config.action_bound)
        smoothed = jittered(action, config.target_std, config.target_noise_clip)
        q = self.lowest_q(self.targets, obs, smoothed)
        return config.reward_scale * batch.reward + batch.discount * q

    def act(self, obs: Tensor, explore: bool = False, allowed: Tensor | None = None) -> Tensor:
        action = bounded(self.networks["policy"](obs), self.config.action_bound)
        return jittered(action, self.config.exploration_std) if explore else action


class TD3BC(OfflineAgent[TD3BCConfig, TD3BCStats]):
    """TD3 on a dataset, with a policy that also stays near the logged actions.

    `policy=` maps normalised observations to actions before tanh. Each of `critics=` takes
    (obs, action), with actions scaled to ±1.
    """

    config_type, stats_type = TD3BCConfig, TD3BCStats
    method_type, network_names = _Method, ("policy", "critics")
