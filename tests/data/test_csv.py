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
        ("".join(LINES), "no header row"),
        (HEADER, "there are no rows"),
        ("", "it is empty"),
    ],
)
def test_a_fault_is_named_as_a_spreadsheet_counts_rows(text, message):
    with pytest.raises(ValueError, match=f"^log.csv: .*{message}"):
        load(text)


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
