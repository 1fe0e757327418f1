"""An environment's time limit, by which a log's time-outs are told from its terminations."""

from typing import Any

from gymnasium import Wrapper
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import TimeLimit

from fastrl.envs.compiled import CompiledEnv

_WRAPPERS_LIMIT = "_max_episode_steps"  # gymnasium's TimeLimit has no public name for it


def time_limit_of(env: Any) -> int | None:
    """The steps after which an Env, or each environment of a VectorEnv, truncates an episode."""
    limits = set(_of_each(env) if isinstance(env, VectorEnv) else [_of_one(env)])
    if len(limits) > 1:
        raise ValueError(
            f"the environments have different time limits, {sorted(limits, key=str)}: give the "
            "dataset's with max_episode_steps"
        )
    return limits.pop()


def _of_one(env: Any) -> int | None:
    """Returns an Env's shortest time limit, from its wrappers and any spec of `gym.make`."""
    limits = [getattr(env.spec, "max_episode_steps", None)]
    while isinstance(env, Wrapper):
        if isinstance(env, TimeLimit):
            limits.append(getattr(env, _WRAPPERS_LIMIT))
        env = env.env
    return min((int(x) for x in limits if x and x > 0), default=None)


def _of_each(vector: Any) -> list[int | None]:
    envs = vector.unwrapped
    if isinstance(envs, SyncVectorEnv):
        return [_of_one(env) for env in envs.envs]
    if isinstance(envs, AsyncVectorEnv):  # asking for an attribute that is missing ends a worker
        if all(envs.call("has_wrapper_attr", _WRAPPERS_LIMIT)):
            return list(envs.get_attr(_WRAPPERS_LIMIT))
        return [getattr(spec, "max_episode_steps", None) for spec in envs.get_attr("spec")]
    if isinstance(envs, CompiledEnv):
        return [envs._core.max_episode_steps or None]
    # gymnasium's own vector environments hold it themselves, and EnvPool's in their spec's config.
    holders = (envs, getattr(envs.spec, "config", None), envs.spec)
    limits = (getattr(holder, "max_episode_steps", None) for holder in holders)
    return [next((int(x) for x in limits if x and 0 < x < 2**31 - 1), None)]
