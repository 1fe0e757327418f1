"""What an iteration reports. What wasn't measured is NaN."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, NamedTuple


@dataclass(frozen=True, kw_only=True)
class Stats:
    """The metrics of one iteration that every algorithm has. What wasn't measured is NaN.

    Attributes:
        steps: The number of transitions so far; offline, the number of updates.
        iteration: The number of iterations so far.
        lr: The learning rate in this iteration.
        eval_return: The mean return of an evaluation after this iteration.
        eval_info: The mean of each of `info_keys` in that evaluation.
        reported: The mean of each value that was given to `report`.
        options: The value of each numeric option that has a schedule, or has been changed.
    """

    steps: int
    iteration: int
    lr: float
    eval_return: float = math.nan
    eval_info: dict[str, float] = field(default_factory=dict)
    reported: dict[str, float] = field(default_factory=dict)
    options: dict[str, float] = field(default_factory=dict)


def stats_from(stats_type: Any, measured: dict[str, Any], options: dict[str, float]) -> Any:
    """Makes the stats of an iteration from what it measured.

    A field that wasn't measured is NaN, and a measure that has no field is `reported`.
    """
    names, unmeasured = _fields_of(stats_type)
    # Stats are equal only if their NaNs are one object.
    values = unmeasured | {name: x if x == x else math.nan for name, x in measured.items()}
    reported = {}
    for name in sorted(measured.keys() - names):
        reported[name.removeprefix("reported/")] = float(values.pop(name))
    return stats_type(**values, reported=reported, options=options)


@functools.lru_cache(256)
def _fields_of(stats_type: type[Stats]) -> tuple[set[str], dict[str, float]]:
    each = fields(stats_type)
    required = (x.name for x in each if x.default is MISSING and x.default_factory is MISSING)
    return {x.name for x in each} - {"reported", "options"}, dict.fromkeys(required, math.nan)


class Unreported(NamedTuple):
    """An iteration that is learned, but not yet logged and called back."""

    stats: Stats
    awaits_evaluation: bool = False

    def state_dict(self) -> tuple[dict[str, Any], bool]:
        return vars(self.stats), self.awaits_evaluation

    @classmethod
    def from_state_dict(cls, state: Sequence[Any], stats_type: type[Stats]) -> "Unreported":
        return cls(stats_type(**state[0]), bool(state[1]))


@dataclass(frozen=True, kw_only=True)
class OnlineStats(Stats):
    """The metrics of one iteration of any algorithm that learns in environments.

    Attributes:
        episodes: The number of episodes that ended in this rollout.
        episode_return: The mean return of those episodes, in the environment's own reward.
        episode_length: The mean number of steps in those episodes.
        info: The mean of each of `info_keys` at the ends of those episodes.
        obs_clipped: The share of observations that the normaliser clipped, after `init_from`.
    """

    episodes: int
    episode_return: float
    episode_length: float
    info: dict[str, float]
    obs_clipped: float


@dataclass(frozen=True, kw_only=True)
class OnPolicyStats(OnlineStats):
    """The metrics of one on-policy iteration.

    Attributes:
        policy_loss: The policy's loss, as a mean over the minibatches, each before its step.
        value_loss: The critic's loss, as a mean over the minibatches, each before its step.
        entropy: The policy's entropy in nats, as a mean over the minibatches.
        explained_variance: The share of the value targets' variance that the critic explained
            before the update; 1 is perfect.
        kl: The mean KL(old ‖ new) over the whole rollout, after the update.
    """

    policy_loss: float
    value_loss: float
    entropy: float
    explained_variance: float
    kl: float


def episode_stats(totals: Mapping[str, Any], info_keys: Sequence[str]) -> dict[str, Any]:
    """Returns the means of some episodes' `totals`."""
    count, info = totals["episodes"], {key: f"info {k}" for k, key in enumerate(info_keys)}
    return {
        "episodes": count,
        "episode_return": _mean(totals["returns"], count),
        "episode_length": _mean(totals["lengths"], count),
        "info": {key: _mean(totals.get(x, 0), totals["with_info"]) for key, x in info.items()},
    }


def _mean(total: float, count: int) -> float:
    return total / count if count else math.nan
