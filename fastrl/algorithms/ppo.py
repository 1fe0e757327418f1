"""Proximal policy optimisation (arXiv:1707.06347)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor
from torch.distributions import Distribution

from fastrl.authoring import (
    FLAG,
    POSITIVE,
    Batch,
    Iteration,
    JointLossConfig,
    OnPolicyAgent,
    OnPolicyStats,
    choice,
    count,
    option,
    real,
)

# Beyond these, the weight would take dozens of iterations to come back.
_MIN_KL_COEF, _MAX_KL_COEF = 1e-4, 1e4


@dataclass(frozen=True, kw_only=True)
class PPOConfig(JointLossConfig):
    """The options of `PPO`."""

    search_space: ClassVar[Mapping[str, Any]] = {
        "epochs": [4, 10, 20],
        "batch_size": [64, 128, 256],
        "clip_range": [0.1, 0.2, 0.3],
    }

    epochs: int = option(
        10, count(1, 2**20), "Each update makes this many passes over its rollout."
    )
    batch_size: int | None = option(
        64, count(1).or_none(), "Each minibatch has this many rows; none uses the whole rollout."
    )
    minibatches: int | None = option(
        None,
        count(1, 2**20).or_none(),
        "Each epoch is cut into this many minibatches, and batch_size is then unused.",
    )
    objective: Literal["clip", "kl"] = option(
        "clip",
        choice("clip", "kl"),
        "The loss either clips the probability ratio or penalises the KL divergence.",
    )
    clip_range: float = option(
        0.2, POSITIVE, "The probability ratio is clipped at this distance from 1."
    )
    kl_coef: float = option(
        0.5, real(_MIN_KL_COEF, _MAX_KL_COEF, "[]"), "The KL penalty has this weight at the start."
    )
    kl_band: float = option(
        1.5,
        real(1),
        "The KL penalty's weight stays as it is while the KL is within this factor of kl_target.",
    )
    kl_factor: float = option(
        2.0,
        real(1),
        "The KL penalty's weight changes by this factor when the KL is outside kl_band.",
    )
    value_clip: float | None = option(
        None,
        POSITIVE.or_none(),
        "The value loss gains nothing once a value has moved this far from its old one.",
    )
    stop_kl: float | None = option(
        None,
        POSITIVE.or_none(),
        "The epochs end at the first minibatch whose KL divergence is above this.",
    )
    recompute_advantage: bool = option(
        False, FLAG, "Advantages are estimated again before each epoch."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if "kl_coef" in self.schedules:
            raise ValueError("kl_coef can't have a schedule, since it adapts: give kl_target one")
        whole = self.minibatches == 1 or not (self.minibatches or self.batch_size)
        if whole and self.epochs == 1 and "adaptive" in (self.lr_schedule, self.critic_lr_schedule):
            raise ValueError(
                'an "adaptive" rate needs more epochs or minibatches, since the first has a KL of 0'
            )

    def unused_options(self) -> Iterator[tuple[str, str]]:
        yield from super().unused_options()
        if self.minibatches:
            yield "batch_size", "minibatches is set"
        penalty = ("kl_coef", "kl_band", "kl_factor")
        for name in penalty if self.objective == "clip" else ("clip_range",):
            yield name, f"the objective is {self.objective!r}"


@dataclass(frozen=True, kw_only=True)
class PPOStats(OnPolicyStats):
    """The metrics of one iteration of `PPO`.

    Attributes:
        clip_fraction: The share of ratios outside the clip range; 0 under the KL objective.
        kl_coef: The KL penalty's weight for the next iteration; 0 under the clipped objective.
        gradient_steps: The number of steps taken, which `stop_kl` may make fewer than planned.
    """

    clip_fraction: float
    kl_coef: float
    gradient_steps: int


class PPO(OnPolicyAgent[PPOConfig, PPOStats]):
    """Proximal policy optimisation, which takes several epochs of small steps on each rollout."""

    config_type, stats_type = PPOConfig, PPOStats
    _adapted_kl_coef: float | None = None

    @property
    def kl_coef(self) -> float:
        """The current weight β of the KL penalty; 0 under the clipped objective."""
        if self.config.objective == "clip":
            return 0.0
        return self._adapted_kl_coef or self.config.kl_coef

    def policy_loss(self, distribution: Distribution, batch: Batch) -> Tensor:
        """Returns the batch's clipped surrogate loss, or the one with a KL penalty."""
        ratio = (distribution.log_prob(batch.action) - batch.old_log_prob).exp()
        if self.config.objective == "kl":
            penalty = batch.kl(distribution)
            return -(ratio * batch.advantage).mean() + self.kl_coef * penalty.mean()
        clipped = ratio.clamp(1 - self.config.clip_range, 1 + self.config.clip_range)
        return -torch.minimum(ratio * batch.advantage, clipped * batch.advantage).mean()

    def value_loss(self, value: Tensor, batch: Batch) -> Tensor:
        errors = self.value_errors(value, batch.value_target)
        if (limit := self.config.value_clip) is not None:
            if errors.shape != value.shape:
                raise ValueError(
                    'value_clip needs a value_loss with one number a row: reduction="none"'
                )
            held = value.clamp(batch.old_value - limit, batch.old_value + limit)
            errors = torch.maximum(errors, self.value_errors(held, batch.value_target))
        return errors.mean()

    def measure_policy(self, distribution: Distribution, batch: Batch) -> dict[str, Tensor]:
        ratio = (distribution.log_prob(batch.action) - batch.old_log_prob).exp()
        reach = self.config.clip_range if self.config.objective == "clip" else torch.inf
        return {"clip_fraction": ((ratio - 1).abs() > reach).float()}

    def improve(self, iteration: Iteration) -> dict[str, Any]:
        config, steps = self.config, 0
        rows = -(-iteration.size // config.minibatches) if config.minibatches else config.batch_size
        epochs_at_once = 1 if config.recompute_advantage else config.epochs
        for epoch in range(0, config.epochs, epochs_at_once):
            if epoch > 0:
                if iteration.stopped:
                    break
                iteration.recompute_advantage()
            order = iteration.shuffled(epochs_at_once)
            steps += iteration.descend(order, rows, stop_kl=config.stop_kl)
        return {"gradient_steps": steps}

    def conclude(self, iteration: Iteration, numbers: Mapping[str, Any]) -> dict[str, Any]:
        if self.config.objective == "kl" and iteration.update_policy:
            self._adapt_kl_coef(numbers["kl"])
        return {"kl_coef": self.kl_coef}

    def _adapt_kl_coef(self, divergence: float) -> None:
        config, weight = self.config, self.kl_coef
        if divergence > config.kl_target * config.kl_band:
            weight *= config.kl_factor
        elif divergence < config.kl_target / config.kl_band:
            weight /= config.kl_factor
        self._adapted_kl_coef = min(max(weight, _MIN_KL_COEF), _MAX_KL_COEF)

    def options_changed(self, names: set[str]) -> None:
        if "kl_coef" in names:
            self._adapted_kl_coef = None

    def get_extra_state(self) -> dict[str, Any]:
        return {"kl_coef": (self.config.kl_coef, self._adapted_kl_coef)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        first, adapted = state.pop("kl_coef", (None, None))
        self._adapted_kl_coef = adapted if first == self.config.kl_coef else None
        super().set_extra_state(state)
