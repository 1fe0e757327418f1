"""What a search's scores depend on, as plain values that tell whether two searches are one."""

import hashlib
import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils._pytree import tree_leaves

from fastrl.data.dataset import Dataset
from fastrl.files.atomic import replacing
from fastrl.runs.folder import CHECKPOINT, holds_a_run
from fastrl.search.experiment import Experiment
from fastrl.training.class_names import import_name

_FACTS = "search.json"
_DIGITS = 12  # of a digest


def facts_of(experiment: Experiment, **more: Any) -> dict[str, Any]:
    """Returns the facts that a search's scores depend on, by name.

    The engine and the device may differ between machines.
    """
    given = {k: x for k, x in vars(experiment).items() if k not in ("config", "keywords")}
    left_out = {"engine", "device", *vars(experiment.config)}
    given |= {"init_from": None} | {
        k: x for k, x in experiment.keywords.items() if k not in left_out
    }
    facts = {name: _described(x) for name, x in given.items()}
    if start := given["init_from"]:
        with (Path(start, CHECKPOINT) if Path(start).is_dir() else Path(start)).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        facts["init_from"] = f"the checkpoint {digest[:_DIGITS]}"
    return dict(json.loads(json.dumps(facts | experiment.config._to_plain() | more)))


def require_same(earlier: Mapping[str, Any], facts: Mapping[str, Any]) -> None:
    """Raises if a fact differs from that of the earlier search.

    A fact that the earlier search lacks is an option of a later release.
    """
    for name in (x for x in earlier if earlier[x] != facts.get(x)):
        raise ValueError(
            f"this search began with {name} = {earlier[name]}, and now has {facts.get(name)}. "
            "Their scores can't be mixed: choose another folder, or in a storage another study"
        )


def claim_folder(folder: Path, facts: Mapping[str, Any]) -> None:
    """Claims a folder for this search, unless it is a run's or another search's."""
    if holds_a_run(folder):
        raise FileExistsError(f"{folder} holds a run: choose another folder for the search")
    if not (folder / _FACTS).exists():
        with replacing(folder / _FACTS) as draft:
            draft.write_text(json.dumps(facts, indent=1), encoding="utf-8")
    try:
        earlier = dict(json.loads((folder / _FACTS).read_bytes()))
    except (ValueError, TypeError):
        raise ValueError(f"{folder / _FACTS} is damaged: remove it") from None
    require_same(earlier, facts)


def _described(value: Any) -> Any:
    if isinstance(value, int | float | str | Path | None):
        return str(value) if isinstance(value, Path) else value
    if isinstance(value, Dataset):
        digest = hashlib.sha256()
        tables = value.obs, value.action, value.reward, value.terminated, value.truncated
        for table in tree_leaves(tables):
            digest.update(b"" if table is None else np.ascontiguousarray(table).data)
        return f"the dataset {digest.hexdigest()[:_DIGITS]}"
    if isinstance(value, partial):
        keywords = {name: _described(x) for name, x in value.keywords.items()}
        return [*map(_described, (value.func, *value.args)), keywords]
    if isinstance(value, type):
        return import_name(value)
    return getattr(value, "__name__", type(value).__name__)
