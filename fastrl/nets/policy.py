"""The policy as a module: normalised observations in, a distribution over actions out."""

from torch import Tensor, nn
from torch import distributions as td

from fastrl.nets.distributions import Categorical, MultiCategorical
from fastrl.nets.heads import Head, masked


class Policy(nn.Module):
    """`head` is None where `net` returns a distribution of its own."""

    def __init__(self, net: nn.Module, head: Head | None) -> None:
        super().__init__()
        self.net, self.head = net, head

    def forward(self, obs: Tensor, action_mask: Tensor | None = None) -> td.Distribution:
        output = self.net(obs)
        if self.head is None:
            return _over_whole_actions(output, action_mask)
        distribution: td.Distribution = self.head(output, action_mask)
        return distribution


def _over_whole_actions(given: td.Distribution, action_mask: Tensor | None) -> td.Distribution:
    """A user's distribution, masked, and with its scores summed over action dimensions."""
    base = given.base_dist if type(given) is td.Independent else given
    if type(base) is td.Categorical:
        logits = base.logits
        if logits.dim() == 2:
            return Categorical(masked(logits, action_mask))
        choices = [logits.shape[-1]] * logits.shape[1:-1].numel()
        return MultiCategorical(masked(logits.flatten(1), action_mask), choices)
    if action_mask is not None:
        raise ValueError(
            f"action masks can't be applied to the policy's {type(given).__name__}: return logits "
            "or a Categorical"
        )
    extra = len(given.batch_shape) - 1
    return td.Independent(given, extra, validate_args=False) if extra > 0 else given
