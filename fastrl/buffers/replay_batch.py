"""What a replay buffer hands out."""

from typing import Any, NamedTuple

from torch import Tensor


class ReplayBatch(NamedTuple):
    """The B transitions of up to n steps each that a ReplayBuffer hands out.

    The target of a value is `reward + discount * value(next_obs)`.

    Attributes:
        obs: The [B, ...] raw observations; a dict or tuple of tensors for such a space.
        action: The [B, ...] actions that were taken there, in the structure of their space.
        reward: The [B] discounted sums of the rewards over the steps taken.
        next_obs: The observations that those steps led to, in the form of `obs`.
        discount: The [B] factors on the next value: 0 after a termination, and otherwise gamma to
            the number of steps taken.
        id: The [B] ids of the rows, for `update_priorities`.
        weight: The [B] importance weights, which are at most 1.
    """

    obs: Any
    action: Any
    reward: Tensor
    next_obs: Any
    discount: Tensor
    id: Tensor
    weight: Tensor

    @property
    def action_mask(self) -> Tensor | None:
        """The flags of the choices that `obs` allowed, or None if the buffer has no masks."""
        return None

    @property
    def next_action_mask(self) -> Tensor | None:
        """The flags of the choices that `next_obs` allows, or None if the buffer has no masks."""
        return None


class MaskedBatch(ReplayBatch):
    """A batch whose masks are attributes alone, so that it unpacks as any other does."""

    action_mask: Tensor | None = None
    next_action_mask: Tensor | None = None
