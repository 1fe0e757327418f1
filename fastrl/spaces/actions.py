"""Actions: how they are drawn, stored and handed to an environment."""

from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor

from fastrl._extension import core
from fastrl.spaces.leaves import UNBOUNDED, Leaf, as_array, native_dtype
from fastrl.spaces.masks import MaskLayout
from fastrl.spaces.nesting import Path, is_nested, join, parts_of, require_shallow_space, split

LARGEST_EXACT = 1 << 24  # of the integers in float32


class ActionLayout(Leaf):
    """The actions of one array. Drawn ones are float32 for a Box, and otherwise int64.

    Attributes:
        components: for each number of an action, how many choices it has, or 0 if it is continuous.
        offsets: for each, the number of its first choice, or 0.
        parts, spans: the layouts of a Dict's or a Tuple's arrays, and their places in a row. Any
            other action is its own only part.
        masks: the layout of its masks, or None if it has no choices.
    """

    nested = False
    family: Literal["categorical", "bernoulli", "gaussian", "mixed"]

    def __init__(
        self,
        space: Space[Any],
        scale_actions: bool = True,
        action_bound: str | None = "clip",
        path: Path = (),
    ) -> None:
        super().__init__(space, "action", path)
        self.env_dtype = native_dtype(space)
        self.parts, self.spans = [self], [slice(0, self.size)]
        self.map: core.ActionMap | None = None
        self.squashed = isinstance(space, spaces.Box) and action_bound == "tanh"
        self.offsets = self.start or [0] * self.size
        if isinstance(space, spaces.Box):
            self.family, self.components = "gaussian", [0] * self.size
            self.affine = _affine(space, scale_actions, action_bound)
            self.map = _map_of(self.parts)
        else:
            self.family = "categorical" if self.choices else "bernoulli"
            self.components = self.choices or [2] * self.size
        self.store_as(np.dtype(np.float32 if self.map else np.int64))
        self._mapped_dtype = np.dtype(np.float32 if self.env_dtype == np.float32 else np.float64)
        self.masks = self._masks()

    def _masks(self) -> MaskLayout | None:
        if not any(self.components):
            return None
        return MaskLayout(self.space, self.components, self.offsets, self.spans)

    def mask_layout(self) -> MaskLayout:
        """Returns the layout of masks, or raises if the actions have no choices to mask."""
        if self.masks is None:
            raise ValueError(f"action_mask needs discrete actions, not {self.space!r}")
        return self.masks

    def room_for_mapped(self, action: NDArray[Any]) -> NDArray[Any]:
        """Returns an array for the mapped actions. Discrete ones need no map, and stay as given."""
        return np.empty(action.shape, self._mapped_dtype) if self.map else action

    def for_env(self, mapped: NDArray[Any]) -> NDArray[Any]:
        """Returns a copy of mapped actions in the space's dtype, for environments to write to."""
        if self.map and self.env_dtype.kind != "f":
            mapped = np.rint(mapped)
        return mapped.astype(self.env_dtype)

    def to_env(self, drawn: NDArray[Any]) -> NDArray[Any]:
        mapped = self.room_for_mapped(drawn)
        if self.map:
            self.map.apply(drawn, mapped)
        return self.for_env(mapped)

    def join(self, table: Any, drawn: bool = False) -> Any:
        """Returns an array or a tensor of actions in the structure and the dtypes of the space.

        The continuous parts of `drawn` actions stay in float32.
        """
        return table


class MixedActions(ActionLayout):
    """The actions of a Dict or a Tuple, whose parts lie side by side in one row of floats."""

    nested = True

    def __init__(self, space: Space[Any], scale_actions: bool, action_bound: str | None) -> None:
        options = scale_actions, action_bound
        self.parts = parts = [ActionLayout(x.space, *options, x.path) for x in action_leaves(space)]
        for part in parts:
            if part.choices and np.abs(part.bounds).max() > LARGEST_EXACT:
                raise ValueError(
                    f"action{part.label} has a choice beyond {LARGEST_EXACT:,}, which is the "
                    "limit in a Dict or a Tuple: let its space start nearer to 0"
                )
        ends = [0, *accumulate(part.size for part in parts)]
        Leaf.__init__(self, spaces.Box(-np.inf, np.inf, (ends[-1],)), "action")
        self.space, self.family, self.squashed = space, "mixed", False
        self.spans = [slice(*pair) for pair in pairwise(ends)]
        self.features = sum(part.features for part in parts)
        self.components = [x for part in parts for x in part.components]
        self.offsets = [x for part in parts for x in part.offsets]
        self.map, self.masks = _map_of(parts), self._masks()
        self.env_dtype = self._mapped_dtype = np.dtype(np.float64)

    def conform(self, name: str, value: Any, batch: tuple[int, ...] = ()) -> NDArray[Any]:
        if isinstance(self.space, spaces.Tuple) and isinstance(value, np.ndarray | Tensor):
            value = tuple(np.moveaxis(as_array(name, value), min(len(batch), value.ndim - 1), 0))
        table = np.empty((*batch, self.size), self.dtype)
        given = zip(self.parts, self.spans, split(self.space, value, name), strict=True)
        for part, span, x in given:
            table[..., span] = part.conform(name, x, batch).reshape(*batch, part.size)
        return table

    def fault(self, table: NDArray[Any] | Tensor, valid: Any = None) -> tuple[int, str] | None:
        rows = np.asarray(table).reshape(-1, self.size)
        for part, span in zip(self.parts, self.spans, strict=True):
            own = np.ascontiguousarray(rows[:, span])
            if fault := part.fault(own if part.map else own.astype(np.int64), valid):
                return fault[0], f"{fault[1]}, at {part.label}"
        return None

    def join(self, table: Any, drawn: bool = False) -> Any:
        def of(part: ActionLayout, span: slice) -> Any:
            x = table[..., span].reshape((*table.shape[:-1], *part.shape))
            dtype = part.dtype if drawn else part.env_dtype
            x = x if dtype.kind == "f" else x.round()
            if isinstance(x, Tensor):
                return x.to(getattr(torch, dtype.name), copy=True)
            return np.array(x, dtype) if part.map else np.array(x, dtype)[()]

        return join(self.space, map(of, self.parts, self.spans))


def action_leaves(space: Space[Any]) -> list[Leaf]:
    """Returns the arrays of an action, with the dtypes that an environment's are stored in."""
    require_shallow_space(space, "the action space")
    if not (leaves := [Leaf(part, "action", path) for path, part in parts_of(space, "action")]):
        raise ValueError(f"unsupported space for action: {space!r} is empty")
    return leaves


def action_layout(
    space: Space[Any], scale_actions: bool = True, action_bound: str | None = "clip"
) -> ActionLayout:
    return (MixedActions if is_nested(space) else ActionLayout)(space, scale_actions, action_bound)


def stored_actions(space: Space[Any]) -> ActionLayout:
    """Returns the layout of actions as an environment gets them, for a buffer or a dataset."""
    layout = action_layout(space)
    if not layout.nested:
        layout.store_as(Leaf(space, "action").dtype)
    elif not all(np.can_cast(x.env_dtype, np.float32) for x in layout.parts if x.map):
        for each in (layout, *(part for part in layout.parts if part.map)):
            each.store_as(np.dtype(np.float64))
    return layout


def _map_of(parts: list[ActionLayout]) -> core.ActionMap:
    """A map that leaves the discrete parts as they are."""
    same = np.array([[0], [1], [-np.inf], [np.inf]])
    numbers = [x.affine if x.family == "gaussian" else same.repeat(x.size, 1) for x in parts]
    return core.ActionMap(
        [x.squashed for x in parts for _ in range(x.size)], *np.hstack(numbers).tolist()
    )


def _affine(space: spaces.Box, scale: bool, bound: str | None) -> NDArray[np.float64]:
    """The centre, the half range and the bounds of csrc/machine/action_map.h."""
    low, high = (np.ravel(side).astype(np.float64) for side in (space.low, space.high))
    bounded = (low > -UNBOUNDED) & (high < UNBOUNDED)
    if bound == "tanh" and not bounded.all():
        raise ValueError(f'action_bound="tanh" needs finite bounds, which {space!r} lacks')
    start, stop = np.where(bounded & scale, low, -1), np.where(bounded & scale, high, 1)
    if bound is None:
        low, high = np.full_like(low, -np.inf), np.full_like(high, np.inf)
    return np.stack([(start + stop) / 2, (stop - start) / 2, low, high])
