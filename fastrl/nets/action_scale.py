"""Between an environment's actions and those that off-policy networks see."""

from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from fastrl.spaces.actions import ActionLayout, action_layout
from fastrl.spaces.leaves import UNBOUNDED
from fastrl.spaces.nesting import join


class ActionScale(nn.Module):
    """Scales actions to [B, size]: continuous components within ±1, and choices from 0.

    Attributes:
        discrete: whether the space is a Discrete, whose choices are int64. Any other's are floats.
        bounded: whether the space's continuous components all have bounds.
    """

    center: Tensor
    half_range: Tensor

    def __init__(self, space: Space[Any], logged: NDArray[Any] | None = None) -> None:
        """Takes the bounds of the space or, where it has none, those of the `logged` actions."""
        super().__init__()
        self.layout = layout = action_layout(space)
        self.discrete, self.bounded = isinstance(space, spaces.Discrete), True
        center, half_range = np.array(layout.offsets, np.float64), np.ones(layout.size)
        seen = np.ones((2, layout.size)) * [[-1], [1]] if logged is None else logged
        for part, span in zip(layout.parts, layout.spans, strict=True):
            if isinstance(box := part.space, spaces.Box):
                low, high = (np.ravel(side).astype(np.float64) for side in (box.low, box.high))
                below, above = low <= -UNBOUNDED, high >= UNBOUNDED
                self.bounded &= not (below | above).any()
                own = seen.reshape(-1, layout.size)[:, span]
                low, high = np.where(below, own.min(0), low), np.where(above, own.max(0), high)
                center[span], half_range[span] = (low + high) / 2, (high - low) / 2
        self.register_buffer("center", torch.from_numpy(center))
        self.register_buffer("half_range", torch.from_numpy(half_range))

    @property
    def divisor(self) -> Tensor:
        return torch.where(self.half_range > 0, self.half_range, 1)

    def inward(self, action: Any) -> Tensor:
        """Scales a batch of actions, given in the space's structure or with parts side by side."""
        flat = torch.cat([x.reshape(len(x), -1).double() for x in tree_leaves(action)], 1)
        unit = (flat - self.center) / self.divisor
        return unit.long() if self.discrete else unit.float()

    def forward(self, unit: Tensor) -> Any:
        """Returns scaled actions as [B, *shape], in the space's structure and dtypes."""
        layout = self.layout
        pairs = zip(layout.parts, layout.spans, strict=True)
        return join(layout.space, [self._outward(x, span, unit[:, span]) for x, span in pairs])

    def _outward(self, part: ActionLayout, span: slice, unit: Tensor) -> Tensor:
        if not isinstance(space := part.space, spaces.Box):
            action = unit.long() + torch.tensor(part.offsets, device=unit.device)
        else:
            action = self.center[span] + self.half_range[span] * unit.double().clamp(-1, 1)
            low, high = (action.new_tensor(np.ravel(x).tolist()) for x in (space.low, space.high))
            action = (action if space.low.dtype.kind == "f" else action.round()).clamp(low, high)
        return action.reshape(-1, *part.shape).to(getattr(torch, part.env_dtype.name))
