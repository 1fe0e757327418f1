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
from fastrl.envs.compiled import CompiledEnv
from fastrl.envs.env_state import (
    EpisodeLog,
    NotRestorableError,
    load_own_state,
    offers_state,
    own_state,
)
from fastrl.envs.sources import Environments
from fastrl.envs.tape import Tape
from fastrl.envs.transitions import describe
from fastrl.envs.vector_steps import VectorSteps, wanted_info

_NO_STATE = "the environment has no state_dict and load_state_dict"


class Acting(Protocol):
    """A policy that is bound to a tape."""

    action: NDArray[Any]  # [T, N, ...]
    log_prob: NDArray[Any]

    def step(self, t: int) -> NDArray[Any]:
        """Draws step t's actions, and returns them as the environments take them."""

    def natively(self) -> tuple[core.Stepwise, NDArray[Any]] | None:
        """What the core can step with no Python, and where that writes those actions."""


class Stepper(Protocol):
    def start(self, tape: Tape, seed: int) -> None: ...
    def run(self, tape: Tape, acting: Acting) -> None: ...
    def state(self) -> Any: ...
    def restore(self, tape: Tape, state: Any) -> None:
        """The tape's last observations are the saved ones. Both raise NotRestorableError."""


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
        self._replays = from_id and not offers_state(envs[0])
        self._log: EpisodeLog | None = None
        self._checked_by_gymnasium = from_id

    def start(self, tape: Tape, seed: int) -> None:
        self._log = EpisodeLog(len(self._envs), seed) if self._replays else None
        for row, env in enumerate(self._envs):
            obs, info = env.reset(seed=seed + row)
            tape.write_obs(row, obs)
            if "action_mask" in info:
                tape.write_mask(row, info["action_mask"])

    def run(self, tape: Tape, acting: Acting) -> None:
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
        if self._log:
            self._log.add(acting.action, tape.by_step(tape.reward))
        if self._checked_by_gymnasium:
            self._envs, self._checked_by_gymnasium = list(map(_unchecked, self._envs)), False

    def _write_step(self, tape: Tape, t: int, i: int, result: Any) -> None:
        row = t * tape.envs + i
        obs, reward, terminated, truncated, info = _parts(result, row, tape.envs)
        tape.write_reward(row, reward)
        if terminated or truncated:
            tape.terminated[row], tape.truncated[row] = bool(terminated), bool(truncated)
            tape.write_final_obs(row, obs)
            obs, info = self._next_episode(tape, t, i, info)
        tape.write_obs(row + tape.envs, obs)
        if "action_mask" in info:
            tape.write_mask(row + tape.envs, info["action_mask"])

    def _next_episode(self, tape: Tape, t: int, i: int, info: Any) -> tuple[Any, Any]:
        env, log = self._envs[i], self._log
        if self._info_keys:
            tape.final_info.append(wanted_info(info, self._info_keys))
        if log:
            log.began[i] = log.steps + t + 1, env.unwrapped.np_random.bit_generator.state
        return env.reset()

    def state(self) -> Any:
        if self._log:
            return {"replay": self._log.state()}
        if not offers_state(self._envs[0]):
            raise NotRestorableError(_NO_STATE)
        return {"own": list(map(own_state, self._envs))}

    def restore(self, tape: Tape, state: Mapping[str, Any]) -> None:
        if "own" in state:
            for env, own in zip(self._envs, state["own"], strict=True):
                load_own_state(env, own)
            return
        if "replay" not in state or offers_state(self._envs[0]):
            raise NotRestorableError("the saved state is that of another kind of environment")

        def to_env(actions: NDArray[Any]) -> Any:
            mapped = tape.actions.to_env(np.ascontiguousarray(actions))
            return (
                mapped.tolist()
                if _takes_ints(tape)
                else [mapped[k, ...] for k in range(len(mapped))]
            )

        self._log = EpisodeLog(len(self._envs), 0)
        for i, obs in enumerate(self._log.replay(self._envs, state["replay"], to_env)):
            parts = zip(tape.obs, tape.observations.conform("obs", obs), strict=True)
            if not all(np.array_equal(table[tape.rows + i], part) for table, part in parts):
                raise NotRestorableError("replaying an episode gave another observation")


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
        self._steps = VectorSteps(env, info_keys)

    def start(self, tape: Tape, seed: int) -> None:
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
            self._write_state(tape, rows.stop, result.obs, result.masks)

        _run(tape, acting, step)

    @staticmethod
    def _write_state(tape: Tape, row: int, obs: Any, masks: dict[int, Any]) -> None:
        tape.write_batch_of_obs(row, obs)
        for i, mask in masks.items():
            tape.write_mask(row + i, mask)

    def state(self) -> Any:
        if not offers_state(self._steps.env):
            raise NotRestorableError(_NO_STATE)
        return {"vector": own_state(self._steps.env), "resetting": self._steps.resetting.copy()}

    def restore(self, tape: Tape, state: Mapping[str, Any]) -> None:
        load_own_state(self._steps.env, state["vector"])
        self._steps.resetting[:] = state["resetting"]


class CompiledStepper:
    """The core writes the tape, and checks what it writes."""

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
