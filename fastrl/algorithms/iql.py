"""Implicit Q-learning (arXiv:2110.06169), for continuous and for discrete actions."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from gymnasium import spaces
from torch import Tensor

from fastrl.authoring import (
    NOT_NEGATIVE,
    POSITIVE,
    SCHEDULE,
    BoundedConfig,
    ContinuousQ,
    DiscreteQ,
    Method,
    Minibatch,
    NetworkBuilder,
    OfflineAgent,
    OfflineConfig,
    OfflineQStats,
    QConfig,
    Schedule,
    bounded,
    choose,
    count,
    jittered,
    masked,
    option,
    real,
)


@dataclass(frozen=True, kw_only=True)
class IQLConfig(BoundedConfig, OfflineConfig, QConfig):
    """The options of `IQL`."""

    search_space: ClassVar[Mapping[str, Any]] = {
        "expectile": [0.7, 0.8, 0.9],
        "beta": {"low": 0.5, "high": 20.0, "log": True},
    }

    lr: float = 3e-4
    batch_size: int = 256
    schedule_steps: int | None = 1_000_000
    reward_scale: float | None = option(  # type: ignore[assignment]
        None,
        POSITIVE.or_none(),
        "Rewards are multiplied by this factor; none derives it from the data's returns.",
    )

    expectile: float = option(
        0.7,
        real(0, 1, "()"),
        "V learns this expectile of Q; near 1, that is the best logged action's value.",
    )
    beta: float = option(
        3.0,
        NOT_NEGATIVE,
        "A logged action has the weight exp(beta * advantage); 0 is plain cloning.",
    )
    max_weight: float = option(100.0, POSITIVE, "The weight of a logged action is at most this.")
    n_critics: int = option(
        2,
        count(1, 1024),
        "For continuous actions, this many critics are trained, and the lowest value counts.",
        fixed=True,
    )
    policy_lr_schedule: Schedule | None = option(
        "cosine",
        SCHEDULE.or_none(),
        "The policy's learning rate follows this schedule; none follows lr_schedule.",
    )


@dataclass(frozen=True, kw_only=True)
class IQLStats(OfflineQStats):
    """The metrics of one iteration of `IQL`.

    Attributes:
        value_loss: The expectile loss of the value network V.
        mean_weight: The mean weight of a logged action in the policy's loss.
    """

    value_loss: float
    mean_weight: float


class _Implicit(Method):
    """The update, which never asks a critic about an action that isn't logged."""

    deciding_network = "policy"

    def update(self: Any, batch: Minibatch) -> None:
        config = self.config
        self.update_critics(batch)

        with torch.no_grad():
            q = self.lowest_q(self.targets, batch.obs, batch.action)
        advantage = q - self.networks["value"](batch.obs).flatten()
        side = torch.where(advantage < 0, 1 - config.expectile, config.expectile)
        value_loss = side * advantage.square()
        self.descend(value_loss, "value")

        weight = (config.beta * advantage.detach()).exp().clamp(max=config.max_weight)
        policy_loss = -weight * self.log_prob(batch)
        self.report(value_loss=value_loss, policy_loss=policy_loss, mean_weight=weight)
        self.descend(policy_loss, *(x for x in ("policy", "log_std") if x in self.networks))
        self.follow(config.tau)

    @torch.no_grad()
    def td_target(self, batch: Minibatch) -> Tensor:
        value = self.networks["value"](batch.next_obs).flatten()
        return self.config.reward_scale * batch.reward + batch.discount * value


class _Continuous(_Implicit, ContinuousQ):
    def __init__(self, builder: NetworkBuilder) -> None:
        networks = {"policy": builder.network("policy", builder.size)}
        networks |= (critics := builder.critics(builder.config.n_critics))
        networks["value"] = builder.network("value", 1)
        networks["log_std"] = builder.vector(builder.size, 0.0)
        super().__init__(builder.config, networks, followed=critics)

    def log_prob(self, batch: Minibatch) -> Tensor:
        log_std = self._log_std()
        z = (batch.action - self.act(batch.obs)) * (-log_std).exp()
        return (-0.5 * (z.square() + math.log(2 * math.pi)) - log_std).sum(-1)

    def _log_std(self) -> Tensor:
        return self.networks["log_std"].value.clamp(-5, 2)

    def act(self, obs: Tensor, explore: bool = False, allowed: Tensor | None = None) -> Tensor:
        mean = bounded(self.networks["policy"](obs), self.config.action_bound)
        return jittered(mean, self._log_std().exp()) if explore else mean


class _Discrete(_Implicit, DiscreteQ):
    acts_by_critic = False

    def __init__(self, builder: NetworkBuilder) -> None:
        networks = {name: builder.network(name, builder.size) for name in ("policy", "critic")}
        networks["value"] = builder.network("value", 1)
        super().__init__(builder.config, networks, followed=["critic"])

    def log_prob(self, batch: Minibatch) -> Tensor:
        logits = masked(self.networks["policy"](batch.obs), batch.action_mask)
        return logits.log_softmax(-1).gather(-1, batch.action).flatten()

    def act(self, obs: Tensor, explore: bool = False, allowed: Tensor | None = None) -> Tensor:
        return choose(self.networks["policy"](obs), allowed, draw=explore)


class IQL(OfflineAgent[IQLConfig, IQLStats]):
    """Implicit Q-learning, which imitates the logged actions, each weighted by its advantage.

    `value=` maps normalised observations to one number. For a Box, `policy=` gives means before
    tanh, and each of `critics=` takes (obs, action). For a Discrete, `policy=` and `critic=` give
    one number a choice.
    """

    config_type, stats_type = IQLConfig, IQLStats
    network_names = ("policy", "value", "critics", "critic")

    def make_method(self, builder: NetworkBuilder) -> Method:
        builder.require(spaces.Box, spaces.Discrete)
        return (_Discrete if builder.discrete else _Continuous)(builder)

    def adapted_options(self) -> dict[str, Any]:
        """Scales rewards by the longest episode's steps over the spread of the returns."""
        if self.config.reward_scale is not None:
            return {}
        returns, longest = self.dataset.returns, self.dataset.lengths.max()
        spread = max(returns.max() - returns.min(), 0.1 * abs(returns).max())
        return {"reward_scale": float(longest / spread) if spread else 1.0}

    def unused_options(self) -> Iterator[tuple[str, str]]:
        yield from super().unused_options()
        if isinstance(self.action_space, spaces.Discrete):
            yield "n_critics", "the actions are discrete"
