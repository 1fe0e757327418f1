"""From raw observations to what the networks see."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fastrl._extension import core
from fastrl.ops.moments import Summed, merged, moments
from fastrl.spaces.examples import example_of
from fastrl.spaces.leaves import Leaf
from fastrl.spaces.observations import ObservationLayout

_EPSILON, _BLINDING_VARIANCE = 1e-8, 1e60


class ObservationNormalizer(nn.Module):
    """Standardises Box values, scales images to [0, 1], and makes discrete values one-hot.

    The parts of a Dict or Tuple are flattened and joined, a Dict's in the order of its sorted keys.

    Attributes:
        mean: The running mean of each Box value, in float64.
        variance: The running variance of each Box value, in float64.
        count: The number of observations that those statistics have seen.
        frozen: Whether the statistics stay as they are. You may set it.
    """

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, layout: ObservationLayout, enabled: bool, clip: float | None) -> None:
        super().__init__()
        self._layout, self._clip = layout, clip
        self._tracked = [k for k, leaf in enumerate(layout.leaves) if leaf.kind == "continuous"]
        self._tracked = self._tracked if enabled else []
        self._sizes = [layout.leaves[k].size for k in self._tracked]
        # What each leaf is divided by if it stays in bytes until a network reads it, and else 0.
        self._divisors = [
            _divisor(leaf) * (k not in self._tracked) for k, leaf in enumerate(layout.leaves)
        ]
        self._pooled: list[tuple[int, int]] = []  # pairs of leaves that share their statistics
        self.frozen = False
        self._counted: int | None = None  # the version of `count` at which it is known not to be 0
        self.register_buffer("mean", torch.zeros(sum(self._sizes), dtype=torch.float64))
        self.register_buffer("variance", torch.ones(sum(self._sizes), dtype=torch.float64))
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))

    def forward(self, obs: Any) -> Tensor:
        """Returns raw observations, with any batch axes, as the networks' input."""
        tables, batch = self._layout.one_or_many(obs)
        features = self._encode([torch.from_numpy(x).to(self.mean.device) for x in tables])
        return features.reshape(*batch, *self._layout.feature_shape)

    def _encode(self, parts: Sequence[Tensor]) -> Tensor:
        """Returns the networks' input, from one [rows, ...] tensor for each leaf."""
        columns = [self._encode_leaf(k, part) for k, part in enumerate(parts)]
        features = columns[0] if len(columns) == 1 else torch.cat(columns, 1)
        return features.reshape(-1, *self._layout.feature_shape)

    def _encode_leaf(self, k: int, part: Tensor) -> Tensor:
        x = part.reshape(-1, (leaf := self._layout.leaves[k]).size)
        if leaf.kind == "one_hot":
            values = zip(x.long().unbind(1), leaf.start, leaf.choices, strict=True)
            each = [v[:, None] == torch.arange(a, a + n, device=v.device) for v, a, n in values]
            x = torch.cat(each, 1)
        elif leaf.kind == "image":
            x = x.float() / 255
        elif k in self._tracked:
            span = self._span(k)
            x = (x.double() - self.mean[span]) * (self.variance[span] + _EPSILON).rsqrt()
            x = x if self._clip is None else x.clamp(-self._clip, self._clip)
        return x.float()

    def _span(self, leaf: int) -> slice:
        """Where a leaf's statistics lie."""
        first = sum(self._sizes[: self._tracked.index(leaf)])
        return slice(first, first + self._layout.leaves[leaf].size)

    def _example(self, rows: int) -> Tensor:
        """Random features, such as observations could have."""
        parts = [example_of(leaf, rows) for leaf in self._layout.leaves]
        spans = self.mean.split(self._sizes), self.variance.split(self._sizes)
        for k, mean, variance in zip(self._tracked, *spans, strict=False):
            parts[k] = mean + variance.sqrt() * torch.randn(rows, len(mean), dtype=torch.float64)
        return self._encode(parts)

    def _describe(self) -> core.Encoder:
        leaves = [
            (leaf.size, k in self._tracked, self._divisors[k], leaf.start, leaf.choices)
            for k, leaf in enumerate(self._layout.leaves)
        ]
        mean, variance = (self.mean, self.variance) if self._tracked else (None, None)
        return core.Encoder(leaves, mean, variance, self._clip or math.inf)

    def _tracked_rows(self, parts: Sequence[Any], valid: Any) -> Tensor:
        """The Box values side by side. On a device, all rows are valid."""
        each = (parts[k] if isinstance(valid, Tensor) else parts[k][valid] for k in self._tracked)
        tables = (torch.as_tensor(x, device=self.mean.device).double() for x in each)
        return torch.cat([x.reshape(-1, n) for x, n in zip(tables, self._sizes, strict=True)], 1)

    def _clipped_rows(self, parts: Sequence[Any], valid: Any) -> Any:
        """How many of the valid rows have any number beyond the clip."""
        if not self._tracked or self._clip is None:
            return 0
        limit = self._clip * (self.variance + _EPSILON).sqrt()
        return ((self._tracked_rows(parts, valid) - self.mean).abs() > limit).any(1).sum()

    def _size_of(self, leaf: int) -> float:
        """About how large that leaf's values have been; 0 where that isn't known."""
        if leaf not in self._tracked or self.count.item() == 0:
            return 0.0
        mean, variance = (x.numpy(force=True)[self._span(leaf)] for x in (self.mean, self.variance))
        return float((abs(mean) + np.sqrt(variance)).max())

    def _wants_priming(self) -> bool:
        may_be_empty = self._tracked and not self.frozen and self._counted != self.count._version
        return bool(may_be_empty) and self.count.item() == 0

    @contextmanager
    def _blind(self) -> Iterator[None]:
        """Makes every Box value 0 within the block, whatever its scale."""
        before = self.variance.clone()
        try:
            self.variance.fill_(_BLINDING_VARIANCE)
            yield
        finally:
            self.variance.copy_(before)

    def _prime(self, parts: Sequence[Any], valid: Any, summed: Summed | None = None) -> None:
        """Takes on the rows' statistics without counting them, since an update will absorb them."""
        self._absorb(parts, valid, summed)
        self.count.zero_()

    def _absorb(self, parts: Sequence[Any], valid: Any, summed: Summed | None = None) -> None:
        """Takes in the valid rows of each leaf, and with `summed` those of the other ranks."""
        if self.frozen or not self._tracked:
            return
        state = updated = (self.count, self.mean, self.variance)
        if summed or isinstance(valid, Tensor):
            updated = merged(state, moments(self._tracked_rows(parts, valid), summed))
        else:
            updated = state if state[0].is_cpu else (state[0].cpu(), state[1].cpu(), state[2].cpu())
            core.absorb([parts[k] for k in self._tracked], self._sizes, valid, *updated)
        for tensor, new in () if updated is state else zip(state, updated, strict=True):
            tensor.copy_(new)
        if isinstance(valid, Tensor):
            self._counted = self.count._version
        for a, b in (map(self._span, x) for x in self._pooled if {*x} <= {*self._tracked}):
            half = (self.mean[a] - self.mean[b]) / 2
            self.mean[a] = self.mean[b] = self.mean[b] + half
            self.variance[a] = self.variance[b] = (
                self.variance[a] + self.variance[b]
            ) / 2 + half**2


def _divisor(leaf: Leaf) -> float:
    if leaf.kind == "image":
        return 255.0
    return float(leaf.grid is not None and leaf.dtype in (np.bool_, np.uint8))
