"""What observation wrappers learn in training, and a policy can't act without.

That is the `obs_rms` of NormalizeObservation and its like, or an ObservationWrapper's `state_dict`.
"""

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np
import torch
from gymnasium import ObservationWrapper
from gymnasium.vector import VectorObservationWrapper

from fastrl.envs.layers import chains, has_state_dict, in_workers, is_gymnasiums_wrapper

# One entry a wrapper, outermost first: its "name", and "mean", "var" and "count", or "state".
Statistics: TypeAlias = list[Mapping[str, Any]]

_MOMENTS = ("mean", "var", "count")
_OBSERVATION_WRAPPERS = (ObservationWrapper, VectorObservationWrapper)

are_lent: ContextVar[bool] = ContextVar("statistics are lent", default=False)


class _InWorkers:
    """The normalising wrappers inside an AsyncVectorEnv, whose attributes come as tuples."""

    def __init__(self, env: Any, name: str) -> None:
        vars(self).update(env=env, name=name)

    def __getattr__(self, attribute: str) -> Any:
        found = in_workers(self.env, attribute)
        return self.env.get_attr(attribute) if found else object.__getattribute__(self, attribute)

    def __setattr__(self, attribute: str, value: Any) -> None:
        self.env.set_attr(attribute, value)


def _name(wrapper: Any) -> str:
    return wrapper.name if isinstance(wrapper, _InWorkers) else type(wrapper).__name__


def _are_moments(found: Any) -> bool:
    """Whether it is gymnasium's RunningMeanStd, or one of the many copies of that class."""
    return hasattr(found, "update") and getattr(found, "__dict__", {}).keys() >= set(_MOMENTS)


def is_carried(layer: Any) -> bool:
    own = isinstance(layer, _OBSERVATION_WRAPPERS) and has_state_dict(layer)
    return own or _are_moments(vars(layer).get("obs_rms"))


def _scales_rewards(layer: Any) -> bool:
    return is_gymnasiums_wrapper(type(layer)) and "return_rms" in vars(layer)


def _copies(
    envs: Sequence[Any], wanted: Callable[[Any], bool], attribute: str, name: str
) -> list[list[Any]]:
    """For each wanted wrapper, outermost first, its copies in all `envs`.

    Those in other processes are known only by an `attribute`, and go by `name`.
    """
    found = []
    for chain in (chain for env in envs for chain in chains(env)):
        found.append(list(filter(wanted, chain)))
        if in_workers(chain[-1], attribute) and _are_moments(chain[-1].get_attr(attribute)[0]):
            found[-1].append(_InWorkers(chain[-1], name))
    return [list({id(x): x for x in each}.values()) for each in zip(*found, strict=False)]


def _observers(envs: Sequence[Any]) -> list[list[Any]]:
    return _copies(envs, is_carried, "obs_rms", "NormalizeObservation")


def _moments_of(wrapper: Any, attribute: str = "obs_rms") -> list[Any]:
    found = getattr(wrapper, attribute, None)
    return list(filter(_are_moments, found if isinstance(found, tuple) else [found]))


def statistics_of(envs: Sequence[Any]) -> Statistics:
    """Returns a copy of the wrappers' statistics.

    Moments are pooled over the environments, and a state is the first one's.
    """
    return [pooled(list(_entries(copies))) for copies in _observers(envs)]


def _entries(copies: list[Any]) -> Iterator[Mapping[str, Any]]:
    for wrapper in copies:
        if not (moments := _moments_of(wrapper)):
            yield {"name": _name(wrapper), "state": copy.deepcopy(wrapper.state_dict())}
            return
        for each in moments:
            yield {
                "name": _name(wrapper),
                **{name: np.asarray(getattr(each, name)) for name in _MOMENTS},
            }


def pooled(entries: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
    """One entry for several copies of a wrapper, with the count that each has on average."""
    if "state" in entries[0]:
        return entries[0]
    means, variances, counts = (np.array([x[k] for x in entries]) for k in _MOMENTS)
    weights = counts if counts.any() else None
    mean = np.average(means, 0, weights)
    var = np.average(variances + (means - mean) ** 2, 0, weights)
    moments = {"mean": np.asarray(mean, means.dtype), "var": np.asarray(var, variances.dtype)}
    return {"name": entries[0]["name"], **moments, "count": float(counts.mean())}


def _matched(envs: Sequence[Any], statistics: Statistics) -> list[tuple[Any, Mapping[str, Any]]]:
    """Each wrapper with its entry, leaving out those that the user has frozen."""
    observers = _observers(envs)
    mine, theirs = [_name(copies[0]) for copies in observers], [x["name"] for x in statistics]
    pairs = [
        (wrapper, entry)
        for copies, entry in zip(observers, statistics if mine == theirs else [], strict=False)
        for wrapper in copies
    ]
    moving = [x for copies in observers for x in copies if _moves(x)]
    if mine != theirs and (moving or not mine):
        warnings.warn(
            f"the agent holds statistics of {' and '.join(theirs) or 'no wrapper'}, but this "
            f"environment has {' and '.join(mine) or 'no such wrapper'}: the policy may see other "
            "observations than it learned from",
            stacklevel=2,
        )
    return [(wrapper, entry) for wrapper, entry in pairs if _moves(wrapper)]


def _moves(wrapper: Any) -> bool:
    """Whether a wrapper still gathers: not if the user has frozen it with statistics in it."""
    frozen = not np.all(getattr(wrapper, "update_running_mean", True))
    return not (frozen and all(x.mean.any() or (x.var != 1).any() for x in _moments_of(wrapper)))


def _filled(like: Any, entry: Mapping[str, Any]) -> Any:
    moments = copy.copy(like)
    for name in _MOMENTS:
        value = copy.copy(entry[name])
        setattr(
            moments, name, torch.as_tensor(value) if torch.is_tensor(getattr(like, name)) else value
        )
    return moments


def _stay(*_: Any, **__: Any) -> None:
    """Stands in for the `update` of frozen moments."""


def give(envs: Sequence[Any], statistics: Statistics) -> None:
    """Lets the environments' wrappers go on from these statistics."""
    for wrapper, entry in _matched(envs, statistics) if statistics else ():
        if "state" in entry:
            wrapper.load_state_dict(copy.deepcopy(entry["state"]))
        elif isinstance(wrapper, _InWorkers):
            wrapper.obs_rms = _filled(wrapper.obs_rms[0], entry)
        else:  # in place, since the user may hold it too
            vars(wrapper.obs_rms).update(vars(_filled(wrapper.obs_rms, entry)))


class Loan:
    """An agent's statistics, held frozen in other environments until `stack` closes."""

    def __init__(
        self, envs: Sequence[Any], statistics: Statistics | None, stack: ExitStack
    ) -> None:
        self._stack = stack
        self._states = []
        for wrapper, entry in () if statistics is None else _matched(envs, statistics):
            if "state" in entry:
                self._states.append((wrapper, entry["state"]))
            else:
                self._freeze(wrapper, "obs_rms", entry)
        stack.callback(are_lent.reset, are_lent.set(statistics is not None))
        self._envs = envs
        self.renew()

    def renew(self) -> None:
        """Takes back what an episode has added to a `state_dict`, which can't be frozen."""
        for wrapper, state in self._states:
            wrapper.load_state_dict(copy.deepcopy(state))

    def unscale_rewards(self) -> None:
        """Lets rewards pass NormalizeReward as they are, since a score is in the task's units."""
        for copies in _copies(self._envs, _scales_rewards, "return_rms", "NormalizeReward"):
            for wrapper in copies:
                variance = 1 - np.mean(getattr(wrapper, "epsilon", 0.0))
                unit = {"mean": 0.0, "var": variance, "count": 1.0}
                self._freeze(wrapper, "return_rms", unit)

    def _freeze(self, wrapper: Any, attribute: str, entry: Mapping[str, Any]) -> None:
        frozen = _filled(_moments_of(wrapper, attribute)[0], entry)
        frozen.update = _stay
        self._stack.callback(setattr, wrapper, attribute, getattr(wrapper, attribute))
        setattr(wrapper, attribute, frozen)


@contextmanager
def lent(envs: Sequence[Any], statistics: Statistics | None) -> Iterator[Loan]:
    """Lends an actor's statistics to some environments. A function has none, and gives None."""
    with ExitStack() as stack:
        yield Loan(envs, statistics, stack)
