"""Columns of text, as observations or actions, become choices whose names are kept."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from numpy.typing import NDArray

from fastrl.data.columns import CATEGORIES, NUMBERS, columns_of, listed, natural, plain
from fastrl.data.inferred_spaces import MOST_CHOICES
from fastrl.data.log import Keys, Log, Place, keys_of
from fastrl.data.numerals import MISSING
from fastrl.spaces.observations import ObservationLayout

# "12 kg", "$5", "EUR 1.50" and "tensor(3)" are amounts, and "#REF!" or a lone quote is damage.
# None of them may turn into a choice unasked.
_NO_NAME = re.compile(r'^\W*\d|\d[.,]\d|[(\[]\W*\d|^#.*[!?]$|^[^"]*"[^"]*$')
_ADVICE = "categories= or --categories"


def checked_categories(given: Any) -> dict[str, list[str]]:
    def valid(names: Any) -> bool:
        return isinstance(names, list | tuple) and all(isinstance(x, str) for x in names)

    if (
        not isinstance(given, Mapping)
        or not valid(list(given))
        or not all(map(valid, given.values()))
    ):
        raise TypeError(f"categories must give a list of names for each column, got {given!r:.80}")
    for column, names in given.items():
        if not names or len(set(names)) < len(names):
            raise ValueError(f"the categories of {column!r} must be distinct names, got {names}")
    return {column: list(names) for column, names in given.items()}


def encode_categories(log: Log, given: Mapping[str, list[str]]) -> None:
    """Puts the numbers of the choices into the log's arrays, and their names into `categories`."""
    worded = {plain(x): x for x in columns_of(log.columns, "obs", "action") if x in log.texts}
    for column in given:
        if plain(column) not in worded:
            raise ValueError(f"categories: {column!r} is no column of text in obs or action")
    orders = {worded[plain(column)]: names for column, names in given.items()}
    _require_paired(log)
    for (field, path), columns in list(log.columns.items()):
        if field not in ("obs", "action") or not (texts := [x for x in columns if x in log.texts]):
            continue
        later = log.columns.get(("next_obs", path), []) if field == "obs" else []
        later = [x for x in later if x in log.texts]
        for k, column in enumerate(texts):
            log.categories[column] = orders.get(column) or _names(log, [column, *later[k : k + 1]])
        if len(texts) < len(columns):
            if field == "action":
                raise ValueError(
                    f"the action mixes text, in {texts[0]!r}, with numbers: name its parts, as in "
                    f"action={{'choice': {texts[0]!r}, 'amount': ...}}"
                )
            path = _set_numbers_apart(log, path)
        log.places |= {column: Place(field, path, k) for k, column in enumerate(texts)}
        space = log.action_space if field == "action" else log.observation_space
        start = 0 if space is None else _first_choices(log, space, path, texts, orders)
        if field == "action":
            log.action[path] = _encoded(log, texts, texts) + start
            continue
        log.obs[path] = _encoded(log, texts, texts) + start
        if log.next_obs and later:
            log.next_obs[path] = _encoded(log, later, texts) + start


def _require_paired(log: Log) -> None:
    for (field, path), later in log.columns.items():
        if field == "next_obs":
            both = (log.columns.get(("obs", path), []), later)
            first, second = ([x for x in columns if x in log.texts] for columns in both)
            if len(first) != len(second):
                raise ValueError(
                    f"obs has text in {listed(first)}, but next_obs has it in {listed(second)}"
                )


def folded(spelling: str) -> str:
    """The form that one name's spellings share, whatever their case, accents' form and padding."""
    return unicodedata.normalize("NFKC", spelling).casefold().strip(" .\N{SYMBOL FOR NULL}")


def _names(log: Log, columns: Sequence[str]) -> list[str]:
    """The names in those columns, sorted, each in its most frequent or plainest spelling."""
    found: dict[str, dict[str, int]] = {}
    for column in columns:
        text = log.texts[column]
        counts = np.bincount(text.indices + 1, minlength=len(text.spellings) + 1)[1:]
        for spelling, count in zip(text.spellings, counts.tolist(), strict=True):
            if _NO_NAME.search(spelling):
                raise ValueError(
                    f"{column!r} in {log.where(text.first_row(spelling))} holds {spelling[:40]!r}, "
                    f"which is no number; if it is a category, list the names with {_ADVICE}"
                )
            if spelling.casefold() not in MISSING:
                found.setdefault(folded(spelling), {}).setdefault(spelling, count)
    if not 0 < len(found) <= MOST_CHOICES:
        raise ValueError(
            f"{columns[0]!r} holds {len(found):,} different texts; a column of categories holds "
            f"from 1 to {MOST_CHOICES:,}, unless they are listed with {_ADVICE}"
        )
    if varied := [list(spellings) for spellings in found.values() if len(spellings) > 1]:
        log.notes.append(
            f"warning: in {columns[0]!r}, {listed(varied[0])} count as one category; to keep such "
            f"spellings apart, list them with {_ADVICE}"
        )
    usual = (max(each, key=lambda x: (each[x], -len(x), x)) for each in found.values())
    return sorted(usual, key=natural)


def _encoded(log: Log, columns: Sequence[str], named_as: Sequence[str]) -> NDArray[Any]:
    """Returns each cell's position among the names as [rows, columns], or NaN if it is missing."""
    table = []
    for column, owner in zip(columns, named_as, strict=True):
        text, names = log.texts[column], log.categories[owner]
        position: dict[str, float] = dict.fromkeys(MISSING, np.nan)
        position |= {folded(x): k for k, x in enumerate(names)}
        position |= {x: k for k, x in enumerate(names)}
        for spelling in text.spellings:
            if spelling not in position and folded(spelling) not in position:
                raise ValueError(
                    f"{column!r} in {log.where(text.first_row(spelling))} holds {spelling[:40]!r}, "
                    f"which is none of the categories {listed(names)}"
                )
        table.append(
            text.by_row([position.get(x, position.get(folded(x))) for x in text.spellings])
        )
    return np.column_stack(table).astype(np.float32)


def _set_numbers_apart(log: Log, path: Keys) -> Keys:
    """Splits a leaf into one of numbers and one of categories, and returns the latter's path."""
    for field, parts in (("obs", log.obs), ("next_obs", log.next_obs or {})):
        if path in parts:
            parts[*path, NUMBERS], columns = parts.pop(path), log.columns.pop((field, path))
            log.columns[field, (*path, NUMBERS)] = [x for x in columns if x not in log.texts]
            log.columns[field, (*path, CATEGORIES)] = [x for x in columns if x in log.texts]
    return (*path, CATEGORIES)


def _first_choices(
    log: Log, space: Space[Any], path: Keys, columns: list[str], orders: Mapping[str, list[str]]
) -> list[int]:
    """The number of each column's first choice in a given space, which the names must fit."""
    leaves = {keys_of(leaf): leaf for leaf in ObservationLayout(space).leaves}
    sizes = [len(log.categories[column]) for column in columns]
    if path not in leaves or len(leaves[path].choices) != len(columns):
        raise ValueError(
            f"{columns[0]!r} holds text, such as {log.categories[columns[0]][0]!r}, for which the "
            f"space {space} has no Discrete or MultiDiscrete part" + f" at {list(path)}" * any(path)
        )
    for column, size, choices in zip(columns, sizes, leaves[path].choices, strict=True):
        names = listed(log.categories[column])
        if size != choices:
            raise ValueError(
                f"{column!r} has the categories {names}, but its space has {choices} choices: "
                f"list them all, in the space's order, with {_ADVICE}"
            )
        if column not in orders:
            log.notes.append(
                f"warning: the space's choices for {column!r} are taken to be {names}, in this "
                f"order; give the environment's own order with {_ADVICE}"
            )
    return leaves[path].start
