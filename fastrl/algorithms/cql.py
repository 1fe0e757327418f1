"""Conservative Q-learning (arXiv:2006.04779): on SAC, or for discrete actions on double DQN."""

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
    bounded,
    choose,
    count,
    draw_bounded,
    masked,
    option,
    real,
    repeated,
)

_OF_SAC = ("candidates", "n_critics", "policy_lr", "temperature", "target_entropy")


@dataclass(frozen=True, kw_only=True)
class CQLConfig(BoundedConfig, OfflineConfig, QConfig):
    """The options of `CQL`."""

    search_space: ClassVar[Mapping[str, Any]] = {
        "alpha": {"low": 0.1, "high": 20.0, "log": True},
    }

    lr: float = 3e-4
    batch_size: int = 256

    alpha: float = option(
        10.0, NOT_NEGATIVE, "The conservative term has this weight in the critics' loss."
    )
    candidates: int = option(
        10,
        count(1, 2**12),
        "The conservative term samples this many actions from each of its three sources.",
    )
    n_critics: int = option(
        2,
        count(1, 1024),
        "This many critics are trained, and the lowest of their values counts.",
        fixed=True,
    )
    policy_lr: float | None = option(
        None, NOT_NEGATIVE.or_none(), "The policy has this learning rate; none uses lr."
    )
    temperature: float = option(
        1.0, POSITIVE, "The entropy has this weight at the start.", fixed=True
    )
    target_entropy: float | None = option(
        None,
        real(-1e30, 1e30).or_none(),
        "The temperature aims at this entropy of actions in ±1; none is minus their size.",
    )


@dataclass(frozen=True, kw_only=True)
class CQLStats(OfflineQStats):
    """The metrics of one iteration of `CQL`.

    For discrete actions there is no policy, and so no `policy_loss`, entropy or temperature.

    Attributes:
        conservative_gap: The logsumexp of Q over actions, less the Q of the logged action.
        entropy: The policy's mean entropy in nats, for actions scaled to ±1.
        temperature: The weight of the entropy in the policy's loss.
    """

    conservative_gap: float
    entropy: float
    temperature: float


class _Continuous(ContinuousQ):
    deciding_network = "policy"

    def __init__(self, builder: NetworkBuilder) -> None:
        config, networks = builder.config, {"policy": builder.network("policy", 2 * builder.size)}
        networks |= (critics := builder.critics(config.n_critics))
        networks["log_temperature"] = builder.vector(1, math.log(config.temperature))
        super().__init__(config, networks, followed=critics)

    def update(self, batch: Minibatch) -> None:
        config, nets = self.config, self.networks
        target = self.td_target(batch)
        q = torch.stack(self.each_q(nets, batch.obs, batch.action), -1)
        errors, gap = (q - target[:, None]).square(), self.soft_maximum(batch) - q
        self.report(critic_loss=errors.mean(-1), conservative_gap=gap.mean(-1), mean_q=q[:, 0])
        self.descend((errors + config.alpha * gap).sum(-1), *self.critic_names())

        action, log_prob = draw_bounded(nets["policy"](batch.obs), config.action_bound)
        temperature = (log_temperature := nets["log_temperature"].value).detach().exp()
        policy_loss = temperature * log_prob - self.lowest_q(nets, batch.obs, action)
        self.report(policy_loss=policy_loss, entropy=-log_prob, temperature=temperature)
        self.descend(policy_loss, "policy")

        wanted = -action.shape[-1] if config.target_entropy is None else config.target_entropy
        self.descend((-log_prob.detach() - wanted) * log_temperature, "log_temperature")
        self.follow(config.tau)

    def soft_maximum(self, batch: Minibatch) -> Tensor:
        """Returns each critic's logsumexp of Q by importance sampling, as [B, critics]."""
        copies, size = self.config.candidates, batch.action.shape[-1]
        with torch.no_grad():
            outputs = (self.networks["policy"](x) for x in (batch.obs, batch.next_obs))
            drawn = [draw_bounded(repeated(x, copies), self.config.action_bound) for x in outputs]
            uniform = 2 * torch.rand_like(drawn[0][0]) - 1
            drawn.append((uniform, torch.full_like(drawn[0][1], -size * math.log(2))))
        obs, scores = repeated(batch.obs, copies), []
        for action, log_density in drawn:
            q = torch.stack(self.each_q(self.networks, obs, action), -1) - log_density[:, None]
            scores.append(q.view(copies, -1, q.shape[-1]).logsumexp(0))
        return torch.stack(scores, -1).logsumexp(-1)

    @torch.no_grad()
    def td_target(self, batch: Minibatch) -> Tensor:
        q = self.lowest_q(self.targets, batch.next_obs, self.act(batch.next_obs, explore=True))
        return self.config.reward_scale * batch.reward + batch.discount * q

    def act(self, obs: Tensor, explore: bool = False, allowed: Tensor | None = None) -> Tensor:
        output, bound = self.networks["policy"](obs), self.config.action_bound
        return draw_bounded(output, bound)[0] if explore else bounded(output.chunk(2, -1)[0], bound)


class _Discrete(DiscreteQ):
    deciding_network = "critic"

    def __init__(self, builder: NetworkBuilder) -> None:
        networks = {"critic": builder.network("critic", builder.size)}
        super().__init__(builder.config, networks, followed=networks)

    def update(self, batch: Minibatch) -> None:
        target, each = self.td_target(batch), self.networks["critic"](batch.obs)
        q = each.gather(-1, batch.action).flatten()
        error, gap = (q - target).square(), masked(each, batch.action_mask).logsumexp(-1) - q
        self.report(critic_loss=error, conservative_gap=gap, mean_q=q)
        self.descend(error + self.config.alpha * gap, "critic")
        self.follow(self.config.tau)

    def act(self, obs: Tensor, explore: bool = False, allowed: Tensor | None = None) -> Tensor:
        return choose(self.networks["critic"](obs), allowed, draw=explore)


class CQL(OfflineAgent[CQLConfig, CQLStats]):
    """Conservative Q-learning, which lowers the values of actions that the data doesn't hold.

    For a Box, `policy=` gives the means and then the log deviations, before tanh, and each of
    `critics=` takes (obs, action). For a Discrete, `critic=` gives one value a choice.
    """

    config_type, stats_type = CQLConfig, CQLStats
    network_names = ("policy", "critics", "critic")

    def make_method(self, builder: NetworkBuilder) -> Method:
        builder.require(spaces.Box, spaces.Discrete)
        return (_Discrete if builder.discrete else _Continuous)(builder)

    def unused_options(self) -> Iterator[tuple[str, str]]:
        yield from super().unused_options()
        if isinstance(self.action_space, spaces.Discrete):
            yield from ((name, "the actions are discrete") for name in _OF_SAC)
