"""The spaces and the categories that several datasets have once they are joined."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from fastrl.data.assembly import Rows
from fastrl.data.categories import folded
from fastrl.data.columns import listed, natural, plain
from fastrl.data.log import Keys, Place
from fastrl.spaces.nesting import join, parts_of
from fastrl.spaces.stored import interchangeable, within

_SAME_CATEGORIES = "load both with the same categories="


def differ(what: str, pair: tuple[int, int], values: Sequence[Any], advice: str = "") -> ValueError:
    """The error for two datasets that can't be joined."""
    first, second = (f"datasets[{k}] has {' '.join(str(values[k]).split()):.300}" for k in pair)
    return ValueError(f"the {what} differ: {first}, but {second}" + f"; {advice}" * bool(advice))


def require_same(what: str, values: Sequence[Any], advice: str = "") -> None:
    for k, value in enumerate(values):
        if value != values[0]:
            raise differ(what, (0, k), values, advice)


class CommonCategories:
    """The names of each column of text, over all datasets.

    Attributes:
        numbers: for each column whose names differ, each dataset's new number of each old one.
        sizes: the number of names in those columns.
    """

    def __init__(self, parts: Sequence[Rows]) -> None:
        columns = [sorted(map(plain, x.categories)) for x in parts]
        require_same("columns of text", [listed(x) for x in columns])
        self.names: dict[str, list[str]] = {}
        self.places: dict[str, Place] = {}
        self.numbers: dict[Place, list[list[int]]] = {}
        self.sizes: dict[Place, int] = {}
        for column in parts[0].categories:
            spelled = [next(x for x in y.categories if plain(x) == plain(column)) for y in parts]
            lists = [x.categories[name] for x, name in zip(parts, spelled, strict=True)]
            places = [x.places.get(name) for x, name in zip(parts, spelled, strict=True)]
            if place := next(filter(None, places), None):
                self.places[column] = place
                where = [_shown(x or place) for x in places]
                require_same(f"places of {column!r}", where, "name the columns in one order")
            self.names[column] = lists[0]
            if any(names != lists[0] for names in lists):
                self._merge(column, lists, place, parts)

    def _merge(
        self, column: str, lists: list[list[str]], place: Place | None, parts: Sequence[Rows]
    ) -> None:
        shown, what = [listed(x) for x in lists], f"categories of {column!r}"
        if place is None:  # only an earlier release's files don't say where the column is
            other = next(k for k, names in enumerate(lists) if names != lists[0])
            raise differ(what, (0, other), shown, _SAME_CATEGORIES)
        # Spellings count as one name, as within a file, unless a dataset keeps them apart.
        key = folded if all(len(set(map(folded, x))) == len(x) for x in lists) else str
        given = [k for k, x in enumerate(parts) if place.field == "action" and not x.inferred]
        leading = given[0] if given else max(range(len(lists)), key=lambda k: len(lists[k]))
        found = {key(name): name for name in lists[leading]}
        for k, names in enumerate(lists):
            for name in names:
                if given and key(name) not in found:
                    raise differ(what, (leading, k), shown, _SAME_CATEGORIES)
                found.setdefault(key(name), name)
        names = list(found.values())
        if names != lists[leading] and all(x == sorted(x, key=natural) for x in lists):
            names.sort(key=natural)
        position = {key(name): k for k, name in enumerate(names)}
        self.names[column], self.sizes[place] = names, len(names)
        self.numbers[place] = [[position[key(name)] for name in each] for each in lists]

    def resized(self, field: str, keys: Keys, space: Any) -> Space[Any]:
        """Returns a part of a space with room for all the names."""
        own = {x.element: n for x, n in self.sizes.items() if (x.field, x.keys) == (field, keys)}
        if own and isinstance(space, spaces.Discrete):
            return spaces.Discrete(own[0], start=space.start)
        if own and isinstance(space, spaces.MultiDiscrete):
            sizes = space.nvec.astype(np.int64)
            sizes.flat[list(own)] = list(own.values())
            return spaces.MultiDiscrete(sizes, start=space.start)
        if own:
            raise ValueError(
                f"the categories of {field} differ, and can't be renumbered within {space}: "
                + _SAME_CATEGORIES
            )
        unchanged: Space[Any] = space
        return unchanged


def _shown(place: Place) -> str:
    return f"it in {'/'.join((place.field, *place.keys))}[{place.element}]"


def observation_space(parts: Sequence[Rows], categories: CommonCategories) -> Space[Any]:
    advice = "load both with the same observation_space= or env="
    own = [x.layout.space for x in parts]
    resized = partial(categories.resized, "obs")
    return _common("observation spaces", own, advice, resized, lambda a, b, _: _either(a, b))


def action_space(parts: Sequence[Rows], categories: CommonCategories) -> Space[Any]:
    """Returns the action space of the joined datasets.

    A space that was given must hold all the others. Without one, they are widened.
    """
    given = next((k for k, x in enumerate(parts) if not x.inferred), None)

    def merged(a: Any, b: Any, k: int) -> Space[Any] | None:
        if given is None:
            return _union(a, b)
        fits = within(b, a) if parts[k].inferred else interchangeable(a, b, bounds=True)
        return a if fits else None

    advice = "load both with the same action_space= or env="
    own, resized = [x.actions.space for x in parts], partial(categories.resized, "action")
    return _common("action spaces", own, advice, resized, merged, given or 0)


def _common(
    what: str,
    own: Sequence[Space[Any]],
    advice: str,
    resized: Callable[[Keys, Any], Space[Any]],
    merged: Callable[[Any, Any, int], Space[Any] | None],
    leading: int = 0,
) -> Space[Any]:
    """Merges each space into the leading one, part by part."""

    def leaves(space: Space[Any]) -> dict[Any, Any]:
        return {path: resized(tuple(map(str, path)), x) for path, x in parts_of(space, what)}

    common = leaves(own[leading])
    for k, space in enumerate(own):
        if space is own[leading]:
            continue
        if (others := leaves(space)).keys() == common.keys():
            common = {path: merged(x, others[path], k) for path, x in common.items()}
        if others.keys() != common.keys() or any(x is None for x in common.values()):
            raise differ(what, (leading, k), own, advice)
    return _rebuilt(own[leading], join(own[leading], common.values()))


def _rebuilt(space: Space[Any], tree: Any) -> Space[Any]:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _rebuilt(space[key], tree[key])) for key in space])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_rebuilt, space.spaces, tree))
    leaf: Space[Any] = tree
    return leaf


def _either(a: Any, b: Any) -> Space[Any] | None:
    """Returns an observation space that serves for both, or None.

    Bounds may differ where one side has none, as is so for any log that came without a space.
    """
    if interchangeable(a, b, bounds=True):
        return a  # type: ignore[no-any-return]
    if interchangeable(a, b, bounds=False) and isinstance(a, spaces.Box):
        unbounded = any(np.isinf(x.low).all() and np.isinf(x.high).all() for x in (a, b))
        if unbounded or (np.allclose(a.low, b.low) and np.allclose(a.high, b.high)):
            return _union(a, b)
    return None


def _union(a: Any, b: Any) -> Space[Any] | None:
    if isinstance(a, spaces.Discrete) and isinstance(b, spaces.Discrete):
        start = min(a.start, b.start)
        return spaces.Discrete(max(a.start + a.n, b.start + b.n) - start, start=start)
    if isinstance(a, spaces.Box) and isinstance(b, spaces.Box) and a.shape == b.shape:
        low, high = np.minimum(a.low, b.low), np.maximum(a.high, b.high)
        return spaces.Box(low, high, dtype=low.dtype.type)
    return a if a == b else None
