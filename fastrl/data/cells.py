"""Numbers from the text of a CSV file's cells."""

from collections.abc import Callable
from typing import Any

from fastrl._extras import needed

_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)$"
_MAYBE_THOUSANDS = r"^[+-]?[1-9]\d{0,2},\d{3}$"
_WORDS = {"true|yes": "1", "false|no": "0", "na|n/a|#n/a|null|none": "nan"}


class Cells:
    """The decimal mark is judged over the whole file: by `decimal`, or else by the evidence."""

    def __init__(self, decimal: str | None, where: Callable[[int], str]) -> None:
        self._arrow, self._compute = (needed(x, "CSV") for x in ("pyarrow", "pyarrow.compute"))
        self._decimal, self._where = decimal, where
        self._examples: dict[str, str] = {}  # the first cell with each mark
        self._surely_comma = decimal == ","

    def read(self, name: str, text: Any, first: int, is_id: bool, is_action: bool) -> Any:
        """Null where a cell is empty. Actions stay integers where they were written so."""
        compute = self._compute
        text = compute.if_else(compute.equal(text, ""), None, text)
        if is_id:
            return text
        if not compute.any(compute.starts_with(text, "[")).as_py():
            return self._numbers(text, is_action, lambda k: f"{name!r} in {self._where(first + k)}")
        inner = compute.utf8_trim(text, "[] \t\r\n")
        lists = compute.split_pattern_regex(inner, r"\s*,\s*|\s+")
        rows = compute.list_parent_indices(lists)
        values = self._numbers(
            lists.flatten(),
            is_action,
            lambda k: f"{name!r} in {self._where(first + rows[k].as_py())}",
        )
        return self._arrow.ListArray.from_arrays(lists.offsets, values, mask=lists.is_null())

    def _numbers(self, text: Any, is_action: bool, place: Callable[[int], str]) -> Any:
        compute, original = self._compute, text
        self._notice(".", text, place)
        try:
            numbers = text.cast("float64")
        except self._arrow.ArrowInvalid:
            if self._decimal != ".":
                commas = self._notice(",", text, place)
                unsure = compute.match_substring_regex(text, _MAYBE_THOUSANDS)
                self._surely_comma |= bool(compute.any(compute.and_not(commas, unsure)).as_py())
                text = compute.replace_substring(text, ",", ".")
            for words, number in _WORDS.items():
                text = compute.replace_substring_regex(text, f"(?i)^({words})$", number)
            text = compute.replace_substring(text, "\u2212", "-")
            wrong = compute.index(compute.match_substring_regex(text, _NUMBER), False).as_py()
            if wrong >= 0:
                found = original[wrong].as_py()
                raise ValueError(
                    f"{place(wrong)} holds {found[:40]!r}, which is no number"
                ) from None
            numbers = text.cast("float64")
        if (
            is_action
            and not compute.any(compute.match_substring_regex(text, r"(?i)[.e]|inf|\d{16}")).as_py()
        ):
            return compute.if_else(compute.is_nan(numbers), None, numbers).cast("int64")
        return numbers

    def _notice(self, mark: str, text: Any, place: Callable[[int], str]) -> Any:
        if mark == "." and mark in self._examples:
            return None
        marked = self._compute.match_substring(text, mark)
        if mark not in self._examples and (k := self._compute.index(marked, True).as_py()) >= 0:
            self._examples[mark] = f"{place(k)} holds {text[k].as_py()[:40]!r}"
        return marked

    def notes(self) -> list[str]:
        """Raises where the marks leave a doubt."""
        point, comma = self._examples.get("."), self._examples.get(",")
        if point and (comma or self._decimal == ","):
            other = f"and {comma}" if comma else "and the decimal mark is a comma"
            raise ValueError(
                f"{point}, {other}: use one decimal mark throughout, and no thousands separator"
            )
        if comma and not self._surely_comma:
            raise ValueError(
                f'{comma}, whose comma may mark decimals or thousands: give decimal="," or '
                "--decimal , for the first, or save the file without thousands separators"
            )
        return ["numbers have decimal commas"] if comma else []
