"""What every agent has: a config, a seed, the learning loop, and saving."""

import dataclasses
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import torch
from gymnasium import Space

from fastrl._arguments import integer
from fastrl._extension import __version__
from fastrl.agent.config import Config
from fastrl.agent.stats import Stats
from fastrl.agent.streams import Streams
from fastrl.files.state_file import PathLike, read_state, reading, write_state
from fastrl.runs.folder import CHECKPOINT, RunFolder, holds_a_run
from fastrl.runs.progress import interactive, progress_bar

ConfigT = TypeVar("ConfigT", bound=Config)
StatsT = TypeVar("StatsT", bound=Stats)


class Agent(ABC, Generic[ConfigT, StatsT]):
    """The base of all algorithms."""

    _name: ClassVar[str]  # on the command line, and in files
    _config_type: ClassVar[type[Config]]

    def __init__(
        self,
        config: ConfigT | None,
        seed: int | None,
        device: torch.device | str,
        options: Mapping[str, Any],
    ) -> None:
        if config is not None and not isinstance(config, self._config_type):
            wanted = self._config_type.__name__
            raise TypeError(f"config must be a {wanted}, got {type(config).__name__}")
        self._config: ConfigT = (config or self._config_type()).replace(**options)  # type: ignore[assignment]
        self._seed = secrets.randbits(31) if seed is None else integer("seed", seed, 0, 2**63 - 1)
        self._streams = Streams(self._seed)
        self._device = _usable(device)
        self._steps = self._iteration = 0
        # The checkpoints that it read or wrote: it may go on in a run folder that holds one.
        self._own_files: set[tuple[int, ...] | None] = set()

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
        """Transitions learned from so far."""
        return self._steps

    @property
    @abstractmethod
    def observation_space(self) -> Space[Any]: ...

    @property
    @abstractmethod
    def action_space(self) -> Space[Any]: ...

    @property
    @abstractmethod
    def engine(self) -> str:
        """ "native" or "torch"."""

    @property
    @abstractmethod
    def engine_reason(self) -> str:
        """Why that engine serves."""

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
    ) -> Self:
        """Learns for `steps` more, rounded up to whole iterations, and returns the agent.

        Args:
            callback: gets each iteration's stats, and may return False to stop.
            progress: whether to show a bar; None shows one on a terminal or in a notebook.
            out: a run folder, for the config, the metrics and a checkpoint at the end.
        """
        whole = isinstance(steps, float) and steps % 1 == 0  # such as 1e6
        last = self._steps + integer("steps", int(steps) if whole else steps, 0)
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function, got {type(callback).__name__}")
        if last > self._steps:
            self._begin_learning(last)
        with ExitStack() as stack:
            folder = None if out is None else stack.enter_context(closing(self._open_folder(out)))
            if folder:
                # Also after Ctrl-C or an error, since neither leaves an update half done.
                stack.callback(self.save, folder.checkpoint)
            bar = None
            if interactive() if progress is None else progress:
                bar = stack.enter_context(progress_bar(type(self).__name__, self._steps, last))
            while self._steps < last:
                if (stats := self._iterate()) is None:
                    continue
                if folder:
                    folder.log(vars(stats))
                if bar:
                    bar.advance(stats)
                if callback and (go_on := callback(stats)) is not None and not go_on:
                    break
        return self

    def _open_folder(self, out: PathLike) -> RunFolder:
        path = Path(out).resolve()
        if holds_a_run(path) and _identity(path / CHECKPOINT) not in self._own_files - {None}:
            raise FileExistsError(
                f"{out} already holds a run: choose another folder, or continue that one with "
                "fastrl.load"
            )
        description = {
            "algorithm": self._name,
            **self._describe_source(),
            "seed": self._seed,
            "engine": self.engine,
            "device": str(self._device),
            "versions": {"fastrl": __version__, "torch": str(torch.__version__)},
            "options": self._config._to_plain(),
        }
        return RunFolder(path, description, self._steps)

    def save(self, path: PathLike) -> None:
        """Writes a checkpoint. An earlier file there stays whole until the new one is."""
        builtin = type(self).__module__.startswith("fastrl.")
        state = {
            "algorithm": self._name,
            "subclass": None if builtin else type(self).__qualname__,
            "config": self._config._to_plain(),
            "seed": self._seed,
            "steps": self._steps,
            "iteration": self._iteration,
            "streams": self._streams.state(),
            **self._state(),
        }
        write_state(path, "checkpoint", state)
        self._own_files.add(_identity(Path(path)))

    @classmethod
    def load(cls, path: PathLike, *, env: Any = None, **keywords: Any) -> Self:
        """`fastrl.load`, as an instance of this class: the way to load a subclass."""
        return cls._from_checkpoint(path, read_checkpoint(path), env, keywords)

    @classmethod
    def _from_checkpoint(
        cls, path: PathLike, state: Mapping[str, Any], env: Any, keywords: dict[str, Any]
    ) -> Self:
        with reading(path):
            algorithm, plain, seed = state["algorithm"], dict(state["config"]), state["seed"]
            steps, iteration = int(state["steps"]), int(state["iteration"])
        if algorithm != cls._name:
            raise ValueError(f"{path} holds a {algorithm} agent, not a {cls._name} one")
        config = keywords.pop("config", None)
        config_type = cls._config_type if config is None else type(config)
        names = {field.name for field in dataclasses.fields(config_type)}
        options = {name: keywords.pop(name) for name in names & keywords.keys()}
        if config is None:
            if own := sorted(plain.keys() - names):
                raise ValueError(f"{path} has options of your own, {own}: pass config= again")
            config = config_type._from_plain(plain, options)
        reseeded = keywords.get("seed") is not None
        keywords["seed"] = keywords["seed"] if reseeded else seed
        agent = cls._rebuild(path, state, env, config.replace(**options), keywords)
        agent._steps, agent._iteration = steps, iteration
        if not reseeded:
            with reading(path):
                agent._streams.restore(state["streams"])
        agent._own_files.add(_identity(_checkpoint_at(path)))
        return agent

    @abstractmethod
    def _begin_learning(self, last_step: int) -> None: ...

    @abstractmethod
    def _iterate(self) -> StatsT | None:
        """One iteration; None where it found nothing to learn from."""

    @abstractmethod
    def _describe_source(self) -> dict[str, Any]: ...

    @abstractmethod
    def _state(self) -> dict[str, Any]: ...

    @classmethod
    @abstractmethod
    def _rebuild(
        cls,
        path: PathLike,
        state: Mapping[str, Any],
        env: Any,
        config: Any,
        keywords: dict[str, Any],
    ) -> Self: ...


def read_checkpoint(path: PathLike) -> dict[str, Any]:
    """From a file, or a run folder."""
    return read_state(_checkpoint_at(path), "checkpoint")


def _checkpoint_at(path: PathLike) -> Path:
    return Path(path) / CHECKPOINT if Path(path).is_dir() else Path(path)


def _identity(file: Path) -> tuple[int, ...] | None:
    """Changes whenever the file is written again."""
    if not file.exists():
        return None
    found = file.stat()
    return found.st_dev, found.st_ino, found.st_mtime_ns


def _usable(device: torch.device | str) -> torch.device:
    try:
        probe = torch.zeros(1, device=device)
        probe.cpu()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).strip().splitlines()[0]
        raise ValueError(f"device {device!r} can't be used: {reason}") from None
    return probe.device
