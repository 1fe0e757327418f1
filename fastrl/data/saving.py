"""Writing datasets, and reading fastrl's own format back."""

import json
import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from fastrl._extras import needed
from fastrl.data.array_files import SPACES
from fastrl.data.assembly import Rows
from fastrl.data.columns import Planner
from fastrl.data.log import Log, action_parts, keys_of, require_loadable, stored_places
from fastrl.data.minari_folder import require_minari_writable, write_minari
from fastrl.files.atomic import replacing
from fastrl.files.state_file import PathLike, read_state, reading, write_state
from fastrl.spaces.actions import stored_actions
from fastrl.spaces.observations import ObservationLayout
from fastrl.spaces.stored import space_from_state, space_to_state

_TABLES = ("action", "reward", "terminated", "truncated", "breaks", "ends", "returns", "lengths")


def save(rows: Rows, path: PathLike) -> None:
    suffix = _checked_suffix(rows, path := Path(path))
    if suffix == ".safetensors":
        write_state(path, "dataset", _state(rows))
    elif suffix == ".npz":
        with replacing(path) as draft, draft.open("wb") as file:
            np.savez(file, **_flat(rows))
    elif suffix:
        with replacing(path) as draft, needed("h5py", "HDF5").File(draft, "w") as file:
            file.update(_flat(rows))
    else:
        write_minari(rows, path)


def save_all(parts: Mapping[Path, Rows]) -> None:
    """Writes every file or none: each is drafted first, and a failure puts the old ones back."""
    for path, rows in parts.items():
        _checked_suffix(rows, path)
    with ExitStack() as scratch, ExitStack() as undo:
        drafts = {}
        for path, rows in parts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            folder = scratch.enter_context(TemporaryDirectory(dir=path.parent, prefix="."))
            drafts[path] = Path(folder, path.name)
            save(rows, drafts[path])
        for path, draft in drafts.items():
            if os.path.lexists(path):
                undo.callback(path.replace(draft.with_name("earlier")).replace, path)
            undo.callback(draft.replace(path).replace, draft)
        undo.pop_all()


def _checked_suffix(rows: Rows, path: Path) -> str:
    if not (suffix := path.suffix.lower()):
        require_minari_writable(rows, path)
    elif suffix not in (".safetensors", ".npz", ".h5", ".hdf5"):
        raise ValueError(
            f"can't write {path}: give a name that ends in .safetensors, .h5 or .npz, or one with "
            "no suffix for a Minari folder"
        )
    elif path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; give the name of a file")
    return suffix


def _spaces(rows: Rows) -> dict[str, Any]:
    return {
        "observation_space": space_to_state(rows.layout.space),
        "action_space": space_to_state(rows.actions.space),
        "inferred": rows.inferred,
        "categories": rows.categories,
        "places": {x: [y.field, list(y.keys), y.element] for x, y in rows.places.items()},
        "rewarded": rows.rewarded,
    }


def _tables(rewarded: bool) -> list[str]:
    """Returns the names of the tables that a file holds.

    Zeros are not stored for missing rewards, since an earlier release would learn from them.
    """
    return [name for name in _TABLES if rewarded or name not in ("reward", "returns")]


def _state(rows: Rows) -> dict[str, Any]:
    return {
        **_spaces(rows),
        **{name: torch.from_numpy(getattr(rows, name)) for name in _tables(rows.rewarded)},
        **{name: list(map(torch.from_numpy, getattr(rows, name))) for name in ("obs", "finals")},
        "masks": list(map(torch.from_numpy, rows.masks or ())),
        "logged": rows.logged,
    }


def read_own(path: Path, planner: Planner) -> Log:
    """Reads a dataset in fastrl's own format.

    The log keeps the episodes' returns and lengths from before any row was dropped.
    """
    require_loadable(path.stat().st_size)
    state = read_state(path, "dataset")
    with reading(path):
        layout = ObservationLayout(space_from_state(state["observation_space"]))
        keys = list(map(keys_of, layout.leaves))
        obs, finals = (
            {key: x.numpy() for key, x in zip(keys, state[name], strict=True)}
            for name in ("obs", "finals")
        )
        planner.seeks_reward &= state.get("rewarded", True)
        tables = {name: state[name].numpy() for name in _tables(planner.seeks_reward)}
        breaks, ended = tables.pop("breaks"), np.zeros(len(tables["action"]), np.bool_)
        ended[ends := tables.pop("ends")] = True
        ordered = (np.diff(breaks, prepend=-1) > 0).all() and breaks[-1] == len(ended) - 1
        ordered = ordered and np.isin(ends, breaks).all()
        if not ordered or any(len(table) != len(breaks) for table in finals.values()):
            raise ValueError("its final observations don't fit its rows")
        kept: dict[str, Any] = {
            name: tables.pop(name) for name in ("returns", "lengths") if name in tables
        }
        kept.setdefault("returns", np.zeros(len(kept["lengths"])))
        actions = stored_actions(space_from_state(state["action_space"]))
        masks = [x.numpy() for x in state.get("masks", ())] or [None, None]
        return Log(
            format="fastrl",
            obs=obs,
            finals=(breaks, finals),
            ended=ended & (tables["terminated"] | tables["truncated"]),
            ended_decides=True,
            observation_space=layout.space,
            action_space=actions.space,
            action=action_parts(actions, tables.pop("action")),
            action_mask=masks[0],
            next_action_mask=masks[1],
            categories=state.get("categories", {}),
            places=stored_places(state.get("places", {})),
            kept={**kept, "inferred": bool(state["inferred"]), "logged": state.get("logged")},
            **tables,
        )


def _flat(rows: Rows) -> dict[str, Any]:
    tables = {
        **{
            "/".join(("actions", *k)): x for k, x in action_parts(rows.actions, rows.action).items()
        },
        **({"rewards": rows.reward} if rows.rewarded else {}),
        "terminals": rows.terminated,
        "timeouts": rows.truncated,
    }
    next_obs = rows.next_obs(every := np.arange(len(rows.reward)))
    if masks := rows.masks:
        tables |= {"action_masks": masks.rows, "next_action_masks": rows.successors(*masks, every)}
    for leaf, now, then in zip(rows.layout.leaves, rows.obs, next_obs, strict=True):
        inner = "".join(f"/{key}" for key in leaf.path)
        tables |= {f"observations{inner}": now, f"next_observations{inner}": then}
    text = json.dumps(_spaces(rows), default=torch.Tensor.tolist)
    return {**tables, SPACES: np.frombuffer(text.encode(), np.uint8)}
