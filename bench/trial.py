"""What a contender hands back for a workload, and how that is timed."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

_SECONDS_A_SAMPLE = 0.1


class Training(NamedTuple):
    """Built anew for each repeat; only `learn` is timed."""

    learn: Callable[[], object]
    act: Callable[[Any], Any]
    update: tuple[object, str] | None = None  # the owner and the name of the method that updates


def time_training(training: Training, env_id: str | None) -> dict[str, float]:
    result = {"updating": 0.0}
    if training.update:
        update = getattr(*training.update)

        def timed_update(*arguments: Any, **keywords: Any) -> Any:
            started = time.perf_counter()
            outcome = update(*arguments, **keywords)
            result["updating"] += time.perf_counter() - started
            return outcome

        setattr(*training.update, timed_update)
    started = time.perf_counter()
    training.learn()
    result["seconds"] = time.perf_counter() - started
    return result | ({"return": _mean_return(training.act, env_id)} if env_id else {})


def _mean_return(act: Callable[[Any], Any], env_id: str, episodes: int = 10) -> float:
    env, returns = gym.make(env_id), np.zeros(episodes)
    for episode in range(episodes):
        obs, _ = env.reset(seed=10_000 + episode)
        terminated = truncated = False
        while not (terminated or truncated):
            obs, reward, terminated, truncated, _ = env.step(act(obs))
            returns[episode] += float(reward)
    return float(returns.mean())


def time_call(call: Callable[[], object]) -> dict[str, float]:
    """The mean over enough calls to outlast the clock's noise."""
    call()
    calls = 1
    while True:
        started = time.perf_counter()
        for _ in range(calls):
            call()
        if (seconds := time.perf_counter() - started) >= _SECONDS_A_SAMPLE:
            return {"seconds": seconds / calls}
        calls = max(2 * calls, int(1.2 * calls * _SECONDS_A_SAMPLE / max(seconds, 1e-4)))
