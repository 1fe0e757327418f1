"""From what a user names as a source to live environments."""

import importlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import gymnasium as gym
from gymnasium import Env, Space
from gymnasium.vector import VectorEnv

from fastrl._extras import needed
from fastrl.envs.atari import make_atari
from fastrl.envs.compiled import (
    CompiledEnv,
    compiled_version_takes,
    has_compiled_version,
    is_library,
)
from fastrl.envs.layers import bases
from fastrl.envs.simulator import Simulator, as_vector_env
from fastrl.spaces.stored import interchangeable, within

EnvSource: TypeAlias = str | Env[Any, Any] | VectorEnv | Callable[..., Env[Any, Any] | VectorEnv]
Spaces: TypeAlias = tuple[Space[Any], Space[Any]]  # of observations, and of actions

# The packages that register these families of ids. No id leads to any other import.
_FAMILIES = {
    "ALE/": "ale_py",
    "MinAtar/": "minatar.gym",
    "MiniGrid-": "minigrid",
    "PointMaze_": "gymnasium_robotics",
    "AntMaze_": "gymnasium_robotics",
    "Fetch": "gymnasium_robotics",
}


@dataclass
class Environments:
    live: list[Env[Any, Any]] | VectorEnv
    owned: bool  # made by fastrl, which therefore closes them
    from_id: bool = False
    loan: Any = None  # of an actor's statistics, while it plays here

    def __post_init__(self) -> None:
        if getattr(self.parts[0].unwrapped, "is_async", False):
            raise ValueError(
                "an EnvPool must step all its environments at once: leave out batch_size"
            )

    def __len__(self) -> int:
        return len(self.live) if isinstance(self.live, list) else self.live.num_envs

    @property
    def spaces(self) -> Spaces:
        """The observation space and the action space of one environment."""
        if isinstance(self.live, list):
            return self.live[0].observation_space, self.live[0].action_space
        return self.live.single_observation_space, self.live.single_action_space

    @property
    def parts(self) -> list[Any]:
        return self.live if isinstance(self.live, list) else [self.live]

    @property
    def backend(self) -> str:
        return "compiled" if isinstance(self.live, CompiledEnv) else "gymnasium"

    @property
    def reachable(self) -> bool:
        """Whether the user's code may hold them: it gave them, or its factory made them."""
        return not (self.from_id or (self.owned and self.backend == "compiled"))

    def overlap(self, others: "Environments") -> bool:
        return bool(self._innermost() & others._innermost())

    def _innermost(self) -> set[int]:
        each = (base for env in self.parts for base in bases(env))
        return {id(x._simulator if isinstance(x, Simulator) else x) for x in each}

    def take_log(self) -> dict[str, Any]:
        """Returns the means of what a simulator has logged since the last call."""
        return self.live.take_log() if isinstance(self.live, Simulator) else {}

    def close(self) -> None:
        for env in self.parts if self.owned else ():
            env.close()


def require_spaces(found: Spaces, wanted: Spaces, inferred_actions: bool = False) -> None:
    """Raises unless an environment's spaces are those wanted.

    An observation's bounds may differ, since nothing is computed from them.

    An action space that was inferred from data need only lie within the environment's.
    """
    if inferred_actions and within(wanted[1], found[1]):
        wanted = wanted[0], found[1]
    for name, theirs, mine in zip(("observation", "action"), found, wanted, strict=True):
        if not interchangeable(mine, theirs, bounds=name == "action"):
            raise ValueError(
                f"the environment's {name} space is {theirs!r}, but the agent's is {mine!r}"
            )


def runs_code(name: str) -> bool:
    """Whether opening a source imports or loads code, which no file's word is enough for."""
    return ":" in name or is_library(name)


def open_environments(
    source: object,
    count: int,
    env_kwargs: Mapping[str, Any],
    backend: str = "gymnasium",
    preprocessing: str | None = None,
) -> Environments:
    """Makes `count` environments from an id or a factory, or takes a finished one as it is.

    Only an id gets the `preprocessing`.
    """
    source = os.fspath(source) if isinstance(source, os.PathLike) else source
    compiled = (
        backend == "auto" and has_compiled_version(source) and compiled_version_takes(env_kwargs)
    ) and not preprocessing
    if isinstance(source, str) and (compiled or backend == "compiled" or is_library(source)):
        return Environments(CompiledEnv(source, count, **env_kwargs), owned=True)
    if isinstance(source := as_vector_env(source), Env | VectorEnv):
        if env_kwargs:
            raise ValueError("env_kwargs go to an id or a factory, not to a finished environment")
        return Environments(source if isinstance(source, VectorEnv) else [source], owned=False)
    factory = factory_of(source, preprocessing) if isinstance(source, str) else source
    if not callable(factory):
        raise TypeError(
            "the source must be a gymnasium id, an Env, a VectorEnv, a simulator or a function "
            f"that makes one, got {type(source).__name__}"
        )
    envs: list[Env[Any, Any]] = []
    while len(envs) < count:
        env = as_vector_env(factory(**env_kwargs))
        if isinstance(env, VectorEnv) and not envs:
            return Environments(env, owned=True)
        if not isinstance(env, Env):
            raise TypeError(f"the factory must return a gymnasium Env, got {type(env).__name__}")
        if envs and env.unwrapped is envs[-1].unwrapped:
            raise ValueError("the factory must make a new environment on each call")
        envs.append(env)
        require_spaces((env.observation_space, env.action_space), Environments(envs, True).spaces)
    return Environments(envs, owned=True, from_id=isinstance(factory, _Registered))


def factory_of(name: str, preprocessing: str | None = None) -> Any:
    module_name, colon, env_id = name.rpartition(":")
    if colon:
        try:
            module = importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            raise ValueError(f"can't import the module of {name!r}: {error}") from None
        if env_id not in gym.registry and hasattr(module, env_id):
            return getattr(module, env_id)
    return _Registered(name, env_id, preprocessing)


@dataclass
class _Registered:
    name: str
    env_id: str
    preprocessing: str | None

    def __call__(self, **env_kwargs: Any) -> Env[Any, Any]:
        for prefix, package in _FAMILIES.items():
            unknown = not any(x.startswith(prefix) for x in gym.registry)
            if self.env_id.startswith(prefix) and unknown:
                module = needed(package, self.name)
                if package == "minatar.gym":  # the others register as they are imported
                    module.register_envs()
        try:
            return (make_atari if self.preprocessing else gym.make)(self.env_id, **env_kwargs)
        except gym.error.DependencyNotInstalled as error:
            raise ImportError(f"{self.name} needs another package: {error}") from None
        except gym.error.Error as error:
            raise ValueError(f"unknown environment {self.name!r}: {error}") from None
