"""Statistics over seeds.

Seeds are few, and then a bootstrap's percentiles lie far too close: with three seeds they miss the
truth one time in four. So the bootstrap gives only the standard error, which Student's t widens.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

_RESAMPLES = 2000
_POWER = (1.96 + 0.84) ** 2  # the normal quantiles for a level of 5%, and a power of 80%


class Interval(NamedTuple):
    """An estimate and its 95% interval, whose ends are NaN where there is only one value."""

    middle: Any
    low: Any
    high: Any


def mean(values: NDArray[Any], axis: int = -1) -> Any:
    return values.mean(axis)


def interquartile_mean(values: NDArray[Any], axis: int = -1) -> Any:
    """The mean without the lowest and the highest quarter, rounded down."""
    count = values.shape[axis]
    return np.sort(values, axis).take(range(count // 4, count - count // 4), axis).mean(axis)


def interval(values: ArrayLike, statistic: Callable[..., Any] = mean) -> Interval:
    """A statistic of the last axis, whose values are independent."""
    table = np.asarray(values, np.float64)
    reach = t_quantile(table.shape[-1]) * np.sqrt(_variance(table, statistic))
    return Interval(middle := statistic(table), middle - reach, middle + reach)


def score_interval(returns: ArrayLike, statistic: Callable[..., Any] = mean) -> Interval:
    """A statistic of the seeds' mean returns, from [seeds, episodes] returns.

    Every seed has played the same episodes. So the spread of the seeds shows all chance but the
    luck of those episodes, which moves every seed alike, and whose reach is added in quadrature.
    A single seed's interval holds that luck alone.
    """
    table = np.asarray(returns, np.float64)
    if len(table) == 1:
        return interval(table[0])
    middle, low, _ = interval(table.mean(1), statistic)
    reach = np.hypot(middle - low, _reach_of_luck(table.mean(0), _noise(table)))
    return Interval(middle, middle - reach, middle + reach)


def difference_interval(first: NDArray[Any], second: NDArray[Any]) -> Interval:
    """The difference of the means of two [seeds, episodes] tables of the same episodes.

    The seeds' part is Welch's interval. Of the episodes' luck, only what favours one side counts.
    """
    groups = [x.mean(1) for x in (first, second) if len(x) > 1]
    variances, reach = np.array([x.var(ddof=1) / len(x) for x in groups]), 0.0
    if variances.any():
        shares = variances / variances.sum()
        freedom = 1 / (shares**2 / [len(x) - 1 for x in groups]).sum()
        reach = t_quantile(freedom + 1) * np.sqrt(variances.sum())
    luck = _reach_of_luck(first.mean(0) - second.mean(0), _noise(first) + _noise(second))
    middle = first.mean() - second.mean()
    reach = np.hypot(reach, luck) if groups or first.shape[1] > 1 else np.nan
    return Interval(middle, middle - reach, middle + reach)


def seeds_to_tell(first: NDArray[Any], second: NDArray[Any]) -> int:
    """Returns how many seeds of each would show a difference like this four times in five."""
    variance = sum(x.var(ddof=1) for x in (first, second) if len(x) > 1)
    return int(np.ceil(min(_POWER * variance / (first.mean() - second.mean()) ** 2, 1e9))) + 1


def filled(returns: Sequence[Sequence[float]], episodes: int) -> NDArray[np.float64]:
    """A table of the seeds' returns. One that stopped at an endless episode repeats its mean."""
    return np.array([[*x, *[np.mean(x)] * (episodes - len(x))] for x in returns], np.float64)


def _noise(table: NDArray[Any]) -> float:
    """The variance of a table's mean that is due to neither its seeds nor its episodes."""
    if min(table.shape) == 1:
        return 0.0
    residuals = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
    return float(np.square(residuals).mean() / np.prod(np.subtract(table.shape, 1)))


def _reach_of_luck(by_episode: NDArray[Any], noise: float) -> float:
    """Returns the half width of the interval that the episodes' luck accounts for.

    The seeds' spread holds the noise too, which must count once.
    """
    if len(by_episode) == 1:
        return 0.0
    return float(t_quantile(len(by_episode)) * np.sqrt(max(_variance(by_episode, mean) - noise, 0)))


def _variance(table: NDArray[Any], statistic: Callable[..., Any]) -> Any:
    """Returns the bootstrap variance of a statistic, over draws of the last axis."""
    from scipy import stats  # here, since it takes half a second to import

    if (count := table.shape[-1]) == 1:
        return np.nan
    found = stats.bootstrap(
        (table,), statistic, n_resamples=_RESAMPLES, axis=-1, method="percentile", rng=0
    )
    return found.standard_error**2 * count / (count - 1)


def t_quantile(count: float) -> float:
    """Half of Student's 95% interval for so many draws, in deviations."""
    from scipy import stats

    return float(stats.t.ppf(0.975, count - 1))
