"""Advantage actor-critic: the synchronous form of arXiv:1602.01783."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from torch import Tensor
from torch.distributions import Distribution

from fastrl.authoring import (
    Batch,
    Iteration,
    JointLossConfig,
    OnPolicyAgent,
    OnPolicyStats,
    count,
    option,
)


@dataclass(frozen=True, kw_only=True)
class A2CConfig(JointLossConfig):
    """The options of `A2C`."""

    search_space: ClassVar[Mapping[str, Any]] = {
        "rollout_steps": [5, 8, 16, 32],
        "normalize_advantage": [None, "rollout"],
    }

    n_envs: int = 16
    rollout_steps: int = 5
    optimizer: Any = "rmsprop"
    lr: float = 7e-4
    normalize_advantage: Literal["rollout", "batch"] | None = None

    policy_steps: int = option(
        1,
        count(0, 2**20),
        "The policy takes this many gradient steps on each rollout; 0 leaves it alone.",
    )
    critic_steps: int = option(
        1,
        count(0, 2**20),
        "The critic takes this many gradient steps on each rollout; 0 leaves it alone.",
    )
    batch_size: int | None = option(
        None,
        count(1).or_none(),
        "Each gradient step uses this many random rows of the rollout; none uses all.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.policy_steps < 2 and "adaptive" in (self.lr_schedule, self.critic_lr_schedule):
            raise ValueError(
                'an "adaptive" rate needs policy_steps of 2 or more, since the first has a KL of 0'
            )


@dataclass(frozen=True, kw_only=True)
class A2CStats(OnPolicyStats):
    """The metrics of one iteration of `A2C`."""


class A2C(OnPolicyAgent[A2CConfig, A2CStats]):
    """Advantage actor-critic, which takes a policy-gradient step after each short rollout."""

    config_type, stats_type = A2CConfig, A2CStats

    def policy_loss(self, distribution: Distribution, batch: Batch) -> Tensor:
        """Returns −mean(log π(action) · advantage) over the batch."""
        return -(distribution.log_prob(batch.action) * batch.advantage).mean()

    def improve(self, iteration: Iteration) -> None:
        """Steps both networks together, and then the one that has more steps alone."""
        policy, critic, size = (
            self.config.policy_steps,
            self.config.critic_steps,
            self.config.batch_size,
        )
        if together := min(policy, critic):
            iteration.descend(iteration.subsets(together, size))
        if alone := abs(policy - critic):
            order = iteration.subsets(alone, size)
            iteration.descend(order, policy=policy > critic, critic=critic > policy)
