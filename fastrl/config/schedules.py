"""Schedules: factors on an option, as functions of a run's progress from 0 to 1.

The command line parses flags with this file, so NumPy is imported only where it is used.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal, TypeAlias

from fastrl.config.options import FRACTION, KEYWORDS, Kind, choice, real

Schedule: TypeAlias = (
    Literal["constant", "linear", "cosine", "adaptive"]
    | Callable[[float], float]
    | Sequence[Sequence[float]]
)

_NAMED = choice("constant", "linear", "cosine", "adaptive")
_FACTOR = real(0)


def factor_at(schedule: Schedule, progress: float) -> float:
    """The schedule's factor. Between points it is linear, and outside them it stays level."""
    if schedule == "cosine":
        return (1 + math.cos(math.pi * progress)) / 2
    if isinstance(schedule, str):
        return 1 - progress if schedule == "linear" else 1.0
    if not callable(schedule):
        import numpy as np

        return float(np.interp(progress, *np.transpose(schedule)))
    factor: Any = schedule(progress)
    factor = factor.item() if hasattr(factor, "item") else factor
    return float(_FACTOR.check(f"the schedule's factor at progress {progress:g}", factor))


def _check_one(name: str, value: Any) -> Schedule:
    import numpy as np

    if not isinstance(value, list | tuple | np.ndarray):
        return value if callable(value) else _NAMED.check(name, value)  # type: ignore[no-any-return]
    if not len(value) or any(np.ndim(point) != 1 or len(point) != 2 for point in value):
        raise ValueError(f"{name} must be a list of [progress, factor] points, got {value!r}")
    points = tuple(
        (FRACTION.check(f"a progress in {name}", x), _FACTOR.check(f"a factor in {name}", y))
        for x, y in value
    )
    if any(first[0] > second[0] for first, second in pairwise(points)):
        raise ValueError(f"the points of {name} must be in the order of their progress")
    return points


def _check_each(name: str, value: Any) -> dict[str, Schedule]:
    if not isinstance(value, Mapping | None):
        raise TypeError(f"{name} must be a dict from options to their schedules, got {value!r}")
    return {key: _check_one(f"{name}[{key!r}]", x) for key, x in (value or {}).items()}


def _parse_each(text: str) -> Any:
    """Parses `entropy_coef=linear,clip_range=[[0,1],[1,0.1]]`, or the same as JSON."""
    return KEYWORDS.parse(re.sub(r"=\s*([A-Za-z]+)", r'="\1"', text))


def _plain(schedule: Any) -> Any:
    return list(map(list, schedule)) if isinstance(schedule, tuple) else schedule


SCHEDULE = Kind(
    _check_one,
    lambda text: _parse_each(f"x={text}")["x"],
    "constant|linear|cosine|adaptive|POINTS",
    plain=_plain,
)
SCHEDULES = Kind(
    _check_each,
    _parse_each,
    "OPTION=SCHEDULE,...",
    plain=lambda each: {name: _plain(x) for name, x in each.items()},
)
