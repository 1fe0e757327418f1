"""An agent's environments, which a checkpoint may or may not be able to remake."""

import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Self

from gymnasium import Space
from gymnasium.spaces import Box

from fastrl.config.replay import OffPolicyConfig
from fastrl.config.shared import EnvOptions
from fastrl.envs.env_state import NotRestorableError
from fastrl.envs.simulator import Simulator
from fastrl.envs.sources import Environments, Spaces, open_environments, require_spaces, runs_code
from fastrl.envs.statistics import Statistics
from fastrl.envs.tensors import device_of
from fastrl.files.state_file import storable
from fastrl.spaces.actions import action_layout
from fastrl.spaces.stored import within
from fastrl.training.source import Source


class OnlineSource(Source):
    """Live environments, or the means of making them.

    Attributes:
        maker: the id or the factory that makes more such environments, if there is one.
        collector: a Collector, or a Pool of workers, once there has been a rollout.
        pending: where the environments stood when they were saved, or why that isn't known.
        origin: how `load_dataset` read the last dataset that was added to the agent, if it did.
        gathered: the wrappers' statistics, as they were last read.
    """

    def __init__(self, spaces: Spaces, name: str | None) -> None:
        super().__init__(spaces, name)
        self.maker: Any = None if name is None or runs_code(name) else name
        self.backend = "gymnasium"
        self.envs: Environments | None = None
        self.collector: Any = None
        self.pending: Mapping[str, Any] | str | None = None
        self.gathered: Statistics = []
        self.origin: Any = None
        self._was_cut_short = False

    @classmethod
    def open(
        cls, source: Any, config: EnvOptions, saved: "OnlineSource | None" = None
    ) -> "OnlineSource":
        source = os.fspath(source) if isinstance(source, os.PathLike) else source
        name, workers = (
            source if isinstance(source, str) else None,
            getattr(config, "workers", None),
        )
        if (
            isinstance(source, tuple)
            and len(source) == 2
            and all(isinstance(x, Space) for x in source)
        ):
            if config.env_kwargs:
                raise ValueError("env_kwargs go to an id or a factory, not to a pair of spaces")
            opened = cls(source, None)
        else:
            same = saved is not None and saved.name == name
            backend = _backend(config, saved.backend if saved and same else None)
            envs = open_environments(
                source,
                1 if workers else config.n_envs,
                config.env_kwargs,
                backend,
                config.preprocessing,
            )
            opened = cls(envs.spaces, name)
            opened.envs, opened.backend = envs, envs.backend
            opened.maker = source if envs.owned else None
            opened.device = device_of(envs.live._last) if isinstance(envs.live, Simulator) else None
            if opened.device and isinstance(config, OffPolicyConfig):
                bounded = Box(-1, 1, envs.spaces[1].shape)
                opened.spaces, opened.inferred_actions = (envs.spaces[0], bounded), True
            if saved and (same or name is None or saved.name is None):
                opened.pending = saved.pending
        if saved:
            opened.inherit(saved)
            opened.origin = saved.origin
        try:
            opened._check(config)
        except ValueError:
            opened.close()
            raise
        if workers:  # each makes its own
            opened.close()
        return opened

    def _check(self, config: EnvOptions) -> None:
        if config.env_backend not in ("auto", self.backend):
            raise ValueError(f"env_backend: this source has no {config.env_backend} version")
        for name in ("info_keys", "step_info_keys") if self.backend == "compiled" else ():
            if getattr(config, name, ()):
                raise ValueError(f"{name} can't serve a compiled environment, which has no info")
        single = self.maker is not None and self.envs is not None and len(self.envs) == 1
        if getattr(config, "workers", None) and not single:
            raise ValueError("workers need an id, or a factory of single environments")

    def require_like(self, saved: Any) -> None:
        """Raises unless the saved spaces fit.

        A policy that knows only the actions of some data goes on within their bounds.
        """
        mine, theirs = self.spaces[1], saved.spaces[1]
        if saved.inferred_actions and mine != theirs and within(theirs, mine):
            choices = [action_layout(space).components for space in (mine, theirs)]
            if choices[0] != choices[1]:
                raise ValueError(
                    f"its data held only the actions {theirs!r} of the environment's {mine!r}: "
                    "load that data with env= or --env"
                )
            self.spaces, self.inferred_actions = (self.spaces[0], theirs), True
        super().require_like(saved)

    def require_environment(self) -> None:
        if self.envs is None and self.maker is None:
            hint = "..." if self.name is None else repr(self.name)
            raise ValueError(
                "this agent has no environment: give update() your own rollouts, or load it "
                f"with fastrl.load(path, env={hint})"
            )

    def make(self, config: EnvOptions, count: int) -> Environments:
        """Makes environments. A registered id from a checkpoint is made with no import for it."""
        self.require_environment()
        envs = open_environments(
            self.maker,
            count,
            config.env_kwargs,
            _backend(config, self.backend),
            config.preprocessing,
        )
        require_spaces(envs.spaces, self.spaces, self.inferred_actions)
        self.backend = envs.backend
        return envs

    def environments(self, config: EnvOptions) -> Environments:
        if self.envs is None:
            self.envs = self.make(config, config.n_envs)
        return self.envs

    def collecting(self, make: Callable[[], Any], steps: int) -> Any:
        """The collector, with the environments put back where they were saved."""
        made, self._was_cut_short = not self._collects, False
        if made:
            self.collector = make()
        elif self.pending is None:
            self.pending = self.collector.meddled()
        if made or self.pending is not None:
            self._put_back(steps, made)
            self.pending, self.gathered = None, self.collector.statistics()
        return self.collector

    @property
    def _collects(self) -> bool:
        return self.collector is not None and self.collector.alive

    def _put_back(self, steps: int, made: bool) -> None:
        reason = self.pending
        if isinstance(self.pending, Mapping):
            try:
                if doubt := self.collector.load_state_dict(self.pending, steps):
                    warnings.warn(
                        f"this run may differ from an unbroken one: {doubt}", stacklevel=3
                    )
                return
            except NotRestorableError as error:
                reason, made = str(error), True
        self.collector.restart()
        if made:
            self.collector.give_statistics(self.gathered)
        if reason is not None:
            warnings.warn(
                f"new episodes begin, so this run will differ from an unbroken one: {reason}",
                stacklevel=3,
            )

    def take_log(self) -> dict[str, Any]:
        return self.envs.take_log() if self.envs else {}

    def leave(self) -> None:
        if self._collects:
            self.collector.leave()
            self.statistics()  # while the user can't yet have closed the environments

    def cut_short(self) -> None:
        if self.collector is not None:
            self.collector.restart()
            self._was_cut_short = True

    def enter_run(self) -> None:
        if self._was_cut_short and self.pending is None:
            self.pending = "the last iteration was cut short"

    def position(self) -> Mapping[str, Any] | str | None:
        """Where the environments stand now, or why that isn't known: a value for `pending`."""
        if self.pending is None and self._collects:
            self.pending = self.collector.meddled()
        if self.pending is not None or self.collector is None:
            return self.pending
        try:
            state: Mapping[str, Any] = self.collector.state_dict()
            storable(state)
        except (NotRestorableError, TypeError) as reason:
            return str(reason)
        return state

    def statistics(self) -> Statistics:
        if self.gathered and self._collects and not isinstance(self.pending, Mapping):
            with suppress(Exception):  # one that is closed or broken gives no newer reading
                self.gathered = self.collector.statistics()
        return self.gathered

    def inherit(self, earlier: Any) -> None:
        self.gathered, self.longest_episode = earlier.statistics(), earlier.longest_episode

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.inherit(earlier := self.from_state_dict(state))
        self.pending = earlier.pending

    def drop_position(self, reason: str | None) -> None:
        if self.pending is not None:
            self.pending = reason

    def close(self) -> None:
        if (self.collector is not None and self.envs is None) or (self.envs and self.envs.owned):
            self.gathered, self.pending = self.statistics(), self.position()
            if self.envs is None:
                self.collector.close()
            else:
                self.envs.close()
            self.envs = self.collector = None

    def state_dict(self) -> dict[str, Any]:
        return {
            **super().state_dict(),
            "backend": self.backend,
            "position": self.position(),
            "statistics": list(filter(_can_be_stored, self.statistics())),
            "added": self.origin,
            "longest_episode": self.longest_episode,
        }

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> Self:
        source = super().from_state_dict(state)
        source.backend, source.pending = str(state["backend"]), state["position"]
        source.gathered = [{**x, "name": str(x["name"])} for x in state.get("statistics", ())]
        source.longest_episode = int(state.get("longest_episode", 0))
        source.origin = state.get("added")
        return source

    def evaluation_source(self) -> Any:
        if self.maker is None:
            raise ValueError("eval_every needs eval_env: this agent can't make another environment")
        return self.maker


def _can_be_stored(state: Any) -> bool:
    try:
        storable(state)
    except TypeError:
        return False
    return True


def _backend(config: EnvOptions, earlier: str | None) -> str:
    """The backend to open. A run stays with the environments that it began on."""
    if config.env_backend != "auto":
        return config.env_backend
    reads_info = config.info_keys or getattr(config, "step_info_keys", ())
    return "gymnasium" if reads_info or earlier == "gymnasium" else "auto"
