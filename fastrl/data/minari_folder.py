"""Minari datasets, through the minari library.

Its own loader makes the environment that a file names wherever a space is missing. So it only
finds and writes datasets here, and parses the spaces, which the caller gives where they lack.
"""

import json
import math
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from fastrl._extras import needed
from fastrl.data.array_files import step_of_episode
from fastrl.data.assembly import Rows
from fastrl.data.columns import Planner
from fastrl.data.inferred_spaces import require_few_levels
from fastrl.data.log import Log, Parts, require_loadable, stored_places
from fastrl.data.minari_episodes import Episodes, Field, has_info
from fastrl.spaces.actions import action_layout, action_leaves
from fastrl.spaces.leaves import FLAG, SCALAR, Leaf
from fastrl.spaces.masks import KEY
from fastrl.spaces.observations import ObservationLayout

METADATA = "metadata.json"
_CATEGORIES, _PLACES = "fastrl_categories", "fastrl_places"  # keys of the metadata
_SMALLEST_IMAGE = 32  # by minari's own rule
_OUTCOMES = {"rewards": SCALAR, "terminations": FLAG, "truncations": FLAG}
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
    braces = [1 if x == "{" else -1 for x in re.findall("[{}]", metadata[name])]
    require_few_levels(int(np.cumsum(braces).max()) // 2)  # a Dict and its subspaces take one each
    for shape in re.findall(r'"shape":\s*(\[[^]]*])', metadata[name]):
        require_loadable(32 * math.prod(json.loads(shape)))
    space: Space[Any] = _minari("serialization").deserialize_space(metadata[name])
    return space


def _narrowed(stored: Space[Any], given: Space[Any] | None) -> Space[Any]:
    """The stored space, without the keys that the caller's leaves out."""
    if isinstance(stored, spaces.Dict) and isinstance(given, spaces.Dict):
        keys = [key for key in stored if key in given.spaces]
        return spaces.Dict({x: _narrowed(stored[x], given[x]) for x in keys}) if keys else stored
    if isinstance(stored, spaces.Tuple) and isinstance(given, spaces.Tuple):
        return spaces.Tuple(map(_narrowed, stored.spaces, given.spaces))
    return stored


def read_minari(
    folder: Path,
    planner: Planner,
    observation_space: Space[Any] | None,
    action_space: Space[Any] | None,
) -> Log:
    metadata = json.loads((folder / METADATA).read_bytes())
    stored = _space(metadata, "observation_space", observation_space)
    try:
        layout = ObservationLayout(_narrowed(stored, observation_space))
    except ValueError as error:
        hint = "; give an observation_space= that leaves it out" * isinstance(stored, spaces.Dict)
        raise ValueError(f"{error}{hint}") from None
    action_space = _space(metadata, "action_space", action_space)
    actions, chosen = action_layout(action_space), action_leaves(action_space)
    format, count, size = (metadata[x] for x in ("data_format", "total_episodes", "total_steps"))
    row_bytes = 6 + sum(leaf.size * leaf.dtype.itemsize for leaf in (*layout.leaves, *chosen))
    require_loadable((size + count) * row_bytes)

    def room(rows: int, leaf: Leaf) -> NDArray[Any]:
        return np.empty((rows, *leaf.shape), leaf.dtype)

    # What comes with an observation has one row more in each episode than what comes with a step.
    of_obs = {Field(("observations", *x.path), x.shape): x for x in layout.leaves}
    if actions.masks and planner.seeks_masks and has_info(folder, format, KEY):
        flags = Leaf(spaces.Box(0, 1, (actions.masks.size,), np.bool_), KEY)
        of_obs[Field(("infos", KEY), flags.shape)], planner.found_masks = flags, True
    of_step = {Field(("actions", *x.path), x.shape): x for x in chosen}
    of_step |= {Field((name,)): leaf for name, leaf in _OUTCOMES.items()}
    if not planner.seeks_reward:
        del of_step[Field(("rewards",))]
    tables = {field: room(size, leaf) for field, leaf in (of_step | of_obs).items()}
    finals = {field: room(count, leaf) for field, leaf in of_obs.items()}
    episodes = Episodes(folder, format, list(tables))
    stops = np.zeros(count, np.int64)
    for k, episode in enumerate(episodes.first(count)):
        first, length = stops[k - 1] if k else 0, len(episode[Field(("terminations",))])
        stops[k] = first + length
        if length == 0 or stops[k] > size:
            raise ValueError(f"episode {k} has {length} steps, which its metadata doesn't bear out")
        for field, table in tables.items():
            rows, what = length + (field in finals), f"{field.path[0]} of episode {k}"
            values = _fitting(episode[field], rows, table, what)
            table[first : stops[k]] = values[:length]
            if field in finals:
                finals[field][k] = values[-1]
    if not count or stops[-1] != size:
        raise ValueError(f"its metadata declares {size} steps, which its episodes don't hold")
    ended = np.zeros(size, np.bool_)
    ended[stops - 1] = True

    def under(root: str, fields: dict[Field, NDArray[Any]]) -> Parts:
        return {tuple(map(str, x.path[1:])): y for x, y in fields.items() if x.path[0] == root}

    reward, terminated, truncated = (tables.get(Field((name,))) for name in _OUTCOMES)
    return Log(
        format=f"Minari ({format})",
        obs=under("observations", tables),
        finals=(stops - 1, under("observations", finals)),
        action=under("actions", tables),
        action_mask=under("infos", tables).get((KEY,)),
        next_action_mask=under("infos", finals).get((KEY,)),
        reward=reward,
        terminated=terminated,
        truncated=truncated,
        ended=ended,
        ended_decides=True,
        observation_space=layout.space,
        action_space=action_space,
        categories=metadata.get(_CATEGORIES, {}),
        places=stored_places(metadata.get(_PLACES, {})),
        notes=_notes(episodes, count),
        place=lambda row: step_of_episode(stops, row),
    )


def _notes(episodes: Episodes, count: int) -> list[str]:
    notes = []
    for field in sorted(episodes.compressed, key=str):
        # minari 0.5.3 compressed any array of bytes, such as a small grid of object ids.
        image = len(field.shape) > 1 and min(field.shape[:2]) >= _SMALLEST_IMAGE
        notes.append(
            "warning: " * (not image)
            + f"minari stored {'/'.join(map(str, field.path))} as JPEG, which alters values"
        )
    if episodes.stored > count:
        notes.append(
            f"warning: it holds {episodes.stored:,} episodes, but only the {count:,} that its "
            "metadata declares were read"
        )
    return notes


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


def require_minari_writable(rows: Rows, path: Path) -> None:
    if not rows.rewarded:
        raise ValueError(
            f"can't write {path}: a Minari folder needs rewards, and this dataset has none; give a "
            "name that ends in .safetensors, .h5 or .npz"
        )
    if not re.fullmatch(_ID, path.name):
        raise ValueError(f"a Minari folder's name ends in a version, such as {path.name}-v0")
    if path.exists():
        raise FileExistsError(f"{path} already exists")


def write_minari(rows: Rows, path: Path) -> None:
    """Writes the rows as a Minari folder.

    Minari has no gaps within an episode, so each unbroken run of rows becomes one.
    """
    _minari("dataset._storages.hdf5_storage")
    buffer = _minari("data_collector").EpisodeBuffer

    def episode(k: int) -> Any:
        span = slice(rows.breaks[k - 1] + 1 if k else 0, rows.breaks[k] + 1)
        seen, masks = zip(rows.obs, rows.finals, strict=True), rows.masks
        truncated = rows.truncated[span].copy()
        truncated[-1] |= not rows.terminated[span][-1]
        return buffer(
            observations=rows.layout.join([np.concatenate([x[span], y[k, None]]) for x, y in seen]),
            actions=rows.actions.join(rows.action[span]),
            infos=masks and {KEY: np.concatenate([masks.rows[span], masks.finals[k, None]])},
            rewards=rows.reward[span],
            terminations=rows.terminated[span],
            truncations=truncated,
        )

    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        (draft := Path(scratch).resolve() / path.name).mkdir()
        storage = _minari("dataset.minari_storage").MinariStorage.new(
            draft / "data", rows.layout.space, rows.actions.space, jpeg_encoding=False
        )
        storage.update_episodes(map(episode, range(len(rows.breaks))))
        version = needed("minari", "a Minari dataset").__version__
        named = {_CATEGORIES: rows.categories, _PLACES: rows.places} if rows.categories else {}
        storage.update_metadata({"dataset_id": path.name, "minari_version": version, **named})
        draft.rename(path)
