"""What every agent is made of, and the properties through which users see it."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

import torch
from gymnasium import Space
from torch import Tensor, nn

from fastrl.agent.configuring import Options
from fastrl.agent.optimizers import Optimizers
from fastrl.agent.streams import Streams
from fastrl.config.shared import NetworkOptions
from fastrl.engine.choice import EngineChoice
from fastrl.engine.reporting import REPORTS
from fastrl.envs.masks import MaskUse
from fastrl.envs.statistics import Statistics
from fastrl.nets.normalizer import ObservationNormalizer
from fastrl.spaces.actions import ActionLayout
from fastrl.spaces.masks import ObservedMask
from fastrl.training.checkpoints import OwnFiles
from fastrl.training.class_names import import_name
from fastrl.training.ranks import Ranks
from fastrl.training.stats import Stats, Unreported

ConfigT = TypeVar("ConfigT", bound=NetworkOptions)
StatsT = TypeVar("StatsT", bound=Stats)


class AgentParts(ABC, Generic[ConfigT, StatsT]):
    """The attributes that Agent's constructor sets, and those that an algorithm declares."""

    config_type: ClassVar[type[NetworkOptions]]
    stats_type: ClassVar[type[Stats]]
    network_names: ClassVar[tuple[str, ...]] = ()
    _name: ClassVar[str]  # on the command line, and in files; a subclass keeps its algorithm's
    _source_type: ClassVar[Any]
    _distributes: ClassVar[bool] = False
    _estimates: ClassVar[bool] = False  # whether it can be scored with no environment
    _remembers = False  # whether its policy has memory
    _learned_with_masks = False
    _told: frozenset[str] = frozenset()  # the warnings that are given once
    _overridable: tuple[str, ...] = ()  # methods that users may replace on an instance

    _options: Options
    _config: ConfigT
    _seed: int
    _device: torch.device
    _wanted_engine: Any
    _init_from: str | None
    _ranks: Ranks | None
    _streams: Streams
    _steps: int
    _iteration: int
    _reported: dict[str, Tensor]
    _unreported: Unreported | None
    _own_files: OwnFiles
    _observed_mask: ObservedMask | None
    _model: Any
    _source: Any
    _engines: EngineChoice
    _optimizers: Optimizers
    _earlier_source: Any = None  # that of `init_from`
    _launched_as: str | None = None  # the module:Class by which the command line named it

    @property
    def config(self) -> ConfigT:
        """The agent's options. In an iteration, and so in a loss, they have scheduled values."""
        return self._config if REPORTS.get() is not None else self._config_as_given()

    def _config_as_given(self) -> ConfigT:
        """Returns the unscheduled options. No recording may depend on this replaceable object."""
        config: ConfigT = self._options.as_given
        return config

    @property
    def seed(self) -> int:
        """The agent's seed: the one that was given, or else a random one."""
        return self._seed

    @property
    def init_from(self) -> str | None:
        """The checkpoint that this run began from, if any."""
        return self._init_from

    @property
    def device(self) -> torch.device:
        """The device that holds the networks."""
        return self._device

    @property
    def steps(self) -> int:
        """The number of transitions so far; offline, the number of updates."""
        return self._steps

    @property
    def observation_space(self) -> Space[Any]:
        """The space of one environment's raw observations."""
        space: Space[Any] = self._source.spaces[0]
        return space

    @property
    def action_space(self) -> Space[Any]:
        """The space of one environment's actions."""
        space: Space[Any] = self._source.spaces[1]
        return space

    @property
    def normalizer(self) -> ObservationNormalizer:
        """The module that turns raw observations into the networks' normalised input."""
        normalizer: ObservationNormalizer = self._model.normalizer
        return normalizer

    @property
    def optimizers(self) -> tuple[torch.optim.Optimizer, ...]:
        """Torch's optimizers of the networks, whose state every engine steps in place."""
        return tuple(self._optimizers.all)

    @property
    def engine(self) -> str:
        """The engine that trains the agent: "native", "graph" or "torch"."""
        return self._engines.for_training().name

    @property
    def engine_reason(self) -> str:
        """The reason why `engine` was chosen."""
        return self._engines.reason

    def __repr__(self) -> str:
        source = self._source.name or f"({self.observation_space}, {self.action_space})"
        return f"<{type(self).__name__} on {source}, {self.steps:,} steps>"

    @property
    def _command_name(self) -> str:
        """What a run folder's config calls the algorithm."""
        builtin = any(x.__module__.startswith("fastrl.algorithms") for x in type(self).__mro__)
        return self._launched_as or (self._name if builtin else import_name(type(self)))

    @property
    def _inferred_actions(self) -> bool:
        return bool(self._source.inferred_actions)

    def _statistics(self) -> Statistics | None:
        """Returns what its environments' wrappers gathered, or None before it has learned."""
        return self._source.statistics() or ([] if self._steps else None)

    @property
    def _action_layout(self) -> ActionLayout:
        layout: ActionLayout = getattr(self._model.actions, "layout", self._model.actions)
        return layout

    @property
    def _mask_use(self) -> MaskUse:
        return "all" if self._config.use_masks else "none"

    @abstractmethod
    def _modules(self) -> dict[str, nn.Module]:
        """The modules that hold weights or statistics, by their keys in a checkpoint."""
