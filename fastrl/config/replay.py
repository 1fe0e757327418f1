"""The options of algorithms that learn from a replay buffer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from fastrl.config.base import Config
from fastrl.config.options import (
    FOLDER,
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    choice,
    count,
    option,
    real,
)
from fastrl.config.shared import Activation, EnvOptions, NetworkOptions

ROWS = count(1, 2**24)


@dataclass(frozen=True, kw_only=True)
class ReplayConfig(NetworkOptions):
    """The options of every algorithm that draws minibatches from a replay buffer."""

    search_space: ClassVar[Mapping[str, Any]] = {
        "lr": {"low": 1e-4, "high": 5e-3, "log": True},
        "hidden": [(64, 64), (128, 128), (256, 256)],
        "batch_size": [64, 128, 256],
    }

    hidden: tuple[int, ...] = (256, 256)
    activation: Activation = "relu"
    lr: float = 1e-3

    batch_size: int = option(100, ROWS, "Each minibatch has this many transitions.")
    max_grad_norm: float | None = option(
        None,
        POSITIVE.or_none(),
        "Each optimizer's gradient is clipped to this norm; none turns clipping off.",
    )
    mmap_dir: str | None = option(
        None,
        FOLDER.or_none(),
        "The replay buffer keeps its rows on disk in this folder; none keeps them in memory.",
    )


@dataclass(frozen=True, kw_only=True)
class QConfig(ReplayConfig):
    """The options of an algorithm that learns Q values with target networks."""

    _never_scheduled = frozenset({"gamma", "priority_alpha"})  # the buffer holds them

    gamma: float = option(
        0.99, FRACTION, "Future rewards are discounted by this factor for each step."
    )
    tau: float = option(
        0.005,
        real(0, 1, "(]"),
        "Each move takes the target networks this share of the way to their networks.",
    )
    reward_scale: float = option(
        1.0,
        POSITIVE,
        "Rewards are multiplied by this factor before the critics learn them.",
        fixed=True,
    )
    critic_lr: float | None = option(
        None, NOT_NEGATIVE.or_none(), "The critics have this learning rate; none uses lr."
    )


@dataclass(frozen=True, kw_only=True)
class BoundedConfig(Config):
    """The option of an algorithm whose policy gives continuous actions through `bounded`."""

    action_bound: Literal["tanh", "clip"] = option(
        "tanh",
        choice("tanh", "clip"),
        "This function brings the policy's output within ±1.",
        fixed=True,
    )


@dataclass(frozen=True, kw_only=True)
class DeterministicConfig(BoundedConfig):
    """The options of TD3, and of the algorithms that build on it."""

    n_critics: int = option(
        2,
        count(1, 1024),
        "This many critics are trained, and the lowest of their values counts.",
        fixed=True,
    )
    policy_delay: int = option(
        2, count(1), "The policy is updated once for this many updates of the critics."
    )
    exploration_std: float = option(
        0.1,
        NOT_NEGATIVE,
        "Exploration adds noise of this standard deviation to actions scaled to ±1.",
    )
    target_std: float = option(
        0.2,
        NOT_NEGATIVE,
        "Noise of this standard deviation is added to the action in the critics' target.",
    )
    target_noise_clip: float = option(
        0.5, NOT_NEGATIVE, "The noise on the action in the critics' target is clipped to this size."
    )


@dataclass(frozen=True, kw_only=True)
class OfflineConfig(ReplayConfig):
    """The options that every offline algorithm has."""

    held_out: float = option(
        0.05,
        real(0, 1),
        "This share of the episodes is kept out of training, to measure errors on.",
    )


@dataclass(frozen=True, kw_only=True)
class OffPolicyConfig(QConfig, EnvOptions):
    """The options that every off-policy algorithm has."""

    search_space: ClassVar[Mapping[str, Any]] = {
        "gamma": [0.9, 0.95, 0.98, 0.99, 0.995, 0.999],
        "tau": {"low": 0.002, "high": 0.05, "log": True},
        "n_step": [1, 3, 5],
    }

    rollout_steps: int = 100
    batch_size: int = 256

    capacity: int = option(1_000_000, count(1), "The replay buffer keeps this many transitions.")
    warmup_steps: int = option(
        1000,
        count(0),
        "This many transitions are collected with random actions before the first update.",
    )
    critic_warmup: int = option(
        0, count(0), "This many updates at the start train only the critics."
    )
    update_every: int = option(
        1, count(1), "Each environment takes this many steps between two rounds of updates."
    )
    gradient_steps: int = option(
        1, count(0, 2**20), "Each round of updates takes this many gradient steps."
    )
    updates_per_step: float | None = option(
        None,
        real(0, 2**20, "[]").or_none(),
        "Each transition is followed by this many updates, whatever n_envs is.",
    )
    n_step: int = option(1, count(1), "A sampled transition spans at most this many steps.")
    priority_alpha: float | None = option(
        None,
        real(0, 10, "[]").or_none(),
        "Rows are drawn in proportion to their TD error to this power; none is uniform.",
    )
    priority_beta: float = option(
        0.5, FRACTION, "Importance weights undo the bias of priorities to this degree, from 0 to 1."
    )
    hindsight: int = option(
        0,
        count(0, 64),
        "Each step is relabelled with this many goals that its episode went on to reach.",
    )
    dataset_share: float = option(
        0.0, real(0, 1), "This share of each minibatch comes from added datasets."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hindsight and self.n_step > 1:
            raise ValueError("hindsight needs n_step=1, since it relabels single steps")

    def unused_options(self) -> Iterator[tuple[str, str]]:
        yield from super().unused_options()
        for name in () if self.updates_per_step is None else ("update_every", "gradient_steps"):
            yield name, "updates_per_step is set"
        if self.priority_alpha is None:
            yield "priority_beta", "priority_alpha is none"
