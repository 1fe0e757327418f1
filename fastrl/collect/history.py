"""Saving where environments stand in mid-episode, and bringing others to the same place."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Env
from numpy.typing import NDArray

from fastrl.collect.action_log import ActionLog, Mark, Steps
from fastrl.collect.rollout_buffer import RolloutBuffer
from fastrl.envs import fingerprints
from fastrl.envs.env_state import EnvState, NotRestorableError, offers_state, wrapper_state
from fastrl.envs.layers import bases, has_state_dict, is_gymnasiums_wrapper, layers

# Takes environment i through the steps since a mark. Raises MismatchError where they differ.
Replay: TypeAlias = Callable[[int, Mark, Steps], None]


class MismatchError(Exception):
    """A replay gave something else than was logged. The message says what."""


def replays_episodes(env: Any) -> bool:
    """Whether `gym.make` made the env with no state to give, so replays must begin at a reset."""
    base = env.unwrapped
    return isinstance(base, Env) and base.spec is not None and not has_state_dict(base)


class History:
    """The past of a list of environments, or of one VectorEnv, since they were last seeded."""

    def __init__(self, envs: list[Any], vector: bool) -> None:
        self._envs, self._vector = envs, vector
        self._states = list(map(EnvState, envs))
        self._offered = offers_state(envs[0])
        self._at_resets = not vector and replays_episodes(envs[0])
        self._log = ActionLog(len(envs)) if self._offered or self._at_resets else None
        self._as_made = list(map(fingerprints.unsaved, envs)) if self._log else []
        self._have_reset = False

    def before_seeding(self, seed: int) -> None:
        if self._log:
            self._log = ActionLog(len(self._envs))
            for i in range(len(self._envs)) if self._at_resets else ():
                self._mark(i, 0, True, seed + i)
        self._have_reset = True

    def before_rollout(self, **others: Any) -> None:
        """Marks the environments' state if that is due. `others` are kept with it."""
        if self._log and not self._at_resets:
            for i in range(len(self._envs)):
                self._mark(i, self._log.steps, False, **others)

    def before_reset(self, i: int, steps: int) -> None:
        """Marks environment i's state if that is due. `steps` counts from the rollout's start."""
        if self._log and self._at_resets:
            self._mark(i, self._log.steps + steps, True)

    def after_a_change(self) -> None:
        """Notes, between two rollouts, that the user's code has changed the environments."""
        if self._log:
            self._log.outdate()

    def after_rollout(self, buffer: RolloutBuffer, action: NDArray[Any]) -> None:
        if self._log:
            self._log.add(buffer, action)

    def _mark(self, i: int, step: int, resets: bool, seed: Any = None, **others: Any) -> None:
        if not self._log or not self._log.wants_mark(i, step):
            return
        try:
            state = self._states[i].take(own=self._have_reset)
        except Exception:
            return  # training needs no `state_dict`; saving calls it again, and reports its error
        self._log.mark(i, Mark(step, state | others, resets, seed))

    def state_dict(self) -> dict[str, Any]:
        if not self._log:
            raise NotRestorableError("the environment has no state_dict and load_state_dict")
        state: dict[str, Any] = {"unsaved": []}
        for as_made, now in zip(self._as_made, map(fingerprints.unsaved, self._envs), strict=True):
            state["unsaved"].append({x: now.get(x) for x in fingerprints.changed(as_made, now)})
        if self._offered:
            state["present"] = [each.take() for each in self._states]
        try:
            state["pasts"] = self._log.pasts([...] if self._vector else range(len(self._envs)))
        except NotRestorableError:
            if not self._offered:
                raise
            state["doubt"] = "there was no earlier state to check its state_dict against"
        return state

    def load_state_dict(self, state: Mapping[str, Any], replay: Replay) -> str | None:
        """Puts the environments back, and returns any doubt that they will go on as saved."""
        if not self._log:
            raise NotRestorableError("the saved state is that of another kind of environment")
        state, self._have_reset = self._upgraded(state), True
        doubt = state.get("doubt")
        mismatch = self._replay(state["pasts"], replay) if "pasts" in state else None
        if "pasts" not in state or mismatch:
            self._log = ActionLog(len(self._envs))
            for env in self._envs:
                env.reset(seed=0)
        # Also after a replay, which knows nothing of what the user has set since the last step.
        for own, saved in zip(self._states, state.get("present", ()), strict=False):
            own.put(saved)
        if mismatch and not all(map(has_state_dict, bases(self._envs[0]))):
            raise NotRestorableError(mismatch)  # and only what outlives an episode is kept
        return mismatch or self._lost(state.get("unsaved", [])) or doubt

    def _replay(self, pasts: list[Any], replay: Replay) -> str | None:
        """Replays the saved steps, and returns how they differed from the log, if they did."""
        self._log = ActionLog(len(self._envs))
        for i, (mark, steps) in enumerate(self._log.go_on_from(pasts, self._vector)):
            if mark.seed is None or "layers" in mark.state:
                self._envs[i].reset(seed=0)  # many environments set themselves up at the first
            self._states[i].put(mark.state)
            try:
                replay(i, mark, steps)
            except MismatchError as found:
                return f"a replay gave {found}, so {self._suspects()} has state that isn't saved"
        return None

    def _lost(self, saved: list[fingerprints.Fingerprints]) -> str | None:
        """Names the attributes that training had changed, and that are now otherwise."""
        lost = set()
        for env, wanted in zip(self._envs, saved, strict=False):
            now = fingerprints.unsaved(env)
            lost |= {key for key, value in wanted.items() if now.get(key) != value}
        return f"no state_dict holds {fingerprints.named(lost)}" if lost else None

    def _suspects(self) -> str:
        return " or ".join(_without_state(self._envs[0])) or "the environment"

    def _upgraded(self, state: Mapping[str, Any]) -> Mapping[str, Any]:
        """Converts a state of the first release: open episodes or the present state, unchecked."""
        if "replay" in state:
            return {"pasts": list(map(_open_episode, state["replay"]))}
        if "own" not in state and "vector" not in state:
            return state
        own = state.get("own") or [state["vector"]]
        present = [x.from_first_release(y) for x, y in zip(self._states, own, strict=True)]
        env = self._envs[0]
        left_out = any(wrapper_state(x).keys() - {"_elapsed_steps"} for x in layers(env))
        unknown = left_out or _without_state(env)
        doubt = f"the checkpoint holds only a part of the state of {env}" if unknown else None
        return {"present": present, "doubt": doubt}


def _without_state(env: Any) -> list[str]:
    """The classes of the layers whose state nothing saves."""
    unknown = (x for x in layers(env) if not (has_state_dict(x) or is_gymnasiums_wrapper(type(x))))
    return sorted({type(layer).__name__ for layer in unknown})


def _open_episode(episode: Mapping[str, Any]) -> dict[str, Any]:
    start, reward = episode["start"], episode["reward"]
    seed, state = (start, {}) if isinstance(start, int) else (None, {"generators": [start]})
    steps = Steps(episode["action"], reward, np.zeros(len(reward), np.int64))
    return Mark(0, state, True, seed)._asdict() | steps._asdict()
