"""Statistics over seeds."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_RESAMPLES = 2000


def interquartile_mean(values: NDArray[Any]) -> Any:
    """Along the last axis: the mean without the lowest and the highest quarter, rounded down."""
    cut = values.shape[-1] // 4
    return np.sort(values)[..., cut : values.shape[-1] - cut].mean(-1)


def interval(
    values: ArrayLike, statistic: Callable[[Any], Any] | None = None
) -> tuple[Any, Any, Any]:
    """A statistic of the last axis (None is the mean), and its 95% bootstrap interval."""
    table = np.asarray(values, np.float64)
    measure, count = statistic or (lambda x: x.mean(-1)), table.shape[-1]
    draws = np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))
    low, high = np.percentile(measure(table[..., draws]), (2.5, 97.5), axis=-1)
    return (
        (measure(table), low, high) if count > 1 else (measure(table), low * np.nan, high * np.nan)
    )
