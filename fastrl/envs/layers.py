"""An environment as its layers: the wrappers, outermost first, and what they wrap."""

from collections.abc import Iterator
from typing import Any

from gymnasium import Wrapper
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import FrameStackObservation, TimeLimit

from fastrl.envs.compiled import CompiledEnv

_WRAPPERS = (Wrapper, VectorWrapper, SyncVectorEnv)


def chain(env: Any) -> list[Any]:
    """Returns the wrappers around one Env or VectorEnv, and then that environment itself."""
    wraps = env is not env.unwrapped and hasattr(getattr(env, "env", None), "unwrapped")
    return [env, *chain(env.env)] if wraps else [env]


def chains(env: Any) -> list[list[Any]]:
    """The layers that each environment's steps pass through, those inside a SyncVectorEnv too."""
    outer = chain(env)
    if isinstance(outer[-1], SyncVectorEnv):
        return [outer + chain(each) for each in outer[-1].envs]
    return [outer]


def layers(env: Any) -> Iterator[Any]:
    """Yields every layer of the environment that is in this process, once."""
    return iter({id(layer): layer for each in chains(env) for layer in each}.values())


def bases(env: Any) -> list[Any]:
    """The unwrapped environments in this process."""
    return [each[-1] for each in chains(env)]


def is_gymnasiums_wrapper(kind: type) -> bool:
    return kind.__module__.startswith("gymnasium.") and issubclass(kind, _WRAPPERS)


def has_state_dict(layer: Any) -> bool:
    return hasattr(type(layer), "state_dict") and hasattr(layer, "load_state_dict")


def in_workers(env: Any, attribute: str) -> bool:
    """Whether this is an AsyncVectorEnv whose environments have a layer with that attribute."""
    return isinstance(env, AsyncVectorEnv) and all(env.call("has_wrapper_attr", attribute))


def stacked_frames(env: Any) -> int:
    """How many frames a FrameStackObservation puts on the first axis of its observations, or 1."""
    sizes = [x.stack_size for x in chains(env)[0] if isinstance(x, FrameStackObservation)]
    if in_workers(env.unwrapped, "stack_size"):
        sizes += env.unwrapped.get_attr("stack_size")
    return int(sizes[0]) if sizes else 1


def time_limit(env: Any) -> int | None:
    """The steps after which the environment is declared to truncate an episode."""
    limits: list[Any] = [x._max_episode_steps for x in layers(env) if isinstance(x, TimeLimit)]
    base = env.unwrapped
    if isinstance(base, CompiledEnv):
        limits.append(base._core.max_episode_steps)
    for spec in base.get_attr("spec") if isinstance(base, AsyncVectorEnv) else [base.spec]:
        limits.append(getattr(spec, "max_episode_steps", None))
    return max(filter(None, limits), default=None)
