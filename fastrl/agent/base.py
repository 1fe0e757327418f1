"""What every agent has: a config, a seed, a source, an engine, and the methods that users call."""

import copy
import os
import secrets
import threading
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar

import torch
from gymnasium import Space
from torch import Tensor, nn

from fastrl._arguments import integer, usable_device
from fastrl._caller import first_level_outside
from fastrl._machine import fit_threads_to_cores
from fastrl.agent import sizes
from fastrl.agent.configuring import Options, differs, refuse_unchangeable
from fastrl.agent.copying import copy_source
from fastrl.agent.optimizers import Optimizers
from fastrl.agent.own_modules import as_modules
from fastrl.agent.signature import describe
from fastrl.agent.starting import Start
from fastrl.agent.streams import Streams
from fastrl.config.options import FLAG, choice
from fastrl.config.shared import NetworkOptions
from fastrl.engine.choice import ENGINES, EngineChoice
from fastrl.engine.graph_choice import choice_for
from fastrl.engine.programs import Refusal
from fastrl.engine.reporting import PREFIX, REPORTS, as_measure
from fastrl.engine.routine import Routine
from fastrl.engine.torch_engine import Engine
from fastrl.envs.masks import MaskUse, from_environment
from fastrl.envs.sources import EnvSource
from fastrl.envs.statistics import Statistics
from fastrl.files.state_file import PathLike, reading
from fastrl.nets.images import LARGE_SIDE, layers_for
from fastrl.nets.normalizer import ObservationNormalizer
from fastrl.nets.views import Padded
from fastrl.runs.export import Signature, export
from fastrl.spaces.actions import ActionLayout
from fastrl.spaces.masks import KEY, ObservedMask
from fastrl.training import checkpoints
from fastrl.training.checkpoints import Checkpoint, OwnFiles
from fastrl.training.class_names import import_name
from fastrl.training.loop import Training
from fastrl.training.online_source import OnlineSource
from fastrl.training.plan import Plan
from fastrl.training.ranks import Ranks, own_device
from fastrl.training.source import Source
from fastrl.training.stats import Stats, Unreported, stats_from

ConfigT = TypeVar("ConfigT", bound=NetworkOptions)
StatsT = TypeVar("StatsT", bound=Stats)


class Agent(ABC, Generic[ConfigT, StatsT]):
    """The base of all algorithms.

    Attributes:
        modules: the networks that were given as `modules=`, by name.
        config_type, stats_type: the dataclasses of an algorithm's options, and of its metrics.
        network_names: the keywords through which it takes users' networks.
    """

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

    _model: Any
    _source: Any
    _engines: EngineChoice
    _optimizers: Optimizers
    _earlier_source: Any = None  # that of `init_from`
    _launched_as: str | None = None  # the module:Class by which the command line named it

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not cls.__module__.startswith("fastrl.agent."):
            cls._name = getattr(cls, "_name", cls.__name__.lower())
            describe(cls, Agent.__init__)

    def __init__(
        self,
        source: Any,
        config: ConfigT | None = None,
        *,
        seed: int | None = None,
        device: torch.device | str | None = None,
        engine: Literal["auto", "native", "graph", "torch"] = "auto",
        init_from: PathLike | None = None,
        distributed: bool = False,
        **options: Any,
    ) -> None:
        """Builds an agent that is ready to learn from `source`.

        Args:
            source: offline, a Dataset. Online: a gymnasium id, "module:factory", an Env, a function
                that makes one, a VectorEnv, a simulator with rsl_rl's interface, a compiled
                library's path, or (observation_space, action_space) if you collect your own data.
            config: the options; `options` override its fields, and bring your own networks.
                Among them, `modules` is a dict of more networks for your loss to train.
            device: None is a simulator's own, and otherwise the CPU. Under torchrun, "cuda" is the
                rank's own card.
            engine: "auto" is native on the CPU and the graph engine on CUDA, where those serve.
            init_from: a checkpoint or a run folder, whose weights and normalisers start this run.
                It may be another algorithm's, if this one can act as its policy does.
            distributed: under torchrun, all ranks train this agent together.
        """
        if config is not None and not isinstance(config, self.config_type):
            wanted = self.config_type.__name__
            raise TypeError(f"config must be a {wanted}, got {type(config).__name__}")
        networks = {x: net for x in self.network_names if (net := options.pop(x, None)) is not None}
        config = config or self.config_type()  # type: ignore[assignment]
        self.modules = as_modules(
            None if hasattr(config, "modules") else options.pop("modules", None)
        )
        networks |= {"modules": self.modules} if len(self.modules) else {}
        self._options = Options(config.replace(**options))  # type: ignore[union-attr]
        self._config: ConfigT = self._options.in_force
        self._reported: dict[str, Tensor] = {}
        sizes.check_rollout(self._config)
        self._seed = secrets.randbits(31) if seed is None else integer("seed", seed, 0, 2**63 - 1)
        self._device = usable_device(
            own_device(device or "cpu") if distributed else device or "cpu"
        )
        self._wanted_engine = choice(*ENGINES).check("engine", engine)
        if FLAG.check("distributed", distributed) and not self._distributes:
            raise ValueError(f"distributed training serves PPO, A2C and TRPO, not {self._name}")
        fit_threads_to_cores()
        self._ranks = Ranks() if distributed else None
        if self._ranks and seed is None:
            self._seed = self._ranks.broadcast(self._seed)
        self._streams = Streams(self._seed, self._ranks.rank if self._ranks else 0)
        self._steps = self._iteration = 0
        self._unreported: Unreported | None = None
        if not isinstance(init_from, str | os.PathLike | None):
            hint = ": save it first" * isinstance(init_from, Agent)
            raise TypeError(f"init_from must be a path, got {type(init_from).__name__}{hint}")
        self._init_from = None if init_from is None else str(init_from)
        self._own_files = OwnFiles()

        start = None if init_from is None else Start(self, init_from, options, networks)
        self._earlier_source = start and start.source
        self._source = (
            source if isinstance(source, Source) else self._source_type.open(source, self._config)
        )
        try:
            if device is None and (simulated := self._source.device):
                self._device = simulated
            sizes.check_spaces(*self._source.spaces)
            self._adapt_config(options)
            # A checkpoint's options are settled, even those that equal their defaults.
            adapted = set() if source is self._source else self._take_adapted_options(options)
            adapted |= set(start.inherited if start else ())
            with nullcontext() if start is None else start.building():
                self._build(networks, options)
            observed = ObservedMask.find(self._model.observations, self._action_layout.masks)
            self._observed_mask = observed if self._mask_use == "all" else None
            self._engines = choice_for(self, self._wanted_engine)
            if self._ranks:
                facts = {
                    "the algorithm": self._name,
                    **self._config._to_plain(),
                    "the seed": self._seed,
                    "the spaces": self._source.spaces,
                }
                self._ranks.join(facts, self._modules().values())
        except BaseException:
            self._source.close()
            raise
        defaults = type(self._config)()
        names = {
            x for x in vars(defaults) if differs(getattr(self._config, x), getattr(defaults, x))
        }
        if self._config.cnn == "images" and self._model.given:
            names.remove("cnn")  # an older checkpoint of a board has it, whoever made its networks
        self._warn_of_unused(names - (adapted - options.keys()))

    @property
    def config(self) -> ConfigT:
        """The options. Within an iteration, and so in a loss, they have their scheduled values."""
        return self._config if REPORTS.get() is not None else self._config_as_given()

    def _config_as_given(self) -> ConfigT:
        """Apart from `config`, so that no recording depends on this object, which is replaced."""
        config: ConfigT = self._options.as_given
        return config

    @property
    def seed(self) -> int:
        """The seed that was given, or else drawn."""
        return self._seed

    @property
    def init_from(self) -> str | None:
        """The checkpoint that this run began from, if any."""
        return self._init_from

    @property
    def device(self) -> torch.device:
        return self._device

    @property
    def steps(self) -> int:
        """The number of transitions so far; offline, the number of updates."""
        return self._steps

    @property
    def observation_space(self) -> Space[Any]:
        space: Space[Any] = self._source.spaces[0]
        return space

    @property
    def action_space(self) -> Space[Any]:
        space: Space[Any] = self._source.spaces[1]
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
        """The engine that trains the agent: "native", "graph" or "torch"."""
        return self._engines.for_training().name

    @property
    def engine_reason(self) -> str:
        """The reason why `engine` was chosen."""
        return self._engines.reason

    @abstractmethod
    def act(self, obs: Any, *, deterministic: bool = True, action_mask: Any = None) -> Any:
        """The action for one raw observation, or a batch of them, ready for `env.step`."""

    def predict(
        self,
        obs: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        *,
        action_mask: Any = None,
    ) -> tuple[Any, Any]:
        """Returns the action as `act` does, and the state for the next call: None without memory.

        Args:
            state: what the last call returned. With None, every observation begins an episode.
            episode_start: a flag for each observation that begins an episode.
        """
        if state is not None:
            raise ValueError("a state was given, but this agent's policy has no memory")
        return self.act(obs, deterministic=deterministic, action_mask=action_mask), None

    def initial_state(self, batch_size: int = 1) -> Any:
        """Returns the policy's state at an episode's start, for an export: None without memory."""
        return None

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
        estimate_steps: int | None = None,
    ) -> Self:
        """Learns for `steps` more, online rounded up to whole iterations, and returns the agent.

        Args:
            callback: gets each iteration's stats, and may return False to stop.
            progress: False shows nothing. Otherwise a terminal or a notebook gets a bar, and a log
                gets a line now and then: with None, only once the run has lasted two seconds.
            out: a run folder, for the config, the metrics and the checkpoints.
            eval_env, eval_every: either one turns evaluation on. The first defaults to another
                environment like the agent's, and the second to a tenth of `steps`.
            save_every: steps between checkpoints; None saves about once a minute.
            best_by: "return" or one of `info_keys`; with a "-" in front, lower is better. Offline,
                "estimate" needs no environment: it runs `fastrl.estimate` on the agent's dataset
                at each evaluation, for `estimate_steps`.
            tensorboard: also writes the metrics for TensorBoard, into `out`.
            eval_max_episode_steps: where an evaluation's episodes are cut. None is the
                environment's time limit. Without one it is 10,000 steps, or twice the longest
                episode of training, and the first cut ends that evaluation.
        """
        whole = isinstance(steps, float) and steps % 1 == 0  # such as 1e6
        last = self._steps + integer("steps", int(steps) if whole else steps, 0)
        evaluation = eval_env, eval_every, eval_episodes, eval_max_episode_steps
        if best_by == "estimate" and not self._estimates and best_by not in self._config.info_keys:  # type: ignore[attr-defined]
            raise ValueError(f'best_by="estimate" is for offline agents, not for {self._name}')
        estimates = self._estimates and best_by == "estimate"
        plan = Plan(
            last, out, *evaluation, save_every, best_by, tensorboard, estimate_steps, estimates
        )
        self._check_memory()
        try:
            self._engines.learning_thread = threading.get_ident()
            Training(self, plan, callback, progress).run()
        finally:
            self._engines.learning_thread = None
        return self

    def configure(self, **options: Any) -> Self:
        """Changes options between two iterations, as from a callback, and returns the agent.

        An option that can't change, such as `hidden`, raises a ValueError, and then none changes.
        """
        if REPORTS.get() is not None and REPORTS.get() is not self._reported:
            raise RuntimeError("configure can't be called in a loss: call it from a callback")
        before = self._config_as_given()
        config = before.replace(**options)
        names = {x for x in options if differs(getattr(config, x), getattr(before, x))}
        refuse_unchangeable(before, names)
        self._require_changeable(config)
        self._options.take(config)
        try:
            self._optimizers.configure(before, set(options))
            self._reconfigure(names)
        except Exception:
            self._options.take(before)
            self._optimizers.configure(config, set(options) - {"weight_decay"})
            raise
        self._options.note(self._steps, before._to_plain(), names)
        self.options_changed(set(options))
        if not all(type(getattr(x, name)) is float for x in (before, config) for name in names):
            self._engines.forget()
        self._warn_of_unused(names)
        return self

    def report(self, **values: Tensor | float) -> None:
        """Adds the means of tensors or numbers to the iteration's `stats.reported`.

        In a loss, the mean is taken over all minibatches.
        """
        reports = self._reported if (found := REPORTS.get()) is None else found
        reports.update({PREFIX + name: as_measure(name, x) for name, x in values.items()})

    def unused_options(self) -> Iterator[tuple[str, str]]:
        """Yields each option that has no effect on this agent, with the reason."""
        yield from self._config.unused_options()
        if not self._action_layout.masks:
            yield "use_masks", "the actions are continuous"
        if self._config.precision == "tf32" and self._device.type != "cuda":
            yield "precision", "only CUDA has TF32"
        leaves, cnn = self._model.observations.leaves, self._config.cnn
        if all(layers_for(leaf, cnn) == layers_for(leaf, "auto") for leaf in leaves):
            large = f"no image is {LARGE_SIDE} pixels wide and high, and uint8 or between 0 and 1"
            yield "cnn", large if cnn == "nature" else "the observation holds no board"
        if not self._model.observations.nested:
            yield "flatten_obs", "the observation is no Dict or Tuple"
        elif not self._model.custom:
            yield "flatten_obs", "the default networks take a flat observation"

    def adapted_options(self) -> dict[str, Any]:
        """Returns defaults that suit the source or `init_from`. Options that are set stay so.

        It is called once, before the networks are built.
        """
        return {}

    def options_changed(self, names: set[str]) -> None:
        """Is called after `configure` or `load` has set these options. It does nothing."""

    def get_extra_state(self) -> dict[str, Any]:
        """Returns a subclass's own numbers, arrays and tensors, which checkpoints then hold."""
        return {}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Takes back what `get_extra_state` gave. By default, each key becomes an attribute."""
        for name, value in state.items():
            setattr(self, name, value)

    def save(self, path: PathLike) -> None:
        """Writes a checkpoint. An earlier file there stays whole until the new one is."""
        if not self._ranks or self._ranks.leads:
            self._own_files.write(path, self._state_dict())

    @classmethod
    def load(cls, path: PathLike, *, best: bool = False, env: Any = None, **keywords: Any) -> Self:
        """`fastrl.load`, as an instance of this class: the way to load a subclass."""
        return cls._from_checkpoint(checkpoints.read(path, best, keywords), env, keywords)

    def export(self, path: PathLike, *, action_mask: bool = False) -> None:
        """Writes deterministic `act` as an `.onnx` file, or a `.pt2` one for `torch.export.load`.

        It takes a batch of raw observations, and with `action_mask` a batch of masks too. A policy
        with memory takes its state after the observations, and gives the next one after the action.
        """
        self._warn_of_wrappers("the export")
        whole, seen = self._model.observations, self._model.acting_layout
        act, observed = self._acting_module(), None if action_mask else self._observed_mask
        if action_mask:
            self._action_layout.mask_layout()
        elif observed:
            seen = whole.subset([*seen.space, KEY])
        else:
            self._warn_of_no_mask("the export", "action_mask=True, or --action-mask")
        example_state = getattr(act, "example_state", lambda rows: None)
        act = act if seen is whole else Padded(act, whole, seen)
        export(
            Signature(seen, self._action_layout, action_mask, observed, example_state), act, path
        )

    def close(self) -> None:
        """Closes the environments and the workers that the agent made."""
        self._source.close()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        clone = memo[id(self)] = object.__new__(type(self))
        if isinstance(self._source, OnlineSource):
            memo[id(self._source)] = copy_source(self._source, memo)
        vars(clone).update(copy.deepcopy(vars(self), memo))
        return clone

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
        """What its environments' wrappers gathered; None where it has learned nothing yet."""
        return self._source.statistics() or ([] if self._steps else None)

    def _warn_of_wrappers(self, what: str) -> None:
        """Warns once that `what` doesn't hold the statistics of the environment's wrappers."""

    @property
    def _action_layout(self) -> ActionLayout:
        layout: ActionLayout = getattr(self._model.actions, "layout", self._model.actions)
        return layout

    @property
    def _mask_use(self) -> MaskUse:
        return "all" if self._config.use_masks else "none"

    def _mask_for(self, what: str, obs: Any, given: Any) -> Any:
        """The mask that was given, or else the observation's own."""
        if given is not None:
            return given
        if (observed := self._observed_mask) and (flags := observed.in_obs(obs)) is not None:
            return observed.masks.join(flags)
        self._warn_of_no_mask(what, "action_mask=")
        return None

    def _warn_of_no_mask(self, what: str, advice: str) -> None:
        masked = self._learned_with_masks and self._config.use_masks
        if masked and (key := f"{what} without a mask") not in self._told:
            if from_environment.get():
                return
            self._told |= {key}
            warnings.warn(
                f"this agent learned under action masks, and {key} may choose a forbidden action, "
                f"of which it has learned nothing: give {advice}",
                stacklevel=first_level_outside(),
            )

    def _rate_was_given(self, name: str, options: Mapping[str, Any]) -> bool:
        return name in options or getattr(self._config, name) != getattr(type(self._config)(), name)

    def _warn_of_unused(self, names: set[str]) -> None:
        scheduled = self._config.schedules.keys() if "schedules" in names else ()
        for name, reason in dict(self.unused_options()).items():
            if name in names or name in scheduled:
                warnings.warn(f"{name} has no effect: {reason}", stacklevel=first_level_outside())

    def _require_changeable(self, config: ConfigT) -> None:
        """Raises unless the agent can go on with this config."""
        sizes.check_rollout(config)

    def _reconfigure(self, names: set[str]) -> None:
        """Makes again whatever was made from these options."""

    def _iterate(self) -> StatsT | None:
        """One iteration; None where it found nothing to learn from."""
        token = REPORTS.set(self._reported)
        try:
            stats = self._learn_once()
        finally:
            REPORTS.reset(token)
        if stats and self._reported:  # by an `update` of the user's, after the algorithm's own
            stats.reported.update((k.removeprefix(PREFIX), x) for k, x in self._reports().items())
        return stats

    def _iterate_unseen(self, last_step: int) -> dict[str, Any] | None:
        """May run some iterations faster, with no stats. It must follow an ordinary one.

        They end before `last_step`. It returns the steps and the episodes, for a progress bar.
        """
        return None

    def _reports(self) -> dict[str, float]:
        """The means of what has been reported outside a loss since the last call."""
        means = {name: x.mean().item() for name, x in self._reported.items()}
        self._reported.clear()
        return means

    def _stats(self, measured: dict[str, Any]) -> StatsT:
        if self._reported:
            measured = self._reports() | measured
        stats: StatsT = stats_from(self.stats_type, measured, self._options.numbers())
        return stats

    def _take_adapted_options(self, options: Mapping[str, Any]) -> set[str]:
        config, defaults = self._config_as_given(), type(self._config)()
        unset = (x for x in vars(defaults) if not differs(getattr(config, x), getattr(defaults, x)))
        free = {name for name in unset if options.get(name) is None}
        suited = self._defaults_for_source() | self.adapted_options()
        adapted = {name: x for name, x in suited.items() if name in free}
        self._options.take(config.replace(**adapted))
        return set(adapted)

    def _defaults_for_source(self) -> dict[str, Any]:
        """What `adapted_options` is to an algorithm, for a whole kind of them."""
        return {}

    def _adapt_config(self, options: Mapping[str, Any]) -> None:
        """Adapts the config to what the source turned out to be."""

    def _require_estimable(self) -> None:
        """Raises unless `_estimate` can work, for an agent that `_estimates`."""

    def _estimate(self, steps: int | None) -> dict[str, float]:
        """The stats of an evaluation with no environment, for an agent that `_estimates`."""
        raise NotImplementedError

    def _check_memory(self) -> None:
        """Raises if an iteration can't fit in memory."""

    @abstractmethod
    def _build(self, networks: dict[str, Any], options: Mapping[str, Any]) -> None:
        """Makes `_model` and `_optimizers`. `networks` are the user's own."""

    @abstractmethod
    def _training_routines(self) -> Iterator[tuple[Routine, int]]:
        """The routines of an ordinary iteration, each with the size of its batch."""

    @abstractmethod
    def _refusal(self) -> Refusal | None:
        """The agent's own reason against the native engine, if it has one."""

    def _refusal_of_graphs(self) -> Refusal | None:
        """The same against the graph engine."""
        return None

    @contextmanager
    def _all_or_nothing(self) -> Iterator[Engine]:
        """Surrounds an update, which is undone bit for bit if it fails or is interrupted."""
        engine = self._engines.for_training()
        snapshot = engine.snapshot()
        try:
            yield engine
            if not snapshot.finite():
                raise FloatingPointError("the loss or the weights are not finite")
        except FloatingPointError as error:
            snapshot.restore()
            raise FloatingPointError(f"{error}; the update was undone") from None
        except BaseException:
            snapshot.restore()
            raise
        self._engines.confirm()

    @abstractmethod
    def _modules(self) -> dict[str, nn.Module]:
        """The modules that hold weights or statistics, by their keys in a checkpoint."""

    @abstractmethod
    def _acting_module(self) -> Callable[[list[Tensor], Tensor | None], Any]:
        """Deterministic acting in torch alone, on the CPU: from leaves and a mask to actions."""

    @abstractmethod
    def _begin_learning(self, last_step: int) -> None: ...

    @abstractmethod
    def _learn_once(self) -> StatsT | None: ...

    def _state_dict(self, experience: bool = True) -> dict[str, Any]:
        """All that a checkpoint holds. Its tensors are the agent's own, not copies."""
        builtin = type(self).__module__.startswith("fastrl.")
        return {
            **self._weights_state(),
            "subclass": None if builtin else type(self).__qualname__,
            "class": None if builtin else import_name(type(self)),
            "changes": self._options.state_dict(),
            "seed": self.seed,
            "engine": self._wanted_engine,
            "ranks": self._ranks.count if self._ranks else 1,
            "init_from": self._init_from,
            "steps": self.steps,
            "masked": self._learned_with_masks,
            "iteration": self._iteration,
            "streams": self._streams.state_dict(),
            "source": self._source.state_dict(),
            "given": list(self._model.given),
            "normalizer_frozen": self.normalizer.frozen,
            "optimizers": self._optimizers.state_dict(),
            "learned": self._learned(),
            "experience": self._experience() if experience else {},
        }

    def _load_state_dict(self, saved: Checkpoint, reseeded: bool = False) -> None:
        """Takes on a `_state_dict`, into an agent that has its config and its source already."""
        path, state, _ = saved
        saved.load_weights(self._modules())
        self._engines.forget()
        with reading(path):
            kinds = [each["type"] for each in state["optimizers"]["each"]]
        self._optimizers.check_fit(kinds)
        changed = saved.changed_options(config := self._config_as_given())
        with reading(path):
            self._steps, self._iteration = int(state["steps"]), int(state["iteration"])
            self._init_from = state["init_from"]
            self._learned_with_masks = bool(state.get("masked", False))
            self.normalizer.frozen = bool(state["normalizer_frozen"])
            self._options.load_state_dict(state.get("changes", {}))
            self._optimizers.load_state_dict(state["optimizers"], changed)
            self._restore_learned(state["learned"])
            self._restore_experience(state["experience"])
            if unreported := state.get("unreported"):
                self._unreported = Unreported.from_state_dict(unreported, self.stats_type)
            if not reseeded:
                self._streams.load_state_dict(state["streams"])
            if self._ranks:
                self._streams.branch(self._ranks.rank)
            if reseeded:
                self._source.drop_position(None)
            elif self._ranks or state["ranks"] > 1:
                self._source.drop_position("a checkpoint holds no other rank's environments")
            elif moved := sorted(changed & {"n_envs", "env_kwargs"}):
                self._source.drop_position(f"{moved[0]} has changed")
        if changed:
            self._options.note(self._steps, saved.options_like(config), changed)
            self.options_changed(changed)

    def _rewind(self, state: dict[str, Any]) -> None:
        """Goes back to a copy of its own earlier `_state_dict`, which it then keeps."""
        self._source.load_state_dict(state["source"])
        snapshot, now = Checkpoint("the snapshot", state), self._config_as_given()
        self._options.take(snapshot.as_configured_then(now))
        self._optimizers.configure(now, names := snapshot.changed_options(now))
        self._reconfigure(names)
        self._load_state_dict(snapshot)

    @classmethod
    def _from_checkpoint(cls, saved: Checkpoint, env: Any, keywords: dict[str, Any]) -> Self:
        """Builds the agent that a checkpoint holds, with the arguments of `load`."""
        path, state, _ = saved
        with reading(path):
            if (algorithm := str(state["algorithm"])) == cls._name:
                source = cls._source_type.from_state_dict(state["source"])
                seed, engine = int(state["seed"]), str(state["engine"])
        if algorithm != cls._name:
            raise ValueError(f"{path} holds an agent of {algorithm}, not of {cls._name}")
        if "init_from" in keywords:
            raise TypeError("init_from starts a new run, and load continues one: give one of them")
        if cls.__init__ is Agent.__init__:  # another may bring its networks itself
            saved.require_networks(x for x, net in keywords.items() if net is not None)
        config = saved.resumed_config(cls.config_type, keywords)
        if env is not None:
            finished = not isinstance(env, str | Path) and not callable(env)
            if finished and isinstance(source, OnlineSource):
                config = config.replace(env_kwargs={})  # a finished environment takes no arguments
            source, earlier = cls._source_type.open(env, config, source), source
            source.require_like(earlier)
        reseeded = keywords.get("seed") is not None
        keywords["seed"] = keywords["seed"] if reseeded else seed
        keywords.setdefault("engine", engine if engine in ("torch", "graph") else "auto")
        rates = {
            name: getattr(config, name) for name in ("lr", "critic_lr") if name in state["config"]
        }
        with saved.within_its_tensors():
            agent = cls(source, config, **rates, **keywords)
        saved.require_networks(agent._model.given)
        agent._load_state_dict(saved, reseeded)
        agent._own_files.add(saved, agent.steps)
        return agent

    def _weights_state(self) -> dict[str, Any]:
        """The part of `_state_dict` that holds the weights, and says what they mean."""
        return {
            "algorithm": self._name,
            "config": self._options.as_given._to_plain(),
            **{name: module.state_dict() for name, module in self._modules().items()},
        }

    def _learned(self) -> dict[str, Any]:
        """What learning changes, beside the modules."""
        return {"extra": self.get_extra_state()}

    def _restore_learned(self, state: Mapping[str, Any]) -> None:
        """Another algorithm's state, or an older one, may lack some keys or have others."""
        saved = state.get("extra", state)
        if saved.keys() - {"reward_scale"} and (own := self.get_extra_state()):
            self.set_extra_state({name: saved.get(name, value) for name, value in own.items()})

    def _experience(self) -> dict[str, Any]:
        """The state that the agent keeps of its transitions, such as a replay buffer."""
        return {}

    def _restore_experience(self, state: Mapping[str, Any]) -> None:
        pass
