"""Soft actor-critic, with a learned temperature (arXiv:1812.05905)."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from gymnasium import spaces
from torch import Tensor

from fastrl.authoring import (
    FLAG,
    POSITIVE,
    BoundedConfig,
    ContinuousQ,
    Minibatch,
    NetworkBuilder,
    OffPolicyAgent,
    OffPolicyConfig,
    OffPolicyStats,
    bounded,
    count,
    draw_bounded,
    option,
    real,
)


@dataclass(frozen=True, kw_only=True)
class SACConfig(BoundedConfig, OffPolicyConfig):
    """The options of `SAC`."""

    search_space: ClassVar[Mapping[str, Any]] = {
        "temperature": {"low": 0.02, "high": 1.0, "log": True},
    }

    lr: float = 3e-4

    n_critics: int = option(
        2,
        count(1, 1024),
        "This many critics are trained, and the lowest of their values counts.",
        fixed=True,
    )
    policy_delay: int = option(
        1, count(1), "The policy is updated once for this many updates of the critics."
    )
    temperature: float = option(1.0, POSITIVE, "The entropy has this weight at the start.")
    learn_temperature: bool = option(
        True, FLAG, "The temperature adapts, to hold the entropy at target_entropy.", fixed=True
    )
    target_entropy: float | None = option(
        None,
        real(-1e30, 1e30).or_none(),
        "The temperature aims at this entropy of actions in ±1; none is minus their size.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learn_temperature and "temperature" in self.schedules:
            raise ValueError("temperature can have a schedule only with learn_temperature=False")

    def unused_options(self) -> Iterator[tuple[str, str]]:
        yield from super().unused_options()
        if not self.learn_temperature:
            yield "target_entropy", "learn_temperature is off"


@dataclass(frozen=True, kw_only=True)
class SACStats(OffPolicyStats):
    """The metrics of one iteration of `SAC`.

    Attributes:
        policy_loss: The mean of temperature · log π − Q over the policy's updates.
        entropy: The policy's mean entropy in nats, for actions scaled to ±1.
        temperature: The weight of the entropy in the losses.
    """

    policy_loss: float
    entropy: float
    temperature: float


class _Method(ContinuousQ):
    deciding_network = "policy"

    def __init__(self, builder: NetworkBuilder) -> None:
        builder.require(spaces.Box)
        config, policy = builder.config, builder.network("policy", 2 * builder.size)
        networks = {"policy": policy, **(critics := builder.critics(config.n_critics))}
        if config.learn_temperature:
            networks["log_temperature"] = builder.vector(1, math.log(config.temperature))
        super().__init__(config, networks, followed=critics)

    def update(self, batch: Minibatch) -> None:
        config = self.config
        self.update_critics(batch)
        if config.policy_delay > 1 and not self.every(config.policy_delay):
            return

        action, log_prob = self.draw(batch.obs)
        policy_loss = self.policy_loss(batch, action, log_prob)
        self.report(policy_loss=policy_loss, entropy=-log_prob, temperature=self.temperature())
        self.descend(policy_loss, "policy")

        if config.learn_temperature:
            target = -action.shape[-1] if config.target_entropy is None else config.target_entropy
            excess = -log_prob.detach() - target
            self.descend(excess * self.networks["log_temperature"].value, "log_temperature")
        self.follow(config.tau)

    def policy_loss(self, batch: Minibatch, action: Tensor, log_prob: Tensor) -> Tensor:
        return self.temperature() * log_prob - self.lowest_q(self.networks, batch.obs, action)

    @torch.no_grad()
    def td_target(self, batch: Minibatch) -> Tensor:
        action, log_prob = self.draw(batch.next_obs)
        soft = self.lowest_q(self.targets, batch.next_obs, action) - self.temperature() * log_prob
        return self.config.reward_scale * batch.reward + batch.discount * soft

    def temperature(self) -> Tensor:
        if not self.config.learn_temperature:
            return torch.tensor(self.config.temperature, dtype=torch.float32)
        return torch.exp(self.networks["log_temperature"].value.detach())

    def draw(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Draws an action within ±1, and returns it with its log-probability."""
        return draw_bounded(self.networks["policy"](obs), self.config.action_bound)

    def act(self, obs: Tensor, explore: bool = False, allowed: Tensor | None = None) -> Tensor:
        if not explore:
            return bounded(self.networks["policy"](obs).chunk(2, -1)[0], self.config.action_bound)
        return self.draw(obs)[0]


class SAC(OffPolicyAgent[SACConfig, SACStats]):
    """Soft actor-critic, which learns a stochastic policy off-policy and rewards its entropy.

    `policy=` maps normalised observations to the means and then the log deviations, before tanh.
    Each of `critics=` takes (obs, action), with actions scaled to ±1.
    """

    config_type, stats_type = SACConfig, SACStats
    method_type, network_names = _Method, ("policy", "critics")

    def adapted_options(self) -> dict[str, Any]:
        """Returns a low starting temperature for a run that begins with `init_from`.

        A trained policy would be washed out before a high temperature had fallen.
        """
        tuning = self.init_from is not None and self.config.learn_temperature
        return {"temperature": 0.05 * self.config.reward_scale} if tuning else {}

    def options_changed(self, names: set[str]) -> None:
        if "temperature" in names and self.config.learn_temperature:
            (value,) = self.networks["log_temperature"].parameters()
            value.detach().fill_(math.log(self.config.temperature))
