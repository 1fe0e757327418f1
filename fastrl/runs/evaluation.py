"""Scoring an agent, or any function from observation to action, on whole episodes."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Env
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from fastrl._arguments import integer, names
from fastrl.envs.actors import Act, Acts, as_function, environments_for, first_seed
from fastrl.envs.sources import EnvSource
from fastrl.envs.vector_steps import VectorSteps, pick, wanted_info

_Episode: TypeAlias = tuple[float, int, list[float]]


@dataclass(frozen=True, eq=False)
class Evaluation:
    """For each episode: its return, its length, and the entries of its last `info`, by key."""

    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]
    info: dict[str, NDArray[np.float64]] = field(default_factory=dict)

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std())

    def __repr__(self) -> str:
        info = "".join(f", {key}={values.mean():.6g}" for key, values in self.info.items())
        count = len(self.returns)
        return f"Evaluation(mean={self.mean:.6g}, std={self.std:.4g}, episodes={count}{info})"


def evaluate(
    actor: Acts | Callable[[Any], Any],
    source: EnvSource,
    *,
    episodes: int = 10,
    seed: int = 0,
    reset_options: Mapping[str, Any] | None = None,
    info_keys: Sequence[str] = (),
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
    keys = names("info_keys", info_keys)
    options = None if reset_options is None else dict(reset_options)
    with environments_for(actor, source, env_kwargs) as envs:
        results: list[_Episode] = []
        while (done := len(results)) < episodes:
            if isinstance(envs.live, list):
                results.append(_episode(act, envs.live[0], first + done, options, limit, keys))
            else:
                played = _episodes(act, envs.live, first + done, options, limit, keys)
                results += played[: episodes - done]
    for number, (total, length, _) in enumerate(results):
        if not math.isfinite(total):
            raise ValueError(f"the reward at step {length - 1} of episode {number} is {total}")
    returns, lengths, info = zip(*results, strict=True)
    if cut := lengths.count(limit):
        warnings.warn(f"{cut} of {episodes} episodes were cut at {limit:,} steps", stacklevel=2)
    return Evaluation(
        np.array(returns, np.float64),
        np.array(lengths, np.int64),
        dict(zip(keys, np.array(info, np.float64).T, strict=True)),
    )


def _episode(
    act: Act,
    env: Env[Any, Any],
    seed: int,
    options: dict[str, Any] | None,
    limit: int,
    keys: Sequence[str],
) -> _Episode:
    obs, info = env.reset(seed=seed, options=options and dict(options))
    total, length, ended = 0.0, 0, False
    while not ended and length < limit and math.isfinite(total):
        obs, reward, terminated, truncated, info = env.step(act(obs, info.get("action_mask")))
        total += reward.item() if hasattr(reward, "item") else float(reward)
        length, ended = length + 1, bool(terminated or truncated)
    return total, length, wanted_info(info, keys) if ended else [math.nan] * len(keys)


def _episodes(
    act: Act,
    env: VectorEnv,
    seed: int,
    options: dict[str, Any] | None,
    limit: int,
    keys: Sequence[str],
) -> list[_Episode]:
    """The first episode of each environment after a reset. Later ones only keep them in step."""
    stepper = VectorSteps(env, keys)
    obs, masks = stepper.reset(seed, options and dict(options))
    totals, lengths = np.zeros(env.num_envs), np.zeros(env.num_envs, np.int64)
    counting = np.ones(env.num_envs, np.bool_)
    info = [[math.nan] * len(keys)] * env.num_envs
    while counting.any():
        step = stepper.step(
            np.stack([act(pick(obs, i), masks.get(i)) for i in range(env.num_envs)])
        )
        totals[counting] += step.reward[counting]
        lengths[counting] += 1
        for i, values in step.final_info.items():
            info[i] = values if counting[i] else info[i]
        counting &= ~(step.terminated | step.truncated) & np.isfinite(totals) & (lengths < limit)
        obs, masks = step.obs, step.masks
    return list(zip(totals.tolist(), lengths.tolist(), info, strict=True))
