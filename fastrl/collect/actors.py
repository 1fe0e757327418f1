"""Running an agent, or any function from observation to action, on a user's environments."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import nn

from fastrl._arguments import integer
from fastrl.collect.collector import Collector
from fastrl.envs.masks import MaskUse, from_environment
from fastrl.envs.sources import Environments, EnvSource, open_environments, require_spaces
from fastrl.envs.statistics import Statistics, lent


class Acts(Protocol):
    def act(self, obs: Any, *, action_mask: Any = None) -> Any: ...


class Situation(NamedTuple):
    """What there is to act on in one environment."""

    obs: Any
    action_mask: Any  # as the environment gave it, or None
    info: Any
    env: int
    start: bool  # it begins an episode


class Act(NamedTuple):
    """An actor as a function of a Situation, and what it wants of that. `done` ends its use."""

    choose: Callable[[Situation], Any]
    masks: MaskUse
    reads_info: bool = False
    done: Callable[[], None] = lambda: None
    choose_all: Callable[[Any], Any] | None = None  # from a batch of observations with no masks


def as_function(actor: Any, deterministic: bool = True) -> Act:
    owner = getattr(actor, "__self__", actor)  # for `agent.act` itself
    masks: MaskUse = getattr(owner, "_mask_use", "all")
    if hasattr(actor, "_mask_use"):
        playing = _Playing(actor, deterministic)
        at_once = None if actor._remembers else playing.choose_all
        return Act(playing.choose, masks, done=playing.done, choose_all=at_once)
    if hasattr(actor, "act") and not isinstance(actor.act, nn.Module):  # a layer may be so named
        drawn = {} if deterministic else {"deterministic": False}
        return _asking(partial(actor.act, **drawn), actor.act, masks, takes_any=True)
    if not callable(actor):
        raise TypeError(f"actor must be an agent or a function, got {type(actor).__name__}")
    return _asking(actor, actor.forward if isinstance(actor, nn.Module) else actor, masks)


def _asking(
    call: Callable[..., Any], function: Any, masks: MaskUse, takes_any: bool = False
) -> Act:
    """Wraps a function as an Act, which passes it the mask and the info if it asks.

    A function asks by the names of its parameters. One with a default of its own keeps that.
    """
    try:
        others = list(inspect.signature(function).parameters.values())[1:]
    except (TypeError, ValueError):  # some that are written in C have none
        others = []
    free = [x.name for x in others if x.default is None or x.default is x.empty]
    asked = [name for name in ("action_mask", "info") if name in free]
    takes_any &= any(x.kind is x.VAR_KEYWORD or x.name == "action_mask" for x in others)

    def choose(now: Situation) -> Any:
        given = (
            {"action_mask": now.action_mask} if takes_any and now.action_mask is not None else {}
        )
        return call(now.obs, **given | {name: getattr(now, name) for name in asked})

    return Act(choose, masks if takes_any or "action_mask" in asked else "none", "info" in asked)


class _Playing:
    """An agent of fastrl's, with its memory in each environment."""

    def __init__(self, agent: Any, deterministic: bool) -> None:
        self._agent, self._deterministic = agent, deterministic
        self._states: dict[int, Any] = {}
        self._masked = False

    def choose(self, now: Situation) -> Any:
        self._masked |= now.action_mask is not None
        token = from_environment.set(True)
        try:
            return self._action(now)
        finally:
            from_environment.reset(token)

    def choose_all(self, obs: Any) -> Any:
        return self.choose(Situation(obs, None, None, 0, False))

    def done(self) -> None:
        """Warns only now of missing masks, since an environment may give them at some steps."""
        if not self._masked:
            self._agent._warn_of_no_mask("playing", "an environment that has masks")

    def _action(self, now: Situation) -> Any:
        if self._agent._remembers:
            state = None if now.start else self._states[now.env]
            action, self._states[now.env] = self._agent.predict(
                now.obs, state, deterministic=self._deterministic, action_mask=now.action_mask
            )
            return action
        given = {} if now.action_mask is None else {"action_mask": now.action_mask}
        drawn = {} if self._deterministic else {"deterministic": False}
        return self._agent.act(now.obs, **given, **drawn)


def first_seed(seed: int) -> int:
    """The first episode's seed, hashed so that neighbouring seeds share no episode."""
    return int(np.random.SeedSequence(integer("seed", seed, 0)).generate_state(1)[0] >> 1)


def statistics_in(actor: Any) -> Statistics | None:
    """The statistics that an agent's wrappers gathered in training. A function has none."""
    agent = getattr(actor, "__self__", actor)  # for `agent.act` itself
    return agent._statistics() if hasattr(agent, "_statistics") else None


def preprocessing_of(actor: Any) -> str | None:
    agent = getattr(actor, "__self__", actor)
    return getattr(agent.config, "preprocessing", None) if hasattr(agent, "_statistics") else None


@contextmanager
def environments_for(
    actor: Any, source: EnvSource, env_kwargs: Mapping[str, Any] | None
) -> Iterator[Environments]:
    """One environment, or the source's own number, with the actor's spaces and statistics."""
    envs = open_environments(source, 1, env_kwargs or {}, preprocessing=preprocessing_of(actor))
    try:
        if hasattr(actor, "observation_space") and hasattr(actor, "action_space"):
            wanted = actor.observation_space, actor.action_space
            require_spaces(envs.spaces, wanted, getattr(actor, "_inferred_actions", False))
        Collector.take_over(envs)
        with lent(envs.parts, statistics_in(actor)) as envs.loan:
            yield envs
    finally:
        envs.close()
