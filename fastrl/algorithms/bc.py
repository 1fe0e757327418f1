"""Behaviour cloning: the baseline that tells whether offline reinforcement learning helped."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from gymnasium import Space
from torch import Tensor

from fastrl.authoring import (
    BoundedConfig,
    Method,
    Minibatch,
    NetworkBuilder,
    OfflineAgent,
    OfflineConfig,
    OfflineStats,
    choose,
    masked,
)


@dataclass(frozen=True, kw_only=True)
class BCConfig(BoundedConfig, OfflineConfig):
    """The options of `BC`."""

    action_bound: Literal["tanh", "clip"] = "clip"


@dataclass(frozen=True, kw_only=True)
class BCStats(OfflineStats):
    """The metrics of one iteration of `BC`.

    `policy_loss` is the squared error or the cross-entropy, as a mean over the action's components.
    """


class _Cloning(Method):
    """BC's Method, whose policy gives the continuous components' means and then the logits."""

    action_spaces, deciding_network = (Space,), "policy"

    def __init__(self, builder: NetworkBuilder) -> None:
        real = [k for k, count in enumerate(builder.choices) if not count]
        chosen = [k for k, count in enumerate(builder.choices) if count]
        networks = {"policy": builder.network("policy", builder.size)}
        networks |= {"log_std": builder.vector(len(real), -1.0)} if real else {}
        super().__init__(builder.config, networks)
        self._real, self._chosen = real, chosen
        self._choices = [builder.choices[k] for k in chosen]
        self._order = sorted(range(len(builder.choices)), key=[*real, *chosen].__getitem__)

    def _outputs(self, obs: Tensor, allowed: Tensor | None) -> tuple[Tensor, tuple[Tensor, ...]]:
        mean = output = self.networks["policy"](obs)
        each: tuple[Tensor, ...] = ()
        if self._chosen:
            mean, logits = output[:, : len(self._real)], output[:, len(self._real) :]
            each = masked(logits, allowed).split(self._choices, -1)
        return mean.tanh() if self.config.action_bound == "tanh" else mean, each

    def update(self, batch: Minibatch) -> None:
        mean, each = self._outputs(batch.obs, batch.action_mask)
        errors = [
            -logits.log_softmax(-1).gather(-1, batch.action[:, k, None].long())
            for k, logits in zip(self._chosen, each, strict=True)
        ]
        surprises = []
        if self._real:
            errors.append(squares := (mean - batch.action[:, self._real]).square())
            # The deviation is only for drawing, so its likelihood doesn't move the mean.
            log_std = self._log_std()
            surprises = [log_std + 0.5 * squares.detach() * (-2 * log_std).exp()]
        self.report(policy_loss=torch.cat(errors, -1).mean(-1))
        self.descend(torch.cat(errors + surprises, -1).sum(-1) / len(self._order), *self.networks)

    def _log_std(self) -> Tensor:
        log_std: Tensor = self.networks["log_std"].value.clamp(math.log(1e-3), 1.0)
        return log_std

    def act(self, obs: Tensor, explore: bool = False, allowed: Tensor | None = None) -> Tensor:
        mean, each = self._outputs(obs, allowed)
        parts = [choose(logits, draw=explore) for logits in each]
        if not self._real:
            return torch.cat(parts, -1)
        if explore:
            mean = mean + self._log_std().exp() * torch.randn_like(mean)
        return torch.cat([mean.clamp(-1, 1), *(x.float() for x in parts)], -1)[:, self._order]


class BC(OfflineAgent[BCConfig, BCStats]):
    """Behaviour cloning, which learns to imitate the actions in a dataset.

    `policy=` maps normalised observations to actions scaled to ±1, or to logits. For an action
    with both kinds of component, it gives the continuous ones first.
    """

    config_type, stats_type, needs_rewards = BCConfig, BCStats, False
    method_type, network_names = _Cloning, ("policy",)
