"""Following episodes through rollouts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrl._extension import core
from fastrl.envs.transitions import Transitions


class Episodes(NamedTuple):
    returns: list[float]  # of those that ended
    lengths: list[int]
    info: Sequence[Sequence[float]]  # for each of those, the values of info_keys; or empty
    discounted: NDArray[np.float64]  # [T, N]: the discounted return up to each step
    progress: NDArray[np.float64]  # [N, 3]: return, length and discounted return of the open ones

    @classmethod
    def side_by_side(cls, parts: Sequence["Episodes"]) -> "Episodes":
        return cls(
            [x for part in parts for x in part.returns],
            [x for part in parts for x in part.lengths],
            [x for part in parts for x in part.info],
            np.concatenate([part.discounted for part in parts], 1),
            np.concatenate([part.progress for part in parts]),
        )


def follow(
    data: Transitions, gamma: float, progress: NDArray[np.float64], info: Sequence[Sequence[float]]
) -> Episodes:
    """Goes on from `progress`, which is left unchanged."""
    progress, discounted = progress.copy(), np.empty(data.reward.shape)
    returns, lengths = core.follow_episodes(
        data.reward, data.terminated, data.truncated, data.valid, gamma, progress, discounted
    )
    return Episodes(returns, lengths, info, discounted, progress)
