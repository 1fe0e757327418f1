"""Heads turn a network's output into a distribution over actions.

A built-in head draws from noise that it is given, so both engines make the same choices from the
same stream. It can also pack a distribution into one tensor, and unpack it again.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch import distributions as td

from fastrl.nets.distributions import (
    FORBIDDEN,
    Categorical,
    Gaussian,
    Mixed,
    MultiBernoulli,
    MultiCategorical,
)
from fastrl.ops.choice import choice
from fastrl.spaces.actions import ActionLayout
from fastrl.spaces.nesting import join

_CERTAIN = 1e4  # the logit of a bit whose other value is masked


class Head(nn.Module):
    inputs: int
    """How many numbers the network must give for each observation."""

    @property
    def packed_size(self) -> int:
        """The number of values that `pack` gives for each row."""
        return self.inputs

    def forward(self, output: Tensor, action_mask: Tensor | None = None) -> td.Distribution:
        return self.unpack(output)

    def pack(self, distribution: Any) -> Tensor:
        raise NotImplementedError

    def unpack(self, parameters: Tensor) -> td.Distribution:
        raise NotImplementedError

    def draw(self, distribution: Any, noise: Tensor) -> Tensor:
        """Draws actions by [rows, components] noise: normal for a Gaussian, or else uniform."""
        raise NotImplementedError

    def best(self, output: Tensor, action_mask: Tensor | None) -> Tensor:
        """Returns the mode, with no distribution made, as an export needs it."""
        raise NotImplementedError


class CategoricalHead(Head):
    def __init__(self, actions: ActionLayout) -> None:
        super().__init__()
        self.inputs, self._choices = actions.features, actions.choices
        self._single = not actions.shape

    def forward(self, output: Tensor, action_mask: Tensor | None = None) -> td.Distribution:
        return self.unpack(masked(output, action_mask))

    def pack(self, distribution: Categorical | MultiCategorical) -> Tensor:
        return distribution.logits

    def unpack(self, parameters: Tensor) -> td.Distribution:
        if self._single:
            return Categorical(parameters)
        return MultiCategorical(parameters, self._choices)

    def draw(self, distribution: Categorical | MultiCategorical, noise: Tensor) -> Tensor:
        parts = enumerate(distribution.logits.split(self._choices, dim=-1))
        choices = [choice(log_p.exp(), noise[:, k, None]) for k, log_p in parts]
        return choices[0] if self._single else torch.stack(choices, dim=-1)

    def best(self, output: Tensor, action_mask: Tensor | None) -> Tensor:
        parts = masked(output, action_mask).split(self._choices, dim=-1)
        return torch.stack([part.argmax(-1) for part in parts], dim=-1)


class BernoulliHead(Head):
    def __init__(self, actions: ActionLayout) -> None:
        super().__init__()
        self.inputs = actions.size

    def forward(self, output: Tensor, action_mask: Tensor | None = None) -> td.Distribution:
        return self.unpack(masked_bits(output, action_mask))

    def pack(self, distribution: MultiBernoulli) -> Tensor:
        return distribution.base_dist.logits

    def unpack(self, parameters: Tensor) -> td.Distribution:
        return MultiBernoulli(parameters)

    def draw(self, distribution: MultiBernoulli, noise: Tensor) -> Tensor:
        return (noise < distribution.base_dist.logits.sigmoid()).float()

    def best(self, output: Tensor, action_mask: Tensor | None) -> Tensor:
        return masked_bits(output, action_mask) > 0


class GaussianHead(Head):
    """A head whose inputs are the means and, if σ depends on the state, log(σ / initial σ)."""

    def __init__(self, actions: ActionLayout, initial_std: float, state_dependent: bool) -> None:
        super().__init__()
        self.inputs = actions.size * (2 if state_dependent else 1)
        self.squashed, self.log_initial_std = actions.squashed, math.log(initial_std)
        fixed = torch.full((actions.size,), self.log_initial_std, dtype=torch.float32)
        self.log_std = None if state_dependent else nn.Parameter(fixed)
        self._size = actions.size

    @property
    def packed_size(self) -> int:
        return 2 * self._size

    def forward(self, output: Tensor, action_mask: Tensor | None = None) -> td.Distribution:
        if self.log_std is not None:
            return Gaussian(output, self.log_std.expand_as(output), self.squashed)
        mean, change = output.chunk(2, dim=-1)
        return Gaussian(mean, change.clamp(-20, 2) + self.log_initial_std, self.squashed)

    def pack(self, distribution: Gaussian) -> Tensor:
        return torch.cat([distribution.mean, distribution.log_std], dim=-1)

    def unpack(self, parameters: Tensor) -> td.Distribution:
        mean, log_std = parameters.chunk(2, dim=-1)
        return Gaussian(mean, log_std, self.squashed)

    def draw(self, distribution: Gaussian, noise: Tensor) -> Tensor:
        return distribution.base_dist.loc + distribution.base_dist.scale * noise

    def best(self, output: Tensor, action_mask: Tensor | None) -> Tensor:
        return output if self.log_std is not None else output.chunk(2, dim=-1)[0]


class MixedHead(Head):
    """A head for each part of a Dict or Tuple action, whose inputs lie side by side."""

    def __init__(self, actions: ActionLayout, heads: list[Head]) -> None:
        super().__init__()
        self.parts: Any = nn.ModuleList(heads)
        self.inputs, self._space = sum(head.inputs for head in heads), actions.space
        self._sizes = [part.size for part in actions.parts]
        self._mask_sizes = [sum(part.components) for part in actions.parts]

    @property
    def packed_size(self) -> int:
        return sum(head.packed_size for head in self.parts)

    def _each(self, output: Tensor, action_mask: Tensor | None) -> Any:
        outputs = output.split([head.inputs for head in self.parts], -1)
        return zip(self.parts, outputs, split_mask(action_mask, self._mask_sizes), strict=True)

    def forward(self, output: Tensor, action_mask: Tensor | None = None) -> td.Distribution:
        each = [head(x, mask) for head, x, mask in self._each(output, action_mask)]
        return Mixed(join(self._space, each))

    def pack(self, distribution: Mixed) -> Tensor:
        pairs = zip(self.parts, distribution._each, strict=True)
        return torch.cat([head.pack(part) for head, part in pairs], -1)

    def unpack(self, parameters: Tensor) -> td.Distribution:
        parts = parameters.split([head.packed_size for head in self.parts], -1)
        return Mixed(
            join(self._space, [x.unpack(y) for x, y in zip(self.parts, parts, strict=True)])
        )

    def draw(self, distribution: Mixed, noise: Tensor) -> Tensor:
        each = zip(self.parts, distribution._each, noise.split(self._sizes, -1), strict=True)
        return torch.cat([head.draw(x, y).float().reshape(y.shape) for head, x, y in each], -1)

    def best(self, output: Tensor, action_mask: Tensor | None) -> Tensor:
        each = self._each(output, action_mask)
        return torch.cat([head.best(x, mask).float() for head, x, mask in each], -1)


def split_mask(action_mask: Tensor | None, sizes: list[int]) -> list[Tensor | None]:
    """Each part's flags, or None where it has none."""
    if action_mask is None:
        return [None] * len(sizes)
    parts = iter(action_mask.split([size for size in sizes if size], -1))
    return [next(parts) if size else None for size in sizes]


def masked_bits(logits: Tensor, action_mask: Tensor | None) -> Tensor:
    if action_mask is None:
        return logits
    zero, one = action_mask.bool().unflatten(-1, (-1, 2)).unbind(-1)
    return torch.where(one, torch.where(zero, logits, _CERTAIN), -_CERTAIN)


def masked(logits: Tensor, action_mask: Tensor | None) -> Tensor:
    return logits if action_mask is None else torch.where(action_mask.bool(), logits, FORBIDDEN)


def head_for(actions: ActionLayout, initial_std: float, state_dependent_std: bool) -> Head:
    if actions.nested:
        heads = [head_for(part, initial_std, state_dependent_std) for part in actions.parts]
        return MixedHead(actions, heads)
    if actions.family == "gaussian":
        return GaussianHead(actions, initial_std, state_dependent_std)
    return CategoricalHead(actions) if actions.family == "categorical" else BernoulliHead(actions)
