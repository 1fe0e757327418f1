"""Numbers as people spell them, and the decimal mark that a whole file bears out."""

import math
import re
from collections.abc import Callable

MISSING = frozenset(("", "na", "n/a", "#n/a", "null", "nan"))
WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0, "none": math.nan}
WORDS |= dict.fromkeys(MISSING, math.nan)

_OTHER = {".": ",", ",": "."}
_NAME = {".": "point", ",": "comma"}
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'’"
_SPELLED = {
    mark: re.compile(
        rf"[+-]?(((\d+|[1-9]\d{{0,2}}(([{other}{_SPACES}])\d{{3}})(\5\d{{3}})*)([{mark}]\d*)?"
        rf"|[{mark}]\d+)(e[+-]?\d+)?|nan|inf|infinity)",
        re.ASCII | re.IGNORECASE,
    )
    for mark, other in _OTHER.items()
}
_FOR_PYTHON = {x: str.maketrans(x, ".", other + _SPACES) for x, other in _OTHER.items()}


class DecimalMark:
    """The evidence for a file's decimal mark. "1.250" shows nothing, but "1.25" and "0.250" do.

    `given` is the user's word on it, and `separator` is the file's, which hints at its locale.
    """

    def __init__(self, given: str | None, separator: str) -> None:
        self._given, self._separator = given, separator
        self._sure: dict[str, str] = {}  # the first cell that shows each decimal mark
        self._unsure: dict[str, dict[str, str]] = {}  # each column's first, by the mark it holds
        self._grouped = False  # some cell has a point or comma that can only group thousands
        self.whole: set[str] = set()  # the columns in which some number has no mark

    def is_sure(self, mark: str) -> bool:
        return self._given == mark or (self._given is None and mark in self._sure)

    def notice(self, mark: str, place: Callable[[], str]) -> None:
        """Records a cell whose decimal mark is certain."""
        if mark not in self._sure:
            self._sure[mark] = place()

    def for_python(self, cell: str, column: str, place: Callable[[], str]) -> str | None:
        """The number as `float` reads it, or None. An unsure mark counts as decimal for now."""
        cell = cell.replace("\N{MINUS SIGN}", "-")
        fitting = [mark for mark, pattern in _SPELLED.items() if pattern.fullmatch(cell)]
        if not fitting:
            return None
        if len(fitting) == 1:
            self.notice(mark := fitting[0], place)
            self._grouped |= _OTHER[mark] in cell
        elif "." in cell or "," in cell:
            mark = "." if "." in cell else ","
            if column not in self._unsure.setdefault(mark, {}):
                self._unsure[mark][column] = place()
            mark = self._given or mark
        else:
            mark = "."
            self.whole.add(column)
        return cell.translate(_FOR_PYTHON[mark])

    def misread_as(self) -> str | None:
        """The mark with which to read the file again, if an unsure one turned out to group."""
        marks = (x for x in self._sure if _OTHER[x] in self._unsure and self._given is None)
        return next(marks, None)

    def notes(self) -> list[str]:
        """Says how the numbers were read, and raises where the file leaves a doubt."""
        sure = self._sure | (
            {self._given: f"the decimal mark is a {_NAME[self._given]}"} if self._given else {}
        )
        if len(sure) > 1:
            raise ValueError(f"{', and '.join(sure.values())}: use one decimal mark throughout")
        if not sure:
            return self._without_evidence()
        (mark,) = sure
        notes = ["numbers have decimal commas"] * (mark == ",")
        if self._grouped or (self._given and _OTHER[mark] in self._unsure):
            notes.append(f"a {_NAME[_OTHER[mark]]} separates thousands")
        elif self.misread_as():
            notes.append(
                f"warning: {self._example(_OTHER[mark])}, which counts as having a thousands "
                f"separator, since {sure[mark]}"
            )
        return notes

    def _example(self, mark: str) -> str:
        return next(iter(self._unsure[mark].values()))

    def _without_evidence(self) -> list[str]:
        if "," in self._unsure:
            raise ValueError(self._doubt(","))
        # Where a point groups thousands, the comma marks decimals and so can't separate cells.
        if "." not in self._unsure or self._separator not in ";\t":
            return []
        if self._separator == ";" and self.whole & self._unsure["."].keys():
            raise ValueError(self._doubt("."))
        return [f"warning: {self._doubt('.')}; it was read as the first"]

    def _doubt(self, mark: str) -> str:
        return (
            f"{self._example(mark)}, whose {_NAME[mark]} may mark decimals or thousands: give "
            f'decimal="{mark}" or --decimal {mark} for a decimal mark, and "{_OTHER[mark]}" for a '
            "thousands separator"
        )
