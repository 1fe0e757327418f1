"""Following episodes through rollouts."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrl._extension import core
from fastrl.envs.transitions import Transitions


class Episodes(NamedTuple):
    returns: list[float]  # of those that ended
    lengths: list[int]
    discounted: NDArray[np.float64]  # [T, N]: the discounted return up to each step
    progress: NDArray[np.float64]  # [N, 3]: return, length and discounted return of the open ones


def follow(data: Transitions, gamma: float, progress: NDArray[np.float64]) -> Episodes:
    """Goes on from `progress`, which is left unchanged."""
    progress, discounted = progress.copy(), np.empty(data.reward.shape)
    returns, lengths = core.follow_episodes(
        data.reward, data.terminated, data.truncated, data.valid, gamma, progress, discounted
    )
    return Episodes(returns, lengths, discounted, progress)
