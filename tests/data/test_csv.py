import re
import warnings
from pathlib import Path

import pytest
from gymnasium import spaces

import fastrl
from tasks import assert_same_rows

CLEAN = """episode,step,obs_2,obs_10,action,reward,terminated,truncated
2,0,0.5,1.25,0.25,1.5,0,0
2,1,1.5,2.25,-0.75,2.5,1,0
10,0,2.5,3.25,0.5,3.5,0,0
10,1,3.5,4.25,1.0,4.5,0,0
10,2,4.5,5.25,0.125,5.5,1,0
"""
HEADER, *LINES = CLEAN.splitlines(keepends=True)


def load(text, encoding="utf-8", **keywords):
    Path("log.csv").write_bytes(text.encode(encoding))
    with warnings.catch_warnings(action="ignore"):
        return fastrl.load_dataset("log.csv", **keywords)


def by_cell(change):
    return "".join(",".join(change(line.split(","))) + "\n" for line in CLEAN.splitlines())


def with_notes(*notes):
    cells = ["note", *notes, *[""] * len(LINES)]
    return "".join(f"{x},{note}\n" for x, note in zip(CLEAN.splitlines(), cells, strict=False))


VARIANTS = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": by_cell(lambda cells: [f'"{x.replace(".", ",")}"' for x in cells]),
    **{f"separator {x!r}": CLEAN.replace(",", x) for x in ("\t", "|", " ", " , ")},
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows": CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "case and spaces": HEADER.upper().replace("_", " ").replace(",", ", ") + "".join(LINES),
    "title": 'sep=,\n"Site A, 2024",run,3\n\n,,,,,,,\n' + CLEAN,
    "title over lines": '"Site A,\n2024"\n' + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,,,\n  \n"),
    "words as flags": re.sub(
        r",1,0$", ",TRUE,false", CLEAN.replace(",0,0\n", ",False,no\n"), flags=re.M
    ),
    "interleaved": HEADER + "".join(LINES[k] for k in (2, 0, 3, 1, 4)),
    "rows backwards": HEADER + "".join(LINES[::-1]),
    "columns backwards": by_cell(lambda cells: cells[::-1]),
    "an index column": by_cell(lambda cells: ["" if cells[0] == "episode" else "7", *cells]),
    "mixed line ends": "".join(x.rstrip() + "\r\n"[k % 2] for k, x in enumerate([HEADER, *LINES])),
    "a title of names above semicolons": "obs, action, reward\n"
    + CLEAN.replace(",", ";").replace(".", ","),
    "a title with commas above semicolons": "Site A, hall 2, run 3\n" + CLEAN.replace(",", ";"),
    "a separator after each row of data": HEADER + "".join(LINES).replace("\n", ",\n"),
    "a separator after the header": CLEAN.replace("\n", ",\n", 1),
    "a separator after every row": CLEAN.replace("\n", ",\n"),
    "units": HEADER + ",s,m,m/s²,kW,€,,\n\n" + "".join(LINES),
    "one id as 10.0": CLEAN.replace("10,1,", "10.0,1,"),
    "a line of 300 kB": with_notes("x" * 300_000, "a"),
    "a line of 3 MB": with_notes("a", '"' + "x, " * 1_000_000 + '"'),
    "a NUL in a note": with_notes("\0" * 9, "a\0b\0"),
    "colour codes in a note": with_notes("\x1b[31mhot\x1b[0m"),
    "inches in a note": with_notes('5" pipe', '6" pipe'),
    "a note over lines": with_notes('"first, second,\nthird, 4"'),
    "an array over lines": with_notes('"[1, 2, 3, 4, 5, 6, 7, 8,\n 1, 2, 3, 4, 5, 6, 7, 8, 9]"'),
    "a list in a cell": by_cell(
        lambda x: [*x[:2], "obs" if x[2] == "obs_2" else f'"[{x[2]}, {x[3]}]"', *x[4:]]
    ),
}


def test_a_clean_file():
    data = load(CLEAN)
    assert data.obs[:2].tolist() == [[0.5, 1.25], [1.5, 2.25]]
    assert (data.returns.tolist(), len(data)) == ([4, 13.5], 5)


@pytest.mark.parametrize("name", VARIANTS)
def test_a_file_as_people_save_it_gives_the_same(name):
    assert_same_rows(load(VARIANTS[name]), load(CLEAN))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings(encoding):
    assert_same_rows(load("Grüße\n" + CLEAN, encoding), load(CLEAN))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("3.25", "NaN"), r"obs \('obs_10'\) in row 4 is empty or NaN"),
        (
            "Title\n\n" + CLEAN.replace("\n10,0", "\n\n \n,,,,,,,\n10,0").replace("4.25", ""),
            "in row 10 is empty",
        ),
        (CLEAN.replace("3.25", "high"), "'obs_10' in row 4 holds 'high', which is no number"),
        (CLEAN.replace("3.25,", ""), "row 4 has 7 cells, but the header has 8"),
        ("Title\n\n" + CLEAN.replace("3.25", "3,25"), "row 6 has 9 cells.*decimal comma"),
        (CLEAN.replace("3.25", '"3,25"'), "use one decimal mark throughout"),
        (CLEAN.replace("1.0,4.5", ","), "in row 5 are empty or NaN"),
        (CLEAN.replace("10,1,", "10,0,"), "row 4 and row 5 are one episode's same step"),
        (CLEAN.replace("\n10,1,", "\n,1,"), "episode in row 5 is missing"),
        (CLEAN.replace("obs_10", "Obs 2"), "can't be told apart"),
        (CLEAN.replace("action", "kw"), "no column for action among .*'kw'"),
        ("obs;action;reward\n1,250;1;1\n2,500;0;1\n", "may mark decimals or thousands"),
        (CLEAN.replace("3.5,0,0", "3.5,0,0,"), "row 4 has 9 cells.*a separator ends this row"),
        (CLEAN + CLEAN, "in row 7 holds 'action', .* is the header repeated"),
        ("obs,,action,reward\nx,y,u,r\n1,2,3,4\n", "rows 1 and 2 seem to be one header"),
        ("A, B, C, D, E\nobs;kw;reward\n1;2;3\n4;5;6\n", "no column for action among 'obs', 'kw'"),
        ('"Site A\n' + CLEAN, "row 1 has a quote that isn't closed"),
        (with_notes("a", 'b"').replace("note", '"note'), "row 1 has a quote that isn't closed"),
        (CLEAN.replace("3.25", "3\0\0"), "'obs_10' in row 4 holds '3␀␀'"),
        ("".join(LINES), "no header row"),
        (HEADER, "there are no rows"),
        (HEADER.rstrip(), "there are no rows"),
        ("", "it is empty"),
    ],
)
def test_a_fault_is_named_as_a_spreadsheet_counts_rows(text, message):
    with pytest.raises(ValueError, match=f"^log.csv: .*{message}"):
        load(text)


@pytest.mark.parametrize("column", [0, 2, 5])
@pytest.mark.parametrize("second", [None, 11, 20])
def test_a_stray_quote_is_named_with_its_row(column, second):
    """A second one closes the first, and so makes a file that is valid CSV."""
    rows = [["obs", "action", "reward", "done", "unused"]] + [
        [str(k), "1", "2", "0", ""] for k in range(1000)
    ]
    notes = {1: "note", 10: '"big spike', second: '5"'}
    for number, row in enumerate(rows, 1):
        row.insert(column, notes.get(number, "calm"))
    with pytest.raises(ValueError, match="row 10 has a quote that isn't closed, at '\"big spike"):
        load("".join(",".join(row) + "\n" for row in rows))


def test_a_row_beyond_the_limit_is_named(monkeypatch):
    monkeypatch.setattr("fastrl.data.csv_file.LONGEST_ROW", 1 << 20)
    with pytest.raises(ValueError, match="row 4 is longer than the limit of 1 MiB, or has a quote"):
        load(with_notes("a", "b", '"big spike') + "3,0,1,1,1,1,1,0,\n" * 200_000)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (with_notes() + ",,,,,,,,paused\n", "passed over 1 rows .*: 7$"),
        (LINES[0] + CLEAN, "row 1 is above the header"),
    ],
)
def test_a_row_that_holds_something_is_never_passed_over_silently(text, warning):
    Path("log.csv").write_text(text)
    with pytest.warns(UserWarning, match=warning):
        assert len(fastrl.load_dataset("log.csv")) == 5


def column(separator, *cells):
    rows = [("obs", "action", "reward", "terminated"), *((x, "0", "1", "1") for x in cells)]
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("text", "keywords", "values"),
    [
        (column(",", '"1,200.5"', "3"), {}, [1200.5, 3]),
        (column(",", '"1,200"', "0.5", '"-1,000,000"'), {}, [1200, 0.5, -1e6]),
        (column(",", "950", "1.250"), {}, [950, 1.25]),
        (column(";", "1.200,5", "1.050"), {}, [1200.5, 1050]),
        (column(";", "1 200,5", "1\u202f050", "2\xa0000"), {}, [1200.5, 1050, 2000]),
        (column(";", "1'200.5", "1.125"), {}, [1200.5, 1.125]),
        (column(";", "950", "1.050", "12"), {"decimal": ","}, [950, 1050, 12]),
        (column(";", "950", "1.250", "12"), {"decimal": "."}, [950, 1.25, 12]),
        (column(";", "1,250"), {"decimal": "."}, [1250]),
    ],
)
def test_thousands_separators(text, keywords, values):
    assert load(text, **keywords).obs.ravel().tolist() == values


def test_evidence_of_the_decimal_mark_may_come_in_the_last_row():
    data = load(column(";", "1.050", *["7"] * 80_000, "0,5"))
    assert data.obs[[0, 1, -1], 0].tolist() == [1050, 7, 0.5]
    assert "'1.050', which counts as having a thousands separator" in data.report


def test_a_point_that_may_separate_thousands_is_a_doubt():
    with pytest.raises(ValueError, match=r"row 3 holds '1\.050', .* thousands separator"):
        load(column(";", "950", "1.050", "12"))
    data = load(column(";", "1.250", "2.500"))
    assert data.obs.ravel().tolist() == [1.25, 2.5]
    assert re.search("Warning: .* thousands separator; it was read as the first", data.report)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252", "latin-1"])
@pytest.mark.parametrize("name", ["Größe", "é", "µ°C"])
def test_a_name_with_accents_is_matched_in_each_encoding(name, encoding):
    text = f"{name}\taction\treward\tdone\tnote\n0.5\t1\t2\t1\t\x1b[31mhot\n"
    assert load(text, encoding, obs=name).obs.tolist() == [[0.5]]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_mark_is_named(encoding):
    with pytest.raises(ValueError, match=f"UTF-16 without a mark: .* --encoding {encoding}"):
        load(CLEAN, encoding)
    assert_same_rows(fastrl.load_dataset("log.csv", encoding=encoding), load(CLEAN))


def test_a_legacy_byte_far_into_the_file_is_harmless():
    text = with_notes("x" * 600_000, "y" * 600_000, "café")
    assert_same_rows(load(text, "latin-1"), load(CLEAN))


def test_the_caller_can_settle_the_decimal_mark():
    assert load("obs;action;reward\n1,250;1;1\n2,500;0;1\n", decimal=",").obs.tolist() == [[1.25]]


def test_only_integers_are_choices():
    text = "obs,action,reward\n1,2,1\n2,0,1\n3,1,1\n"
    assert load(text).action_space == spaces.Discrete(3)
    assert load(text.replace(",2,", ",2.0,")).action_space == spaces.Box(0, 2, (1,))


def test_missing_steps_are_no_transition():
    data = load(
        "episode,step,obs,action,reward\n" + "".join(f"0,{t},{t},0,1\n" for t in (0, 1, 2, 7, 8, 9))
    )
    assert data.next_obs.ravel().tolist() == [1, 2, 8, 9]
    assert data.dropped.tolist() == [4, 7]


def test_columns_are_mapped_by_argument_and_by_flag(run):
    text = "id,p 1,SoC,p 0,kW,gain,next SoC,next p 0,next p 1\na,1,2,3,0.5,1,4,5,6\n"
    data = load(
        text, obs={"price": "p_*", "charge": "soc"}, action="kw", reward="gain", episode="id"
    )
    assert {key: x.tolist() for key, x in data.obs.items()} == {"charge": [[2]], "price": [[3, 1]]}
    assert data.next_obs["price"].tolist() == [[5, 6]]
    flags = "--obs price=p_*,charge=soc --action kw --reward gain --episode id"
    assert run(f"inspect log.csv {flags}") == (0, data.report + "\n", "")
    assert "each episode's end counts as a truncation" in data.report
