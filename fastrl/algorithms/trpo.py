"""Trust region policy optimisation (arXiv:1502.05477), with GAE (arXiv:1506.02438)."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from fastrl.authoring import (
    NOT_NEGATIVE,
    POSITIVE,
    Batch,
    Iteration,
    OnPolicyAgent,
    OnPolicyConfig,
    OnPolicyStats,
    count,
    option,
    real,
)
from fastrl.ops import CGStatus, conjugate_gradient

_NO_STEP = {"kl": 0.0, "step_size": 0.0, "backtracks": 0, "accepted": False}


@dataclass(frozen=True, kw_only=True)
class TRPOConfig(OnPolicyConfig):
    """The options of `TRPO`."""

    search_space: ClassVar[Mapping[str, Any]] = {
        "max_kl": {"low": 0.002, "high": 0.1, "log": True},
        "critic_lr": {"low": 2e-4, "high": 1e-2, "log": True},
        "critic_epochs": [2, 5, 10],
    }

    critic_lr: float | None = 1e-3

    max_kl: float = option(
        0.01, POSITIVE, "An update may change the policy by at most this mean KL divergence."
    )
    cg_steps: int = option(10, count(1, 2**20), "Conjugate gradient takes at most this many steps.")
    cg_tolerance: float = option(
        1e-5, real(1e-10, 1), "Conjugate gradient stops at this relative residual."
    )
    cg_damping: float = option(
        0.1, NOT_NEGATIVE, "This number is added to the Fisher matrix's diagonal."
    )
    backtrack_ratio: float = option(
        0.8, real(0, 1, "()"), "The line search multiplies a rejected step by this factor."
    )
    max_backtracks: int = option(
        10, count(0, 2**20), "The line search shrinks the step at most this many times."
    )
    policy_batch_size: int | None = option(
        None,
        count(1).or_none(),
        "The gradient and the Fisher matrix use this many random rows; none uses all.",
    )
    critic_epochs: int = option(
        5, count(0, 2**20), "The critic makes this many passes over each rollout."
    )
    critic_batch_size: int | None = option(
        64,
        count(1).or_none(),
        "Each of the critic's minibatches has this many rows; none uses the whole rollout.",
    )

    def unused_options(self) -> Iterator[tuple[str, str]]:
        yield from super().unused_options()
        if self.critic_lr is not None:
            yield "lr", "a trust region steps the policy, and critic_lr is the critic's rate"
            if self.critic_lr_schedule is not None:
                yield "lr_schedule", "only the critic has a rate, and it has its own schedule"


@dataclass(frozen=True, kw_only=True)
class TRPOStats(OnPolicyStats):
    """The metrics of one iteration of `TRPO`.

    `policy_loss` and `entropy` are from before the step, and `lr` is the critic's.

    Attributes:
        step_size: The multiple of the natural gradient that was taken; 0 if none was.
        backtracks: The number of times that the line search shrank the step.
        accepted: Whether a step was taken. If not, the policy stayed as it was.
    """

    step_size: float
    backtracks: int
    accepted: bool


class TRPO(OnPolicyAgent[TRPOConfig, TRPOStats]):
    """Trust region policy optimisation, which takes natural-gradient steps within a KL bound.

    With g the gradient of mean(ratio·A), and F the Fisher matrix, it solves (F + damping·I)x = g,
    scales x until ½xᵀFx = max_kl, and shrinks it until the true KL is within max_kl and the
    surrogate has improved.
    """

    config_type, stats_type = TRPOConfig, TRPOStats
    policy_has_optimizer = False

    def policy_loss(self, distribution: Distribution, batch: Batch) -> Tensor:
        """Returns the surrogate loss −mean(ratio · advantage) over the batch."""
        ratio = (distribution.log_prob(batch.action) - batch.old_log_prob).exp()
        return -(ratio * batch.advantage).mean()

    def improve(self, iteration: Iteration) -> dict[str, Any]:
        config = self.config
        subset = iteration.subsets(1, config.policy_batch_size)
        step = self._step_policy(iteration, subset) if iteration.update_policy else {}
        if config.critic_epochs:
            order = iteration.shuffled(config.critic_epochs)
            iteration.descend(order, config.critic_batch_size, policy=False)
        return _NO_STEP | step

    def _step_policy(self, iteration: Iteration, subset: Any) -> dict[str, Any]:
        """Takes the natural step. Where none is accepted, the weights keep their bits."""
        config, (loss_before, _) = self.config, iteration.measure(subset)
        iteration.require(abs(loss_before) < math.inf, "the loss is not finite")
        if not (weights := iteration.policy_weights()):
            return {}

        fisher = iteration.fisher(subset)
        x, _, _, status = conjugate_gradient(
            fisher,
            iteration.gradient(subset),
            steps=config.cg_steps,
            tolerance=config.cg_tolerance,
            damping=config.cg_damping,
        )
        finite = status != int(CGStatus.NOT_FINITE)
        iteration.require(finite, "the gradient or a Fisher product is not finite")
        # A running sum, unlike torch's sum, is the same on any number of threads.
        x_fisher_x = (x.double() * fisher(x)).cumsum(0)[-1]
        curved = searching = x_fisher_x > 0  # false where the gradient is zero
        longest = torch.where(curved, (2 * config.max_kl / x_fisher_x).sqrt(), 0)

        # The search chooses by `where`, so that a GPU can go through it with no wait.
        start = torch.cat([weight.detach().reshape(-1) for weight in weights])
        step_size = divergence = rejections = torch.zeros_like(longest)
        for backtracks in range(config.max_backtracks + 1):
            if iteration.knows(~searching):
                break
            step = longest * config.backtrack_ratio**backtracks
            _assign(weights, start - step * x)
            loss, kl = iteration.measure(subset)
            fits = searching & (kl <= config.max_kl) & (loss < loss_before)
            step_size, divergence = step.where(fits, step_size), divergence.where(~fits, kl)
            searching = searching & ~fits
            rejections = rejections + searching
        accepted = curved & ~searching
        _assign(weights, torch.where(accepted, start - step_size * x, start))
        return {
            "kl": divergence.clamp(min=0),
            "step_size": step_size,
            "backtracks": rejections.long().clamp(max=config.max_backtracks),
            "accepted": accepted,
        }


@torch.no_grad()
def _assign(weights: list[nn.Parameter], vector: Tensor) -> None:
    for weight, part in zip(weights, vector.split([x.numel() for x in weights]), strict=True):
        weight.copy_(part.view(weight.shape))
