"""Made-up values of a space, on which code can be tried."""

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from fastrl.spaces.leaves import Leaf

_WIDTH = 4.0  # of the range that a Box's values come from, as near to 0 as its bounds allow


def example_of(leaf: Leaf, rows: int) -> Tensor:
    """Returns [rows, size] values of a leaf in float64, drawn by torch's generator."""
    low, high = leaf.bounds
    if isinstance(space := leaf.space, spaces.Box):
        low, high = (np.ravel(side).astype(np.float64) for side in (space.low, space.high))
        low = np.maximum(low, np.minimum(-_WIDTH / 2, high - _WIDTH))
        high = np.minimum(high, low + _WIDTH)
    uniform = torch.rand(rows, leaf.size, dtype=torch.float64, device="cpu").numpy()
    values = low + (high - low) * uniform
    return torch.from_numpy(values if leaf.dtype.kind == "f" else values.round())
