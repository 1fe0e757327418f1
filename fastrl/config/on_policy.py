"""The options that all on-policy algorithms share."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from torch import Tensor

from fastrl.config.options import (
    FLAG,
    FRACTION,
    NAMES,
    NOT_NEGATIVE,
    POSITIVE,
    choice,
    count,
    option,
    real,
)
from fastrl.config.schedules import SCHEDULE, Schedule
from fastrl.config.shared import EnvOptions, NetworkOptions


@dataclass(frozen=True, kw_only=True)
class OnPolicyConfig(NetworkOptions, EnvOptions):
    """The options that every on-policy algorithm has."""

    search_space: ClassVar[Mapping[str, Any]] = {
        "gamma": [0.9, 0.95, 0.98, 0.99, 0.995, 0.999],
        "gae_lambda": [0.8, 0.9, 0.95, 0.98, 1.0],
        "rollout_steps": [32, 128, 512, 2048],
        "activation": ["tanh", "relu"],
        "initial_std": {"low": 0.2, "high": 1.5, "log": True},
    }

    step_info_keys: tuple[str, ...] = option(
        (), NAMES, "These entries of each step's info are passed on to rollouts and losses."
    )
    workers: int | None = option(
        None,
        count(1, 2**10).or_none(),
        "This many processes share the environments and collect; none uses only this one.",
    )
    average_gradients: bool | None = option(
        None,
        FLAG.or_none(),
        "Ranks average gradients instead of gathering rollouts; none chooses by the sizes.",
    )
    gamma: float = option(
        0.99, FRACTION, "Future rewards are discounted by this factor for each step."
    )
    gae_lambda: float = option(
        0.95,
        FRACTION,
        "GAE estimates advantages with this lambda: 1 is Monte Carlo, and 0 is one-step TD.",
    )

    memory: Literal["gru", "lstm"] | None = option(
        None,
        choice("gru", "lstm").or_none(),
        "Each default network gets this recurrent cell in front of its hidden layers.",
        fixed=True,
    )
    memory_size: int = option(
        64, count(1, 2**14), "The recurrent cell has this many units.", fixed=True
    )
    sequence_steps: int = option(
        16, count(1), "With memory, a gradient goes back in time by at most this many steps."
    )

    orthogonal_init: bool = option(
        True,
        FLAG,
        "The default networks' dense layers start orthogonal; false starts them as torch does.",
        fixed=True,
    )
    initial_std: float = option(
        1.0, POSITIVE, "The Gaussian policy starts with this standard deviation.", fixed=True
    )
    state_dependent_std: bool = option(
        False,
        FLAG,
        "The policy's network gives the standard deviation as well as the mean.",
        fixed=True,
    )

    critic_lr: float | None = option(
        None,
        NOT_NEGATIVE.or_none(),
        "The critic gets its own optimizer with this learning rate; none uses lr.",
    )
    critic_lr_schedule: Schedule | None = option(
        None,
        SCHEDULE.or_none(),
        "The critic's learning rate follows this schedule; none follows lr_schedule.",
    )
    value_loss: Literal["mse", "huber"] | Callable[[Tensor, Tensor], Tensor] = option(
        "mse",
        choice("mse", "huber").or_function(),
        "The critic minimises this loss, which may be a function of (prediction, target).",
    )

    normalize_reward: bool = option(
        True,
        FLAG,
        "Rewards are divided by the running standard deviation of the discounted return.",
        fixed=True,
    )
    normalize_advantage: Literal["rollout", "batch"] | None = option(
        "rollout",
        choice("rollout", "batch").or_none(),
        "Advantages are standardised over the whole rollout, each minibatch, or not at all.",
    )
    scale_actions: bool = option(
        True,
        FLAG,
        "The policy's range from -1 to 1 is mapped to the bounds of a Box action space.",
        fixed=True,
    )
    action_bound: Literal["clip", "tanh"] | None = option(
        "clip",
        choice("clip", "tanh").or_none(),
        "This function brings a drawn action within its bounds; none leaves it as drawn.",
        fixed=True,
    )
    chunk_size: int = option(
        4096,
        count(1),
        "A forward pass takes at most this many rows, which bounds the memory that it needs.",
    )

    def unused_options(self) -> Iterator[tuple[str, str]]:
        yield from super().unused_options()
        if self.memory is None:
            yield "memory_size", "memory is not set"
        if self.critic_lr is None:
            yield "critic_lr_schedule", "without critic_lr, one optimizer serves both networks"


@dataclass(frozen=True, kw_only=True)
class JointLossConfig(OnPolicyConfig):
    """The options of algorithms that train policy and critic on one loss."""

    search_space: ClassVar[Mapping[str, Any]] = {
        "lr": {"low": 1e-4, "high": 1e-2, "log": True},
        "lr_schedule": ["constant", "linear"],
        "entropy_coef": [0.0, 0.001, 0.01, 0.03],
    }

    entropy_coef: float = option(
        0.0,
        real(-1e30, 1e30),
        "The entropy bonus has this weight in the loss; a positive one encourages exploring.",
    )
    value_coef: float = option(
        0.5, NOT_NEGATIVE, "The value loss has this weight in the total loss."
    )
    max_grad_norm: float | None = option(
        0.5,
        POSITIVE.or_none(),
        "Each optimizer's gradient is clipped to this norm; none turns clipping off.",
    )
    shared_trunk: bool = option(
        False, FLAG, "The default policy and critic share their hidden layers.", fixed=True
    )
    kl_target: float = option(
        0.01,
        POSITIVE,
        "An adaptive learning rate, or PPO's KL penalty, aims at this KL divergence.",
    )

    def unused_options(self) -> Iterator[tuple[str, str]]:
        yield from super().unused_options()
        if not self._adapts_rates and getattr(self, "objective", None) != "kl":
            yield "kl_target", "there is no adaptive rate, and no KL penalty"
