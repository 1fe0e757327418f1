"""One step of a VectorEnv, made alike in all three autoreset modes."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import NDArray

from fastrl.envs.games import End, Score, record_in, record_key, recorders_within
from fastrl.envs.masks import Masks, MaskUse
from fastrl.envs.tensors import as_arrays, as_tensors, device_of
from fastrl.spaces.masks import KEY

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
    final_masks: dict[int, Any]  # for `final_obs`, where an episode was truncated and one is known
    ends: list[End]
    info_of: Callable[[int], Mapping[str, Any]]  # an environment's own info for this step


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


def autoreset_mode(env: VectorEnv) -> AutoresetMode | None:
    # Before gymnasium 1.4, vector environments of one class shared their metadata.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    return None if mode is None else AutoresetMode(mode)


class VectorSteps:
    """Steps a VectorEnv with arrays, whether that itself deals in arrays or in tensors.

    Attributes:
        device: that of the environment's tensors, if its last reset gave any.
    """

    device: torch.device | None = None
    _takes_tensors: bool | None = None

    def __init__(self, env: VectorEnv, info_keys: Sequence[str], masks: MaskUse) -> None:
        self.masks = Masks([env], masks)
        self._infos: tuple[Any, Any, Any] = {}, {}, None
        self.env, self._info_keys, self._record_key = env, info_keys, record_key(env)
        if (mode := autoreset_mode(env)) is None:
            message = f"{env} doesn't declare metadata['autoreset_mode']; taking it as next-step"
            warnings.warn(message, stacklevel=2)
        self._mode = mode or AutoresetMode.NEXT_STEP
        self.resetting = np.zeros(env.num_envs, np.bool_)
        self._sees_recorders = recorders_within(env)

    def reset(self, seed: int, options: dict[str, Any] | None = None) -> tuple[Any, dict[int, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        if (device := device_of(obs)) is not None:
            self.device, (obs, info) = device, as_arrays((obs, info))
        self.resetting = np.zeros_like(self.resetting)
        self._infos = info, info, self.resetting
        return obs, self._masks_of(obs, info, ~self.resetting)

    def info_now(self, i: int) -> Any:
        """Returns the info that came with an environment's present observation."""
        of_step, of_reset, was_reset = self._infos
        return _own_info(of_reset if was_reset[i] else of_step, i)

    def _masks_of(self, obs: Any, info: Any, wanted: NDArray[np.bool_]) -> dict[int, Any]:
        if not self.masks.wanted:
            return {}
        masks = {i: mask for i, mask in _entries(info, KEY, wanted) if mask is not None}
        if self.masks.source:
            others = [i for i in np.flatnonzero(wanted).tolist() if i not in masks]
            masks |= self.masks.find_others(others, lambda i: {KEY: pick(obs[KEY], i)})
        return masks

    def _step_tensors(self, actions: Any, device: torch.device) -> Any:
        """Steps an environment that gives tensors, and returns arrays.

        Some environments give tensors and take arrays, which the first step finds out.
        """
        try:
            given = actions if self._takes_tensors is False else as_tensors(actions, device)
            result = self.env.step(given)
        except (TypeError, AttributeError, AssertionError):
            if self._takes_tensors is not None:
                raise
            self._takes_tensors, result = False, self.env.step(actions)
        self._takes_tensors = self._takes_tensors is not False
        return as_arrays(result)

    def _reset_some(self, ended: NDArray[np.bool_]) -> Any:
        if self.device is None:
            return self.env.reset(options={"reset_mask": ended.copy()})
        mask = as_tensors(ended, self.device) if self._takes_tensors else ended.copy()
        return as_arrays(self.env.reset(options={"reset_mask": mask}))

    def step(self, actions: NDArray[Any]) -> VectorStep:
        obs, reward, terminated, truncated, info = (
            self.env.step(actions)
            if self.device is None
            else self._step_tensors(actions, self.device)
        )
        reward = self._one_each("reward", reward, np.float64)
        valid, same_step = ~self.resetting, self._mode is AutoresetMode.SAME_STEP
        terminated = self._one_each("terminated", terminated, np.bool_) & valid
        truncated = self._one_each("truncated", truncated, np.bool_) & valid
        ended = terminated | truncated
        masks = self._masks_of(obs, info, ~ended | same_step)
        final_obs, final_info, final_masks, ends = {}, {}, {}, []
        self._infos = info, info, ended
        info_of = partial(_of_the_step, info, ended & same_step)
        if ended.any():
            which = np.flatnonzero(ended).tolist()
            if not same_step:
                final_obs = {i: pick(obs, i) for i in which}
            elif len(final_obs := dict(_entries(info, "final_obs", ended))) < len(which):
                raise ValueError("an episode ended in same-step mode, but info has no 'final_obs'")
            for i in which if self._info_keys else ():
                final_info[i] = wanted_info(info_of(i), self._info_keys)
            for i in np.flatnonzero(~terminated & ended).tolist() if self.masks.wanted else ():
                final_masks[i] = self.masks.find_final(i, final_obs[i], info_of(i), not same_step)
            ends = [End(i, self._record(info, i), bool(truncated[i])) for i in which]
            if self._mode is AutoresetMode.DISABLED:
                obs, info = self._reset_some(ended)
                masks.update(self._masks_of(obs, info, ended))
                self._infos = self._infos[0], info, ended
        if self._sees_recorders:
            ends = self._with_recorder_steps(ends)
        if self._mode is AutoresetMode.NEXT_STEP:
            self.resetting = ended
        return VectorStep(
            obs,
            reward,
            terminated,
            truncated,
            valid,
            final_obs,
            final_info,
            masks,
            final_masks,
            ends,
            info_of,
        )

    def _record(self, info: Any, i: int) -> Score | None:
        def within(info: Any) -> Score | None:
            if isinstance(info, list | tuple):
                return record_in(info[i], self._record_key)
            with suppress(LookupError, TypeError):
                key, own = self._record_key, info[self._record_key]
                if len(own["r"]) == len(self.resetting) and info.get(f"_{key}", own["l"])[i]:
                    return record_in({key: {name: own[name][i] for name in "rl"}}, key)
            return None

        if self._mode is not AutoresetMode.SAME_STEP:
            return within(info)
        if isinstance(info, list | tuple):
            inner = record_in(info[i].get("final_info"), self._record_key)
        else:
            inner = within(info.get("final_info"))
        return inner or (within(info) if _SAME_STEP_RECORDS_HOLD else None)

    def _with_recorder_steps(self, ends: list[End]) -> list[End]:
        """Adds what tells a lost life from a game's end. In next-step mode it comes late."""
        late = [End(i, None, False, late=True) for i in np.flatnonzero(self.resetting).tolist()]
        if not late and all(end.record for end in ends):
            return ends
        steps = self.env.unwrapped.get_attr("episode_lengths")  # type: ignore[attr-defined]
        return [end._replace(over=False, recorder_steps=steps[end.env]) for end in late + ends]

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


def _of_the_step(info: Any, was_reset: NDArray[np.bool_], i: int) -> Any:
    own = _own_info(info, i)
    return own.get("final_info", {}) if was_reset[i] else own


def _own_info(info: Any, i: int) -> Any:
    """Returns one environment's info, from a dict of batches or a list of dicts."""
    if isinstance(info, list | tuple):
        return info[i]
    return {
        key: _own_info(value, i) if isinstance(value, dict) else value[i]
        for key, value in info.items()
        if isinstance(value, dict) or np.ndim(value)
        if not key.startswith("_") and ("_" + key not in info or info["_" + key][i])
    }


def _entries(info: Any, key: str, wanted: NDArray[np.bool_]) -> Iterator[tuple[int, Any]]:
    """Yields the number and the entry of each wanted environment whose info has `key`."""
    if isinstance(info, list | tuple):
        yield from ((i, own[key]) for i, own in enumerate(info) if wanted[i] and key in own)
    elif key in info:
        for i in np.flatnonzero(wanted & as_arrays(info.get("_" + key, True))).tolist():
            yield i, _own_info(value, i) if _has_flags(value := info[key]) else pick(value, i)


def _has_flags(value: Any) -> bool:
    """Whether it is a dict within an info, beside whose keys gymnasium says who has them."""
    return isinstance(value, dict) and any(f"_{key}" in value for key in value)
