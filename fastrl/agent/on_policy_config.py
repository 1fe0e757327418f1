"""The options that all on-policy algorithms share."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from torch import Tensor, nn
from torch.optim import Optimizer

from fastrl.agent.config import Config
from fastrl.agent.options import (
    FLAG,
    FRACTION,
    KEYWORDS,
    NOT_NEGATIVE,
    POSITIVE,
    SIZES,
    choice,
    count,
    option,
    real,
)

Schedule: TypeAlias = Literal["constant", "linear"] | Callable[[float], float]
OptimizerChoice: TypeAlias = Literal["adam", "rmsprop"] | Callable[[list[nn.Parameter]], Optimizer]
_SCHEDULE = choice("constant", "linear").or_function()


@dataclass(frozen=True, kw_only=True)
class OnPolicyConfig(Config):
    n_envs: int = option(1, count(1, 2**20), "Environments that are stepped side by side.")
    rollout_steps: int = option(2048, count(1), "Steps of each environment in an iteration.")
    env_kwargs: Mapping[str, Any] = option({}, KEYWORDS, "Arguments for the id or the factory.")
    env_backend: Literal["auto", "gymnasium", "compiled"] = option(
        "auto", choice("auto", "gymnasium", "compiled"), "Whose environment serves an id."
    )

    gamma: float = option(0.99, FRACTION, "The discount.")
    gae_lambda: float = option(0.95, FRACTION, "1 gives Monte Carlo returns, 0 one-step TD.")

    hidden: tuple[int, ...] = option((64, 64), SIZES, "Layer sizes of the default networks.")
    activation: Literal["tanh", "relu", "elu"] = option(
        "tanh", choice("tanh", "relu", "elu"), "Activation of the default networks."
    )
    initial_std: float = option(1.0, POSITIVE, "The Gaussian's deviation at the start.")
    state_dependent_std: bool = option(False, FLAG, "The network gives the deviation too.")

    optimizer: OptimizerChoice = option(
        "adam",
        choice("adam", "rmsprop").or_function(),
        "Or a function from parameters to any torch optimizer.",
    )
    lr: float = option(3e-4, NOT_NEGATIVE, "The learning rate.")
    critic_lr: float | None = option(
        None, NOT_NEGATIVE.or_none(), "Gives the critic an optimizer of its own, at this rate."
    )
    lr_schedule: Schedule = option(
        "constant", _SCHEDULE, "Or a function from progress, 0 to 1, to a factor on the rate."
    )
    critic_lr_schedule: Schedule | None = option(
        None, _SCHEDULE.or_none(), "The schedule of critic_lr; none follows lr_schedule."
    )
    schedule_steps: int | None = option(
        None, count(1).or_none(), "The span of the schedules; none is the first learn call."
    )
    value_loss: Literal["mse", "huber"] | Callable[[Tensor, Tensor], Tensor] = option(
        "mse", choice("mse", "huber").or_function(), "Or a function of (prediction, target)."
    )

    normalize_obs: bool = option(True, FLAG, "Standardise Box observations by running statistics.")
    obs_clip: float | None = option(5.0, POSITIVE.or_none(), "Bound on standardised observations.")
    normalize_reward: bool = option(
        True, FLAG, "Divide rewards by the running deviation of the discounted return."
    )
    normalize_advantage: Literal["rollout", "batch"] | None = option(
        "rollout", choice("rollout", "batch").or_none(), "Over what advantages are standardised."
    )
    scale_actions: bool = option(True, FLAG, "Map [-1, 1] to the bounds of a Box.")
    action_bound: Literal["clip", "tanh"] | None = option(
        "clip", choice("clip", "tanh").or_none(), "How a drawn action is brought within bounds."
    )
    chunk_size: int = option(4096, count(1), "Most rows in one forward pass, to bound memory.")

    def _idle(self) -> Iterator[tuple[str, str]]:
        if self.critic_lr is None:
            yield "critic_lr_schedule", "without critic_lr, one optimizer serves both networks"
        if {self.lr_schedule, self.critic_lr_schedule} <= {"constant", None}:
            yield "schedule_steps", "the learning rate is constant"
        if not self.normalize_obs:
            yield "obs_clip", "normalize_obs is off"


@dataclass(frozen=True, kw_only=True)
class JointLossConfig(OnPolicyConfig):
    """For algorithms that train policy and critic on one loss."""

    entropy_coef: float = option(
        0.0, real(-1e30, 1e30), "Weight of the entropy; positive explores."
    )
    value_coef: float = option(0.5, NOT_NEGATIVE, "Weight of the value loss.")
    max_grad_norm: float | None = option(
        0.5, POSITIVE.or_none(), "Bound on the norm of each optimizer's gradient."
    )
    shared_trunk: bool = option(False, FLAG, "The default networks share their hidden layers.")
