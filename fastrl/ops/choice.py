"""Drawing from a categorical distribution with a given uniform number."""

from torch import Tensor


def choice(probabilities: Tensor, uniform: Tensor) -> Tensor:
    """Returns the last possible choice, along the last axis, whose share begins by `uniform`."""
    reached = (probabilities.cumsum(-1) - probabilities <= uniform) & (probabilities > 0)
    return reached.cumsum(-1).argmax(-1)
