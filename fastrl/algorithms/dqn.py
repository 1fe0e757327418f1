"""Double deep Q-learning (arXiv:1509.06461)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from fastrl.authoring import (
    FRACTION,
    DiscreteQ,
    Minibatch,
    NetworkBuilder,
    OffPolicyAgent,
    OffPolicyConfig,
    OffPolicyStats,
    choose,
    count,
    option,
)


@dataclass(frozen=True, kw_only=True)
class DQNConfig(OffPolicyConfig):
    """The options of `DQN`."""

    search_space: ClassVar[Mapping[str, Any]] = {
        "epsilon": {"low": 0.01, "high": 0.2, "log": True},
        "exploration_steps": [2000, 10_000, 50_000],
    }

    batch_size: int = 64
    max_grad_norm: float | None = 10.0

    epsilon: float = option(
        0.05, FRACTION, "The chance of a random action falls from 1 to this value."
    )
    exploration_steps: int = option(
        10_000,
        count(0),
        "The chance of a random action falls to epsilon over this many transitions.",
    )
    target_every: int = option(
        1, count(1), "The target network moves, by tau, once in this many updates."
    )

    def unused_options(self) -> Iterator[tuple[str, str]]:
        yield from super().unused_options()
        yield "critic_warmup", "the critic is the only network"
        if self.critic_lr is not None:
            yield "lr", "the critic is the only network, and critic_lr is its rate"


@dataclass(frozen=True, kw_only=True)
class DQNStats(OffPolicyStats):
    """The metrics of one iteration of `DQN`."""


class _Method(DiscreteQ):
    deciding_network = "critic"

    def __init__(self, builder: NetworkBuilder) -> None:
        builder.require(spaces.Discrete)
        networks = {"critic": builder.network("critic", builder.size)}
        super().__init__(builder.config, networks, followed=networks)

    def update(self, batch: Minibatch) -> None:
        self.update_critics(batch)
        if self.every(self.config.target_every):
            self.follow(self.config.tau)

    def act(self, obs: Tensor, explore: bool = False, allowed: Tensor | None = None) -> Tensor:
        scores = self.networks["critic"](obs)
        if explore:
            at_random = torch.rand_like(scores[:, :1]) < self.config.epsilon
            scores = torch.where(at_random, torch.rand_like(scores), scores)
        return choose(scores, allowed)


class DQN(OffPolicyAgent[DQNConfig, DQNStats]):
    """Double deep Q-learning, which learns the values of discrete actions off-policy.

    `critic=` maps normalised observations to one value a choice.
    """

    config_type, stats_type = DQNConfig, DQNStats
    method_type, network_names = _Method, ("critic",)

    def random_share(self, steps: Any) -> Any:
        """Returns the falling part of the exploration, which comes on top of `epsilon`."""
        return np.maximum(1 - (steps + 1) / (self.config.exploration_steps + 1), 0)
