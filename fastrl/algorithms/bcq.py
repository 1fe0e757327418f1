"""Batch-constrained Q-learning: continuous (arXiv:1812.02900) and discrete (arXiv:1910.01708)."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from gymnasium import spaces
from torch import Tensor, nn

from fastrl.authoring import (
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    SIZES,
    ContinuousQ,
    DiscreteQ,
    Method,
    Minibatch,
    NetworkBuilder,
    OfflineAgent,
    OfflineConfig,
    OfflineStats,
    QConfig,
    choose,
    count,
    masked,
    option,
    real,
    repeated,
)

_LOGIT_DECAY = 0.01  # keeps the imitator from ruling an action out on little evidence


@dataclass(frozen=True, kw_only=True)
class BCQConfig(OfflineConfig, QConfig):
    """The options of `BCQ`."""

    search_space: ClassVar[Mapping[str, Any]] = {
        "max_perturbation": {"low": 0.01, "high": 0.3, "log": True},
        "threshold": [0.1, 0.3, 0.5],
    }

    vae_hidden: tuple[int, ...] | None = option(
        None,
        SIZES.or_none(),
        "The VAE has hidden layers of these sizes; none uses hidden.",
        fixed=True,
    )
    vae_lr: float | None = option(
        None, NOT_NEGATIVE.or_none(), "The VAE has this learning rate; none uses lr."
    )
    vae_kl_coef: float = option(
        0.5, NOT_NEGATIVE, "The KL divergence has this weight in the VAE's loss."
    )
    latent_dim: int | None = option(
        None,
        count(1, 2**16).or_none(),
        "The VAE's latent vector has this size; none is twice the size of an action.",
        fixed=True,
    )
    latent_clip: float = option(
        0.5, POSITIVE, "Latent vectors that are drawn for decoding are clipped to this size."
    )
    max_perturbation: float = option(
        0.05,
        real(0, 2, "[]"),
        "A decoded action is moved by at most this share of half of its range.",
    )
    target_candidates: int = option(
        10, count(1, 2**12), "The critics' target takes the best of this many candidate actions."
    )
    act_candidates: int = option(
        100, count(1, 2**16), "Acting takes the best of this many candidate actions.", fixed=True
    )
    n_critics: int = option(
        2,
        count(1, 1024),
        "This many critics are trained, and their lowest and highest values count.",
        fixed=True,
    )
    min_q_weight: float = option(
        0.75,
        FRACTION,
        "The lowest critic has this weight in the target, and the highest has the rest.",
    )
    threshold: float = option(
        0.3,
        FRACTION,
        "A discrete action needs this share of the likeliest one's probability to be chosen.",
    )


@dataclass(frozen=True, kw_only=True)
class BCQStats(OfflineStats):
    """The metrics of one iteration of `BCQ`.

    For discrete actions, `policy_loss` is the imitator's, and there is one critic and no VAE.

    Attributes:
        vae_loss: The VAE's squared reconstruction error plus its weighted KL divergence.
        critic1_loss: The first critic's mean squared TD error.
        critic2_loss: The second critic's mean squared TD error.
        mean_q: The mean Q value of the logged actions, in the units of the data's reward.
        td_error: The mean absolute TD error on held-out episodes, measured when `action_error` is.
    """

    vae_loss: float
    critic1_loss: float
    critic2_loss: float
    mean_q: float
    td_error: float


class _VAE(nn.Module):
    """A conditional autoencoder of actions within ±1."""

    def __init__(self, builder: NetworkBuilder, latent_dim: int) -> None:
        super().__init__()
        size, hidden = builder.size, builder.config.vae_hidden
        self.encoder = builder.network("encoder", 2 * latent_dim, others=size, hidden=hidden)
        self.decoder = builder.network("decoder", size, others=latent_dim, hidden=hidden)

    def encode(self, obs: Tensor, action: Tensor) -> Any:
        """The latent's mean and log σ."""
        return self.encoder(obs, action).chunk(2, -1)

    def decode(self, obs: Tensor, latent: Tensor) -> Tensor:
        return torch.tanh(self.decoder(obs, latent))


class _Continuous(ContinuousQ):
    acts_by_critic = True
    latents: Tensor  # for deterministic acting

    def __init__(self, builder: NetworkBuilder) -> None:
        config, size = builder.config, builder.size
        latent_dim = config.latent_dim or 2 * size
        vae = _VAE(builder, latent_dim) if (own := builder.given("vae")) is None else own
        perturbation = builder.network("perturbation", size, others=size)
        followed = {"perturbation": perturbation, **builder.critics(config.n_critics)}
        super().__init__(config, {**followed, "vae": vae}, followed)
        self._latent_dim, self.candidates = latent_dim, config.act_candidates
        self.register_buffer("latents", builder.noise(config.act_candidates, latent_dim))

    def update(self, batch: Minibatch) -> None:
        config, nets, obs = self.config, self.networks, batch.obs
        mean, log_std = nets["vae"].encode(obs, batch.action)
        log_std = log_std.clamp(-4, 15)
        rebuilt = nets["vae"].decode(obs, mean + log_std.exp() * torch.randn_like(mean))
        kl = 0.5 * (mean.square() + (2 * log_std).exp() - 1) - log_std
        vae_loss = (rebuilt - batch.action).square().mean(-1) + config.vae_kl_coef * kl.mean(-1)
        self.report(vae_loss=vae_loss)
        self.descend(vae_loss, "vae")

        target = self.td_target(batch)
        each = self.each_q(nets, obs, batch.action)
        losses = [(q - target).square() for q in each]
        self.report(
            critic1_loss=losses[0], critic2_loss=losses[min(len(each), 2) - 1], mean_q=each[0]
        )
        self.descend(sum(losses[1:], losses[0]), *self.critic_names())

        policy_loss = -self.q(obs, self._propose(obs, self._latents_for(obs), nets["perturbation"]))
        self.report(policy_loss=policy_loss)
        self.descend(policy_loss, "perturbation")
        self.follow(config.tau)

    def _latents_for(self, obs: Tensor) -> Tensor:
        return torch.randn(len(obs), self._latent_dim, dtype=obs.dtype, device=obs.device)

    def _propose(self, obs: Tensor, latent: Tensor, perturbation: nn.Module) -> Tensor:
        config = self.config
        with torch.no_grad():
            action: Tensor = self.networks["vae"].decode(
                obs, latent.clamp(-config.latent_clip, config.latent_clip)
            )
        shift = config.max_perturbation * torch.tanh(perturbation(obs, action))
        return (action + shift).clamp(-1, 1)

    @torch.no_grad()
    def td_target(self, batch: Minibatch) -> Tensor:
        config, targets, copies = self.config, self.targets, self.config.target_candidates
        obs = repeated(batch.next_obs, copies)
        action = self._propose(obs, self._latents_for(obs), targets["perturbation"])
        each, weight = torch.stack(self.each_q(targets, obs, action), -1), config.min_q_weight
        q: Tensor = weight * each.amin(-1) + (1 - weight) * each.amax(-1)
        return config.reward_scale * batch.reward + batch.discount * q.view(copies, -1).amax(0)

    def act(self, obs: Tensor, explore: bool = False, allowed: Tensor | None = None) -> Tensor:
        copies, rows = len(self.latents), obs.shape[0]
        fixed = self.latents[:, None].expand(-1, rows, -1).flatten(0, 1)
        obs = repeated(obs, copies)
        latent = self._latents_for(obs) if explore else fixed
        action = self._propose(obs, latent, self.networks["perturbation"])
        q = self.q(obs, action).view(copies, -1)
        best = action.view(copies, rows, -1).gather(
            0, q.argmax(0)[None, :, None].expand(1, -1, action.shape[1])
        )
        return best[0] + 0 * q.amax(0)[:, None]  # the sum keeps a NaN in Q from passing unseen


class _Discrete(DiscreteQ):
    def __init__(self, builder: NetworkBuilder) -> None:
        networks = {name: builder.network(name, builder.size) for name in ("imitator", "critic")}
        super().__init__(builder.config, networks, followed=["critic"])

    def update(self, batch: Minibatch) -> None:
        target, q = self.td_target(batch), self.q(batch.obs, batch.action)
        critic_loss = (q - target).square()
        logits = self.networks["imitator"](batch.obs)
        imitation = -masked(logits, batch.action_mask).log_softmax(-1).gather(-1, batch.action)
        imitation = imitation.flatten()
        self.report(critic1_loss=critic_loss, policy_loss=imitation, mean_q=q)
        self.descend(
            critic_loss + imitation + _LOGIT_DECAY * logits.square().mean(-1), "imitator", "critic"
        )
        self.follow(self.config.tau)

    def act(self, obs: Tensor, explore: bool = False, allowed: Tensor | None = None) -> Tensor:
        """Returns the plausible action of the highest Q, or draws one by a softmax of Q."""
        logits, threshold = masked(self.networks["imitator"](obs), allowed), self.config.threshold
        shortfall = logits - logits.amax(-1, keepdim=True)
        plausible = ~(shortfall < (math.log(threshold) if threshold else -1e38))
        return choose(self.networks["critic"](obs), plausible, draw=explore)


class BCQ(OfflineAgent[BCQConfig, BCQStats]):
    """Batch-constrained Q-learning, which chooses among actions that the data makes plausible.

    For a Box, on actions scaled to ±1: `vae=` has `encode(obs, action)`, which gives the mean and
    log σ, and `decode(obs, latent)`; `perturbation=` and each of `critics=` take (obs, action).
    For a Discrete, `imitator=` and `critic=` give one number a choice.
    """

    config_type, stats_type = BCQConfig, BCQStats
    network_names = ("vae", "perturbation", "critics", "imitator", "critic")

    def make_method(self, builder: NetworkBuilder) -> Method:
        builder.require(spaces.Box, spaces.Discrete)
        return (_Discrete if builder.discrete else _Continuous)(builder)

    def unused_options(self) -> Iterator[tuple[str, str]]:
        yield from super().unused_options()
        if isinstance(self.action_space, spaces.Discrete):
            own = vars(BCQConfig)["__annotations__"].keys() - {"threshold"}
            yield from ((name, "the actions are discrete") for name in own)
        else:
            yield "threshold", "the actions are continuous"
            if not isinstance(self.networks["vae"], _VAE):
                yield "vae_hidden", "the VAE is your own"
