"""Environments in compiled code: fastrl's versions of gymnasium's, and users' shared libraries."""

import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from fastrl._arguments import integer, number
from fastrl._extension import core
from fastrl.spaces.actions import ActionLayout

_NO_TIME_LIMIT = -1  # as `gym.make` spells it
_COMPILED_VERSIONS = {
    f"gymnasium.envs.classic_control.{module}:{name}": name
    for module, name in (
        ("cartpole", "CartPoleEnv"),
        ("pendulum", "PendulumEnv"),
        ("acrobot", "AcrobotEnv"),
        ("mountain_car", "MountainCarEnv"),
        ("continuous_mountain_car", "Continuous_MountainCarEnv"),
    )
}


def get_include() -> str:
    """Returns the folder that holds fastrl_env.h, for compiling an environment of your own."""
    return str(Path(__file__).resolve().parent.parent / "include")


def is_library(source: object) -> bool:
    return isinstance(source, str) and source.endswith((".so", ".dylib"))


def has_compiled_version(source: object) -> bool:
    """Whether the id is registered as one of gymnasium's own classes, with nothing added."""
    spec = gym.registry.get(source) if isinstance(source, str) else None
    if spec is None or spec.kwargs or spec.additional_wrappers:
        return False
    return str(spec.entry_point) in _COMPILED_VERSIONS and _is_time_limit(spec.max_episode_steps)


def compiled_version_takes(env_kwargs: Mapping[str, Any]) -> bool:
    """Whether a compiled version does with these arguments what `gym.make` would."""
    return all(name == "max_episode_steps" and _is_time_limit(x) for name, x in env_kwargs.items())


def _is_time_limit(steps: Any) -> bool:
    whole = isinstance(steps, int | np.integer) and not isinstance(steps, bool)
    return steps is None or (whole and (steps == _NO_TIME_LIMIT or 1 <= steps <= 2**62))


class CompiledEnv(VectorEnv[Any, Any, Any]):
    """A compiled environment as a gymnasium VectorEnv, in same-step autoreset mode.

    Args:
        source: A gymnasium id that has a compiled version, or the path of a shared library.
        num_envs: The number of environments that are stepped side by side.
        max_episode_steps: A time limit that replaces the environment's own; -1 removes it.
        **settings: Numbers for the library's `configure` function.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        num_envs: int = 1,
        *,
        max_episode_steps: int | None = None,
        **settings: float,
    ) -> None:
        self._name, self.num_envs = os.fspath(source), integer("num_envs", num_envs, 1, 2**24)
        # A copy may be made after the working folder has changed.
        self._library = str(Path(self._name).resolve()) if is_library(self._name) else None
        self._settings, self._time_limit = settings, max_episode_steps
        self._core = self._new_core()

        obs_low, obs_high, choices, *bounds = self._core.spaces()
        self.single_observation_space = _box(obs_low, obs_high)
        self.single_action_space = spaces.Discrete(choices) if choices else _box(*bounds)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self._actions, self._begun = ActionLayout(self.single_action_space), False
        self._obs_size = len(obs_low)

    def _new_core(self) -> core.Envs:
        limit = self._time_limit
        if self._library:
            envs = core.Envs(self._library, False, self.num_envs)
        elif has_compiled_version(self._name):
            spec = gym.spec(self._name)
            envs = core.Envs(_COMPILED_VERSIONS[str(spec.entry_point)], True, self.num_envs)
            limit = (spec.max_episode_steps or _NO_TIME_LIMIT) if limit is None else limit
        else:
            known = ", ".join(filter(has_compiled_version, gym.registry))
            raise ValueError(f"fastrl has no compiled version of {self._name!r}, only of {known}")
        if limit == _NO_TIME_LIMIT:
            envs.max_episode_steps = 0
        elif limit is not None:
            envs.max_episode_steps = integer("max_episode_steps", limit, 1)
        for name, value in self._settings.items():
            unknown = f"the compiled {self._name} has no setting {name!r}"
            if not self._library:
                raise ValueError(f'{unknown}: use env_backend="gymnasium"')
            if not envs.configure(name, number(name, value, -np.inf, ends="()")):
                raise ValueError(unknown)
        return envs

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        """Begins new episodes, and returns their [num_envs, size] observations and no info."""
        if options:
            raise ValueError(f"a compiled environment takes no reset options, got {list(options)}")
        if seed is None and not self._begun:
            seed = secrets.randbits(62)
        obs = np.zeros((self.num_envs, self._obs_size), np.float32)
        self._core.reset(seed if seed is None else integer("seed", seed, 0, 2**64 - 1), obs)
        self._begun = True
        return obs, {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Steps every environment, and returns (obs, reward, terminated, truncated, info).

        Where an episode ends, `obs` begins the next, and `info["final_obs"]` has the final one.
        """
        count = self.num_envs
        table = np.require(self._actions.conform("actions", actions, (count,)), None, ["C", "A"])
        if fault := self._actions.fault(table):
            raise ValueError(f"the action of env {fault[0]} {fault[1]}")
        obs, final = (
            np.zeros((2, count, self._obs_size), np.float32),
            np.zeros((count, self._obs_size), np.float32),
        )
        reward, (terminated, truncated) = (
            np.zeros(count, np.float32),
            np.zeros((2, count), np.bool_),
        )
        core.CompiledStepper(self._core, obs, final, reward, terminated, truncated).step(0, table)
        info: dict[str, Any] = {}
        if (ended := terminated | truncated).any():
            finals = np.full(count, None, object)
            for i in np.flatnonzero(ended):
                finals[i] = final[i]
            info = {
                "final_obs": finals,
                "_final_obs": ended,
                "final_info": {},
                "_final_info": ended,
            }
        return obs[1], reward, terminated, truncated, info

    def state_dict(self) -> dict[str, NDArray[np.uint8]]:
        """Returns a copy of all the state, with the generators and the episodes' ages."""
        state = np.zeros(self._core.state_bytes(), np.uint8)
        self._core.get_state(state)
        return {"bytes": state}

    def load_state_dict(self, state: dict[str, NDArray[np.uint8]]) -> None:
        """Puts the environments back where `state_dict` found them."""
        self._core.set_state(np.array(state["bytes"]))
        self._begun = True

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_core": self.state_dict() if self._begun else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._core = self._new_core()
        if self._begun:
            self.load_state_dict(state["_core"])

    def __repr__(self) -> str:
        return f"CompiledEnv({self._name!r}, {self.num_envs})"


def _box(low: list[float], high: list[float]) -> spaces.Box:
    return spaces.Box(np.array(low, np.float32), np.array(high, np.float32))
