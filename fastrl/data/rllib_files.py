"""The output of RLlib's `JsonWriter`: a SampleBatch or a MultiAgentBatch on each line."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from fastrl.data.arrow_tables import Table, batch_rows, from_numpy, read_table
from fastrl.data.columns import Plan, Planner, columns_of, listed, natural
from fastrl.data.json_lines import RLLIB_FLAGS, records
from fastrl.data.log import Log
from fastrl.data.packed_arrays import unpacked
from fastrl.data.python_cells import named_leaves, regular

_TYPES = ("SampleBatch", "MultiAgentBatch")
_AGENT = "agent_index"
_TELLING = {"rewards", "new_obs", "dones", "eps_id", "t", *RLLIB_FLAGS.values()}


def rllib_files(path: Path) -> list[Path]:
    """Returns a folder's output files, or the file itself if it is RLlib's; otherwise none."""
    if path.is_dir():
        return sorted(path.glob("output-*.json"), key=lambda x: natural(x.name))
    with closing(records(path)) as lines:
        first: dict[str, Any] = next(lines, (0, {}))[1]
    batched = first.get("type") in _TYPES or isinstance(first.get("eps_id"), list)
    return [path] if batched else []


def read_rllib(files: Sequence[Path], planner: Planner, action_space: Space[Any] | None) -> Log:
    lines = _Lines(files)
    planner.also_usual({**RLLIB_FLAGS, "step": "t"})
    log = read_table(Table("RLlib JSON", lines.names, (), lines.batches, 0, lines.where), planner)
    if files[1:]:
        log.notes.append(f"{len(files):,} files were read")
    if not all(log.discrete.values()):
        log.notes.append(_note_on_scale(log, action_space))
    return log


def _note_on_scale(log: Log, space: Space[Any] | None) -> str:
    """Returns a note, or a warning, on the scale of RLlib's continuous actions.

    The file doesn't say whether `normalize_actions` was on, so nothing is rescaled.
    """
    note = "RLlib may log continuous actions normalised to ±1, and they are read as logged"
    if isinstance(space, spaces.Box) and ((space.low != -1).any() or (space.high != 1).any()):
        low, high = zip(*((x.min(), x.max()) for x in log.action.values()), strict=True)
        if min(low) >= -1 and max(high) <= 1 and max(-space.low.min(), space.high.max()) > 1:
            return f"warning: {note}; all lie within ±1, though their space is wider"
    return note


class _Lines:
    """The batches in some files, which are gathered into larger ones of Arrow columns."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files, self._policy = files, dict[str, None]()
        self._starts: list[int] = []  # the first row of each line
        self._places: list[str] = []
        self._ids: dict[Any, int] = {}
        with closing(self._each()) as each:
            _, first = next(each, ("", {}))
        if not first:
            raise ValueError("there are no rows")
        self._roots: dict[str, str] = {}  # for each column, the key that holds it
        for key, value in first.items():
            try:
                self._roots |= dict.fromkeys(_arrays(key, value), key)
            except ValueError:  # a fault only if the column is used
                self._roots[key] = key
        self._keys, self.names = set(first), list(self._roots)

    def where(self, row: int) -> str:
        line = int(np.searchsorted(self._starts, row, "right")) - 1
        return f"row {row - self._starts[line]} of {self._places[line]}"

    def _each(self) -> Any:
        """Yields the place and the columns of each line that has any."""
        for file in self._files:
            label = f" of {file.name}" if self._files[1:] else ""
            for number, record in records(file, label):
                place = f"line {number}{label}"
                if (kind := record.pop("type", None)) not in _TYPES:
                    raise ValueError(f"the JSON in {place} is no SampleBatch or MultiAgentBatch")
                if kind == "MultiAgentBatch":
                    self._policy |= dict.fromkeys(record["policy_batches"])
                    if len(self._policy) > 1:
                        raise ValueError(
                            f"by {place} it has batches of the policies {listed([*self._policy])}, "
                            "and a dataset holds those of one"
                        )
                    record = next(iter(record["policy_batches"].values()), {})
                if any(value != [] for value in record.values()):
                    yield place, record

    def batches(self, plan: Plan) -> Iterator[dict[str, Any]]:
        used, ids, count = columns_of(plan), columns_of(plan, "episode"), 0
        # Agents that share a policy also share their episode's id.
        wanted = list(dict.fromkeys([*used, *[_AGENT] * (bool(ids) and _AGENT in self._roots)]))
        gathered: list[dict[str, NDArray[Any]]] = []
        shapes: dict[str, tuple[int, ...]] = {}
        for place, record in self._each():
            arrays = self._columns(record, wanted, place)
            if not (rows := len(arrays[used[0]])):
                continue
            for name, array in arrays.items():
                if array.shape != (due := (rows, *shapes.setdefault(name, array.shape[1:]))):
                    raise ValueError(
                        f"{name!r} in {place} has shape {list(array.shape)}, where {list(due)} "
                        "is due"
                    )
            for name in ids:
                arrays[name] = self._numbered(arrays[name], arrays.get(_AGENT))
            self._starts.append(count)
            self._places.append(place)
            gathered.append(arrays)
            count += rows
            size = batch_rows(sum(x.nbytes for x in arrays.values()) // rows)
            if count - self._starts[-len(gathered)] >= size:
                yield from _joined(gathered, used, size)
                gathered = []
        if gathered:
            yield from _joined(gathered, used, size)

    def _columns(self, record: dict[str, Any], wanted: list[str], place: str) -> dict[str, Any]:
        if late := sorted(_TELLING & record.keys() - self._keys):
            raise ValueError(f"{place} has {listed(late)}, which the first line lacks")
        arrays: dict[str, Any] = {}
        for key in dict.fromkeys(self._roots[name] for name in wanted):
            try:
                arrays |= _arrays(key, record[key]) if key in record else {}
            except ValueError as error:
                raise ValueError(f"{key!r} in {place} {error}") from None
        if lacking := [name for name in wanted if name not in arrays]:
            raise ValueError(f"{place} lacks {listed(lacking)}, which the first line has")
        return {name: arrays[name] for name in wanted}

    def _numbered(self, ids: NDArray[Any], agents: NDArray[Any] | None) -> NDArray[np.int64]:
        """Numbers the episodes in the order in which they begin, since RLlib's ids are random."""
        pairs = zip(
            ids.ravel().tolist(), (ids if agents is None else agents).ravel().tolist(), strict=True
        )
        return np.array([self._ids.setdefault(pair, len(self._ids)) for pair in pairs], np.int64)


def _arrays(key: str, value: Any) -> dict[str, NDArray[Any]]:
    """The arrays in one of a batch's columns. An error's message goes on from the key."""
    arrays: dict[str, Any] = {}
    if key != "infos" and isinstance(value, list) and value and isinstance(value[0], dict):
        rows = [dict(named_leaves("", row)) for row in value]
        value = {name: [row.get(name) for row in rows] for name in rows[0]}
    for name, part in named_leaves(key, value):
        if isinstance(part, str):
            arrays |= unpacked(name, part)
        elif key == "eps_id" and isinstance(part, list) and {*map(type, part)} <= {int, str}:
            arrays[name] = np.array(part, object)  # which may be text, or too large for a float
        else:
            arrays[name] = regular(part)
    if not all(array is not None and array.ndim for array in arrays.values()):
        raise ValueError("is no regular list of numbers")
    return arrays


def _joined(lines: list[dict[str, Any]], names: Collection[str], size: int) -> Iterator[Any]:
    whole = {
        x: np.concatenate([line[x] for line in lines]) if lines[1:] else lines[0][x] for x in names
    }
    for first in range(0, len(next(iter(whole.values()))), size):
        yield {name: from_numpy(array[first : first + size]) for name, array in whole.items()}
