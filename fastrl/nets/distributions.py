"""Distributions over whole actions: each score is one number a row, summed over components."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch import distributions as td
from torch.nn.functional import softplus
from torch.utils._pytree import tree_leaves

# The log-probability of a masked choice. It is finite, so that 0·log 0 is 0.
FORBIDDEN = -1e30


class Categorical(td.Categorical):
    """A faster Categorical than torch's, whose KL is finite where a probability underflows."""

    def __init__(self, logits: Tensor) -> None:
        self.logits = self._param = logits.log_softmax(-1)
        self._num_events = logits.shape[-1]
        td.Distribution.__init__(self, logits.shape[:-1], validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        if value.shape != self.batch_shape:
            broadcast: Tensor = super().log_prob(value)
            return broadcast
        return self.logits.gather(-1, value.long().unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.logits.exp() * self.logits.clamp(min=FORBIDDEN)).sum(-1)


class MultiCategorical(td.Distribution):
    """Independent categorical components, whose logits lie side by side."""

    def __init__(self, logits: Tensor, choices: Sequence[int]) -> None:
        self.parts = [Categorical(part) for part in logits.split(list(choices), dim=-1)]
        super().__init__(logits.shape[:-1], torch.Size([len(choices)]), validate_args=False)

    def __repr__(self) -> str:
        return f"MultiCategorical({self.parts})"

    @property
    def logits(self) -> Tensor:
        return torch.cat([part.logits for part in self.parts], dim=-1)

    @property
    def mode(self) -> Tensor:
        return torch.stack([part.mode for part in self.parts], dim=-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return torch.stack([part.sample(torch.Size(sample_shape)) for part in self.parts], dim=-1)

    def log_prob(self, value: Tensor) -> Tensor:
        scores = [part.log_prob(x) for part, x in zip(self.parts, value.unbind(-1), strict=True)]
        return torch.stack(scores).sum(0)

    def entropy(self) -> Tensor:
        return torch.stack([part.entropy() for part in self.parts]).sum(0)


class MultiBernoulli(td.Independent[td.Bernoulli]):
    def __init__(self, logits: Tensor) -> None:
        super().__init__(td.Bernoulli(logits=logits, validate_args=False), 1, validate_args=False)

    @property
    def mode(self) -> Tensor:
        return (self.base_dist.logits > 0).float()  # torch's is NaN at even odds


class Gaussian(td.Independent[td.Normal]):
    """A Gaussian over the action as drawn. If `squashed`, `log_prob` is its tanh's density.

    The KL divergence is the same before and after tanh; the entropy is that before it.
    """

    def __init__(self, mean: Tensor, log_std: Tensor, squashed: bool) -> None:
        super().__init__(td.Normal(mean, log_std.exp(), validate_args=False), 1, False)
        self.log_std, self.squashed = log_std, squashed

    def log_prob(self, value: Tensor) -> Tensor:
        log_prob: Tensor = super().log_prob(value)
        return log_prob - tanh_log_jacobian(value).sum(-1) if self.squashed else log_prob


class Mixed(td.Distribution):
    """Independent distributions over the parts of a Dict or Tuple action.

    Its values have the parts side by side, as floats.

    Attributes:
        parts: the distributions, as a dict or a tuple like the action.
    """

    def __init__(self, parts: Any) -> None:
        self.parts, self._each = parts, tree_leaves(parts)
        self._sizes = [part.event_shape.numel() for part in self._each]
        shapes = self._each[0].batch_shape, torch.Size([sum(self._sizes)])
        super().__init__(*shapes, validate_args=False)

    def __repr__(self) -> str:
        return f"Mixed({self.parts})"

    def _joined(self, value_of: Callable[[td.Distribution], Tensor]) -> Tensor:
        flat = []
        for part, size in zip(self._each, self._sizes, strict=True):
            x = value_of(part).float()
            flat.append(x.reshape(*x.shape[: x.dim() - len(part.event_shape)], size))
        return torch.cat(flat, -1)

    @property
    def mode(self) -> Tensor:
        return self._joined(mode)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._joined(lambda part: part.sample(torch.Size(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        pairs = zip(self._each, value.split(self._sizes, -1), strict=True)
        return _total([x.log_prob(y.reshape(y.shape[:-1] + x.event_shape)) for x, y in pairs])

    def entropy(self) -> Tensor:
        return _total([part.entropy() for part in self._each])


def _total(scores: list[Tensor]) -> Tensor:
    return sum(scores[1:], scores[0])


def tanh_log_jacobian(x: Tensor) -> Tensor:
    """Returns log(1 − tanh²x) for each element, in a form that survives where tanh rounds to 1."""
    return 2 * (math.log(2) - x - softplus(-2 * x))


@td.register_kl(Categorical, Categorical)
def _categorical_kl(p: td.Categorical, q: td.Categorical) -> Tensor:
    log_ratio = p.logits.clamp(min=FORBIDDEN) - q.logits.clamp(min=FORBIDDEN)
    return (p.logits.exp() * log_ratio).sum(-1)


@td.register_kl(MultiCategorical, MultiCategorical)
def _multi_categorical_kl(p: MultiCategorical, q: MultiCategorical) -> Tensor:
    return torch.stack(list(map(_categorical_kl, p.parts, q.parts))).sum(0)


@td.register_kl(MultiBernoulli, MultiBernoulli)
def _multi_bernoulli_kl(p: MultiBernoulli, q: MultiBernoulli) -> Tensor:
    old, new = p.base_dist.logits, q.base_dist.logits
    return (old.sigmoid() * (old - new) + (softplus(new) - softplus(old))).sum(-1)


@td.register_kl(Mixed, Mixed)
def _mixed_kl(p: Mixed, q: Mixed) -> Tensor:
    return _total(list(map(td.kl_divergence, p._each, q._each)))


def entropy(distribution: td.Distribution, action: Tensor, old_log_prob: Tensor) -> Tensor:
    """Returns each row's entropy: by a formula, or else as an estimate from the old draws."""
    try:
        return distribution.entropy()
    except NotImplementedError:
        log_prob = distribution.log_prob(action)
        return -(log_prob - old_log_prob).exp() * log_prob


def kl(old: td.Distribution, new: td.Distribution, action: Tensor) -> Tensor:
    """KL(old ‖ new), exact where torch has a formula; otherwise estimated from the old draws."""
    try:
        return td.kl_divergence(old, new)
    except NotImplementedError:
        log_ratio = new.log_prob(action) - old.log_prob(action)
        return log_ratio.expm1() - log_ratio


def mode(distribution: td.Distribution) -> Tensor:
    """The action of deterministic acting: the mode or, where that isn't finite, the mean."""
    if type(distribution) is td.Independent:
        return mode(distribution.base_dist)
    if isinstance(distribution, td.Bernoulli):
        return (distribution.logits > 0).float()
    if type(distribution) is td.Beta:  # torch's own indexes by a mask, which doesn't compile
        a, b = distribution.concentration1 - 1, distribution.concentration0 - 1
        top: Tensor = torch.where((a < 0) & (b < 0), 1.0, a.relu() / (a.relu() + b.relu()))
        return torch.where(top.isnan(), distribution.mean, top)
    peak, mean = (_if_implemented(distribution, name) for name in ("mode", "mean"))
    either: Tensor | None = mean if peak is None else peak
    if peak is not None and mean is not None and mean is not peak and peak.is_floating_point():
        return torch.where(peak.isfinite(), peak, mean)
    if either is not None:
        return either
    if isinstance(distribution, td.TransformedDistribution):
        value = mode(distribution.base_dist)
        for transform in distribution.transforms:
            value = transform(value)
        return value
    raise FloatingPointError(f"the policy's {type(distribution).__name__} has no mode or mean")


def _if_implemented(distribution: td.Distribution, name: str) -> Any:
    try:
        return getattr(distribution, name)
    except NotImplementedError:
        return None
