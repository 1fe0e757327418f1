"""Playing whole games with an actor, on an Env or on a VectorEnv."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Env
from gymnasium.vector import VectorEnv

from fastrl.collect.actors import Act, Situation
from fastrl.collect.rollout_buffer import as_reward
from fastrl.envs.games import (
    End,
    Games,
    Score,
    new_game,
    record_in,
    record_key,
    recorder_of,
    reset_after,
    so_far,
)
from fastrl.envs.masks import Masks
from fastrl.envs.vector_steps import VectorSteps, pick, wanted_info
from fastrl.spaces.nesting import stacked


class Played(NamedTuple):
    total: float
    length: int
    info: list[float]  # the wanted entries of its last info
    cut: bool


@dataclass
class Player:
    """Plays games of at most `limit` steps. `on_step` gets the steps so far, before each one."""

    act: Act
    games: Games
    limit: int
    on_step: Callable[[int], None]
    reset_options: Mapping[str, Any] | None = None
    info_keys: Sequence[str] = ()

    def play(self, env: Env[Any, Any] | VectorEnv, seed: int) -> list[Played]:
        """Plays the first game of each environment, after a reset with that seed."""
        self.games.restart()
        return self._many(env, seed) if isinstance(env, VectorEnv) else [self._one(env, seed)]

    def _options(self) -> dict[str, Any] | None:
        return None if self.reset_options is None else dict(self.reset_options)

    def _cut(self, score: Score) -> Played:
        return Played(*score, [math.nan] * len(self.info_keys), cut=True)

    def _one(self, env: Env[Any, Any], seed: int) -> Played:
        obs, info = new_game(env, seed, lambda: env.reset(seed=seed, options=self._options()))
        recorder, key, total, length = recorder_of(env), record_key(env), 0.0, 0
        masks = Masks([env], self.act.masks)
        for step in range(self.limit):
            self.on_step(step)
            action = self.act.choose(Situation(obs, masks.find(0, obs, info), info, 0, length == 0))
            obs, reward, terminated, truncated, info = env.step(action)
            total, length = total + as_reward(reward), length + 1
            _require_finite(total, step)
            if terminated or truncated:
                last, end = info, End(0, record_in(info, key), bool(truncated))
                if self.games.recorded and not end.record:
                    end, obs, info = reset_after(env, recorder, end, self._options())
                if score := self.games.score(end, Score(total, length)):
                    return Played(*score, wanted_info(last, self.info_keys), cut=False)
                total, length = 0.0, 0
        own = self.games.unfinished(0, Score(total, length))
        return self._cut(own if recorder is None else so_far(recorder))

    def _many(self, env: VectorEnv, seed: int) -> list[Played]:
        """Plays the first game of each environment. Later games only keep them in step."""
        stepper, count = VectorSteps(env, self.info_keys, self.act.masks), env.num_envs
        obs, masks = new_game(env, seed, lambda: stepper.reset(seed, self._options()))
        totals, lengths = np.zeros(count), np.zeros(count, np.int64)
        starts, actions = np.ones(count, np.bool_), [None] * count
        played: dict[int, Played] = {}
        infos: dict[int, list[float]] = {}
        for step in range(self.limit):
            self.on_step(step)
            if stepper.device and self.act.choose_all and not masks:  # there may be thousands
                result = stepper.step(self.act.choose_all(obs))
            else:
                for i in np.flatnonzero(~stepper.resetting).tolist():  # the others' are ignored
                    info = stepper.info_now(i) if self.act.reads_info else None
                    now = Situation(pick(obs, i), masks.get(i), info, i, starts[i])
                    actions[i] = self.act.choose(now)
                result = stepper.step(stacked(env.single_action_space, actions))
            obs, masks = result.obs, result.masks
            starts = result.terminated | result.truncated | ~result.valid
            totals += np.where(result.valid, result.reward, 0)
            lengths += result.valid
            for i in np.flatnonzero(~np.isfinite(totals)).tolist():
                if i not in played:
                    _require_finite(totals[i], step, i)
            for end in (end for end in result.ends if end.env not in played):
                i, infos = end.env, infos | result.final_info
                if score := self.games.score(end, Score(totals[i], lengths[i])):
                    played[i] = Played(*score, infos.get(i, []), cut=False)
                totals[i] = lengths[i] = 0
            if len(played) == count:
                break
        return [
            played.get(i) or self._cut(self.games.unfinished(i, Score(totals[i], lengths[i])))
            for i in range(count)
        ]


class NotFiniteError(ValueError):
    """A reward is not finite. The arguments are that reward, its step and its environment."""

    def __str__(self) -> str:
        return f"the reward at step {self.args[1]} is {self.args[0]}"


def _require_finite(total: float, step: int, env: int = 0) -> None:
    if not math.isfinite(total):
        raise NotFiniteError(total, step, env)
