"""Stepping each kind of environment through a rollout, and saving where it stands."""

from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from gymnasium import Env
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit
from numpy.typing import NDArray

from fastrl._extension import core
from fastrl.collect.action_log import Mark, Steps, checksum
from fastrl.collect.checked_rollout import describe
from fastrl.collect.history import History, MismatchError
from fastrl.collect.rollout_buffer import RolloutBuffer, as_reward
from fastrl.envs.compiled import CompiledEnv
from fastrl.envs.games import End, record_in, record_key, recorder_of, reset_after
from fastrl.envs.masks import Masks, MaskUse
from fastrl.envs.sources import Environments
from fastrl.envs.vector_steps import VectorSteps, wanted_info
from fastrl.spaces.actions import ActionLayout
from fastrl.spaces.nesting import join, split

_OTHER_OUTCOME, _OTHER_OBSERVATION = "other rewards or ends", "another observation"

# The mask and the info of an observation, or None where the next action will be ignored.
Given: TypeAlias = tuple[Any, Any] | None


class Acting(Protocol):
    """A policy that is bound to a rollout buffer."""

    @property
    def drawn(self) -> tuple[Any, ...]:
        """[T, N, ...] tables of the actions, their log-probabilities, and maybe distributions."""

    def step(self, t: int) -> NDArray[Any]:
        """Draws step t's actions, and returns them as the environments take them."""

    def natively(self) -> tuple[core.Stepwise, NDArray[Any]] | None:
        """Returns what the core can step with no Python, and the table that gets its actions."""


class Stepper(Protocol):
    @property
    def history(self) -> History | None: ...
    def start(self, buffer: RolloutBuffer, seed: int) -> None: ...
    def given(self, i: int) -> Given:
        """Returns the mask and the info of an environment's present observation.

        It needs `keeps_given`.
        """

    def run(self, buffer: RolloutBuffer, acting: Acting) -> None: ...
    def state_dict(self) -> Any: ...
    def load_state_dict(self, state: Any, buffer: RolloutBuffer) -> str | None:
        """Puts the environments back, and returns any doubt that this was exact.

        The buffer's last observations are the saved ones. Like `state_dict`, it raises
        NotRestorableError.
        """


class Reading(NamedTuple):
    """What a stepper reads of the environments, beside their steps."""

    info_keys: Sequence[str] = ()
    step_info_keys: Sequence[str] = ()
    masks: MaskUse = "all"
    keeps_given: bool = False


def stepper_for(envs: Environments, reading: Reading) -> Stepper:
    if isinstance(envs.live, list):
        return ListStepper(envs.live, reading, envs.from_id)
    if type(envs.live) is CompiledEnv and not (reading.info_keys or reading.step_info_keys):
        return CompiledStepper(envs.live)
    return VectorStepper(envs.live, reading)


def _run(buffer: RolloutBuffer, acting: Acting, step: Callable[[int, NDArray[Any]], None]) -> None:
    act, t = acting.step, 0
    try:
        for t in range(buffer.steps):
            step(t, act(t))
    except Exception:
        buffer.check(t)  # a bad value from an environment is the likelier cause
        raise
    buffer.finish()


class ListStepper:
    """Plain environments, stepped in turn and reset at once, so that every row is a transition.

    gymnasium's SyncVectorEnv would cost more than a classic-control step itself.
    """

    def __init__(self, envs: list[Env[Any, Any]], reading: Reading, from_id: bool) -> None:
        self._envs, self._info_keys, self._step_keys = envs, *reading[:2]
        self._masks = Masks(envs, reading.masks)
        self._given: dict[int, tuple[Any, Any]] | None = {} if reading.keeps_given else None
        self.history = History(envs, vector=False)
        self._recorders, self._record_key = list(map(recorder_of, envs)), record_key(envs[0])
        self._checked_by_gymnasium = from_id

    def start(self, buffer: RolloutBuffer, seed: int) -> None:
        self.history.before_seeding(seed)
        for row, env in enumerate(self._envs):
            self._write_state(buffer, row, row, *env.reset(seed=seed + row))

    def given(self, i: int) -> Given:
        assert self._given is not None
        return self._given[i]

    def _write_state(self, buffer: RolloutBuffer, row: int, i: int, obs: Any, info: Any) -> None:
        buffer.write_obs(row, obs)
        if (mask := self._masks.find(i, obs, info)) is not None:
            buffer.write_mask(row, mask)
        if self._given is not None:
            self._given[i] = mask, info

    def _in_the_core(self, buffer: RolloutBuffer) -> core.ListStepper:
        actions, masks, layout = buffer.actions, self._masks, buffer.actions.masks
        ordinary = not self._step_keys and self._given is None
        native = core.ListStepper(
            self._envs,
            buffer.observations.join(range(len(buffer.obs))) if ordinary else None,
            tuple(buffer.obs),
            buffer.reward,
            join(actions.space, range(len(actions.parts))),
            tuple([None if _is_int(x) else np.empty(x.shape, x.env_dtype) for x in actions.parts]),
            masks.wanted,
            partial(self._write_step, buffer),
        )
        if layout and buffer.mask is not None:
            sources = tuple(masks.methods), masks.observed
            on_first = partial(setattr, buffer, "masked", True)
            native.write_masks(layout.form, buffer.mask, layout.choices, *sources, on_first)
        return native

    def run(self, buffer: RolloutBuffer, acting: Acting) -> None:
        self.history.before_rollout()
        native = self._in_the_core(buffer)
        dtype = np.int64 if _is_int(buffer.actions) else buffer.actions.env_dtype
        match acting.natively():
            case core.Actor() as actor, actions if actions.dtype == dtype:
                try:
                    native.run(actor, actions)
                except Exception:
                    buffer.check(native.reached)
                    raise
                buffer.finish()
            case _:
                _run(buffer, acting, lambda t, x: native.step(t, x.astype(dtype, copy=False)))
        self.history.after_rollout(buffer, acting.drawn[0])
        if self._checked_by_gymnasium:
            self._envs, self._checked_by_gymnasium = list(map(_unchecked, self._envs)), False

    def _write_step(self, buffer: RolloutBuffer, t: int, i: int, result: Any) -> None:
        row = t * buffer.envs + i
        obs, reward, terminated, truncated, info = _parts(result, row, buffer.envs)
        buffer.write_reward(row, reward)
        if self._step_keys:
            buffer.write_info(row, info, self._step_keys)
        if terminated or truncated:
            buffer.terminated[row], buffer.truncated[row] = bool(terminated), bool(truncated)
            buffer.write_final_obs(row, obs)
            if not terminated:
                buffer.write_final_mask(row, self._masks.find_final(i, obs, info))
            obs, info = self._next_episode(buffer, t, i, info, bool(truncated))
        self._write_state(buffer, row + buffer.envs, i, obs, info)

    def _next_episode(
        self, buffer: RolloutBuffer, t: int, i: int, info: Any, truncated: bool
    ) -> tuple[Any, Any]:
        if self._info_keys:
            buffer.final_info.append(wanted_info(info, self._info_keys))
        self.history.before_reset(i, t + 1)
        end = End(i, record_in(info, self._record_key), truncated)
        end, obs, info = reset_after(self._envs[i], self._recorders[i], end)
        buffer.ends.append(end)
        return obs, info

    def state_dict(self) -> Any:
        return self.history.state_dict()

    def load_state_dict(self, state: Mapping[str, Any], buffer: RolloutBuffer) -> str | None:
        return self.history.load_state_dict(state, partial(self._replay, buffer))

    def _replay(self, buffer: RolloutBuffer, i: int, mark: Mark, steps: Steps) -> None:
        env, conform = self._envs[i], partial(buffer.observations.conform, "obs")
        obs = env.reset(seed=mark.seed)[0] if mark.resets else None
        actions = buffer.actions.to_env(np.ascontiguousarray(steps.action))
        for t in range(len(actions)):
            obs, reward, terminated, truncated, _ = env.step(_one(buffer.actions, actions[t, ...]))
            end = checksum(conform(obs)) if terminated or truncated else 0
            if np.float32(as_reward(reward)) != steps.reward[t] or bool(end) != bool(steps.end[t]):
                raise MismatchError(_OTHER_OUTCOME)
            if end != steps.end[t]:
                raise MismatchError(_OTHER_OBSERVATION)
            if end:
                self.history.before_reset(i, t + 1 - len(actions))
                obs, _ = env.reset()
        _require_last(buffer, conform(obs), buffer.rows + i)


def _require_last(buffer: RolloutBuffer, obs: Sequence[NDArray[Any]], rows: int | slice) -> None:
    if not all(
        np.array_equal(table[rows], part) for table, part in zip(buffer.obs, obs, strict=True)
    ):
        raise MismatchError(_OTHER_OBSERVATION)


def _parts(result: Any, row: int, envs: int) -> Any:
    listed = isinstance(result, tuple | list)
    if not listed or len(result) != 5:
        found = f"a {type(result).__name__} of {len(result)}" if listed else type(result).__name__
        raise ValueError(
            f"step must return (obs, reward, terminated, truncated, info), got {found}"
        )
    if not isinstance(result[4], Container):
        problem = f"must be a dict, got {type(result[4]).__name__}"
        raise ValueError(describe("info", row, problem, envs))
    return result


def _unchecked(env: Env[Any, Any]) -> Env[Any, Any]:
    """Removes the wrappers of `gym.make` that check the first calls, and later only cost time."""
    if type(env) is OrderEnforcing or type(env) is PassiveEnvChecker:
        return _unchecked(env.env)
    if type(env) is TimeLimit:
        env.env = _unchecked(env.env)
    return env


def _is_int(actions: ActionLayout) -> bool:
    return bool(actions.choices) and not actions.shape


def _one(actions: ActionLayout, row: NDArray[Any]) -> Any:
    """One action, just as the core hands it to an environment."""
    parts = zip(actions.parts, split(actions.space, actions.join(row), "action"), strict=True)
    return join(actions.space, [x.item() if _is_int(part) else x for part, x in parts])


class VectorStepper:
    def __init__(self, env: VectorEnv, reading: Reading) -> None:
        self._step_keys, self._masks = reading.step_info_keys, dict[int, Any]()
        self._steps = VectorSteps(env, reading.info_keys, reading.masks)
        self.history = History([env], vector=True)

    def given(self, i: int) -> Given:
        return None if self._steps.resetting[i] else (self._masks.get(i), self._steps.info_now(i))

    def start(self, buffer: RolloutBuffer, seed: int) -> None:
        self.history.before_seeding(seed)
        self._write_state(buffer, 0, *self._steps.reset(seed))

    def run(self, buffer: RolloutBuffer, acting: Acting) -> None:
        def step(t: int, actions: NDArray[Any]) -> None:
            result = self._steps.step(buffer.actions.join(actions))
            rows = slice(t * buffer.envs, (t + 1) * buffer.envs)
            buffer.reward[rows], buffer.valid[rows] = result.reward, result.valid
            buffer.terminated[rows], buffer.truncated[rows] = result.terminated, result.truncated
            for i, obs in result.final_obs.items():
                buffer.write_final_obs(rows.start + i, obs)
                buffer.write_final_mask(rows.start + i, result.final_masks.get(i))
            for i in np.flatnonzero(result.valid).tolist() if self._step_keys else ():
                buffer.write_info(rows.start + i, result.info_of(i), self._step_keys)
            buffer.final_info += result.final_info.values()
            buffer.ends += result.ends
            self._write_state(buffer, rows.stop, result.obs, result.masks)

        self.history.before_rollout(resetting=self._steps.resetting.copy())
        _run(buffer, acting, step)
        self.history.after_rollout(buffer, acting.drawn[0])

    def _write_state(
        self, buffer: RolloutBuffer, row: int, obs: Any, masks: dict[int, Any]
    ) -> None:
        self._masks = masks
        buffer.write_batch_of_obs(row, obs)
        for i, mask in masks.items():
            buffer.write_mask(row + i, mask)

    def state_dict(self) -> Any:
        own = {"resetting": self._steps.resetting.copy(), "tensors": bool(self._steps.device)}
        return self.history.state_dict() | own

    def load_state_dict(self, state: Mapping[str, Any], buffer: RolloutBuffer) -> str | None:
        if state.get("tensors"):
            self._steps.reset(0)  # which shows their device
        doubt = self.history.load_state_dict(state, partial(self._replay, buffer))
        self._steps.resetting = np.array(state["resetting"]).reshape(buffer.envs)
        return doubt

    def _replay(self, buffer: RolloutBuffer, _: int, mark: Mark, steps: Steps) -> None:
        conform = partial(buffer.observations.conform, "obs")
        self._steps.resetting = np.array(mark.state["resetting"]).reshape(buffer.envs)
        for action, reward, ends in zip(*steps, strict=True):
            mapped = buffer.actions.to_env(np.ascontiguousarray(action))
            result = self._steps.step(buffer.actions.join(mapped))
            found = {i: checksum(conform(obs)) for i, obs in result.final_obs.items()}
            if not np.array_equal(result.reward.astype(np.float32), reward):
                raise MismatchError(_OTHER_OUTCOME)
            if found != {i: end for i, end in enumerate(ends) if end}:
                raise MismatchError(_OTHER_OBSERVATION)
        _require_last(buffer, conform(result.obs, (buffer.envs,)), slice(buffer.rows, None))


class CompiledStepper:
    """Steps a compiled environment. The core writes the buffer, and checks what it writes."""

    history = None  # its state is known to be whole

    def __init__(self, env: CompiledEnv) -> None:
        self._env = env
        self._bound: tuple[RolloutBuffer, core.CompiledStepper] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {"_env": self._env, "_bound": None}

    def given(self, i: int) -> Given:
        return None, {}

    def start(self, buffer: RolloutBuffer, seed: int) -> None:
        buffer.obs[0][: buffer.envs] = self._env.reset(seed=seed)[0]

    def _in_the_core(self, buffer: RolloutBuffer) -> core.CompiledStepper:
        if self._bound is None or self._bound[0] is not buffer:
            tables = (
                buffer.obs[0],
                buffer.next_obs[0],
                buffer.reward,
                buffer.terminated,
                buffer.truncated,
            )
            self._bound = buffer, core.CompiledStepper(self._env._core, *tables)
        return self._bound[1]

    def continuing(self, buffer: RolloutBuffer, acting: Acting) -> core.Collecting:
        """Returns what lets the core collect one rollout after another, with a native policy."""
        stepwise = acting.natively()
        assert stepwise is not None
        return self._in_the_core(buffer).continuing(*stepwise)

    def run(self, buffer: RolloutBuffer, acting: Acting) -> None:
        native = self._in_the_core(buffer)
        if stepwise := acting.natively():
            native.run(*stepwise)
        else:
            for t in range(buffer.steps):
                native.step(t, acting.step(t))

    def state_dict(self) -> Any:
        return {"compiled": self._env.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any], buffer: RolloutBuffer) -> None:
        self._env.load_state_dict(state["compiled"])
