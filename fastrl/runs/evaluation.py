"""Scoring an agent, or any function from observation to action, on whole episodes."""

import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastrl._arguments import integer, names
from fastrl.collect.actors import Acts, as_function, environments_for, first_seed, statistics_in
from fastrl.collect.playing import NotFiniteError, Played, Player
from fastrl.envs.games import Games
from fastrl.envs.layers import time_limit
from fastrl.envs.repeatability import EvaluationWatch
from fastrl.envs.sources import Environments, EnvSource
from fastrl.runs.progress import evaluation_bar

OnStep: TypeAlias = Callable[[int, int, int], None]  # episodes played, episodes wanted, the step

EVALUATION_SEED = 10_000  # of the episodes on which finished runs are scored

_MOST_STEPS, _MOST_STEPS_WITHOUT_TIME_LIMIT = 100_000, 10_000


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The results of the episodes that `evaluate` played.

    Attributes:
        returns: The undiscounted return of each episode.
        lengths: The number of steps in each episode.
        info: Each episode's value of each of `info_keys`, from its last `info`, by key.
    """

    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]
    info: dict[str, NDArray[np.float64]] = field(default_factory=dict)

    @property
    def mean(self) -> float:
        """The mean of the episodes' returns."""
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        """The standard deviation of the episodes' returns."""
        return float(self.returns.std())

    def __repr__(self) -> str:
        info = "".join(f", {key}={values.mean():.6g}" for key, values in self.info.items())
        count = len(self.returns)
        return f"Evaluation(mean={self.mean:.6g}, std={self.std:.4g}, episodes={count}{info})"


def evaluate(
    actor: Acts | Callable[..., Any],
    source: EnvSource,
    *,
    episodes: int = 10,
    seed: int = 0,
    reset_options: Mapping[str, Any] | None = None,
    info_keys: Sequence[str] = (),
    env_kwargs: Mapping[str, Any] | None = None,
    max_episode_steps: int = _MOST_STEPS,
    progress: bool | None = None,
) -> Evaluation:
    """Plays whole episodes with an agent or a function, and returns their scores.

    Each episode is reset with a seed of its own, so one `seed` gives every actor the same episodes,
    and short ones aren't favoured in a VectorEnv. Where a wrapper records whole games in
    `info["episode"]`, those are the episodes. The statistics of wrappers such as
    NormalizeObservation are the agent's from training, frozen.

    Args:
        actor: An agent, which acts deterministically, or a function. A function gets the
            observation, and `action_mask` and `info` if it has such parameters.
        source: An environment, a function that makes one, or an id, which means gymnasium's own
            environment.
        episodes: The number of episodes to play.
        seed: The seed that chooses the episodes.
        reset_options: The `options` of each call of `env.reset`.
        info_keys: The entries of each episode's last info to keep.
        env_kwargs: Keyword arguments for the id or the function.
        max_episode_steps: The step at which an episode is cut, with a warning.
        progress: Whether to show a bar. None shows one on a terminal or in a notebook.
    """
    limit = integer("max_episode_steps", max_episode_steps, 1)
    evaluator = Evaluator(episodes, seed, limit, "max_episode_steps", reset_options, info_keys)
    with evaluation_bar(progress) as on_step:
        return evaluator.run(actor, source, env_kwargs, on_step)


class Evaluator:
    """Plays the same episodes each time that it runs, and gives each of its warnings once.

    Without a `limit`, it chooses one, and stops at the first episode that reaches it: the others
    would most likely take as long. `limit_name` is how the user sets one.
    """

    def __init__(
        self,
        episodes: int,
        seed: int,
        limit: int | None,
        limit_name: str,
        reset_options: Mapping[str, Any] | None = None,
        info_keys: Sequence[str] = (),
    ) -> None:
        self._episodes, self._first_seed = integer("episodes", episodes, 1), first_seed(seed)
        self._limit, self._limit_name = limit, limit_name
        self._options, self._keys = reset_options, names("info_keys", info_keys)
        self._said: set[str] = set()

    def run(
        self,
        actor: Any,
        source: EnvSource,
        env_kwargs: Mapping[str, Any] | None,
        on_step: OnStep | None,
    ) -> Evaluation:
        act, played = as_function(actor), list[Played]()

        def tell(step: int) -> None:
            if on_step:
                on_step(len(played), self._episodes, step)

        with environments_for(actor, source, env_kwargs) as envs:
            envs.loan.unscale_rewards()
            limit = self._limit or _fitting_limit(actor, envs.parts[0])
            games, watch = Games(envs.parts[0], len(envs)), EvaluationWatch(envs.parts[0])
            self._play(Player(act, games, limit, tell, self._options, self._keys), envs, played)
            for finding in watch.findings(self._seed, statistics_in(actor) is not None):
                self._warn_once(finding)
        act.done()
        if self._limit and (cut := sum(x.cut for x in played)) > 1:
            _warn(f"{cut} of {self._episodes} episodes were cut at {limit:,} steps")
        returns, lengths, info, _ = zip(*played, strict=True)
        return Evaluation(
            np.array(returns, np.float64),
            np.array(lengths, np.int64),
            dict(zip(self._keys, np.array(info, np.float64).T, strict=True)),
        )

    def _play(self, player: Player, envs: Environments, played: list[Played]) -> None:
        while (done := len(played)) < self._episodes:
            envs.loan.renew()
            recorded, self._seed = player.games.recorded, self._first_seed + done
            try:
                latest = player.play(envs.parts[0], self._seed)
            except NotFiniteError as error:
                reward, step, env = error.args
                place = f"step {step} of episode {done + env}"
                raise ValueError(f"the reward at {place} is {reward}") from None
            if player.games.recorded and not recorded and (done or len(latest) > 1):
                played.clear()  # a recorder has shown itself, so the earlier ends were only lives
                continue
            played += latest[: self._episodes - done]
            if any(x.cut for x in played[done:]):
                self._tell_of_cut(player.limit)
                if self._limit is None:
                    return

    def _tell_of_cut(self, limit: int) -> None:
        stops = " An evaluation stops at such an episode." * (self._limit is None)
        self._warn_once(
            f"an episode was cut at {limit:,} steps, since it had not ended.{stops} Give the "
            f"environment a time limit, or use {self._limit_name} to set another cap"
        )

    def _warn_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            _warn(message)


def _fitting_limit(actor: Any, env: Any) -> int:
    if declared := time_limit(env):
        return max(declared, _MOST_STEPS)
    return max(_MOST_STEPS_WITHOUT_TIME_LIMIT, 2 * int(actor._source.longest_episode))


def _warn(message: str) -> None:
    """Blames the caller of `evaluate`, whatever the depth."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals is globals():
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
