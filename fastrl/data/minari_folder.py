"""Minari datasets, through the minari library.

Its own loader makes the environment that a file names wherever a space is missing. So the storage
classes are used directly, with spaces that come from the metadata or from the caller.
"""

import json
import math
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space

from fastrl._extras import needed
from fastrl.data.array_files import hdf5_arrays, step_of_episode
from fastrl.data.assembly import Rows
from fastrl.data.log import Log, leaves_of, require_loadable
from fastrl.spaces.leaves import Leaf
from fastrl.spaces.observations import ObservationLayout

METADATA = "metadata.json"
_ID = r"([-\w]+/)*[-\w]+-v\d+"


def _minari(module: str) -> Any:
    return needed(f"minari.{module}", "a Minari dataset")


def find_minari(source: str) -> Path | None:
    """The data folder of a dataset's id, its folder, or a file in that."""
    path = Path(source)
    if not path.exists() and re.fullmatch(_ID, source):
        path = _minari("storage").get_dataset_path(source)
        if not path.exists():
            raise FileNotFoundError(
                f"there is no file {source}, and no Minari dataset of that id here; "
                f"`minari download {source}` fetches one"
            )
    inside = path.parent if path.name in (METADATA, "main_data.hdf5") else path
    return next((x for x in (path / "data", inside) if (x / METADATA).is_file()), None)


def _space(metadata: Any, name: str, given: Space[Any] | None) -> Space[Any]:
    if name not in metadata:
        if given is None:
            raise ValueError(
                f"its metadata has no {name}, and fastrl makes no environment on a file's word: "
                f"give env= or {name}="
            )
        return given
    for shape in re.findall(r'"shape":\s*(\[[^]]*])', metadata[name]):
        require_loadable(32 * math.prod(json.loads(shape)))
    space: Space[Any] = _minari("serialization").deserialize_space(metadata[name])
    return space


def read_minari(
    folder: Path, observation_space: Space[Any] | None, action_space: Space[Any] | None
) -> Log:
    metadata = json.loads((folder / METADATA).read_text(encoding="utf-8"))
    layout = ObservationLayout(_space(metadata, "observation_space", observation_space))
    action_space = _space(metadata, "action_space", action_space)
    action = Leaf(action_space, "action")
    format, count, size = (metadata[x] for x in ("data_format", "total_episodes", "total_steps"))
    row_bytes = 6 + sum(leaf.size * leaf.dtype.itemsize for leaf in (*layout.leaves, action))
    require_loadable((size + count) * row_bytes)
    if format == "hdf5":
        with needed("h5py", "HDF5").File(folder / "main_data.hdf5", "r") as file:
            require_loadable(sum(x.size * x.dtype.itemsize for x in hdf5_arrays(file).values()))
    elif format not in ("arrow", "parquet"):
        raise ValueError(f"its data_format {format!r} is unknown")
    _minari(f"dataset._storages.{'hdf5' if format == 'hdf5' else 'arrow'}_storage")
    storage = _minari("dataset._storages").get_minari_storage(format)(
        folder, layout.space, action_space, bool(metadata.get("jpeg_encoding", True))
    )

    leaves = {tuple(map(str, leaf.path)): leaf for leaf in layout.leaves}
    obs, finals = (
        {path: np.empty((rows, *leaf.shape), leaf.dtype) for path, leaf in leaves.items()}
        for rows in (size, count)
    )
    tables = {
        "actions": np.empty((size, *action.shape), action.dtype),
        "rewards": np.empty(size, np.float32),
        "terminations": np.empty(size, np.bool_),
        "truncations": np.empty(size, np.bool_),
    }
    stops = np.zeros(count, np.int64)
    # Arrow may split a long episode into batches, which minari would take for episodes.
    groups = [range(count)] if format == "hdf5" else ([k] for k in range(count))
    for k, episode in enumerate(x for group in groups for x in storage.get_episodes(group)):
        first, length = stops[k - 1] if k else 0, len(episode["rewards"])
        stops[k] = first + length
        if length == 0 or stops[k] > size:
            raise ValueError(f"episode {k} has {length} steps, which its metadata doesn't bear out")
        for name, table in tables.items():
            table[first : stops[k]] = _fitting(
                episode[name], length, table, f"{name} of episode {k}"
            )
        parts = dict(leaves_of(episode["observations"]))
        for path, table in obs.items():
            seen = _fitting(parts[path], length + 1, table, f"observations of episode {k}")
            table[first : stops[k]], finals[path][k] = seen[:-1], seen[-1]
    if not count or stops[-1] != size:
        raise ValueError(f"its metadata declares {size} steps, which its episodes don't hold")
    ended = np.zeros(size, np.bool_)
    ended[stops - 1] = True
    return Log(
        format=f"Minari ({format})",
        obs=obs,
        finals=(stops - 1, finals),
        action=tables["actions"],
        reward=tables["rewards"],
        terminated=tables["terminations"],
        truncated=tables["truncations"],
        ended=ended,
        ended_decides=True,
        observation_space=layout.space,
        action_space=action_space,
        place=lambda row: step_of_episode(stops, row),
    )


def _fitting(values: Any, rows: int, table: Any, what: str) -> Any:
    array = np.asarray(values)
    if len(array) != rows or array.size != rows * table[0].size:
        wanted = [rows, *table.shape[1:]]
        raise ValueError(f"the {what} have shape {list(array.shape)}, where {wanted} is due")
    if table.dtype.kind != "f" and not (
        np.isfinite(array).all() and (array.astype(table.dtype) == array).all()
    ):
        raise ValueError(f"the {what} hold a number that is no {table.dtype} value")
    return array.reshape(rows, *table.shape[1:])


def write_minari(rows: Rows, path: Path) -> None:
    """Minari has no gaps within an episode, so each unbroken run of rows becomes one."""
    if not re.fullmatch(_ID, path.name):
        raise ValueError(f"a Minari folder's name ends in a version, such as {path.name}-v0")
    if path.exists():
        raise FileExistsError(f"{path} already exists")
    _minari("dataset._storages.hdf5_storage")
    buffer = _minari("data_collector").EpisodeBuffer

    def episode(k: int) -> Any:
        span = slice(rows.breaks[k - 1] + 1 if k else 0, rows.breaks[k] + 1)
        seen = zip(rows.obs, rows.finals, strict=True)
        truncated = rows.truncated[span].copy()
        truncated[-1] |= not rows.terminated[span][-1]
        return buffer(
            observations=rows.layout.join([np.concatenate([x[span], y[k, None]]) for x, y in seen]),
            actions=rows.action[span],
            rewards=rows.reward[span],
            terminations=rows.terminated[span],
            truncations=truncated,
        )

    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        (draft := Path(scratch).resolve() / path.name).mkdir()
        storage = _minari("dataset.minari_storage").MinariStorage.new(
            draft / "data", rows.layout.space, rows.action_space, jpeg_encoding=False
        )
        storage.update_episodes(map(episode, range(len(rows.breaks))))
        version = needed("minari", "a Minari dataset").__version__
        storage.update_metadata({"dataset_id": path.name, "minari_version": version})
        draft.rename(path)
