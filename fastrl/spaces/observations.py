"""An observation as a tuple of arrays, one a leaf of its space."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from fastrl._arguments import suggestion
from fastrl.spaces.leaves import Leaf, as_array
from fastrl.spaces.nesting import join, parts_of, require_shallow_space, split


class ObservationLayout:
    """The leaves of an observation space, and the features that a network sees of them.

    Dict keys are taken in sorted order, so the order they were given in changes nothing.
    """

    def __init__(self, space: Space[Any]) -> None:
        require_shallow_space(space, "the observation space")
        self.space = space
        self.leaves = tuple(Leaf(part, "obs", path) for path, part in parts_of(space, "obs"))
        if not self.leaves:
            raise ValueError(f"unsupported space for obs: {space!r} is empty")
        self.nested = bool(self.leaves[0].path)
        self.features = sum(leaf.features for leaf in self.leaves)
        self.pixels = sum(leaf.size for leaf in self.leaves if leaf.grid)  # of images and boards
        # What a network sees of one observation: a Box keeps its shape, all else is flat.
        keeps_shape = isinstance(space, spaces.Box) and space.shape
        self.feature_shape = self.leaves[0].shape if keeps_shape else (self.features,)

    def subset(self, keys: Sequence[str] | None, name: str = "the keys") -> "ObservationLayout":
        """The layout of some keys of a Dict. For all of them, or None, it is this very one."""
        if keys is None:
            return self
        if not isinstance(space := self.space, spaces.Dict) or not keys:
            raise ValueError(f"{name} must be some keys of a Dict, got {keys} for {space!r}")
        for key in sorted(set(keys) - space.keys()):
            raise ValueError(f"{name}: the observation has no {key!r}; {suggestion(key, space)}")
        whole = len(set(keys)) == len(space)
        return self if whole else ObservationLayout(spaces.Dict({key: space[key] for key in keys}))

    def places_of(self, subset: "ObservationLayout") -> list[int]:
        """The numbers that a subset's leaves have here."""
        paths = [leaf.path for leaf in self.leaves]
        return [paths.index(leaf.path) for leaf in subset.leaves]

    def split(self, name: str, obs: Any) -> tuple[Any, ...]:
        return tuple(split(self.space, obs, name)) if self.nested else (obs,)

    def join(self, parts: Sequence[Any]) -> Any:
        return join(self.space, parts) if self.nested else parts[0]

    def conform(self, name: str, obs: Any, batch: tuple[int, ...] = ()) -> list[NDArray[Any]]:
        parts = zip(self.leaves, self.split(name, obs), strict=True)
        return [leaf.conform(name, part, batch) for leaf, part in parts]

    def one_or_many(
        self, obs: Any, needed: "ObservationLayout | None" = None
    ) -> tuple[tuple[NDArray[Any], ...], tuple[int, ...]]:
        """Checked leaves of shape [rows, ...], and the batch shape: () for one observation.

        Of the keys outside the `needed` subset, any may be missing, and all get stand-ins.
        """
        if needed is not None and needed is not self:
            return self._from_subset(obs, needed)
        first, parts = self.leaves[0], self.split("obs", obs)
        shape = as_array("obs" + first.label, parts[0]).shape
        batch = shape[: max(len(shape) - len(first.shape), 0)]
        if batch + first.shape != shape:
            raise ValueError(
                f"obs{first.label} must have shape {list(first.shape)}, or be a batch of those, "
                f"got {list(shape)}"
            )
        tables = []
        for leaf, part in zip(self.leaves, parts, strict=True):
            table = np.array(leaf.conform("obs", part, batch), order="C").reshape(-1, *leaf.shape)
            if fault := leaf.fault(table):
                raise ValueError(
                    f"obs{leaf.label} {fault[1]}" + f" in row {fault[0]}" * bool(batch)
                )
            tables.append(table)
        return tuple(tables), batch

    def _from_subset(
        self, obs: Any, needed: Any
    ) -> tuple[tuple[NDArray[Any], ...], tuple[int, ...]]:
        ignored = {leaf.path[0] for leaf in self.leaves} - needed.space.keys()
        if isinstance(obs, Mapping):
            obs = {key: part for key, part in obs.items() if key not in ignored}
        tables, batch = needed.one_or_many(obs)
        given, rows = dict(zip(self.places_of(needed), tables, strict=True)), len(tables[0])

        def stand_in(leaf: Leaf) -> NDArray[Any]:
            first = np.reshape(leaf.start, leaf.shape) if leaf.kind == "one_hot" else 0
            return np.full((rows, *leaf.shape), first, leaf.dtype)

        return tuple(
            given[k] if k in given else stand_in(x) for k, x in enumerate(self.leaves)
        ), batch
