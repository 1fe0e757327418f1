"""Action masks: from the forms that users give them in to one row of flags, and back."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._pytree import tree_leaves

from fastrl.spaces.leaves import as_array
from fastrl.spaces.nesting import is_nested, parts_of
from fastrl.spaces.observations import ObservationLayout

KEY = "action_mask"  # in an info, and in a Dict observation


class MaskLayout:
    """The layout of a mask: a flag for each choice of each discrete component, side by side.

    A bit has two choices.

    Attributes:
        choices: the number of flags of each discrete component.
        sizes, paths: the number of flags of each discrete part, and its keys in the action.
        form: the structure of a mask, with each discrete part's size in its place.
    """

    def __init__(
        self,
        space: Space[Any],
        components: Sequence[int],
        offsets: Sequence[int],
        spans: Sequence[slice],
    ) -> None:
        self._space, self._columns = space, np.flatnonzero(components)
        self._offsets = np.array(offsets)[self._columns]
        self.choices = [count for count in components if count]
        self.size, self._firsts = sum(self.choices), np.cumsum([0, *self.choices[:-1]])
        sizes = [sum(components[span]) for span in spans]
        paths = [path for path, _ in parts_of(space, "action")]
        self.sizes = [size for size in sizes if size]
        self.paths = [path for path, size in zip(paths, sizes, strict=True) if size]
        self.form = _form(space, iter(sizes))

    def flat(self, mask: Any, batch: tuple[int, ...], allowed: int = 1) -> NDArray[Any]:
        """Returns the mask's [*batch, size] numbers, with `allowed` for the parts that it omits."""
        if is_nested(self._space) and not isinstance(mask, Mapping | tuple):
            if [x for x in _declared_paths(self._space) if x in self.paths] != self.paths:
                raise ValueError(
                    f"{KEY} must be a dict, since the order of the action's keys is in doubt"
                )
            return _numbers(KEY, mask, self.size, self._space, batch)
        parts = list(_parts(KEY, mask, self.form, self._space, batch, allowed))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, -1)

    def conform(self, mask: Any, batch: tuple[int, ...] = ()) -> NDArray[np.bool_]:
        """Returns the mask as [*batch, size] flags."""
        array = self.flat(mask, batch)
        flags = np.ascontiguousarray(array, np.bool_)
        if array.dtype != np.bool_ and (flags != array).any():
            raise ValueError(f"{KEY} must hold only booleans, or 0 and 1")
        return flags

    def sound(self, mask: Any, batch: tuple[int, ...] = ()) -> NDArray[np.bool_]:
        """Returns the mask as [rows, size] flags that leave every row a choice."""
        flags = self.conform(mask, batch).reshape(-1, self.size)
        if (empty := self.leaves_no_choice(flags)).any():
            raise ValueError(f"{KEY} allows no action" + f" in row {empty.argmax()}" * bool(batch))
        return flags

    def leaves_no_choice(self, flags: NDArray[np.bool_]) -> Any:
        """Returns for each row whether the mask forbids every choice of some component."""
        return ~np.logical_or.reduceat(flags, self._firsts, axis=-1).all(axis=-1)

    def forbids(self, flags: NDArray[np.bool_], action: NDArray[Any]) -> Any:
        """Returns for each row of [rows, size] flags whether its action is ruled out."""
        with np.errstate(invalid="ignore"):
            chosen = action.reshape(len(flags), -1)[:, self._columns].astype(np.int64)
        places = (chosen - self._offsets + self._firsts).clip(0, self.size - 1)
        return ~np.take_along_axis(flags, places, -1).all(axis=-1)

    def join(self, flags: Any) -> Any:
        """Returns an array or a tensor of [..., size] flags in the action's structure."""
        ends = pairwise([0, *accumulate(self.sizes)])
        return self.of_parts(flags[..., first:last] for first, last in ends)

    def of_parts(self, parts: Iterable[Any]) -> Any:
        return _filled(self.form, iter(parts))

    def example(self, rows: int) -> Tensor:
        """Returns random masks, drawn by torch's generator."""
        scores = (torch.rand(rows, count) for count in self.choices)
        return torch.cat([x >= x.amax(1, keepdim=True) / 3 for x in scores], 1)


def side_by_side(mask: Any) -> Any:
    """Joins the arrays of a tuple, in which gymnasium gives a MultiDiscrete's mask."""
    if isinstance(mask, tuple) and mask and all(not np.isscalar(part) for part in mask):
        return np.concatenate([as_array(KEY, side_by_side(part)) for part in mask], axis=-1)
    return mask


def _form(space: Space[Any], sizes: Iterator[int]) -> Any:
    if isinstance(space, spaces.Dict):
        inner = {key: _form(space[key], sizes) for key in sorted(space)}
        return {key: x for key, x in inner.items() if x is not None} or None
    if isinstance(space, spaces.Tuple):
        parts = tuple(_form(part, sizes) for part in space.spaces)
        return parts if any(parts) else None
    return next(sizes) or None


def _filled(form: Any, parts: Iterator[Any]) -> Any:
    if isinstance(form, dict):
        return {key: _filled(inner, parts) for key, inner in form.items()}
    if isinstance(form, tuple):
        return tuple(_filled(inner, parts) for inner in form)
    return form and next(parts)


def _declared_paths(space: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    if not is_nested(space):
        yield path
        return
    for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        yield from _declared_paths(part, (*path, key))


def _parts(
    name: str, mask: Any, form: Any, space: Any, batch: tuple[int, ...], allowed: int
) -> Iterator[NDArray[Any]]:
    if form is None:
        if any(x is not None for x in tree_leaves(mask)):
            raise ValueError(f"{name} must be None, since {space!r} has no choices")
    elif isinstance(form, dict):
        mask = {} if mask is None else mask
        if not isinstance(mask, Mapping) or not mask.keys() <= space.spaces.keys():
            found = f"keys {list(mask)}" if isinstance(mask, Mapping) else type(mask).__name__
            raise ValueError(f"{name} must be a dict with keys among {list(form)}, got {found}")
        for key in sorted(space):
            inner = mask.get(key), form.get(key), space[key]
            yield from _parts(f"{name}[{key!r}]", *inner, batch, allowed)
    elif isinstance(form, tuple):
        mask = (None,) * len(form) if mask is None else mask
        if not isinstance(mask, tuple | list) or len(mask) != len(form):
            raise ValueError(f"{name} must be a tuple of {len(form)} parts, got {mask!r:.60}")
        for k, inner in enumerate(zip(mask, form, space.spaces, strict=True)):
            yield from _parts(f"{name}[{k}]", *inner, batch, allowed)
    elif mask is None and name != KEY:
        yield np.full((*batch, form), allowed)
    else:
        yield _numbers(name, mask, form, space, batch)


def _numbers(
    name: str, mask: Any, size: int, space: Space[Any], batch: tuple[int, ...]
) -> NDArray[Any]:
    array = as_array(name, side_by_side(mask))
    if array.shape != (*batch, size):
        pairs = ", with two flags for each bit" * isinstance(space, spaces.MultiBinary)
        raise ValueError(f"{name} must have shape {[*batch, size]}{pairs}, got {list(array.shape)}")
    return array


class ObservedMask:
    """The mask under an observation's key. A row that is no sound mask allows everything.

    Attributes:
        layout: of a Dict that has only that key.
    """

    def __init__(self, observations: ObservationLayout, masks: MaskLayout) -> None:
        """Raises ValueError unless the key's space has the shape of a mask."""
        self.masks = masks
        self.layout = layout = observations.subset([KEY])
        ends = pairwise([0, *accumulate(leaf.size for leaf in layout.leaves)])
        numbered = [
            np.arange(*x).reshape(y.shape) for x, y in zip(ends, layout.leaves, strict=True)
        ]
        self._columns = masks.flat(layout.join(numbered)[KEY], (), allowed=-1).tolist()

    @classmethod
    def find(cls, observations: ObservationLayout, masks: Any) -> "ObservedMask | None":
        if masks and has_mask_key(observations.space):
            with suppress(ValueError):
                return cls(observations, masks)
        return None

    def in_leaves(self, leaves: Sequence[Tensor]) -> Tensor:
        """Returns [rows, size] flags, from a [rows, ...] tensor for each leaf of the `layout`."""
        pairs = zip(leaves, self.layout.leaves, strict=True)
        flat = [x.reshape(-1, leaf.size).float() for x, leaf in pairs]
        numbers = torch.cat([*flat, torch.ones_like(flat[0][:, :1])], 1)[:, self._columns]
        flags = numbers == 1
        each = [part.any(1, keepdim=True) for part in flags.split(self.masks.choices, 1)]
        return flags | ~torch.cat([*each, flags | (numbers == 0)], 1).all(1, keepdim=True)

    def in_tables(self, tables: Sequence[NDArray[Any]]) -> NDArray[np.bool_]:
        return self.in_leaves([torch.tensor(table, device="cpu") for table in tables]).numpy()

    def in_obs(self, obs: Any) -> NDArray[np.bool_] | None:
        """Returns the flags of one observation or a batch, or None if it lacks the key."""
        if not isinstance(obs, Mapping) or KEY not in obs:
            return None
        tables, batch = self.layout.one_or_many({KEY: obs[KEY]})
        return self.in_tables(tables).reshape(*batch, self.masks.size)


def has_mask_key(observation_space: Space[Any]) -> bool:
    return isinstance(observation_space, spaces.Dict) and KEY in observation_space.spaces
