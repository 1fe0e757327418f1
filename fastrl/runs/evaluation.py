"""Scoring an agent, or any function from observation to action, on whole episodes."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Env
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from fastrl._arguments import integer
from fastrl.envs.actors import Act, Acts, as_function, environments_for, first_seed
from fastrl.envs.sources import EnvSource
from fastrl.envs.steppers import VectorStepper, pick

_Episode: TypeAlias = tuple[float, int]


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The return and the length of each episode."""

    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std())

    def __repr__(self) -> str:
        return f"Evaluation(mean={self.mean:.6g}, std={self.std:.4g}, episodes={len(self.returns)})"


def evaluate(
    actor: Acts | Callable[[Any], Any],
    source: EnvSource,
    *,
    episodes: int = 10,
    seed: int = 0,
    reset_options: Mapping[str, Any] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    max_episode_steps: int = 100_000,
) -> Evaluation:
    """Runs `episodes` whole episodes. An agent acts deterministically.

    Each episode is reset with a seed of its own, so one `seed` gives every actor the same
    episodes, and short ones aren't favoured in a VectorEnv. An id means gymnasium's environment.
    An episode that reaches `max_episode_steps` is cut there, with a warning.
    """
    episodes, first = integer("episodes", episodes, 1), first_seed(seed)
    act, limit = as_function(actor), integer("max_episode_steps", max_episode_steps, 1)
    options = None if reset_options is None else dict(reset_options)
    with environments_for(actor, source, env_kwargs) as envs:
        results: list[_Episode] = []
        while (done := len(results)) < episodes:
            if isinstance(envs.live, list):
                results.append(_episode(act, envs.live[0], first + done, options, limit))
            else:
                results += _episodes(act, envs.live, first + done, options, limit)[
                    : episodes - done
                ]
    for number, (total, length) in enumerate(results):
        if not math.isfinite(total):
            raise ValueError(f"the reward at step {length - 1} of episode {number} is {total}")
    returns, lengths = zip(*results, strict=True)
    if cut := lengths.count(limit):
        warnings.warn(f"{cut} of {episodes} episodes were cut at {limit:,} steps", stacklevel=2)
    return Evaluation(np.array(returns, np.float64), np.array(lengths, np.int64))


def _episode(
    act: Act, env: Env[Any, Any], seed: int, options: dict[str, Any] | None, limit: int
) -> _Episode:
    obs, info = env.reset(seed=seed, options=options and dict(options))
    total, length, ended = 0.0, 0, False
    while not ended and length < limit and math.isfinite(total):
        obs, reward, terminated, truncated, info = env.step(act(obs, info.get("action_mask")))
        total += reward.item() if hasattr(reward, "item") else float(reward)
        length, ended = length + 1, bool(terminated or truncated)
    return total, length


def _episodes(
    act: Act, env: VectorEnv, seed: int, options: dict[str, Any] | None, limit: int
) -> list[_Episode]:
    """The first episode of each environment after a reset. Later ones only keep them in step."""
    stepper = VectorStepper(env)
    obs, masks = stepper.reset(seed, options and dict(options))
    totals, lengths = np.zeros(env.num_envs), np.zeros(env.num_envs, np.int64)
    counting = np.ones(env.num_envs, np.bool_)
    while counting.any():
        step = stepper.step(
            np.stack([act(pick(obs, i), masks.get(i)) for i in range(env.num_envs)])
        )
        totals[counting] += step.reward[counting]
        lengths[counting] += 1
        counting &= ~(step.terminated | step.truncated) & np.isfinite(totals) & (lengths < limit)
        obs, masks = step.obs, step.masks
    return list(zip(totals.tolist(), lengths.tolist(), strict=True))
