"""What every agent has: a config, a seed, a source, an engine, and the methods that users call."""

import secrets
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar

import torch
from gymnasium import Space
from torch import Tensor, nn

from fastrl._arguments import integer, usable_device
from fastrl._machine import fit_threads_to_cores
from fastrl.agent import checkpoints, sizes
from fastrl.agent.copying import deep_copy
from fastrl.agent.link import Link
from fastrl.agent.optimizers import Optimizers
from fastrl.agent.options import FLAG, choice
from fastrl.agent.plan import Plan
from fastrl.agent.ranks import Ranks
from fastrl.agent.shared_options import NetworkOptions
from fastrl.agent.stats import Stats, Unreported
from fastrl.agent.streams import Streams
from fastrl.agent.training import Training
from fastrl.engine.choice import ENGINES, EngineChoice
from fastrl.envs.sources import EnvSource
from fastrl.envs.statistics import Statistics
from fastrl.files.state_file import PathLike
from fastrl.nets.normalizer import ObservationNormalizer
from fastrl.runs.export import export

ConfigT = TypeVar("ConfigT", bound=NetworkOptions)
StatsT = TypeVar("StatsT", bound=Stats)


class Agent(ABC, Generic[ConfigT, StatsT]):
    """The base of all algorithms."""

    _name: ClassVar[str]  # on the command line, and in files
    _config_type: ClassVar[type[NetworkOptions]]
    _stats_type: ClassVar[type[Stats]]
    _link_type: ClassVar[Any]
    _network_names: ClassVar[tuple[str, ...]]  # the keywords that take users' modules
    _distributes: ClassVar[bool] = False

    _model: Any
    _link: Any
    _optimizers: Optimizers

    def __init__(
        self,
        source: Any,
        config: ConfigT | None = None,
        *,
        seed: int | None = None,
        device: torch.device | str = "cpu",
        engine: Literal["auto", "native", "torch"] = "auto",
        init_from: PathLike | None = None,
        distributed: bool = False,
        **options: Any,
    ) -> None:
        """
        Args:
            source: offline, a Dataset. Online: a gymnasium id, "module:factory", an Env, a function
                that makes one, a VectorEnv, a compiled library's path, or (observation_space,
                action_space) if you collect your own data.
            config: the options; `options` override its fields, and bring your own networks.
            engine: "auto" is the native engine wherever that can serve.
            init_from: a checkpoint or a run folder, whose weights and normalisers start this run.
            distributed: under torchrun, all ranks train this agent together.
        """
        if config is not None and not isinstance(config, self._config_type):
            wanted = self._config_type.__name__
            raise TypeError(f"config must be a {wanted}, got {type(config).__name__}")
        networks = {
            x: net for x in self._network_names if (net := options.pop(x, None)) is not None
        }
        self._config: ConfigT = (config or self._config_type()).replace(**options)  # type: ignore[assignment]
        sizes.check_rollout(self._config)
        self._seed = secrets.randbits(31) if seed is None else integer("seed", seed, 0, 2**63 - 1)
        self._device, self._wanted_engine = (
            usable_device(device),
            choice(*ENGINES).check("engine", engine),
        )
        if FLAG.check("distributed", distributed) and not self._distributes:
            raise ValueError(f"distributed training serves PPO, A2C and TRPO, not {self._name}")
        fit_threads_to_cores()
        self._ranks = Ranks() if distributed else None
        if self._ranks and seed is None:
            self._seed = self._ranks.broadcast(self._seed)
        self._streams = Streams(self._seed, self._ranks.rank if self._ranks else 0)
        self._steps = self._iteration = 0
        self._unreported: Unreported | None = None
        self._init_from = None if init_from is None else str(init_from)
        # The checkpoints that it read or wrote, with their steps. It may go on in their folders.
        self._own_files: dict[tuple[int, ...] | None, int] = {}

        start = None if init_from is None else checkpoints.Start(self, init_from, options, networks)
        self._link = (
            source if isinstance(source, Link) else self._link_type.open(source, self._config)
        )
        try:
            sizes.check_spaces(*self._link.spaces)
            self._adapt_config(options)
            with checkpoints.starting(start):
                self._build(networks, options)
            self._engines = self._engine_choice()
            if self._ranks:
                self._ranks.join(self)
        except BaseException:
            self._link.close()
            raise
        defaults = type(self._config)()
        for name, reason in dict(self._idle()).items():
            if getattr(self._config, name) != getattr(defaults, name):
                warnings.warn(f"{name} has no effect: {reason}", stacklevel=3)

    @property
    def config(self) -> ConfigT:
        return self._config

    @property
    def seed(self) -> int:
        """The seed that was given, or else drawn."""
        return self._seed

    @property
    def device(self) -> torch.device:
        return self._device

    @property
    def steps(self) -> int:
        """Transitions so far; offline, updates."""
        return self._steps

    @property
    def observation_space(self) -> Space[Any]:
        space: Space[Any] = self._link.spaces[0]
        return space

    @property
    def action_space(self) -> Space[Any]:
        space: Space[Any] = self._link.spaces[1]
        return space

    @property
    def normalizer(self) -> ObservationNormalizer:
        """A module from raw observations to normalised ones."""
        normalizer: ObservationNormalizer = self._model.normalizer
        return normalizer

    @property
    def optimizers(self) -> tuple[torch.optim.Optimizer, ...]:
        return tuple(self._optimizers.all)

    @property
    def engine(self) -> str:
        """The one that serves: "native" or "torch"."""
        return str(self._engines.current().name)

    @property
    def engine_reason(self) -> str:
        """Why that engine serves."""
        return self._engines.reason

    @abstractmethod
    def act(self, obs: Any, *, deterministic: bool = True, action_mask: Any = None) -> Any:
        """The action for one raw observation, or a batch of them, ready for `env.step`."""

    def learn(
        self,
        steps: int,
        *,
        callback: Callable[[StatsT], bool | None] | None = None,
        progress: bool | None = None,
        out: PathLike | None = None,
        eval_env: EnvSource | None = None,
        eval_every: int | None = None,
        eval_episodes: int = 10,
        save_every: int | None = None,
        best_by: str = "return",
        tensorboard: bool = False,
        eval_max_episode_steps: int | None = None,
    ) -> Self:
        """Learns for `steps` more, online rounded up to whole iterations, and returns the agent.

        Args:
            callback: gets each iteration's stats, and may return False to stop.
            progress: whether to show a bar; None shows one on a terminal or in a notebook.
            out: a run folder, for the config, the metrics and the checkpoints.
            eval_env, eval_every: either one turns evaluation on. The first defaults to another
                environment like the agent's, and the second to a tenth of `steps`.
            save_every: steps between checkpoints; None saves about once a minute.
            best_by: "return" or one of `info_keys`; with a "-" in front, lower is better.
            tensorboard: also writes the metrics for TensorBoard, into `out`.
            eval_max_episode_steps: where an evaluation's episodes are cut. None is the
                environment's time limit. Without one it is 10,000 steps, or twice the longest
                episode of training, and the first cut ends that evaluation.
        """
        whole = isinstance(steps, float) and steps % 1 == 0  # such as 1e6
        last = self._steps + integer("steps", int(steps) if whole else steps, 0)
        evaluation = eval_env, eval_every, eval_episodes, eval_max_episode_steps
        plan = Plan(last, out, *evaluation, save_every, best_by, tensorboard)
        sizes.check_memory(self)
        Training(self, plan, callback, progress).run()
        return self

    def save(self, path: PathLike) -> None:
        """Writes a checkpoint. An earlier file there stays whole until the new one is."""
        checkpoints.save(self, path)

    @classmethod
    def load(cls, path: PathLike, *, best: bool = False, env: Any = None, **keywords: Any) -> Self:
        """`fastrl.load`, as an instance of this class: the way to load a subclass."""
        agent: Self = checkpoints.rebuild(
            cls, checkpoints.read(path, best, keywords), env, keywords
        )
        return agent

    def export(self, path: PathLike, *, action_mask: bool = False) -> None:
        """Writes deterministic `act` as an `.onnx` file, or a `.pt2` one for `torch.export.load`.

        It takes a batch of raw observations, and with `action_mask` a batch of masks too.
        """
        self._warn_of_wrappers("the export")
        export(self._model.observations, self._acting_module(), path, self._mask_size(action_mask))

    def close(self) -> None:
        """Closes the environments and the workers that the agent made."""
        self._link.close()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return deep_copy(self, memo)

    def __repr__(self) -> str:
        source = self._link.name or f"({self.observation_space}, {self.action_space})"
        return f"<{type(self).__name__} on {source}, {self.steps:,} steps>"

    @property
    def _inferred_actions(self) -> bool:
        return bool(self._link.inferred_actions)

    def _statistics(self) -> Statistics | None:
        """What its environments' wrappers gathered; None where it has learned nothing yet."""
        return self._link.statistics() or ([] if self._steps else None)

    def _warn_of_wrappers(self, what: str) -> None:
        """Says once that `what` can't carry those."""

    def _mask_size(self, wanted: bool) -> int:
        actions = getattr(self._model.actions, "layout", self._model.actions)
        if wanted and not actions.choices:
            raise ValueError(f"action_mask needs discrete actions, not {self.action_space!r}")
        return actions.features if wanted else 0

    def _rate_was_given(self, name: str, options: Mapping[str, Any]) -> bool:
        return name in options or getattr(self._config, name) != getattr(type(self._config)(), name)

    def _idle(self) -> Iterator[tuple[str, str]]:
        """Options that have no effect on this agent, each with the reason."""
        yield from self._config._idle()

    def _adapt_config(self, options: Mapping[str, Any]) -> None:
        """To what the source turned out to be."""

    @abstractmethod
    def _build(self, networks: dict[str, Any], options: Mapping[str, Any]) -> None:
        """Makes `_model` and `_optimizers`. `networks` are the user's own."""

    @abstractmethod
    def _engine_choice(self) -> EngineChoice[Any]: ...

    @abstractmethod
    def _modules(self) -> dict[str, nn.Module]:
        """All that holds weights or statistics."""

    @abstractmethod
    def _acting_module(self) -> Callable[[list[Tensor], Tensor | None], Tensor]:
        """Deterministic acting in torch alone, on the CPU: from leaves and a mask to actions."""

    @abstractmethod
    def _begin_learning(self, last_step: int) -> None: ...

    @abstractmethod
    def _iterate(self) -> StatsT | None:
        """One iteration; None where it found nothing to learn from."""

    def _learned(self) -> dict[str, Any]:
        """The few plain numbers that learning changes, beside the modules."""
        return {}

    def _restore_learned(self, state: Mapping[str, Any]) -> None:
        pass

    def _experience(self) -> dict[str, Any]:
        """What it keeps of its transitions."""
        return {}

    def _restore_experience(self, state: Mapping[str, Any]) -> None:
        pass
