"""One step of a VectorEnv, made alike in all three autoreset modes."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import NDArray

from fastrl.envs.games import End, Score, record_in, record_key

# Before this, gymnasium's vector wrapper left each episode's first step out in same-step mode.
_SAME_STEP_RECORDS_HOLD = tuple(map(int, gym.__version__.split(".")[:2])) >= (1, 4)


class VectorStep(NamedTuple):
    obs: Any  # to act on next
    reward: NDArray[Any]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    valid: NDArray[np.bool_]
    final_obs: dict[int, Any]  # by environment, where an episode ended
    final_info: dict[int, list[float]]  # the same, for the wanted keys
    masks: dict[int, Any]  # by environment, for `obs`
    ends: list[End]


def wanted_info(info: Mapping[str, Any], keys: Sequence[str]) -> list[float]:
    values = []
    for key in keys:
        if key not in info:
            raise ValueError(f"info has no {key!r} at an episode's end; it has {list(info)}")
        try:
            values.append(float(np.asarray(info[key], np.float64).item()))
        except (TypeError, ValueError):
            raise ValueError(f"info[{key!r}] must be one number, got {info[key]!r:.60}") from None
    return values


class VectorSteps:
    def __init__(self, env: VectorEnv, info_keys: Sequence[str]) -> None:
        self.env, self._info_keys, self._record_key = env, info_keys, record_key(env)
        # Before gymnasium 1.4, vector environments of one class shared their metadata.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        if mode is None:
            message = f"{env} doesn't declare metadata['autoreset_mode']; taking it as next-step"
            warnings.warn(message, stacklevel=2)
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self.resetting = np.zeros(env.num_envs, np.bool_)

    def reset(self, seed: int, options: dict[str, Any] | None = None) -> tuple[Any, dict[int, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self.resetting = np.zeros_like(self.resetting)
        return obs, dict(_entries(info, "action_mask", ~self.resetting))

    def step(self, actions: NDArray[Any]) -> VectorStep:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        reward = self._one_each("reward", reward, np.float64)
        valid, same_step = ~self.resetting, self._mode is AutoresetMode.SAME_STEP
        terminated = self._one_each("terminated", terminated, np.bool_) & valid
        truncated = self._one_each("truncated", truncated, np.bool_) & valid
        ended = terminated | truncated
        masks = dict(_entries(info, "action_mask", ~ended | same_step))
        final_obs, final_info, ends = {}, {}, []
        if ended.any():
            which = np.flatnonzero(ended).tolist()
            if not same_step:
                final_obs = {i: pick(obs, i) for i in which}
            elif len(final_obs := dict(_entries(info, "final_obs", ended))) < len(which):
                raise ValueError("an episode ended in same-step mode, but info has no 'final_obs'")
            for i in which if self._info_keys else ():
                own = _own_info(info, i)
                own = own.get("final_info", {}) if same_step else own
                final_info[i] = wanted_info(own, self._info_keys)
            ends = [End(i, self._record(info, i), bool(truncated[i])) for i in which]
            if self._mode is AutoresetMode.DISABLED:
                obs, info = self.env.reset(options={"reset_mask": ended.copy()})
                masks.update(_entries(info, "action_mask", ended))
        if self._mode is AutoresetMode.NEXT_STEP:
            self.resetting = ended
        return VectorStep(
            obs, reward, terminated, truncated, valid, final_obs, final_info, masks, ends
        )

    def _record(self, info: Any, i: int) -> Score | None:
        key, same_step = self._record_key, self._mode is AutoresetMode.SAME_STEP
        if isinstance(info, dict) and key not in info and key not in info.get("final_info", ()):
            return None
        own = _own_info(info, i)
        inner = record_in(own.get("final_info"), key) if same_step else None
        return inner or (record_in(own, key) if not same_step or _SAME_STEP_RECORDS_HOLD else None)

    def _one_each(self, name: str, values: Any, dtype: type) -> NDArray[Any]:
        array: NDArray[Any] = np.array(values, dtype)
        if array.shape != self.resetting.shape:
            count = len(self.resetting)
            raise ValueError(f"{name} must have shape [{count}], got {list(array.shape)}")
        return array


def pick(batch: Any, i: int) -> Any:
    """A copy of one environment's part of a batch."""
    if isinstance(batch, dict):
        return {key: pick(part, i) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(pick(part, i) for part in batch)
    item = batch[i]
    return item.copy() if isinstance(item, np.ndarray) else item


def _own_info(info: Any, i: int) -> Any:
    """From a dict of batches, or a list of dicts."""
    if isinstance(info, list | tuple):
        return info[i]
    return {
        key: _own_info(value, i) if isinstance(value, dict) else value[i]
        for key, value in info.items()
        if isinstance(value, dict) or np.ndim(value)
        if not key.startswith("_") and ("_" + key not in info or info["_" + key][i])
    }


def _entries(info: Any, key: str, wanted: NDArray[np.bool_]) -> Iterator[tuple[int, Any]]:
    """For the wanted environments that have `key`."""
    if isinstance(info, list | tuple):
        yield from ((i, own[key]) for i, own in enumerate(info) if wanted[i] and key in own)
    elif key in info:
        for i in np.flatnonzero(wanted & info.get("_" + key, True)).tolist():
            yield i, pick(info[key], i)
