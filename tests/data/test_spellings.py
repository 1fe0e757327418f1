"""Random tables in ordinary spellings are read right. Damaged ones are read right or refused."""

import csv
import io
import warnings
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import fastrl

NOTES = ["", "calm", "a, b; c", 'the 5" pipe', "two\nlines", "première", "x\0", "12"]
ACTIONS = ["buy", "hold", "sell"]
STEPS = [None, "%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p"]
ROW = st.fixed_dictionaries(
    {
        "obs": st.lists(st.integers(-(10**7), 10**7).map(lambda x: x / 4), min_size=2, max_size=2),
        "action": st.integers(0, 2),
        "reward": st.integers(-40, 40).map(lambda x: x / 4),
        "note": st.sampled_from(NOTES),
    }
)
SPELLING = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(",;\t|"),
        "marks": st.sampled_from(
            [(".", ""), (".", ","), (".", "'"), *((",", x) for x in ("", *". "))]
        ),
        "line end": st.sampled_from(["\n", "\r\n", "\r"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "case": st.sampled_from([str.lower, str.upper, str.title]),
        "title": st.sampled_from(["", "Site A, hall 2; run 3\n\n", "obs, action, reward\n"]),
        "step": st.sampled_from(STEPS),
        "columns": st.permutations(range(8)),
        **dict.fromkeys(["units", "empty rows", "trailing", "named", "backwards"], st.booleans()),
    }
)
TABLE = st.lists(ROW, min_size=3, max_size=12)


def lines_of(rows, how):
    """The lines above the data, and one for each row."""
    decimal, thousands = how["marks"]

    def number(x):
        return f"{x:,.2f}".translate({ord(","): thousands, ord("."): decimal})

    def line(cells, end=()):
        text = io.StringIO()
        writer = csv.writer(text, delimiter=how["separator"], quoting=how["quoting"])
        writer.writerow([*(cells[k] for k in how["columns"]), *end])
        return text.getvalue().removesuffix("\r\n") + how["line end"]

    names = ["episode", "step", "obs 0", "obs 1", "action", "reward", "terminated", "note"]
    top = [how["title"], line([how["case"](name) for name in names])]
    top += [line(["", "h", "m", "m/s", "", "€", "", ""])] * how["units"]
    body = []
    for k, row in enumerate(rows):
        time = datetime(2024, 1, 29) + timedelta(hours=11 * k)
        step = time.strftime(how["step"]) if how["step"] else k % 4
        action = ACTIONS[row["action"]] if how["named"] else row["action"]
        ends = how["case"](str(k % 4 == 3 or k == len(rows) - 1))
        cells = [k // 4, step, *map(number, row["obs"]), action, number(row["reward"]), ends]
        body.append(line([*cells, row["note"]], [""] * how["trailing"]))
    return top, body[::-1] if how["backwards"] else body


def load(top, body, how):
    gap = how["line end"] * how["empty rows"]
    Path("log.csv").write_bytes(("".join(top) + gap.join(body)).encode(how["encoding"]))
    with warnings.catch_warnings(action="ignore"):
        return fastrl.load_dataset("log.csv")


def assert_right(data, rows):
    np.testing.assert_array_equal(data.obs, [row["obs"] for row in rows])
    assert data.reward.tolist() == [row["reward"] for row in rows]
    names = next(iter(data.categories.values()), ACTIONS)
    assert [names[k] for k in data.action] == [ACTIONS[row["action"]] for row in rows]
    assert data.lengths.tolist() == [len(rows[k : k + 4]) for k in range(0, len(rows), 4)]


@settings(max_examples=80)
@given(TABLE, SPELLING)
def test_an_ordinary_spelling_is_read_right(rows, how):
    assert_right(load(*lines_of(rows, how), how), rows)


# Each leaves the table's numbers as they were, or spoils one visibly.
DAMAGE = {
    "an opening quote": lambda cell, _: f'"{cell}',
    "a closing quote": lambda cell, _: f'{cell}"',
    "a lost quote": lambda cell, _: cell.replace('"', "", 1),
    "a separator": lambda cell, separator: cell + separator,
    "a line break": lambda cell, _: cell + "\n",
    "an error": lambda *_: "#DIV/0!",
    "a lost cell": lambda *_: None,
}
HARM = st.tuples(st.sampled_from(list(DAMAGE)), st.integers(0, 11), st.integers(0, 7))


@settings(max_examples=160)
@given(TABLE, SPELLING, st.lists(HARM, min_size=1, max_size=2, unique_by=lambda x: x[1] % 3))
def test_a_damaged_table_is_read_right_or_refused(rows, how, harms):
    top, body = lines_of(rows, how)
    for kind, row, column in harms:
        cells = body[row % len(body)].removesuffix(how["line end"]).split(how["separator"])
        cells[column] = DAMAGE[kind](cells[column], how["separator"])
        body[row % len(body)] = how["separator"].join(x for x in cells if x is not None)
        body[row % len(body)] += how["line end"]
    refusal = None
    try:
        data = load(top, body, how)
    except ValueError as error:
        refusal = str(error)
    if refusal is None:
        assert_right(data, rows)
    else:
        assert refusal.startswith("log.csv: ")
        assert "row " in refusal
