"""JSON with an object on each line, and the table in which each line is a transition."""

import json
from collections.abc import Generator, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from fastrl.data.arrow_tables import Table, batch_rows, read_table
from fastrl.data.columns import IN_PARTS, MASKS, Plan, Planner, columns_of
from fastrl.data.formats import OTHER_JSON
from fastrl.data.log import Log, require_loadable
from fastrl.data.packed_arrays import PACKED
from fastrl.data.python_cells import column_of, ids_of, named_leaves

RLLIB_FLAGS = {"terminated": "terminateds", "truncated": "truncateds"}
_LONG_LINE = 1 << 24


def records(path: Path, label: str = "") -> Generator[tuple[int, dict[str, Any]], None, None]:
    """Yields the number and the object of each line that isn't empty. `label` follows a number."""
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    with path.open(encoding=encoding) as file:
        try:
            for number, line in enumerate(file, 1):
                if line.strip():
                    yield number, _record(line, f"line {number}{label}")
        except UnicodeError as error:
            raise ValueError(f"its JSON{label} must be saved as UTF-8: {error}") from None


def _record(line: str, where: str) -> dict[str, Any]:
    if len(line) > _LONG_LINE:
        require_loadable(8 * len(line))  # as Python's objects
    if line.lstrip().startswith("["):
        raise ValueError(f"{OTHER_JSON}: {where} begins a list")
    try:
        record = json.loads(line.removeprefix("\ufeff"))  # files that were joined keep their marks
    except json.JSONDecodeError as error:
        cut = "" if line.endswith("\n") else "; if the file was cut short, remove that line"
        raise ValueError(
            f"{where} is no whole JSON object: {error.msg} (character {error.pos + 1}){cut}"
        ) from None
    except RecursionError:
        raise ValueError(f"the JSON in {where} is nested too deeply") from None
    if not isinstance(record, dict):
        raise ValueError(f"{OTHER_JSON}: {where} holds no object")
    return record


def read_json_lines(path: Path, planner: Planner) -> Log:
    """Reads JSON lines as a log, in two passes, since a key may first appear on any line."""
    texts: dict[str, bool] = {}
    lines = []
    for number, record in records(path):
        lines.append(number)
        for name, value in named_leaves("", record):
            texts[name] = texts.get(name) or isinstance(value, str)
    if len(lines) == 1 and all(isinstance(x, list | dict) for x in record.values()):
        raise ValueError(f"{OTHER_JSON}: its only line holds whole columns")
    numbers = np.array(lines)
    del lines
    # A null in place of an object is no column of its own.
    parents = {name[:k] for name in texts for k, mark in enumerate(name) if mark == "/"}
    names = [name for name in texts if name not in parents]
    planner.also_usual(RLLIB_FLAGS)
    try:
        planner.plan(names)
    except ValueError as error:
        raise ValueError(f"as JSON with a transition on each line: {error}") from None

    def where(row: int) -> str:
        return f"line {numbers[row]}"

    def batches(plan: Plan) -> Iterator[dict[str, Any]]:
        each = (dict(named_leaves("", record)) for _, record in records(path))
        size, ids = batch_rows(8 * path.stat().st_size // len(numbers)), columns_of(plan, "episode")
        for first in range(0, len(numbers), size):
            rows, batch = list(islice(each, size)), {}
            _require_transition(plan, rows[0], where(first))
            for name in columns_of(plan):
                cells = [row.get(name) for row in rows]
                place = lambda k, first=first: where(first + k)  # noqa: E731
                batch[name] = ids_of(cells) if name in ids else column_of(name, cells, place)
            yield batch

    worded = {name for name in names if texts[name]}
    log = read_table(Table("JSON lines", names, worded, batches, len(numbers), where), planner)
    log.row_numbers = numbers.__getitem__
    return log


def _require_transition(plan: Plan, row: dict[str, Any], where: str) -> None:
    for (field, _), (name, *_) in plan.items():
        if isinstance(cell := row.get(name), str) and cell.startswith(PACKED):
            raise ValueError(f"{OTHER_JSON}: {name!r} in {where} is packed, but in no SampleBatch")
        if field not in IN_PARTS + MASKS and isinstance(cell, list) and cell[1:]:
            raise ValueError(f"{OTHER_JSON}: {name!r} in {where} holds {len(cell)} values")
