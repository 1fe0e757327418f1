"""Options that mean the same in several families of algorithms."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, TypeAlias, get_args

from torch import nn
from torch.optim import Optimizer

from fastrl.config.base import Config, fixed_options, options_of
from fastrl.config.options import (
    FLAG,
    KEYWORDS,
    NAMES,
    NOT_NEGATIVE,
    POSITIVE,
    SIZES,
    choice,
    count,
    option,
)
from fastrl.config.other_names import answer
from fastrl.config.schedules import SCHEDULE, SCHEDULES, Schedule

OptimizerChoice: TypeAlias = (
    Literal["adam", "adamw", "rmsprop"] | Callable[[list[nn.Parameter]], Optimizer]
)
Activation: TypeAlias = Literal["tanh", "relu", "elu", "silu", "gelu", "mish"]


@dataclass(frozen=True, kw_only=True)
class NetworkOptions(Config):
    """The options that every algorithm has, for its networks, optimizers and schedules.

    Attributes:
        search_space: The values or the range that `tune` tries for each option. A subclass's
            entries go on top of its bases', and None takes an option out.
    """

    search_space: ClassVar[Mapping[str, Any]] = {}

    # These have made the environments, the buffers or the optimizers, so only loading changes them.
    _set_at_the_start: ClassVar[frozenset[str]] = frozenset(
        "n_envs env_kwargs env_backend info_keys step_info_keys workers mmap_dir held_out "
        "optimizer use_masks average_gradients".split()
    )
    _never_scheduled: ClassVar[frozenset[str]] = frozenset()

    hidden: tuple[int, ...] = option(
        (64, 64), SIZES, "The default networks have hidden layers of these sizes.", fixed=True
    )
    critic_hidden: tuple[int, ...] | None = option(
        None,
        SIZES.or_none(),
        "A default critic has hidden layers of these sizes; none uses hidden.",
        fixed=True,
    )
    activation: Activation = option(
        "tanh",
        choice(*get_args(Activation)),
        "The default networks use this activation function.",
        fixed=True,
    )
    layer_norm: bool = option(
        False, FLAG, "The default networks have a LayerNorm before each activation.", fixed=True
    )
    critic_layer_norm: bool | None = option(
        None,
        FLAG.or_none(),
        "A default critic has a LayerNorm before each activation; none follows layer_norm.",
        fixed=True,
    )
    cnn: Literal["auto", "nature", "images"] = option(
        "auto",
        choice("auto", "nature", "images"),
        "Convolutions go by the size (auto), are DQN's (nature), or skip boards (images).",
        fixed=True,
    )
    optimizer: OptimizerChoice = option(
        "adam",
        choice("adam", "adamw", "rmsprop").or_function(),
        "This optimizer trains the networks; it may be a function of their parameters.",
    )
    lr: float = option(
        3e-4, NOT_NEGATIVE, "The optimizers take their steps with this learning rate."
    )
    weight_decay: float | None = option(
        None,
        NOT_NEGATIVE.or_none(),
        "The optimizer uses this weight decay; none keeps its own: 0.01 for adamw, or else 0.",
    )
    lr_schedule: Schedule = option(
        "constant",
        SCHEDULE,
        "The learning rate follows this schedule, or a function from progress to a factor.",
    )
    schedules: Mapping[str, Schedule] = option(
        {},
        SCHEDULES,
        "Each real-valued option that is named here follows the schedule given for it.",
    )
    schedule_steps: int | None = option(
        None,
        count(1).or_none(),
        "The schedules span this many steps; none spans the first call of learn.",
    )
    normalize_obs: bool = option(
        True,
        FLAG,
        "Box observations are standardised by their running mean and variance.",
        fixed=True,
    )
    obs_clip: float | None = option(
        5.0,
        POSITIVE.or_none(),
        "Standardised observations are clipped to this size; none turns clipping off.",
        fixed=True,
    )
    flatten_obs: bool = option(
        True, FLAG, "Your modules get a Dict or Tuple observation as one tensor.", fixed=True
    )
    policy_obs: tuple[str, ...] | None = option(
        None,
        NAMES.or_none(),
        "The policy sees only these keys of a Dict observation; none shows it all.",
        fixed=True,
    )
    critic_obs: tuple[str, ...] | None = option(
        None,
        NAMES.or_none(),
        "A critic sees only these keys of a Dict observation; none shows it all.",
        fixed=True,
    )
    precision: Literal["float32", "tf32", "bfloat16"] = option(
        "float32",
        choice("float32", "tf32", "bfloat16"),
        "The networks' products have this precision on a GPU; weights and losses stay float32.",
    )
    use_masks: bool = option(
        True, FLAG, "The agent follows the action masks of the environment or the data."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.schedules:
            if reason := self._why_not_scheduled(name):
                raise ValueError(f"{name} can't have a schedule: {reason}")
        if "adaptive" in self.schedules.values():
            raise ValueError('only lr_schedule and critic_lr_schedule can be "adaptive"')
        if self._adapts_rates and not hasattr(self, "kl_target"):
            raise ValueError(
                'an "adaptive" rate follows the KL divergence of a policy\'s minibatches, which '
                "only PPO and A2C have"
            )

    def _rate_schedules(self) -> list[Any]:
        return [x for name, x in vars(self).items() if name.endswith("lr_schedule")]

    @property
    def _adapts_rates(self) -> bool:
        return "adaptive" in self._rate_schedules()

    def _why_not_scheduled(self, name: str) -> str | None:
        if name not in (known := [field.name for field in fields(self)]):
            return f"{type(self).__name__} has no such option; {answer(str(name), known)}"
        kind, value = options_of(type(self)).get(name, [None])[0], getattr(self, name)
        if name in {*fixed_options(type(self)), *self._set_at_the_start, *self._never_scheduled}:
            return "it can't change from one iteration to the next"
        if not (kind.shown.startswith("X") if kind else isinstance(value, float)):
            return "it is no real number, though `configure` can change it"
        if getattr(self, f"{name}_schedule", None) not in (None, "constant"):
            return f"{name}_schedule gives it one already"
        return "a schedule is a factor on its value, so give it one" if value is None else None

    def unused_options(self) -> Iterator[tuple[str, str]]:
        yield from super().unused_options()
        timeless = all(x in ("constant", "adaptive", None) for x in self._rate_schedules())
        if timeless and not self.schedules:
            pace = "adaptive" if self._adapts_rates else "constant"
            yield "schedule_steps", f"the learning rate is {pace}"
        if zero := [name for name in self.schedules if getattr(self, name) == 0]:
            yield "schedules", f"{zero[0]} is 0, and its schedule is only a factor on that"
        if not self.normalize_obs:
            yield "obs_clip", "normalize_obs is off"


@dataclass(frozen=True, kw_only=True)
class EnvOptions(Config):
    """The options of every algorithm that learns in environments."""

    n_envs: int = option(1, count(1, 2**20), "This many environments are stepped side by side.")
    rollout_steps: int = option(
        2048, count(1), "Each environment takes this many steps in an iteration."
    )
    env_kwargs: Mapping[str, Any] = option(
        {}, KEYWORDS, "These keyword arguments are passed to gymnasium.make, or to the factory."
    )
    env_backend: Literal["auto", "gymnasium", "compiled"] = option(
        "auto",
        choice("auto", "gymnasium", "compiled"),
        "This implementation of an id is used; auto takes a compiled one where it can.",
    )
    preprocessing: Literal["atari"] | None = option(
        None,
        choice("atari").or_none(),
        "These standard wrappers are put around the game that an id names.",
        fixed=True,
    )
    info_keys: tuple[str, ...] = option(
        (), NAMES, "These entries of each episode's last info are reported in the stats."
    )
