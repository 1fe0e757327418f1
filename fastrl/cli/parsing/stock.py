"""The stock algorithms and the constants that help shows, read from stock.json.

Their definitions are in files that import torch. tests/cli/test_stock.py writes the copy.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from fastrl.config.options import FLAG, KEYWORDS, NAMES, SIZES, Kind, count, real
from fastrl.config.schedules import SCHEDULE, SCHEDULES

FILE = Path(__file__).with_suffix(".json")
_KINDS = {
    kind.shown: kind
    for kind in (count(0), real(0), FLAG, SIZES, NAMES, KEYWORDS, SCHEDULE, SCHEDULES)
}


@dataclass(frozen=True)
class Description:
    """All that the parser needs to know of an algorithm."""

    summary: str
    offline: bool
    off_policy: bool
    options: Mapping[str, tuple[Kind, str]]  # each one's kind, and its help with its default


@cache
def facts() -> dict[str, Any]:
    return dict(json.loads(FILE.read_text(encoding="utf-8")))


def _kind(shown: str) -> Kind:
    """A kind that parses as the option's own does. Only the config checks the value."""
    if shown.endswith("|none"):
        return _kind(shown.removesuffix("|none")).or_none()
    return _KINDS.get(shown) or Kind(lambda _, value: value, str, shown)


def _described(plain: dict[str, Any]) -> Description:
    rows = [(*key.split(" ", 1), text) for key, text in plain["options"].items()]
    options = {name: (_kind(shown), text) for name, shown, text in rows}
    return Description(plain["summary"], plain["offline"], plain["off_policy"], options)


def algorithms() -> dict[str, Description]:
    return {name: _described(plain) for name, plain in facts()["algorithms"].items()}
