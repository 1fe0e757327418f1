"""Reward normalisation."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastrl._extension import core
from fastrl.ops.moments import Summed, merged, moments


class RewardScale(NamedTuple):
    """Running moments of the discounted return. Rewards are divided by their deviation."""

    samples: Any = 0.0  # each is a number or, until the host has read it, a tensor
    mean: Any = 0.0
    variance: Any = 0.0

    def absorbing(self, discounted: Any, valid: Any, summed: Summed | None) -> "RewardScale":
        if isinstance(valid, Tensor):
            return RewardScale(*merged(self, moments(discounted.reshape(-1), summed)))
        if summed:
            joint = moments(torch.from_numpy(discounted[valid]), summed)
            return RewardScale(*map(float, merged(self, joint)))
        return RewardScale(*core.moments(discounted, valid, *self))

    @property
    def size(self) -> float:
        """The rough size of the returns so far."""
        return float(abs(self.mean) + math.sqrt(self.variance))

    @property
    def divisor(self) -> Any:
        """The divisor of rewards: the returns' deviation, or their size if they barely vary."""
        deviation, size = self.variance**0.5, abs(self.mean)
        varies = (deviation > 1e-4 * size) & (deviation > 1e-30)
        return _where(varies, deviation, _where(size > 1e-30, size, 1.0))


def _where(flag: Any, chosen: Any, other: Any) -> Any:
    if isinstance(flag, Tensor):
        return torch.where(flag, chosen, other)
    return chosen if flag else other
