"""Stepping environments across episode boundaries."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Env
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import NDArray

from fastrl.envs.tape import Tape


class ListStepper:
    """Plain environments, stepped in turn and reset at once, so that every row is a transition.

    gymnasium's SyncVectorEnv would cost more than a classic-control step itself.
    """

    def __init__(self, envs: list[Env[Any, Any]]) -> None:
        self._envs = envs

    def start(self, tape: Tape, seed: int) -> None:
        for row, env in enumerate(self._envs):
            obs, info = env.reset(seed=seed + row)
            tape.write_obs(row, obs)
            if "action_mask" in info:
                tape.write_mask(row, info["action_mask"])

    def stepping(self, tape: Tape) -> Callable[[int, NDArray[Any]], None]:
        """A function that takes one step of every environment. Nearly all its time is theirs."""
        envs, count = self._envs, len(self._envs)
        table, rewards = tape.obs[0], tape.reward
        shape = None if tape.observations.nested else table.shape[1:]
        dtype, as_ints = table.dtype, bool(tape.actions.choices) and not tape.actions.shape

        def step(t: int, actions: NDArray[Any]) -> None:
            row = t * count
            for i, env in enumerate(envs):
                action = actions.item(i) if as_ints else actions[i, ...]
                obs, reward, terminated, truncated, info = env.step(action)
                if isinstance(reward, float):
                    rewards[row] = reward
                else:
                    tape.write_reward(row, reward)
                if terminated or truncated:
                    tape.terminated[row], tape.truncated[row] = bool(terminated), bool(truncated)
                    tape.write_final_obs(row, obs)
                    obs, info = env.reset()
                if type(obs) is np.ndarray and obs.shape == shape and obs.dtype is dtype:
                    table[row + count] = obs
                else:
                    tape.write_obs(row + count, obs)
                if "action_mask" in info:
                    tape.write_mask(row + count, info["action_mask"])
                row += 1

        return step


class VectorStep(NamedTuple):
    obs: Any  # to act on next
    reward: NDArray[Any]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    valid: NDArray[np.bool_]
    final_obs: dict[int, Any]  # by environment, where it differs from `obs`
    masks: dict[int, Any]  # by environment, for `obs`


class VectorStepper:
    """A VectorEnv, in any of its three autoreset modes."""

    def __init__(self, env: VectorEnv) -> None:
        self._env = env
        # Before gymnasium 1.4, vector environments of one class shared their metadata.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        if mode is None:
            message = f"{env} doesn't declare metadata['autoreset_mode']; taking it as next-step"
            warnings.warn(message, stacklevel=2)
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._resetting = np.zeros(env.num_envs, np.bool_)

    def reset(self, seed: int, options: dict[str, Any] | None = None) -> tuple[Any, dict[int, Any]]:
        obs, info = self._env.reset(seed=seed, options=options)
        self._resetting = np.zeros_like(self._resetting)
        return obs, dict(_entries(info, "action_mask", ~self._resetting))

    def step(self, actions: NDArray[Any]) -> VectorStep:
        obs, reward, terminated, truncated, info = self._env.step(actions)
        reward = self._one_each("reward", reward, np.float64)
        valid = ~self._resetting
        terminated = self._one_each("terminated", terminated, np.bool_) & valid
        truncated = self._one_each("truncated", truncated, np.bool_) & valid
        ended = terminated | truncated
        final_obs = {}
        masks = dict(
            _entries(info, "action_mask", ~ended | (self._mode is AutoresetMode.SAME_STEP))
        )
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting = ended
        elif ended.any() and self._mode is AutoresetMode.SAME_STEP:
            final_obs = dict(_entries(info, "final_obs", ended))
            if len(final_obs) < ended.sum():
                raise ValueError("an episode ended in same-step mode, but info has no 'final_obs'")
        elif ended.any():
            final_obs = {i: pick(obs, i) for i in np.flatnonzero(ended).tolist()}
            obs, info = self._env.reset(options={"reset_mask": ended.copy()})
            masks.update(_entries(info, "action_mask", ended))
        return VectorStep(obs, reward, terminated, truncated, valid, final_obs, masks)

    def _one_each(self, name: str, values: Any, dtype: type) -> NDArray[Any]:
        array: NDArray[Any] = np.array(values, dtype)
        if array.shape != self._resetting.shape:
            count = len(self._resetting)
            raise ValueError(f"{name} must have shape [{count}], got {list(array.shape)}")
        return array

    def start(self, tape: Tape, seed: int) -> None:
        self._write_state(tape, 0, *self.reset(seed))

    def stepping(self, tape: Tape) -> Callable[[int, NDArray[Any]], None]:
        def step(t: int, actions: NDArray[Any]) -> None:
            result = self.step(actions)
            rows = slice(t * tape.envs, (t + 1) * tape.envs)
            tape.reward[rows], tape.valid[rows] = result.reward, result.valid
            tape.terminated[rows], tape.truncated[rows] = result.terminated, result.truncated
            for i, obs in result.final_obs.items():
                tape.write_final_obs(rows.start + i, obs)
            self._write_state(tape, rows.stop, result.obs, result.masks)

        return step

    @staticmethod
    def _write_state(tape: Tape, row: int, obs: Any, masks: dict[int, Any]) -> None:
        tape.write_batch_of_obs(row, obs)
        for i, mask in masks.items():
            tape.write_mask(row + i, mask)


def pick(batch: Any, i: int) -> Any:
    """A copy of one environment's part of a batch."""
    if isinstance(batch, dict):
        return {key: pick(part, i) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(pick(part, i) for part in batch)
    item = batch[i]
    return item.copy() if isinstance(item, np.ndarray) else item


def _entries(info: Any, key: str, wanted: NDArray[np.bool_]) -> Iterator[tuple[int, Any]]:
    """From a dict of batches, or a list of dicts, for the wanted environments that have `key`."""
    if isinstance(info, list | tuple):
        yield from ((i, own[key]) for i, own in enumerate(info) if wanted[i] and key in own)
    elif key in info:
        for i in np.flatnonzero(wanted & info.get("_" + key, True)).tolist():
            yield i, pick(info[key], i)
