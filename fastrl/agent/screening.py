"""Screening experience for outliers, before a normaliser or a buffer takes it in."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl.data.dataset import Dataset
from fastrl.envs.outliers import Usual, check_for_outliers
from fastrl.envs.tape import Tape
from fastrl.envs.transitions import Transitions, describe
from fastrl.nets.normalizer import ObservationNormalizer
from fastrl.spaces.actions import UNBOUNDED


def screen_rollout(data: Transitions, normalizer: ObservationNormalizer, rewards: float) -> None:
    """`rewards` is about how large those have been."""
    envs = data.valid.shape[1]
    for name, tables in (("next_obs", data.next_obs), ("obs", data.obs)):
        _screen_obs(name, tables, data.valid, normalizer, partial(describe, envs=envs))
    blame = partial(describe, "reward", envs=envs)
    check_for_outliers(data.reward, 1, data.valid, lambda: Usual(rewards), blame)


def screen_dataset(data: Dataset, normalizer: ObservationNormalizer) -> None:
    def blame(name: str, row: int, problem: str) -> str:
        return f"{name} in transition {row} of {data._name} {problem}"

    _screen_obs("obs", data._rows.obs, None, normalizer, blame)
    check_for_outliers(data.reward, 1, None, lambda: Usual(0.0), partial(blame, "reward"))


def buffer_limits(
    tape: Tape, normalizer: ObservationNormalizer, reward_scale: float
) -> list[float]:
    """The largest values that a rollout may store: one for each leaf, and then the reward's."""
    limits = []
    for k, table in enumerate(tape.obs):
        usual, first = _usual_obs(normalizer, k), table[: tape.envs]
        size = usual.size or max(float(first.max()), -float(first.min()))
        limits.append(usual._replace(size=size).limit)
    return [*limits, Usual(0.0).limit / reward_scale]


def _screen_obs(
    name: str,
    tables: Any,
    valid: NDArray[Any] | None,
    normalizer: ObservationNormalizer,
    blame: Any,
) -> None:
    for k, leaf in enumerate(normalizer._layout.leaves):
        if leaf.kind == "continuous":
            usual = partial(_usual_obs, normalizer, k)
            check_for_outliers(
                tables[k], leaf.size, valid, usual, partial(blame, name + leaf.label)
            )


def _usual_obs(normalizer: ObservationNormalizer, k: int) -> Usual:
    leaf, space = normalizer._layout.leaves[k], normalizer._layout.space
    if leaf.kind != "continuous":
        return Usual(0.0)
    for key in leaf.path:
        space = space[key]  # type: ignore[index]
    bounds = np.abs(np.array([space.low, space.high], np.float64))  # type: ignore[attr-defined]
    return Usual(normalizer._size_of(k), float(bounds.max(initial=0, where=bounds < UNBOUNDED)))
