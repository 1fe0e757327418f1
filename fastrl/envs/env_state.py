"""The state of an environment that can be saved.

That is its generators, gymnasium's wrappers, and the layers that have a `state_dict`.
"""

from collections.abc import Mapping
from copy import deepcopy
from functools import cache
from operator import attrgetter
from typing import Any

import numpy as np

from fastrl.envs.layers import bases, has_state_dict, is_gymnasiums_wrapper, layers

# What gymnasium's wrappers, for an Env or a VectorEnv, carry from one step to the next.
_WRAPPER_STATE = {
    "AtariPreprocessing": "lives game_over obs_buffer",
    "Autoreset": "autoreset",
    "DelayObservation": "observation_queue",
    "FrameStackObservation": "obs_queue padding_value",
    "MaxAndSkipObservation": "_obs_buffer",
    "NormalizeObservation": "obs_rms.mean obs_rms.var obs_rms.count",
    "NormalizeReward": "return_rms.mean return_rms.var return_rms.count discounted_reward "
    "accumulated_reward _prev_dones",
    "RecordEpisodeStatistics": "episode_returns episode_lengths prev_dones",
    "StickyAction": "last_action is_sticky_actions num_repeats repeats_taken",
    "SyncVectorEnv": "_autoreset_envs _env_obs",
    "TimeAwareObservation": "timesteps",
    "TimeLimit": "_elapsed_steps",
}


class NotRestorableError(Exception):
    """The environments can't be put back where they were. The message is the reason."""


def offers_state(env: Any) -> bool:
    return any(map(has_state_dict, layers(env)))


@cache
def _attributes(kind: type) -> list[str]:
    names = (base.__name__ for base in kind.__mro__ if is_gymnasiums_wrapper(base))
    return [attribute for name in names for attribute in _WRAPPER_STATE.get(name, "").split()]


def wrapper_state(layer: Any) -> dict[str, Any]:
    """The attributes that a layer has as one of gymnasium's wrappers. They are not copied."""
    names = _attributes(type(layer))  # type: ignore[arg-type]
    return {x: attrgetter(x)(layer) for x in names if x.partition(".")[0] in vars(layer)}


def generator_state(generator: Any) -> Any:
    """The state of a NumPy generator of either kind as plain values, and otherwise None."""
    if isinstance(generator, np.random.Generator):
        return _listed(generator.bit_generator.state)
    if isinstance(generator, np.random.RandomState):
        return _listed(generator.get_state(legacy=False))
    return None


def _listed(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _listed(value) for key, value in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


class EnvState:
    """Takes the state of one Env or VectorEnv, and puts it back."""

    def __init__(self, env: Any) -> None:
        self._bases = bases(env)
        self._wrappers = [x for x in layers(env) if wrapper_state(x)]
        self._owners = [x for x in layers(env) if has_state_dict(x)]

    def take(self, own: bool = True) -> dict[str, Any]:
        """Returns a copy of the state.

        `own` includes each `state_dict`, which may need a reset first.
        """
        state = {
            "generators": [generator_state(getattr(x, "np_random", None)) for x in self._bases],
            "wrappers": [[type(x).__name__, deepcopy(wrapper_state(x))] for x in self._wrappers],
        }
        if own:
            state["layers"] = [[type(x).__name__, deepcopy(x.state_dict())] for x in self._owners]
        return state

    def put(self, state: Mapping[str, Any]) -> None:
        """Puts back the parts that `state` has."""
        for base, saved in zip(self._bases, state.get("generators", ()), strict=False):
            if saved and isinstance(generator := base.np_random, np.random.RandomState):
                generator.set_state(saved)
            elif saved:
                generator.bit_generator.state = saved
        for layer, saved in _paired(self._wrappers, state.get("wrappers")):
            for name in wrapper_state(layer).keys() & saved.keys():
                holder, _, last = name.rpartition(".")
                setattr(getattr(layer, holder) if holder else layer, last, saved[name])
        for layer, saved in _paired(self._owners, state.get("layers")):
            layer.load_state_dict(saved)

    def from_first_release(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """Converts a state of the first release, which saved no wrapper but the time limit."""
        elapsed, wrappers = list(state["elapsed"]), []
        for layer in self._wrappers:
            is_saved = elapsed and "_elapsed_steps" in wrapper_state(layer)
            saved = {"_elapsed_steps": elapsed.pop(0)} if is_saved else {}
            wrappers.append([type(layer).__name__, saved])
        return {"generators": [state["generator"]], "wrappers": wrappers, "layers": state["layers"]}


def _paired(present: list[Any], saved: Any) -> list[tuple[Any, Any]]:
    if saved is None:
        return []
    mine, theirs = [type(x).__name__ for x in present], [name for name, _ in saved]
    if mine != theirs:
        raise NotRestorableError(f"the saved state is that of {theirs}, and these are {mine}")
    return [(layer, deepcopy(state)) for layer, (_, state) in zip(present, saved, strict=True)]
