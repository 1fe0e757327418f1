"""The policy as a module: normalised observations in, a distribution over actions out."""

from typing import Any

import torch
from torch import Tensor, nn
from torch import distributions as td

from fastrl.nets.distributions import Categorical, Mixed, MultiBernoulli, MultiCategorical
from fastrl.nets.heads import Head, masked, masked_bits, split_mask
from fastrl.spaces.actions import ActionLayout
from fastrl.spaces.nesting import join, split

MASKABLE = Categorical, MultiCategorical, MultiBernoulli


class Policy(nn.Module):
    """A network with the head that turns its output into a distribution over actions.

    `head` is None where `net` returns a distribution of its own, or one for each part.
    """

    def __init__(self, net: nn.Module, head: Head | None, actions: ActionLayout) -> None:
        super().__init__()
        self.net, self.head = net, head
        self._nested_space = actions.space if actions.nested else None
        self._mask_sizes = [sum(part.components) for part in actions.parts]

    def forward(self, obs: Tensor, action_mask: Tensor | None = None) -> td.Distribution:
        output = self._output(obs)
        if self.head is not None:
            distribution: td.Distribution = self.head(output, action_mask)
            return distribution
        if self._nested_space is None:
            return _over_whole_actions(output, action_mask)
        each = map(_over_whole_actions, output, split_mask(action_mask, self._mask_sizes))
        return Mixed(join(self._nested_space, each))

    def _output(self, obs: Tensor) -> Any:
        """Returns the network's output, with any parts as one tensor, or else as a list."""
        output = self.net(obs)
        if self._nested_space is None or isinstance(output, Tensor):
            return output
        parts = list(split(self._nested_space, output, "the policy's output"))
        if all(isinstance(part, Tensor) for part in parts):
            return torch.cat([part.reshape(part.shape[0], -1) for part in parts], 1)
        return parts


def _over_whole_actions(given: td.Distribution, action_mask: Tensor | None) -> td.Distribution:
    """A user's distribution, masked, and with its scores summed over action dimensions."""
    base = given.base_dist if type(given) is td.Independent else given
    if type(base) is td.Categorical:
        logits = base.logits
        if logits.dim() == 2:
            return Categorical(masked(logits, action_mask))
        choices = [logits.shape[-1]] * logits.shape[1:-1].numel()
        return MultiCategorical(masked(logits.flatten(1), action_mask), choices)
    if type(base) is td.Bernoulli and len(base.batch_shape) == 2:
        return MultiBernoulli(masked_bits(base.logits, action_mask))
    if action_mask is not None:
        raise ValueError(
            f"action masks can't be applied to the policy's {type(given).__name__}: return logits "
            "or a Categorical"
        )
    extra = len(given.batch_shape) - 1
    return td.Independent(given, extra, validate_args=False) if extra > 0 else given
