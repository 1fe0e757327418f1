"""Checks of a log's arrays, and the spaces that they get. Errors name the field and the row."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from fastrl.data.inferred_spaces import action_space_of, observation_space_of
from fastrl.data.log import Keys, Log, Parts, chunks, keys_of
from fastrl.spaces.actions import ActionLayout, action_leaves, stored_actions
from fastrl.spaces.leaves import SCALAR, Leaf
from fastrl.spaces.observations import ObservationLayout
from fastrl.spaces.stored import within

FLAGS = ("terminated", "truncated", "ended", "started")


def check_lengths(log: Log) -> None:
    fields = [("obs", path, x) for path, x in log.obs.items()]
    fields += [("next_obs", path, x) for path, x in (log.next_obs or {}).items()]
    fields += [("action", path, x) for path, x in log.action.items()]
    others = ("reward", *FLAGS, "episode", "step")
    fields += [(name, (), x) for name in others if (x := getattr(log, name)) is not None]
    for name, path, array in fields:
        if array.ndim == 0:
            raise ValueError(f"{log.label(name, path)} is one value, not one a row")
    counted = log.label("action", next(iter(log.action))) if log.reward is None else None
    for name, path, array in fields:
        if len(array) != log.count:
            raise ValueError(
                f"{log.label(name, path)} has {len(array)} rows, but "
                f"{counted or log.label('reward')} has {log.count}"
            )
        if array.dtype.kind not in "biuf" + "SU" * (name == "episode"):
            raise ValueError(f"{log.label(name, path)} must hold numbers, got {array.dtype}")
    if log.count == 0:
        raise ValueError("there are no rows")


def check_scalars(log: Log) -> None:
    for name in ("reward", *FLAGS, "episode", "step"):
        if (array := getattr(log, name)) is None:
            continue
        if array.size != len(array):
            raise ValueError(f"{log.label(name)} must be one number a row, got {list(array.shape)}")
        array = array.reshape(-1)
        if name in FLAGS and array.dtype != np.bool_:
            if (wrong := (array != 0) & (array != 1)).any():
                row = wrong.argmax()
                raise ValueError(f"{log.label(name)} in {log.where(row)} {_holds(array[row])}")
            array = array != 0
        elif name == "reward":
            array = _conformed(log, name, (), SCALAR, array)
        elif array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
            raise ValueError(f"{log.label(name)} in {log.where(finite.argmin())} is missing")
        setattr(log, name, array)


def _holds(flag: Any) -> str:
    return f"{'is empty or NaN' if flag != flag else f'holds {flag}'}; a flag is true or false"


def check_observations(log: Log) -> ObservationLayout:
    if log.observation_space is None:
        log.observation_space = observation_space_of(log)
    layout = ObservationLayout(log.observation_space)

    def conformed(name: str, parts: Parts) -> Parts:
        leaves = _by_keys(name, parts, layout.leaves)
        return {path: _conformed(log, name, path, x, parts.pop(path)) for path, x in leaves.items()}

    log.obs = conformed("obs", log.obs)
    if log.next_obs is not None:
        log.next_obs = conformed("next_obs", log.next_obs)
    if log.finals is not None:
        log.finals = log.finals[0], conformed("a final obs", log.finals[1])
    return layout


def _by_keys(name: str, parts: Parts, leaves: Sequence[Leaf]) -> dict[Keys, Leaf]:
    by_keys = {keys_of(leaf): leaf for leaf in leaves}
    if parts.keys() != by_keys.keys():
        found, wanted = (sorted(map("/".join, x)) for x in (parts, by_keys))
        raise ValueError(
            f"{name} has {f'the parts {found}' if any(found) else 'no named parts'}, but its "
            f"space has {wanted if any(wanted) else 'none'}"
        )
    return by_keys


def check_actions(log: Log) -> ActionLayout:
    if log.action_space is None:
        for path, table in log.action.items():
            wide = Leaf(spaces.Box(-np.inf, np.inf, table.shape[1:], np.float64), "action")
            if table.dtype.kind == "f":
                _require_sound(log, "action", path, wide, np.require(table, None, ["C", "A"]))
        log.action_space = action_space_of(log)
        if log.once_inferred is not None and within(log.action_space, log.once_inferred):
            log.action_space = log.once_inferred
    layout, parts = stored_actions(log.action_space), []
    for path, leaf in _by_keys("action", log.action, action_leaves(layout.space)).items():
        parts.append(_conformed(log, "action", path, leaf, log.action[path]))
        if isinstance(leaf.space, spaces.Box):
            _clip_rounding(log, path, leaf.space, parts[-1])
    flat = [part.reshape(len(part), -1) for part in parts]
    log.action = {(): np.hstack(flat, dtype=layout.dtype) if layout.nested else parts[0]}
    return layout


def check_masks(log: Log, actions: ActionLayout) -> None:
    """Converts the log's masks to flags, and checks them against its actions.

    A mask of a final state that leaves no choice then allows everything.
    """
    if log.action_mask is None:
        if log.next_action_mask is not None:
            raise ValueError("next_action_mask needs action_mask")
        return
    layout, rows = actions.mask_layout(), log.count
    for name in ("action_mask", "next_action_mask"):
        if (given := getattr(log, name)) is None:
            continue
        count = len(log.finals[0]) if log.finals and name != "action_mask" else rows
        if getattr(given, "shape", None) == (count, layout.size):  # a file has them side by side
            if log.state_only is not None and given.dtype.kind == "f":
                given[log.state_only] = np.nan_to_num(given[log.state_only], nan=1)
            given = layout.join(given)
        try:
            setattr(log, name, np.array(layout.conform(given, (count,))))
        except ValueError as error:
            raise ValueError(str(error).replace("action_mask", log.label(name), 1)) from None
    wrong = layout.forbids(log.action_mask, log.action[()])
    if (wrong := wrong if log.state_only is None else wrong & ~log.state_only).any():
        place = log.where(wrong.argmax())
        raise ValueError(f"{log.label('action_mask')} in {place} forbids the action that was taken")
    for table in (x for x in (log.action_mask, log.next_action_mask) if x is not None):
        table[layout.leaves_no_choice(table)] = True


def _clip_rounding(log: Log, path: Keys, space: spaces.Box, table: NDArray[Any]) -> None:
    """Raises for an action that lies further outside its space than rounding explains."""
    low, high = (side.astype(np.float64) for side in (space.low, space.high))
    slack = 1e-6 * np.where(np.isfinite(high - low), np.maximum(abs(low), abs(high)), 0)  # rounding
    for rows in chunks(len(table), table[0].nbytes):
        part = table[rows]
        if (outside := (part < low - slack) | (part > high + slack)).any():
            row, element = divmod(int(outside.argmax()), low.size)
            raise ValueError(
                f"{log.label('action', path, element)} in {log.where(rows.start + row)} holds "
                f"{part[row].flat[element]}, outside its space's {low.flat[element]:g} to "
                f"{high.flat[element]:g}"
            )
        np.clip(part, space.low, space.high, out=part, casting="unsafe")


def _conformed(log: Log, name: str, path: Keys, leaf: Leaf, array: NDArray[Any]) -> NDArray[Any]:
    """Returns a field's array, checked and in its leaf's shape and dtype.

    A table's rows are flat, so any shape of the right size that has at most one axis fits.
    """
    shape = array.shape[1:]
    if shape != leaf.shape and (math.prod(shape) != leaf.size or len(shape) > 1):
        raise ValueError(
            f"{log.label(name, path)} has shape {list(shape)} in each row, but its space has "
            f"{list(leaf.shape)}"
        )
    with np.errstate(invalid="ignore", over="ignore"):
        cast = np.require(array, leaf.dtype, ["C", "A", "W"]).reshape(len(array), *leaf.shape)
    exact = leaf.dtype.kind == "f" or leaf.dtype == array.dtype
    if not exact and (changed := cast.reshape(array.shape) != array).any():
        row, element = divmod(int(changed.argmax()), leaf.size)
        value = np.ravel(array[row])[element]
        problem = f"holds {value}, which is no {leaf.dtype} value"
        raise ValueError(
            f"{log.label(name, path, element)} in {log.where(row)} "
            + ("is empty or NaN" if np.isnan(value) else problem)
        )
    _require_sound(log, name, path, leaf, cast)
    return cast


def _require_sound(log: Log, name: str, path: Keys, leaf: Leaf, table: NDArray[Any]) -> None:
    if table.dtype not in (np.float32, np.float64, leaf.dtype):
        table = table.astype(np.float64)
    if fault := leaf.fault(table):
        row, problem = fault
        element = int(np.isfinite(np.ravel(table[row])).argmin())
        row = log.finals[0][row] if log.finals and name == "a final obs" else row
        problem = "is empty or NaN" if problem == "holds nan" else problem
        raise ValueError(f"{log.label(name, path, element)} in {log.where(row)} {problem}")
