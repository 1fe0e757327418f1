"""Reward normalisation."""

import math
from typing import Any, NamedTuple

from numpy.typing import NDArray

from fastrl._extension import core


class RewardScale(NamedTuple):
    """Running moments of the discounted return. Rewards are divided by their deviation."""

    samples: float = 0.0
    mean: float = 0.0
    variance: float = 0.0

    def absorbing(self, discounted: NDArray[Any], valid: NDArray[Any]) -> "RewardScale":
        return RewardScale(*core.moments(discounted, valid, *self))

    @property
    def size(self) -> float:
        """About how large the returns have been."""
        return abs(self.mean) + math.sqrt(self.variance)

    @property
    def divisor(self) -> float:
        deviation = math.sqrt(self.variance)
        if deviation > max(1e-4 * abs(self.mean), 1e-30):
            return deviation
        # Returns that (nearly) never vary have no deviation to speak of, only a size.
        return abs(self.mean) if abs(self.mean) > 1e-30 else 1.0
