"""Dates and times as the order of a log's steps."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl.data.log import Log
from fastrl.data.numerals import MISSING

_DATES = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d", "%Y %m", "%m %Y"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%b %Y", "%B %Y", "%Y %b %d", ""),
)
_CLOCKS = [
    f"{hour}:%M{seconds}{half}{zone}"
    for zone in ("", "%z")
    for hour, half in (("%H", ""), ("%I", "%p"))
    for seconds in (":%S", "", ":%S.%f")
]
_CLOCK = re.compile(r"T?(\d{1,2}:\d\d.*)")
_ORIGIN = datetime(1900, 1, 1)  # the day that strptime gives to a time without a date
_TICK = timedelta(microseconds=1)
_HALF_A_DAY = timedelta(hours=12) // _TICK


def ticks(times: NDArray[Any], origin: Any) -> NDArray[np.float64]:
    """NumPy's times as counts from a near origin, since a float can't hold 1e18 nanoseconds."""
    counts = times.astype(np.int64) - np.int64(origin.astype(np.int64))
    return np.where(np.isnat(times), np.nan, counts)


def runs_on_one_clock(log: Log) -> bool:
    """Whether no two rows have the same time, so that time alone orders a log without ids."""
    return log.timed and log.step is not None and len(np.unique(log.step)) == len(log.step)


def parse_times(log: Log, date_format: str | None) -> None:
    """Gives the log its steps, where its step column holds text."""
    column = next(iter(log.columns.get(("step", ()), [])), "")
    if column not in log.texts:
        if date_format is not None:
            raise ValueError("date_format= needs a column of text, named with step= or --step")
        return
    text = log.texts[column]
    present = np.array([x.casefold() not in MISSING for x in text.spellings], np.bool_)
    spellings = [x for x, has in zip(text.spellings, present, strict=True) if has]

    def place(spelling: str) -> str:
        return f"{column!r} in {log.where(text.first_row(spelling))} holds {spelling[:40]!r}"

    if date_format is None:
        instants = _in_any_format(spellings, place)
    else:
        instants = _instants(spellings, lambda x: datetime.strptime(x, date_format))
        if len(instants) < len(spellings):
            raise ValueError(f"{place(spellings[len(instants)])}, which isn't {date_format!r}")
    values = np.full(len(present), np.nan)
    values[present] = instants - instants[:1]
    log.step, log.timed = text.by_row(values)[:, None], True
    if (abs(instants - _HALF_A_DAY) <= _HALF_A_DAY).all():
        _require_one_day(log, column)


def _instant(time: datetime) -> int:
    return (time - (_ORIGIN.replace(tzinfo=UTC) if time.tzinfo else _ORIGIN)) // _TICK


def _instants(spellings: Iterable[str], parse: Callable[[str], datetime]) -> NDArray[np.int64]:
    """The microseconds of the spellings before the first that `parse` refuses."""
    found = []
    with suppress(ValueError):
        for spelling in spellings:
            found.append(_instant(parse(spelling)))
    return np.array(found, np.int64)


def _in_any_format(spellings: list[str], place: Callable[[str], str]) -> NDArray[np.int64]:
    """Parses dates and times whose format wasn't given.

    One format must fit the whole column, and all that do must give the same order.
    """
    if len(iso := _instants(spellings, datetime.fromisoformat)) == len(spellings):
        return iso
    # Dates and times of day repeat, so each is parsed once and their sum is the instant.
    parts = [[*_CLOCK.split(x, 1), "0:00"] for x in spellings]
    dates = [" ".join(re.findall(r"[^\W_]+", part[0])) for part in parts]
    clocks = _instants((part[1] for part in parts), cache(_time_of_day))
    readings = {x: _instants(dates, cache(lambda d, x=x: datetime.strptime(d, x))) for x in _DATES}
    if (read := min(len(clocks), max(map(len, readings.values())))) < len(spellings):
        raise ValueError(
            f"{place(spellings[max(read, len(iso))])}, which is no number, and no date or time in "
            "the column's format; give that with date_format= or --date-format"
        )
    first, *others = (days + clocks for days in readings.values() if len(days) == len(spellings))
    for other in others:
        if (differs := np.argsort(first, stable=True) != np.argsort(other, stable=True)).any():
            raise ValueError(
                f"{place(spellings[np.argsort(first, stable=True)[differs.argmax()]])}, which "
                "leaves open whether the day, month or year comes first, and the rows' order "
                "depends on it: give date_format= or --date-format, such as '%d/%m/%Y'"
            )
    instants: NDArray[np.int64] = first
    return instants


def _time_of_day(spelling: str) -> datetime:
    compact = spelling.replace(" ", "").replace(",", ".").replace("UTC", "Z")
    compact = re.sub(r"(\.\d{6})\d+", r"\1", compact)  # strptime reads no nanoseconds
    for format in _CLOCKS:
        with suppress(ValueError):
            return datetime.strptime(compact, format)
    raise ValueError(spelling)


def _require_one_day(log: Log, column: str) -> None:
    """Raises if times of day pass midnight, since sorting would put the later ones first."""
    if log.step is None or (log.episode is None and not runs_on_one_clock(log)):
        return
    ids = np.zeros(len(log.step)) if log.episode is None else log.episode.ravel()
    order = np.argsort(ids, stable=True)
    change = np.diff(log.step.ravel()[order]) * (ids[order][1:] == ids[order][:-1])
    leaps = abs(change) > _HALF_A_DAY
    for direction in (1, -1):
        ordered = not (direction * change[~leaps] < 0).any() and change[~leaps].any()
        if ordered and (back := leaps & (direction * change < 0)).any():
            raise ValueError(
                f"{column!r} seems to pass midnight in {log.where(order[back.argmax() + 1])}: add "
                "the dates, or leave out step= to keep the rows in the file's order"
            )
