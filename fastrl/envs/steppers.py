"""Stepping each kind of environment through a rollout, and saving where it stands."""

from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
from gymnasium import Env
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit
from numpy.typing import NDArray

from fastrl._extension import core
from fastrl.envs.action_log import Mark, Steps, checksum
from fastrl.envs.compiled import CompiledEnv
from fastrl.envs.games import End, record_in, record_key, recorder_of, reset_after
from fastrl.envs.history import History, MismatchError
from fastrl.envs.sources import Environments
from fastrl.envs.tape import Tape, as_reward
from fastrl.envs.transitions import describe
from fastrl.envs.vector_steps import VectorSteps, wanted_info

_OTHER_OUTCOME, _OTHER_OBSERVATION = "other rewards or ends", "another observation"


class Acting(Protocol):
    """A policy that is bound to a tape."""

    action: NDArray[Any]  # [T, N, ...]
    log_prob: NDArray[Any]

    def step(self, t: int) -> NDArray[Any]:
        """Draws step t's actions, and returns them as the environments take them."""

    def natively(self) -> tuple[core.Stepwise, NDArray[Any]] | None:
        """What the core can step with no Python, and where that writes those actions."""


class Stepper(Protocol):
    @property
    def history(self) -> History | None: ...
    def start(self, tape: Tape, seed: int) -> None: ...
    def run(self, tape: Tape, acting: Acting) -> None: ...
    def state(self) -> Any: ...
    def restore(self, tape: Tape, state: Any) -> str | None:
        """Returns any doubt that it is exact. The tape's last observations are the saved ones.

        Like `state`, it raises NotRestorableError.
        """


def stepper_for(envs: Environments, info_keys: Sequence[str]) -> Stepper:
    if isinstance(envs.live, list):
        return ListStepper(envs.live, info_keys, envs.from_id)
    if type(envs.live) is CompiledEnv and not info_keys:
        return CompiledStepper(envs.live)
    return VectorStepper(envs.live, info_keys)


def _run(tape: Tape, acting: Acting, step: Callable[[int, NDArray[Any]], None]) -> None:
    act, t = acting.step, 0
    try:
        for t in range(tape.steps):
            step(t, act(t))
    except Exception:
        tape.check(t)  # a bad value from an environment is the likelier cause
        raise
    tape.finish()


class ListStepper:
    """Plain environments, stepped in turn and reset at once, so that every row is a transition.

    gymnasium's SyncVectorEnv would cost more than a classic-control step itself.
    """

    def __init__(self, envs: list[Env[Any, Any]], info_keys: Sequence[str], from_id: bool) -> None:
        self._envs, self._info_keys = envs, info_keys
        self.history = History(envs, vector=False)
        self._recorders, self._record_key = list(map(recorder_of, envs)), record_key(envs[0])
        self._checked_by_gymnasium = from_id

    def start(self, tape: Tape, seed: int) -> None:
        self.history.before_seeding(seed)
        for row, env in enumerate(self._envs):
            obs, info = env.reset(seed=seed + row)
            tape.write_obs(row, obs)
            if "action_mask" in info:
                tape.write_mask(row, info["action_mask"])

    def run(self, tape: Tape, acting: Acting) -> None:
        self.history.before_rollout()
        as_ints, write_step = _takes_ints(tape), partial(self._write_step, tape)
        obs = None if tape.observations.nested else tape.obs[0]
        roller = core.ListRoller(self._envs, obs, tape.reward, as_ints, write_step)
        dtype = np.int64 if as_ints else tape.actions.env_dtype
        match acting.natively():
            case core.Actor() as actor, actions if actions.dtype == dtype:
                try:
                    roller.run(actor, actions)
                except Exception:
                    tape.check(roller.reached)
                    raise
                tape.finish()
            case _:
                _run(tape, acting, lambda t, x: roller.step(t, x.astype(dtype, copy=False)))
        self.history.after_rollout(tape, acting.action)
        if self._checked_by_gymnasium:
            self._envs, self._checked_by_gymnasium = list(map(_unchecked, self._envs)), False

    def _write_step(self, tape: Tape, t: int, i: int, result: Any) -> None:
        row = t * tape.envs + i
        obs, reward, terminated, truncated, info = _parts(result, row, tape.envs)
        tape.write_reward(row, reward)
        if terminated or truncated:
            tape.terminated[row], tape.truncated[row] = bool(terminated), bool(truncated)
            tape.write_final_obs(row, obs)
            obs, info = self._next_episode(tape, t, i, info, bool(truncated))
        tape.write_obs(row + tape.envs, obs)
        if "action_mask" in info:
            tape.write_mask(row + tape.envs, info["action_mask"])

    def _next_episode(
        self, tape: Tape, t: int, i: int, info: Any, truncated: bool
    ) -> tuple[Any, Any]:
        if self._info_keys:
            tape.final_info.append(wanted_info(info, self._info_keys))
        self.history.before_reset(i, t + 1)
        end = End(i, record_in(info, self._record_key), truncated)
        end, obs, info = reset_after(self._envs[i], self._recorders[i], end)
        tape.ends.append(end)
        return obs, info

    def state(self) -> Any:
        return self.history.state()

    def restore(self, tape: Tape, state: Mapping[str, Any]) -> str | None:
        return self.history.restore(state, partial(self._replay, tape))

    def _replay(self, tape: Tape, i: int, mark: Mark, steps: Steps) -> None:
        env, conform = self._envs[i], partial(tape.observations.conform, "obs")
        obs = env.reset(seed=mark.seed)[0] if mark.resets else None
        actions = tape.actions.to_env(np.ascontiguousarray(steps.action))
        for t in range(len(actions)):
            action = actions[t].item() if _takes_ints(tape) else actions[t, ...]
            obs, reward, terminated, truncated, _ = env.step(action)
            end = checksum(conform(obs)) if terminated or truncated else 0
            if np.float32(as_reward(reward)) != steps.reward[t] or bool(end) != bool(steps.end[t]):
                raise MismatchError(_OTHER_OUTCOME)
            if end != steps.end[t]:
                raise MismatchError(_OTHER_OBSERVATION)
            if end:
                self.history.before_reset(i, t + 1 - len(actions))
                obs, _ = env.reset()
        _require_last(tape, conform(obs), tape.rows + i)


def _require_last(tape: Tape, obs: Sequence[NDArray[Any]], rows: int | slice) -> None:
    if not all(
        np.array_equal(table[rows], part) for table, part in zip(tape.obs, obs, strict=True)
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
    """Without the wrappers of `gym.make` that check the first calls, and later only cost time."""
    if type(env) is OrderEnforcing or type(env) is PassiveEnvChecker:
        return _unchecked(env.env)
    if type(env) is TimeLimit:
        env.env = _unchecked(env.env)
    return env


def _takes_ints(tape: Tape) -> bool:
    return bool(tape.actions.choices) and not tape.actions.shape


class VectorStepper:
    def __init__(self, env: VectorEnv, info_keys: Sequence[str]) -> None:
        self._steps, self.history = VectorSteps(env, info_keys), History([env], vector=True)

    def start(self, tape: Tape, seed: int) -> None:
        self.history.before_seeding(seed)
        self._write_state(tape, 0, *self._steps.reset(seed))

    def run(self, tape: Tape, acting: Acting) -> None:
        def step(t: int, actions: NDArray[Any]) -> None:
            result = self._steps.step(actions)
            rows = slice(t * tape.envs, (t + 1) * tape.envs)
            tape.reward[rows], tape.valid[rows] = result.reward, result.valid
            tape.terminated[rows], tape.truncated[rows] = result.terminated, result.truncated
            for i, obs in result.final_obs.items():
                tape.write_final_obs(rows.start + i, obs)
            tape.final_info += result.final_info.values()
            tape.ends += result.ends
            self._write_state(tape, rows.stop, result.obs, result.masks)

        self.history.before_rollout(resetting=self._steps.resetting.copy())
        _run(tape, acting, step)
        self.history.after_rollout(tape, acting.action)

    @staticmethod
    def _write_state(tape: Tape, row: int, obs: Any, masks: dict[int, Any]) -> None:
        tape.write_batch_of_obs(row, obs)
        for i, mask in masks.items():
            tape.write_mask(row + i, mask)

    def state(self) -> Any:
        return {**self.history.state(), "resetting": self._steps.resetting.copy()}

    def restore(self, tape: Tape, state: Mapping[str, Any]) -> str | None:
        doubt = self.history.restore(state, partial(self._replay, tape))
        self._steps.resetting = np.array(state["resetting"]).reshape(tape.envs)
        return doubt

    def _replay(self, tape: Tape, _: int, mark: Mark, steps: Steps) -> None:
        conform = partial(tape.observations.conform, "obs")
        self._steps.resetting = np.array(mark.state["resetting"]).reshape(tape.envs)
        for action, reward, ends in zip(*steps, strict=True):
            result = self._steps.step(tape.actions.to_env(np.ascontiguousarray(action)))
            found = {i: checksum(conform(obs)) for i, obs in result.final_obs.items()}
            if not np.array_equal(result.reward.astype(np.float32), reward):
                raise MismatchError(_OTHER_OUTCOME)
            if found != {i: end for i, end in enumerate(ends) if end}:
                raise MismatchError(_OTHER_OBSERVATION)
        _require_last(tape, conform(result.obs, (tape.envs,)), slice(tape.rows, None))


class CompiledStepper:
    """The core writes the tape, and checks what it writes."""

    history = None  # its state is known to be whole

    def __init__(self, env: CompiledEnv) -> None:
        self._env = env
        self._bound: tuple[Tape, core.Roller] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {"_env": self._env, "_bound": None}

    def start(self, tape: Tape, seed: int) -> None:
        tape.obs[0][: tape.envs] = self._env.reset(seed=seed)[0]

    def run(self, tape: Tape, acting: Acting) -> None:
        if self._bound is None or self._bound[0] is not tape:
            tables = (tape.obs[0], tape.next_obs[0], tape.reward, tape.terminated, tape.truncated)
            self._bound = tape, core.Roller(self._env._core, *tables)
        roller = self._bound[1]
        if native := acting.natively():
            roller.run(*native)
        else:
            for t in range(tape.steps):
                roller.step(t, acting.step(t))

    def state(self) -> Any:
        return {"compiled": self._env.state_dict()}

    def restore(self, tape: Tape, state: Mapping[str, Any]) -> None:
        self._env.load_state_dict(state["compiled"])
