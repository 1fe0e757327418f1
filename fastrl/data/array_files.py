"""Files of named arrays: npz, and HDF5 in the layouts of D4RL and d3rlpy."""

import json
import math
import re
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrl._extras import needed
from fastrl.data.columns import IN_PARTS, MAY_BE_TEXT, Planner, columns_of, unused
from fastrl.data.log import Log, Text, require_loadable, stored_places
from fastrl.data.times import ticks
from fastrl.spaces.nesting import parts_of
from fastrl.spaces.stored import space_from_state

SPACES = "fastrl_spaces"  # JSON, as bytes
_SETTINGS = (SPACES, "discrete_action", "version")


class _Declared(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def read_npz(path: Path, planner: Planner) -> Log:
    headers = np.lib.format
    with zipfile.ZipFile(path) as archive:
        declared = {}
        for member in archive.namelist():
            if member.endswith(".npy"):
                with archive.open(member) as file:
                    first = headers.read_magic(file) == (1, 0)
                    read = headers.read_array_header_1_0 if first else headers.read_array_header_2_0
                    shape, _, dtype = read(file)
                declared[member.removesuffix(".npy")] = _Declared(shape, dtype)
        if not declared:
            raise ValueError("it is a zip file with no NumPy array; save a spreadsheet as CSV")

        def load(name: str) -> NDArray[Any]:
            with archive.open(f"{name}.npy") as file:
                return headers.read_array(file, allow_pickle=False)

        return _log("npz", declared, load, planner)


def hdf5_arrays(file: Any) -> dict[str, Any]:
    """Returns every array of an HDF5 file, by path.

    A file that would have another file read is refused.
    """
    h5py, links = needed("h5py", "HDF5"), {}
    file.visititems_links(lambda name, link: links.update({name: link}))
    arrays = {}
    for name, link in links.items():
        if isinstance(link, h5py.ExternalLink):
            raise ValueError(f"{name} refers to another file, which fastrl doesn't follow")
    for name in links:
        if isinstance(item := file.get(name), h5py.Dataset):
            if item.external or item.is_virtual:
                raise ValueError(f"{name} refers to another file, which fastrl doesn't follow")
            arrays[name] = item
    return arrays


def read_hdf5(path: Path, planner: Planner) -> Log:
    with needed("h5py", "HDF5").File(path, "r") as file:
        arrays = hdf5_arrays(file)
        if "terminated_0" in arrays and {"rewards_0", "actions_0"} & arrays.keys():
            return _by_episode(arrays, planner.seeks_reward and "rewards_0" in arrays)
        if "episode_0/rewards" in arrays:
            raise ValueError("it is part of a Minari dataset, whose metadata.json is missing")
        declared = {
            name: _Declared(x.shape or (), np.dtype("S8") if _is_text(x) else x.dtype)
            for name, x in arrays.items()
        }
        layout = "d3rlpy 1" if "episode_terminals" in arrays else "D4RL"
        return _log(f"HDF5 ({layout})", declared, lambda x: np.asarray(arrays[x][()]), planner)


def _is_text(array: Any) -> bool:
    """Whether it holds strings of any length, which h5py gives as objects without unpickling."""
    return bool(array.dtype.hasobject and needed("h5py", "HDF5").check_string_dtype(array.dtype))


def _log(
    format: str,
    declared: Mapping[str, _Declared],
    load: Callable[[str], NDArray[Any]],
    planner: Planner,
) -> Log:
    names = [name for name in declared if name not in _SETTINGS]
    _require_loadable(declared, [name for name in _SETTINGS[:2] if name in declared])
    stored = json.loads(load(SPACES).tobytes()) if SPACES in declared else None
    if stored is not None:
        own = [space_from_state(stored[f"{x}_space"]) for x in ("observation", "action")]
        planner.expect(*([tuple(map(str, path)) for path, _ in parts_of(x, "it")] for x in own))
        planner.seeks_reward &= stored.get("rewarded", True)
    plan = planner.plan(names)
    _require_loadable(declared, columns_of(plan))

    worded = [x for x in columns_of(plan, *MAY_BE_TEXT) if declared[x].dtype.kind in "SU"]
    texts = {name: _text(name, load(name)) for name in worded}
    fields: dict[str, Any] = {}
    for (field, keys), columns in plan.items():
        rows = {name: declared[name].shape[:1] for name in columns}
        if len(set(rows.values())) > 1:
            raise ValueError(f"the arrays of {field} have different numbers of rows: {rows}")
        arrays = [load(x) for x in columns if x not in texts] or [np.empty((*rows[columns[0]], 0))]
        array = np.hstack([x.reshape(len(x), -1) for x in arrays]) if arrays[1:] else arrays[0]
        if field in IN_PARTS:
            fields.setdefault(field, {})[keys] = array
        else:
            fields[field] = array
    log = Log(format=format, columns=plan, texts=texts, notes=unused(names, plan), **fields)
    if log.step is not None and log.step.dtype.kind in "mM":
        log.step, log.timed = ticks(log.step, log.step.flat[0]), True
    # d3rlpy 1 may set `terminals` on rows before the last.
    log.ended_decides = plan.get(("ended", ())) == ["episode_terminals"]
    if "discrete_action" in declared:
        log.discrete = {(): bool(load("discrete_action"))}
    if stored is not None:
        log.observation_space, log.action_space = own[0], None if stored["inferred"] else own[1]
        log.once_inferred = own[1]
        log.categories = stored.get("categories", {})
        log.places = stored_places(stored.get("places", {}))
    return log


def _require_loadable(declared: Mapping[str, _Declared], names: list[str]) -> None:
    for name in names:
        if declared[name].dtype.hasobject:
            raise ValueError(f"{name} holds pickled objects, which fastrl never loads")
    require_loadable(sum(declared[name].bytes for name in names))


def _text(name: str, array: NDArray[Any]) -> Text:
    if array.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must hold one text a row, got {list(array.shape)}")
    spellings, indices = np.unique(array.ravel(), return_inverse=True)
    return Text([x.decode() if isinstance(x, bytes) else x for x in spellings.tolist()], indices)


def _by_episode(arrays: Mapping[str, Any], rewarded: bool) -> Log:
    """Reads the layout of d3rlpy 2, which has separate arrays for each episode.

    They are `observations_i` and so on for episode i, or `observations_i_j` for a tuple.
    """
    counted = "rewards" if rewarded else "actions"
    count = sum(bool(re.fullmatch(rf"{counted}_\d+", name)) for name in arrays)
    parts = sum(bool(re.fullmatch(r"observations_0_\d+", name)) for name in arrays)
    require_loadable(sum(array.size * array.dtype.itemsize for array in arrays.values()))
    lengths = [len(arrays[f"{counted}_{k}"]) for k in range(count)]
    stops = np.cumsum(lengths)

    def joined(pattern: str) -> NDArray[Any]:
        first = arrays[pattern.format(0)]
        table = np.empty((stops[-1], *first.shape[1:]), first.dtype)
        for k, (stop, length) in enumerate(zip(stops, lengths, strict=True)):
            array, rows = arrays[pattern.format(k)], table[stop - length : stop]
            if array.shape != rows.shape or array.dtype != rows.dtype:
                raise ValueError(
                    f"{pattern.format(k)} is {array.dtype} {list(array.shape)}, where episode {k} "
                    f"needs {rows.dtype} {list(rows.shape)}"
                )
            rows[:] = array[()]
        return table

    ended, terminated = np.zeros((2, stops[-1]), np.bool_)
    ended[stops - 1] = True
    terminated[stops - 1] = [bool(arrays[f"terminated_{k}"][()]) for k in range(count)]
    keys: Any = {(str(j),): f"observations_{{}}_{j}" for j in range(parts)} or {
        (): "observations_{}"
    }
    action = joined("actions_{}")
    return Log(
        format="HDF5 (d3rlpy 2)",
        obs={path: joined(pattern) for path, pattern in keys.items()},
        action={(): action},
        reward=joined("rewards_{}") if rewarded else None,
        terminated=terminated,
        ended=ended,
        discrete={(): bool((action == action.round()).all())},  # as d3rlpy itself decides
        place=lambda row: step_of_episode(stops, row),
    )


def step_of_episode(stops: NDArray[Any], row: int) -> str:
    episode = int(np.searchsorted(stops, row, "right"))
    return f"episode {episode}, step {row - (stops[episode - 1] if episode else 0)}"
