"""The rows of several datasets, one after another, in arrays that are allocated once."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl.data import common_spaces
from fastrl.data.assembly import MaskTables, Rows
from fastrl.data.common_spaces import CommonCategories, require_same
from fastrl.data.log import Place, chunks, keys_of, require_loadable
from fastrl.data.selection import bytes_of, close_episodes, outcomes
from fastrl.spaces.actions import ActionLayout, stored_actions
from fastrl.spaces.observations import ObservationLayout


def joined(parts: Sequence[Rows]) -> Rows:
    """Returns the rows of several datasets, one after another.

    Each part's last row has its own final observation, so none is linked to the next part.
    """
    advice = "to join them for BC, load both with reward=False"
    require_same("datasets", ["rewards" if x.rewarded else "no rewards" for x in parts], advice)
    require_same("datasets", ["action masks" if x.masks else "no action masks" for x in parts])
    categories = CommonCategories(parts)
    layout = ObservationLayout(common_spaces.observation_space(parts, categories))
    actions = stored_actions(common_spaces.action_space(parts, categories))
    require_loadable(sum(map(bytes_of, parts)))

    def whole(name: str, dtype: Any = None) -> NDArray[Any]:
        return np.concatenate([getattr(x, name) for x in parts], dtype=dtype, casting="unsafe")

    def leaves(name: str) -> list[NDArray[Any]]:
        tables = zip(*(getattr(x, name) for x in parts), strict=True)
        return [
            np.concatenate(x, dtype=y.dtype) for x, y in zip(tables, layout.leaves, strict=True)
        ]

    own, finals = _spans([x.reward for x in parts]), _spans([x.breaks for x in parts])
    returns, lengths, logged = _outcomes(parts)
    rows = Rows(
        layout=layout,
        actions=actions,
        obs=leaves("obs"),
        action=whole("action", actions.dtype),
        masks=None,
        reward=whole("reward"),
        terminated=whole("terminated"),
        truncated=whole("truncated"),
        breaks=np.concatenate([x.breaks + y.start for x, y in zip(parts, own, strict=True)]),
        finals=leaves("finals"),
        ends=np.concatenate([x.ends + y.start for x, y in zip(parts, own, strict=True)]),
        returns=returns,
        lengths=lengths,
        logged=logged,
        dropped=np.zeros(0, np.int64),
        inferred=all(x.inferred for x in parts),
        categories=categories.names,
        places=categories.places,
        rewarded=parts[0].rewarded,
    )
    close_episodes(rows)
    if parts[0].masks:
        size = actions.mask_layout().size
        rows.masks = MaskTables(*(np.zeros((x[-1].stop, size), np.bool_) for x in (own, finals)))
    for k, part in enumerate(parts):
        numbers = {place: each[k] for place, each in categories.numbers.items()}
        _renumber(rows, own[k], finals[k], numbers)
        if rows.masks and part.masks:
            flags = _places_of_flags(part.actions, actions, numbers)
            rows.masks.rows[own[k], flags], rows.masks.finals[finals[k], flags] = part.masks
    return rows


def _spans(tables: Sequence[NDArray[Any]]) -> list[slice]:
    return [slice(*pair) for pair in pairwise([0, *accumulate(map(len, tables))])]


def _outcomes(parts: Sequence[Rows]) -> tuple[Any, Any, Any]:
    """The returns and lengths as they were logged, and which of them have rows."""
    each = [outcomes(x) if x.logged is None else (x.returns, x.lengths) for x in parts]
    returns, lengths = zip(*each, strict=True)
    logged = [
        span.start + (np.arange(len(x.ends)) if x.logged is None else x.logged)
        for x, span in zip(parts, _spans(lengths), strict=True)
    ]
    aligned = all(x.logged is None for x in parts)
    return np.concatenate(returns), np.concatenate(lengths), None if aligned else np.hstack(logged)


def _component(actions: ActionLayout, place: Place) -> int:
    """Returns the position of a column's choice within a row of actions."""
    return actions.spans[list(map(keys_of, actions.parts)).index(place.keys)].start + place.element


def _renumber(rows: Rows, own: slice, finals: slice, numbers: dict[Place, list[int]]) -> None:
    for place, new in numbers.items():
        if place.field == "action":
            element = _component(rows.actions, place)
            tables, start = [rows.action[own]], rows.actions.offsets[element]
        else:
            k, element = list(map(keys_of, rows.layout.leaves)).index(place.keys), place.element
            tables = [rows.obs[k][own], rows.finals[k][finals]]
            start = rows.layout.leaves[k].start[element]
        lookup = np.array(new) + start
        for column in (table.reshape(len(table), -1)[:, element] for table in tables):
            for chunk in chunks(len(column), 24):
                column[chunk] = lookup[column[chunk].astype(np.int64) - start]


def _places_of_flags(
    old: ActionLayout, new: ActionLayout, numbers: dict[Place, list[int]]
) -> NDArray[np.int64]:
    """Returns the position of each of a mask's flags in the joined mask.

    A choice that its dataset didn't have stays forbidden.
    """
    named = {_component(new, x): each for x, each in numbers.items() if x.field == "action"}
    firsts = [0, *accumulate(new.components)]
    return np.concatenate(
        [
            firsts[k]
            + old.offsets[k]
            - new.offsets[k]
            + np.array(named.get(k, range(count))[:count])
            for k, count in enumerate(old.components)
            if count
        ]
    )
