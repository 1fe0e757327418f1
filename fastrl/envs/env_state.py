"""Saving a plain environment in mid-episode: by its own `state_dict`, or by replaying."""

import copy
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Env, Wrapper
from gymnasium.wrappers import TimeLimit
from numpy.typing import NDArray

_LONGEST_REPLAY = 100_000  # steps; the log of an episode that never ends would grow for good


class NotRestorableError(Exception):
    """Its message is the reason."""


def _layers(env: Any) -> Iterator[Any]:
    yield env
    if isinstance(env, Wrapper) or (env is not env.unwrapped and hasattr(env, "env")):
        yield from _layers(env.env)


def _owners(env: Any) -> list[Any]:
    return [
        x for x in _layers(env) if hasattr(type(x), "state_dict") and hasattr(x, "load_state_dict")
    ]


def offers_state(env: Any) -> bool:
    return bool(_owners(env))


def own_state(env: Any) -> dict[str, Any]:
    """From each layer that has a `state_dict`, with the generator and the time limit's count."""
    generator = env.unwrapped._np_random
    return {
        "layers": [[type(x).__name__, copy.deepcopy(x.state_dict())] for x in _owners(env)],
        "elapsed": [x._elapsed_steps for x in _layers(env) if isinstance(x, TimeLimit)],
        "generator": generator and generator.bit_generator.state,
    }


def load_own_state(env: Any, state: Mapping[str, Any]) -> None:
    owners, limits = _owners(env), [x for x in _layers(env) if isinstance(x, TimeLimit)]
    names = [name for name, _ in state["layers"]]
    if [type(x).__name__ for x in owners] != names or len(limits) != len(state["elapsed"]):
        raise NotRestorableError(f"the saved state is that of {names}, and this is {env}")
    env.reset(seed=0)  # gymnasium's wrappers refuse a step before the first reset
    if state["generator"]:
        env.unwrapped.np_random.bit_generator.state = state["generator"]
    for limit, elapsed in zip(limits, state["elapsed"], strict=True):
        limit._elapsed_steps = elapsed
    for owner, (_, saved) in zip(owners, state["layers"], strict=True):
        owner.load_state_dict(copy.deepcopy(saved))


class EpisodeLog:
    """How each environment's open episode began, and the actions and rewards since."""

    def __init__(self, count: int, seed: int) -> None:
        self.steps = 0  # before the present rollout
        # The step at which each began, with its seed or else its generator's state.
        self.began: list[tuple[int, Any]] = [(0, seed + i) for i in range(count)]
        self._rollouts: deque[tuple[int, NDArray[Any], NDArray[Any]]] = deque()

    def add(self, action: NDArray[Any], reward: NDArray[Any]) -> None:
        self._rollouts.append((self.steps, action, reward.copy()))
        self.steps += len(action)
        oldest = max(min([step for step, _ in self.began]), self.steps - _LONGEST_REPLAY)
        while len(self._rollouts) > 1 and self._rollouts[1][0] <= oldest:
            self._rollouts.popleft()

    def state(self) -> list[dict[str, Any]]:
        first = self._rollouts[0][0]
        if min(step for step, _ in self.began) < first:
            raise NotRestorableError(f"an episode has run for over {_LONGEST_REPLAY:,} steps")
        action, reward = (np.concatenate([x[k] for x in self._rollouts]) for k in (1, 2))
        return [
            {
                "start": start,
                "action": action[step - first :, i],
                "reward": reward[step - first :, i],
            }
            for i, (step, start) in enumerate(self.began)
        ]

    def replay(
        self,
        envs: list[Env[Any, Any]],
        episodes: list[dict[str, Any]],
        to_env: Callable[[NDArray[Any]], Any],
    ) -> list[Any]:
        """Brings the environments to where the episodes were, and returns their observations."""
        self.steps = max(len(episode["action"]) for episode in episodes)
        like = episodes[0]["action"]
        actions = np.zeros((self.steps, len(envs), *like.shape[1:]), like.dtype)
        rewards = np.zeros((self.steps, len(envs)), np.float32)
        seen = []
        for i, (env, episode) in enumerate(zip(envs, episodes, strict=True)):
            start, first = episode["start"], self.steps - len(episode["action"])
            self.began[i] = first, start
            actions[first:, i], rewards[first:, i] = episode["action"], episode["reward"]
            obs, _ = env.reset(seed=start if isinstance(start, int) else 0)
            if not isinstance(start, int):
                env.unwrapped.np_random.bit_generator.state = start
                obs, _ = env.reset()
            for action, expected in zip(to_env(episode["action"]), episode["reward"], strict=True):
                obs, reward, terminated, truncated, _ = env.step(action)
                if terminated or truncated or np.float32(reward) != expected:
                    raise NotRestorableError("replaying an episode gave other rewards, or ended it")
            seen.append(obs)
        self._rollouts = deque([(0, actions, rewards)])
        return seen
