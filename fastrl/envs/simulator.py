"""Simulators with rsl_rl's interface, as gymnasium VectorEnvs that take and return tensors."""

import warnings
from collections import Counter
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from torch import Tensor
from torch.utils._pytree import tree_map

from fastrl._arguments import integer
from fastrl._caller import first_level_outside
from fastrl.envs.layers import has_state_dict
from fastrl.envs.tensors import plain

INTERFACE = ("num_envs", "num_actions", "device", "get_observations", "step")


def as_vector_env(source: Any) -> Any:
    """Returns a Simulator for an object with rsl_rl's interface, and any other as it is."""
    if isinstance(source, type | VectorEnv) or not hasattr(source, "get_observations"):
        return source
    if not (missing := [name for name in INTERFACE if not hasattr(source, name)]):
        return (_SimulatorWithState if has_state_dict(source) else Simulator)(source)
    if not hasattr(source, "action_space"):  # and so is no gymnasium Env either
        raise TypeError(f"the simulator {type(source).__name__} lacks {' and '.join(missing)}")
    return source


class Simulator(VectorEnv[Any, Any, Any]):
    """A simulator that resets in the same step. Nothing here waits for its device."""

    autoreset_mode = AutoresetMode.SAME_STEP

    def __init__(self, simulator: Any) -> None:
        self._simulator, self.metadata = simulator, {"autoreset_mode": self.autoreset_mode}
        self.num_envs = integer("the simulator's num_envs", simulator.num_envs, 1)
        actions = integer("the simulator's num_actions", simulator.num_actions, 1)
        self.single_action_space = spaces.Box(-np.inf, np.inf, (actions,))
        self.single_observation_space = self._space_of(self._observe(), "the observation")
        self._log: dict[str, Any] = {}
        self._logged = Counter[str]()

    def __repr__(self) -> str:
        return type(self._simulator).__name__

    def _observe(self) -> Any:
        self._last = _copied(plain(self._simulator.get_observations()))
        return self._last

    def _space_of(self, obs: Any, name: str) -> Space[Any]:
        if isinstance(obs, dict):
            return spaces.Dict({k: self._space_of(x, f"the group {k!r}") for k, x in obs.items()})
        if not isinstance(obs, Tensor) or obs.shape[:1] != (self.num_envs,):
            found = list(obs.shape) if isinstance(obs, Tensor) else f"a {type(obs).__name__}"
            raise ValueError(
                f"{name} must be a tensor of shape [num_envs={self.num_envs}, ...], got {found}"
            )
        if obs.dtype == torch.uint8:
            return spaces.Box(0, 255, obs.shape[1:], np.uint8)
        return spaces.Box(-np.inf, np.inf, obs.shape[1:])

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Calls the simulator's `seed` and `reset`, which rsl_rl doesn't ask it to have."""
        simulator = self._simulator
        if options:
            raise ValueError("a simulator with rsl_rl's interface takes no reset options")
        if seed is not None and callable(getattr(simulator, "seed", None)):
            simulator.seed(seed)
        if hasattr(simulator, "reset"):
            simulator.reset()
        elif torch.as_tensor(getattr(simulator, "episode_length_buf", 0)).any():
            warnings.warn(
                f"{self!r} has no reset(), so its first episodes are counted from their middle",
                stacklevel=first_level_outside(),
            )
        return self._observe(), {}

    def step(self, actions: Tensor) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        result = self._simulator.step(actions)
        if not isinstance(result, tuple | list) or len(result) != 4:
            raise ValueError("a simulator's step must return (obs, reward, dones, extras)")
        obs, reward, dones, extras = result
        ended = self._one_each("dones", dones).bool()
        cut = torch.zeros_like(ended)
        if "time_outs" in extras:
            cut = self._one_each('extras["time_outs"]', extras["time_outs"]).bool() & ended
        for name, value in extras.get("log", {}).items():
            self._add_to_log(name, value)
        before, self._last = self._last, _copied(plain(obs))  # it may write to its own next time
        final = plain(extras.get("final_obs"))
        others = {key: x for key, x in extras.items() if key not in ("log", "time_outs")}
        info = {**others, "final_info": others, "final_obs": _completed(final, before)}
        return self._last, self._one_each("reward", reward), ended & ~cut, cut, info

    def _one_each(self, name: str, x: Any) -> Tensor:
        if not isinstance(x, Tensor) or x.shape not in ((self.num_envs,), (self.num_envs, 1)):
            found = list(x.shape) if isinstance(x, Tensor) else f"a {type(x).__name__}"
            raise ValueError(f"{name} must be a tensor of shape [{self.num_envs}], got {found}")
        return x.detach().reshape(-1)

    def _add_to_log(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor | np.ndarray) and 0 in value.shape:
            return
        if not isinstance(value, Tensor | np.ndarray | Real):
            raise TypeError(f'extras["log"][{name!r}] must be a number or a tensor: {value!r:.60}')
        numbers = value.detach().float() if isinstance(value, Tensor) else np.array(value, float)
        mean = numbers.mean() if isinstance(numbers, Tensor) else float(numbers.mean())
        self._log[name] = self._log.get(name, 0) + mean
        self._logged[name] += 1

    def take_log(self) -> dict[str, Any]:
        """Returns the mean of each entry of `extras["log"]` since the last call."""
        means = {name: total / self._logged[name] for name, total in self._log.items()}
        self._log, self._logged = {}, Counter()
        return means

    def close_extras(self, **_: Any) -> None:
        getattr(self._simulator, "close", lambda: None)()

    def __del__(self) -> None:
        """Leaves the user's simulator open, unlike an older gymnasium's VectorEnv."""


class _SimulatorWithState(Simulator):
    def state_dict(self) -> Any:
        return self._simulator.state_dict()

    def load_state_dict(self, state: Any) -> None:
        self._simulator.load_state_dict(state)
        self._observe()


def default_views(groups: Mapping[str, Any]) -> dict[str, tuple[str, ...]]:
    """Returns the groups that each network sees by rsl_rl's custom, which keeps "critic" apart."""
    policy = next((name for name in ("actor", "policy") if name in groups), None)
    if policy is None or len(groups) == 1:
        return {}
    return {"policy_obs": (policy,), "critic_obs": ("critic" if "critic" in groups else policy,)}


def _copied(obs: Any) -> Any:
    return tree_map(lambda x: x.detach().clone() if isinstance(x, Tensor) else x, obs)


def _completed(final: Any, before: Any) -> Any:
    """The final observations. The last ones before them stand in for any that are missing."""
    if isinstance(final, dict) and isinstance(before, dict):
        return {key: _completed(final.get(key), x) for key, x in before.items()}
    return before if final is None else final
