"""What observation wrappers learn in training, and a policy can't act without.

That is the `obs_rms` of NormalizeObservation and its like, or an ObservationWrapper's `state_dict`.
"""

import copy
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np
from gymnasium import ObservationWrapper
from gymnasium.vector import VectorObservationWrapper
from gymnasium.wrappers.utils import RunningMeanStd

from fastrl.envs.layers import chains, has_state_dict, in_workers, is_gymnasiums_wrapper, layers

# One entry a wrapper, outermost first: its "name", and "mean", "var" and "count", or "state".
Statistics: TypeAlias = list[Mapping[str, Any]]

_OBSERVATION_WRAPPERS = (ObservationWrapper, VectorObservationWrapper)

are_lent: ContextVar[bool] = ContextVar("statistics are lent", default=False)


class _Frozen(RunningMeanStd):
    def update(self, x: Any) -> None:
        pass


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


def _holders(envs: Sequence[Any], attribute: str, name: str) -> list[list[Any]]:
    """For each wrapper with such running moments, outermost first, its copies in all `envs`."""

    def holds(layer: Any) -> bool:
        own = attribute == "obs_rms" and isinstance(layer, _OBSERVATION_WRAPPERS)
        return hasattr(vars(layer).get(attribute), "var") or (own and has_state_dict(layer))

    found = [
        [*filter(holds, chain), *[_InWorkers(chain[-1], name)] * in_workers(chain[-1], attribute)]
        for env in envs
        for chain in chains(env)
    ]
    return [list({id(x): x for x in each}.values()) for each in zip(*found, strict=False)]


def _observers(envs: Sequence[Any]) -> list[list[Any]]:
    return _holders(envs, "obs_rms", "NormalizeObservation")


def statistics_of(envs: Sequence[Any]) -> Statistics:
    """A copy of them. Moments are pooled over the environments, and a state is the first one's."""
    return [pooled(list(_entries(copies))) for copies in _observers(envs)]


def _entries(copies: list[Any]) -> Iterator[Mapping[str, Any]]:
    for wrapper in copies:
        if (found := getattr(wrapper, "obs_rms", None)) is None:
            yield {"name": _name(wrapper), "state": copy.deepcopy(wrapper.state_dict())}
            return
        for x in found if isinstance(found, tuple) else [found]:
            yield {"name": _name(wrapper), "mean": x.mean, "var": x.var, "count": x.count}


def pooled(entries: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
    """One entry for several copies of a wrapper, with the count that each has on average."""
    if "state" in entries[0]:
        return entries[0]
    means, variances, counts = (np.array([x[k] for x in entries]) for k in ("mean", "var", "count"))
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
    return bool(np.all(getattr(wrapper, "update_running_mean", True)))


def _moments(kind: type[RunningMeanStd], entry: Mapping[str, Any]) -> RunningMeanStd:
    moments = kind()
    vars(moments).update({name: copy.copy(entry[name]) for name in ("mean", "var", "count")})
    return moments


def give(envs: Sequence[Any], statistics: Statistics) -> None:
    """Lets the environments' wrappers go on from these."""
    for wrapper, entry in _matched(envs, statistics) if statistics else ():
        if "state" in entry:
            wrapper.load_state_dict(copy.deepcopy(entry["state"]))
        elif isinstance(wrapper, _InWorkers):
            wrapper.obs_rms = _moments(RunningMeanStd, entry)
        else:
            vars(wrapper.obs_rms).update(vars(_moments(RunningMeanStd, entry)))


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
                self._replace(wrapper, "obs_rms", _moments(_Frozen, entry))
        stack.callback(are_lent.reset, are_lent.set(True))
        self._envs = envs
        self.renew()

    def renew(self) -> None:
        """Takes back what an episode has added to a `state_dict`, which can't be frozen."""
        for wrapper, state in self._states:
            wrapper.load_state_dict(copy.deepcopy(state))

    def unscale_rewards(self) -> None:
        """Lets rewards pass NormalizeReward as they are, since a score is in the task's units."""
        for copies in _holders(self._envs, "return_rms", "NormalizeReward"):
            for wrapper in copies:
                variance = 1 - np.mean(getattr(wrapper, "epsilon", 0.0))
                unit = {"mean": 0.0, "var": variance, "count": 1.0}
                self._replace(wrapper, "return_rms", _moments(_Frozen, unit))

    def _replace(self, wrapper: Any, attribute: str, moments: RunningMeanStd) -> None:
        self._stack.callback(setattr, wrapper, attribute, getattr(wrapper, attribute))
        setattr(wrapper, attribute, moments)


def uncarried(env: Any) -> list[Any]:
    """The user's own observation wrappers that offer nothing to carry, whatever they may learn."""
    return [
        x
        for x in layers(env)
        if isinstance(x, _OBSERVATION_WRAPPERS) and not is_gymnasiums_wrapper(type(x))
        if not has_state_dict(x) and "obs_rms" not in vars(x)
    ]


@contextmanager
def lent(envs: Sequence[Any], statistics: Statistics | None) -> Iterator[Loan]:
    """None stands for an actor that brings none, such as a function."""
    with ExitStack() as stack:
        yield Loan(envs, statistics, stack)
