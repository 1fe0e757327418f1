"""What the scores of several groups of seeds, on the same episodes, say about them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl.files.state_file import PathLike
from fastrl.runs.plots import plot_scores
from fastrl.runs.summary import (
    difference_interval,
    filled,
    interquartile_mean,
    score_interval,
    seeds_to_tell,
)
from fastrl.runs.tables import aligned, figure

_FEWEST_SEEDS = 3


@dataclass(frozen=True, eq=False)
class Scores:
    """The scores of one run, or of a folder of seeds.

    Attributes:
        name: The run's name in the comparison.
        returns: The [seeds, episodes] returns.
        mean: The mean return over the seeds.
        low: The lower end of the mean's 95% interval. With one seed, the interval covers the luck
            of the episodes alone.
        high: The upper end of the mean's 95% interval.
        iqm: The interquartile mean of the seeds' mean returns.
        iqm_low: The lower end of the 95% interval of `iqm`.
        iqm_high: The upper end of the 95% interval of `iqm`.
    """

    name: str
    returns: NDArray[np.float64] = field(repr=False)
    mean: float
    low: float
    high: float
    iqm: float
    iqm_low: float
    iqm_high: float


@dataclass(frozen=True)
class Difference:
    """The difference between two runs' scores, and what it says about them.

    Attributes:
        first: The name of the first run.
        second: The name of the second run.
        mean: The first's mean less the second's.
        low: The lower end of that difference's 95% interval.
        high: The upper end of that difference's 95% interval.
        probability: The chance that a seed of the first beats one of the second. A tie counts half.
        winner: The name of the better one, or None where these seeds can't tell.
        seeds_needed: About how many seeds of each would then tell a difference of this size, or
            None if the seeds show none.
    """

    first: str
    second: str
    mean: float
    low: float
    high: float
    probability: float
    winner: str | None
    seeds_needed: int | None


@dataclass(frozen=True, eq=False)
class Comparison:
    """The scores of several runs on the same episodes. Printing it gives a table and a verdict.

    Attributes:
        runs: The Scores of each run, in the order in which they were given.
        pairs: The Difference of each run from every later one.
        measure: What was scored: "return", or "estimate" where there was no environment.
    """

    runs: list[Scores]
    pairs: list[Difference]
    measure: str = "return"

    def plot(self, path: PathLike) -> None:
        """Draws each run's seeds, mean and interval into a PNG, SVG or PDF file."""
        plot_scores(self.runs, self.measure, Path(path))

    def __str__(self) -> str:
        rows = [["Run", "Seeds", f"Mean {self.measure}", "95% interval", "IQM", "95% interval"]]
        for x in self.runs:
            mean, iqm = _cells(x.mean, x.low, x.high), _cells(x.iqm, x.iqm_low, x.iqm_high)
            rows.append([x.name, str(len(x.returns)), *mean, *iqm])
        leader, *others = sorted(self.runs, key=lambda x: -x.mean)
        verdicts = [_verdict(leader, other) for other in others]
        if any(len(x.returns) == 1 for x in self.runs):
            verdicts.append("The interval of a single seed covers the episodes' luck alone.")
        return "\n".join([*aligned(rows), *([""] if verdicts else []), *verdicts])


def compared(
    returns: Mapping[str, Sequence[Sequence[float]]], measure: str = "return"
) -> Comparison:
    """Returns the Comparison of each name's returns, by seed and episode."""
    episodes = max(len(each) for seeds in returns.values() for each in seeds)
    runs = [_scores(name, filled(seeds, episodes)) for name, seeds in returns.items()]
    return Comparison(runs, [_difference(*pair) for pair in combinations(runs, 2)], measure)


def as_plain(comparison: Comparison) -> dict[str, Any]:
    """Returns what JSON can hold, with None for an interval that is unknown."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value.tolist()
        return None if isinstance(value, float) and not math.isfinite(value) else value

    runs, pairs = (
        [{name: plain(x) for name, x in vars(item).items()} for item in each]
        for each in (comparison.runs, comparison.pairs)
    )
    return {"measure": comparison.measure, "runs": runs, "pairs": pairs}


def _scores(name: str, table: NDArray[np.float64]) -> Scores:
    numbers = *score_interval(table), *score_interval(table, interquartile_mean)
    return Scores(name, table, *map(float, numbers))


def _difference(first: Scores, second: Scores) -> Difference:
    middle, low, high = map(float, difference_interval(first.returns, second.returns))
    ours, theirs = first.returns.mean(1), second.returns.mean(1)
    probability = float(np.sign(ours[:, None] - theirs).mean() + 1) / 2
    winner, needed, fewest = None, None, min(len(ours), len(theirs))
    if fewest >= _FEWEST_SEEDS and (low > 0 or high < 0):
        winner = first.name if middle > 0 else second.name
    elif middle:
        needed = max(seeds_to_tell(ours, theirs), _FEWEST_SEEDS)
    return Difference(first.name, second.name, middle, low, high, probability, winner, needed)


def _cells(middle: float, low: float, high: float) -> list[str]:
    return [figure(middle), "" if math.isnan(low) else f"{figure(low)} to {figure(high)}"]


def _verdict(leader: Scores, other: Scores) -> str:
    found, fewest = _difference(leader, other), min(len(x.returns) for x in (leader, other))
    if not found.mean:
        return f"{leader.name} and {other.name} have the same mean."
    lead, reach = _cells(found.mean, found.low, found.high)
    facts = (
        f"{leader.name} {'beats' if found.winner else 'leads'} {other.name} by {lead}"
        + f" (95% interval {reach})" * bool(reach)
        + "."
    )
    if fewest >= _FEWEST_SEEDS:
        facts += f" A seed of it beats one of the other with probability {found.probability:.2f}."
    if found.winner:
        return facts
    if fewest < _FEWEST_SEEDS:
        advice = f"The seeds are too few to tell: run at least {_FEWEST_SEEDS} of each."
    elif (needed := found.seeds_needed or 0) <= fewest:
        advice = "The episodes are too few to tell: play more."
    else:
        advice = (
            f"The seeds are too few to tell: a lead of this size takes about {needed:,} of each."
        )
    return f"{facts}\n  {advice}"
