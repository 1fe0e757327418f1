"""Whole games, where a wrapper such as RecordEpisodeStatistics records them in `info`.

Wrappers above that one may clip the rewards, or end an episode at each lost life. They shape
learning, and the score is still the game's.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
from gymnasium import Env
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import RecordEpisodeStatistics

from fastrl.envs.layers import chain, in_workers, layers

T = TypeVar("T")

_KEY = "episode"


class Score(NamedTuple):
    total: float
    length: int


class End(NamedTuple):
    """The end of an episode, which may be only that of a life."""

    env: int
    record: Score | None  # of the game that ended with it
    over: bool  # whether the game did, even though nothing recorded it
    recorder_steps: int | None = None  # of the recorder's open game, after the reset that followed
    late: bool = False  # it only adds that count to the environment's last end


def record_in(info: Any, key: str) -> Score | None:
    try:
        if (record := info.get(key)) is None:
            return None
        return Score(
            np.asarray(record["r"], np.float64).item(), int(np.asarray(record["l"]).item())
        )
    except (AttributeError, LookupError, TypeError, ValueError):
        return None  # the environment means something else by that key


def recorder_of(env: Any) -> Any:
    """The RecordEpisodeStatistics around a single environment, if it has one."""
    return next((x for x in chain(env) if isinstance(x, RecordEpisodeStatistics)), None)


def record_key(env: Any) -> str:
    keys = [x._stats_key for x in layers(env) if "_stats_key" in vars(x)]
    return str(keys[-1]) if keys else _KEY


def has_recorder(env: Any) -> bool:
    """Whether it has a recorder of episodes that is known: gymnasium's, or Stable-Baselines3's."""
    monitors = (x for x in layers(env) if type(x).__module__ == "stable_baselines3.common.monitor")
    return any(monitors) or recorders_within(env) or recorder_of(env) is not None


def recorders_within(env: Any) -> bool:
    """Whether it is a VectorEnv whose environments each have a RecordEpisodeStatistics."""
    if isinstance(base := env.unwrapped, SyncVectorEnv):
        return all(map(recorder_of, base.envs))
    return in_workers(base, "_stats_key")


def so_far(recorder: Any) -> Score:
    return Score(np.asarray(recorder.episode_returns, np.float64).item(), recorder.episode_lengths)


def reset_after(
    env: Env[Any, Any], recorder: Any, end: End, options: Any = None
) -> tuple[End, Any, Any]:
    """Resets an environment after an end, and finds out from the recorder if its game was over."""
    before = None if recorder is None or end.record else so_far(recorder)
    obs, info = env.reset() if options is None else env.reset(options=options)
    if before is not None:
        over = recorder.episode_lengths < before.length
        end = End(end.env, before if over else None, over)
    return end, obs, info


def new_game(env: Any, seed: int, reset: Callable[[], T]) -> T:
    """Calls a seeded `reset`, and sees that it doesn't only begin the next life of an open game."""
    singles = env.unwrapped.envs if isinstance(env.unwrapped, SyncVectorEnv) else [env]
    recorders = [(i, x, x.episode_lengths) for i, x in enumerate(map(recorder_of, singles)) if x]
    result = reset()
    unreached = [(i, x) for i, x, before in recorders if 0 < before <= x.episode_lengths]
    for i, recorder in unreached:
        recorder.reset(seed=seed + i)
    return reset() if unreached else result


class Games:
    """Joins the episodes of some environments into games. With no recorder, each is one."""

    def __init__(self, env: Any, count: int) -> None:
        self.recorded = has_recorder(env)
        self._lives = np.zeros((count, 2))  # the reward and steps of those lost so far
        self.last_info: dict[int, Any] = {}  # the wanted entries at each environment's last end

    def restart(self) -> None:
        self._lives[:] = 0

    def score(self, end: End, episode: Score) -> Score | None:
        """The score of the game that this episode ends, or None if the game goes on."""
        self.recorded |= end.record is not None
        lives = self._lives[end.env]
        lives += episode
        was_reset = end.recorder_steps is not None and end.recorder_steps < lives[1]
        if (self.recorded or end.late) and not (end.record or end.over or was_reset):
            return None
        own, lives[:] = Score(float(lives[0]), int(lives[1])), 0
        return end.record or own

    def unfinished(self, i: int, episode: Score) -> Score:
        total, length = self._lives[i] + episode
        return Score(float(total), int(length))

    def state_dict(self) -> dict[str, Any]:
        return {
            "recorded": self.recorded,
            "lives": self._lives.copy(),
            "info": dict(self.last_info),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.recorded, self._lives[:] = bool(state["recorded"]), state["lives"]
        self.last_info = dict(state["info"])
