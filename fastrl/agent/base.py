"""The base of all algorithms: how an agent is built or loaded, and how it learns."""

import copy
import os
import secrets
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, Literal, Self

import torch
from torch import Tensor

from fastrl._arguments import integer, step_count, usable_device
from fastrl._machine import fit_threads_to_cores
from fastrl.agent import sizes
from fastrl.agent.configuring import Options, differs
from fastrl.agent.copying import copy_source
from fastrl.agent.own_modules import as_modules
from fastrl.agent.parts import ConfigT, StatsT
from fastrl.agent.saving import Saving
from fastrl.agent.serving import Serving
from fastrl.agent.signature import describe
from fastrl.agent.starting import Start
from fastrl.agent.streams import Streams
from fastrl.config.options import FLAG, choice
from fastrl.engine.choice import ENGINES
from fastrl.engine.graph_choice import choice_for
from fastrl.engine.programs import Refusal
from fastrl.engine.reporting import PREFIX, REPORTS, as_measure
from fastrl.engine.routine import Routine
from fastrl.engine.torch_engine import Engine
from fastrl.envs.sources import EnvSource
from fastrl.files.state_file import PathLike, reading
from fastrl.spaces.masks import ObservedMask
from fastrl.training import checkpoints
from fastrl.training.checkpoints import Checkpoint, OwnFiles
from fastrl.training.loop import Training
from fastrl.training.online_source import OnlineSource
from fastrl.training.plan import Plan
from fastrl.training.ranks import Ranks, own_device
from fastrl.training.source import Source
from fastrl.training.stats import stats_from


class Agent(Serving[ConfigT, StatsT], Saving[ConfigT, StatsT]):
    """The base of all algorithms.

    Attributes:
        modules: The networks that were given as `modules=`, by name.
        config_type: The dataclass of the algorithm's options.
        stats_type: The dataclass of the metrics that each of its iterations gives.
        network_names: The keywords through which the algorithm takes users' networks.
    """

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
            source: Offline, a Dataset. Online: a gymnasium id, "module:factory", an Env, a function
                that makes one, a VectorEnv, a simulator with rsl_rl's interface, a compiled
                library's path, or (observation_space, action_space) if you collect your own data.
            config: The algorithm's options. None takes its defaults.
            seed: The seed of all of the agent's randomness. None draws one.
            device: None is a simulator's own, and otherwise the CPU. Under torchrun, "cuda" is the
                rank's own card.
            engine: "auto" is native on the CPU and the graph engine on CUDA, where those serve.
            init_from: A checkpoint or a run folder, whose weights and normalisers start this run.
                It may be another algorithm's, if this one can act as its policy does.
            distributed: Under torchrun, all ranks train this agent together.
            **options: Values that override the config's fields, and your own networks. Among
                them, `modules` is a dict of more networks for your loss to train.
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
        self._config = self._options.in_force
        self._reported = {}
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
        self._unreported = None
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

    @classmethod
    def load(cls, path: PathLike, *, best: bool = False, env: Any = None, **keywords: Any) -> Self:
        """Loads a checkpoint as `fastrl.load` does, but as this class, which a subclass needs."""
        return cls._from_checkpoint(checkpoints.read(path, best, keywords), env, keywords)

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

    def close(self) -> None:
        """Closes the environments and the workers that the agent made."""
        self._source.close()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        clone = memo[id(self)] = object.__new__(type(self))
        if isinstance(self._source, OnlineSource):
            memo[id(self._source)] = copy_source(self._source, memo)
        vars(clone).update(copy.deepcopy(vars(self), memo))
        return clone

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
            steps: The number of transitions, or offline the number of updates.
            callback: Gets each iteration's stats, and may return False to stop.
            progress: False shows nothing. Otherwise a terminal or a notebook gets a bar, and a log
                gets a line now and then: with None, only once the run has lasted two seconds.
            out: A run folder, for the config, the metrics and the checkpoints.
            eval_env: The environment to evaluate on, which turns evaluation on. It defaults to
                another one like the agent's.
            eval_every: The steps between evaluations, which turns evaluation on too. It defaults
                to a tenth of `steps`.
            eval_episodes: The number of episodes in each evaluation.
            save_every: Steps between checkpoints; None saves about once a minute.
            best_by: "return" or one of `info_keys`; with a "-" in front, lower is better. Offline,
                "estimate" needs no environment: it runs `fastrl.estimate` on the agent's dataset
                at each evaluation.
            tensorboard: Also writes the metrics for TensorBoard, into `out`.
            eval_max_episode_steps: Where an evaluation's episodes are cut. None is the
                environment's time limit. Without one it is 10,000 steps, or twice the longest
                episode of training, and the first cut ends that evaluation.
            estimate_steps: The updates of each estimate, under `best_by="estimate"`.
        """
        last = self._steps + step_count("steps", steps, 0)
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

    def report(self, **values: Tensor | float) -> None:
        """Adds the means of tensors or numbers to the iteration's `stats.reported`.

        In a loss, the mean is taken over all minibatches.
        """
        reports = self._reported if (found := REPORTS.get()) is None else found
        reports.update({PREFIX + name: as_measure(name, x) for name, x in values.items()})

    def _iterate(self) -> StatsT | None:
        """Runs one iteration, and returns None if it has found nothing to learn from."""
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
        """Returns the agent's own reason against the native engine, if it has one."""

    def _refusal_of_graphs(self) -> Refusal | None:
        """Returns the agent's own reason against the graph engine, if it has one."""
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
    def _begin_learning(self, last_step: int) -> None: ...

    @abstractmethod
    def _learn_once(self) -> StatsT | None: ...
