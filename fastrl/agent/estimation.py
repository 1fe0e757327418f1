"""`estimate`: what a policy is worth, from logged transitions alone."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._arguments import integer, number, step_count
from fastrl._caller import first_level_outside
from fastrl.agent.fitted_q import FittedQ, horizon_of
from fastrl.agent.logged_actions import LoggedActions
from fastrl.agent.support import support
from fastrl.collect.actors import Acts
from fastrl.config.options import SIZES
from fastrl.data.dataset import Dataset
from fastrl.runs.folder import LEAST_SUPPORT
from fastrl.runs.summary import t_quantile

GAMMA = 0.99  # for a policy that has none of its own
_USUAL_STEPS, _FEWEST_STEPS = 200, 20  # for each step of the horizon
_LEAST_DEFAULT, _MOST_DEFAULT = 4000, 400_000
_NEGLIGIBLE = 1e-3  # of the discount that is left where episodes are cut


@dataclass(frozen=True)
class Estimate:
    """A policy's value as `fastrl.estimate` finds it from a dataset, with its uncertainty.

    Attributes:
        value: The discounted return from the first observations of the dataset's episodes.
        low: The lower end of a 95% interval for the chance in the data and in the fit. The interval
            doesn't cover the error that comes of actions which the data doesn't hold.
        high: The upper end of the 95% interval.
        support: The share of logged observations at which the policy acts nearly as the log did at
            some similar observation.
    """

    value: float
    low: float
    high: float
    support: float

    @property
    def leaves_data(self) -> bool:
        """Whether the support is too low for the value to be trusted."""
        return self.support < LEAST_SUPPORT


def estimate(
    actor: Acts | Callable[..., Any] | None,
    dataset: Dataset,
    *,
    gamma: float,
    steps: int | None = None,
    seed: int | None = None,
    hidden: Sequence[int] = (64, 64),
    progress: bool | None = None,
) -> Estimate:
    """Estimates a policy's discounted return by fitted Q evaluation, with no environment.

    Like a critic's, the value counts the rewards that would have come after a time limit.

    Args:
        actor: An agent, which acts deterministically, or a function from a batch of observations to
            actions. None is the policy that made the log.
        dataset: The logged transitions, which must have rewards.
        gamma: The discount for each step.
        steps: The number of the critics' updates. None is 200 for each step of the horizon 1/(1 −
            gamma).
        seed: The seed of the fit. None draws one.
        hidden: The sizes of the critics' hidden layers.
        progress: Whether to show the progress, as for `learn`.
    """
    if not isinstance(dataset, Dataset):
        hint = ": read it with fastrl.load_dataset" * isinstance(dataset, str)
        raise TypeError(f"dataset must be a Dataset, got {type(dataset).__name__}{hint}")
    dataset._require_rewards("an estimate")
    gamma, hidden = number("gamma", gamma, 0, 1, ends="[]"), SIZES.check("hidden", hidden)
    random = np.random.default_rng(None if seed is None else integer("seed", seed, 0))
    steps, actions = _steps_for(dataset, gamma, steps), LoggedActions(actor, dataset)

    def fitted(next_action: NDArray[np.float32]) -> FittedQ:
        parts = actions.logged, next_action, actions.choices
        (critics := FittedQ(dataset, *parts, gamma, hidden, random)).fit(steps, progress)
        return critics

    if actor is None:
        found = _summary(values := _logged_values(dataset, gamma, actions.logged, fitted), 1.0)
        # One episode's return says nothing of how far the next one's would differ.
        return found if len(values) > 1 else replace(found, low=-np.inf, high=np.inf)
    critics, starts = fitted(actions.after(np.arange(len(dataset)))), _starts(dataset)
    known = dataset, critics.agent.normalizer, actions.logged
    share = support(*known, actions.at, actions.choices, random)
    return _summary(critics.values(starts, actions.at(starts)), share)


def logged_returns(data: Dataset, gamma: float) -> NDArray[np.float64]:
    """Returns each episode's discounted sum of its logged rewards."""
    starts = _starts(data)
    age = np.arange(len(data)) - np.repeat(starts, data._rows.ends - starts + 1)
    return np.add.reduceat(data._rows.reward * gamma**age, starts)


def _starts(data: Dataset) -> NDArray[np.int64]:
    return np.append(0, data._rows.ends[:-1] + 1)


def require_an_end(data: Dataset, gamma: float) -> None:
    if gamma == 1 and not data.terminated.any():
        raise ValueError("gamma must be below 1, since no episode of this dataset terminates")


def _steps_for(data: Dataset, gamma: float, steps: int | None) -> int:
    require_an_end(data, gamma)
    if gamma == 1 and (ending := data.terminated[data._rows.ends].mean()) < 0.5:
        warnings.warn(
            f"only {ending:.0%} of the episodes terminate, and at gamma=1 an estimate counts all "
            "that would have come after the others' time limits: give a smaller gamma",
            stacklevel=first_level_outside(),
        )
    horizon = horizon_of(data, gamma)
    usual = int(np.clip(round(_USUAL_STEPS * horizon, -2), _LEAST_DEFAULT, _MOST_DEFAULT))
    steps = usual if steps is None else step_count("steps", steps, 1)
    if steps < (fewest := round(_FEWEST_STEPS * horizon)):
        warnings.warn(
            f"{steps:,} steps are too few for an estimate to see {horizon:,.0f} steps ahead: give "
            f"at least {fewest:,}",
            stacklevel=first_level_outside(),
        )
    return steps


def _logged_values(
    data: Dataset,
    gamma: float,
    logged: NDArray[np.float32],
    fitted: Callable[[NDArray[np.float32]], FittedQ],
) -> NDArray[np.float64]:
    """Each episode's own return. Where it was cut, critics of the logged policy add the rest."""
    rows, values = data._rows, logged_returns(data, gamma)[:, None]
    left = gamma ** (rows.ends - _starts(data)) * ~rows.terminated[rows.ends]
    if gamma * left.mean() < _NEGLIGIBLE:
        return values
    following = np.arange(1, len(data) + 1)
    following[rows.breaks] = rows.breaks  # no next action is logged, so the last one stands in
    last = fitted(logged[following]).values(rows.ends, logged[rows.ends])
    completed: NDArray[np.float64] = values + left[:, None] * (last - rows.reward[rows.ends, None])
    return completed


def _summary(values: NDArray[np.float64], share: float) -> Estimate:
    """Returns the Estimate that [episodes, critics] values give.

    Each critic has seen one resampling of the data.
    """
    by_episode, by_critic = values.mean(1), values.mean(0)
    margins = _margin(by_episode) / np.sqrt(len(by_episode)), _margin(by_critic)
    value, margin = float(values.mean()), float(np.hypot(*margins))
    return Estimate(value, value - margin, value + margin, share)


def _margin(draws: NDArray[np.float64]) -> float:
    """Half of Student's 95% interval for one more draw."""
    if len(draws) < 2:
        return 0.0
    return float(t_quantile(len(draws)) * draws.std(ddof=1))
