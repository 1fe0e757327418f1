"""Columns of text: categories as observations and actions, and dates as steps."""

import warnings
from datetime import UTC, datetime, timedelta
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from gymnasium import spaces

import fastrl
from tasks import assert_same_rows

TRADES = {
    "state": ["sun", "rain", "none", "sun"],
    "action": ["sell", "buy", "hold", "buy"],
    "reward": [1.0, 2.0, 3.0, 4.0],
    "terminated": [0, 0, 0, 1],
}
TIMES = [datetime(2024, 1, 31, 9), datetime(2024, 1, 31, 13, 30), datetime(2024, 2, 1, 8)]


def written(columns, format="csv"):
    if format == "npz":
        np.savez("log.npz", **columns)
    elif format == "h5":
        with h5py.File("log.h5", "w") as file:
            file.update(columns)
    elif format == "parquet":
        pa.parquet.write_table(pa.table(columns), "log.parquet")
    else:
        pa.csv.write_csv(pa.table(columns), "log.csv")
    return f"log.{format}"


def load(columns, format="csv", **keywords):
    with warnings.catch_warnings(action="ignore"):
        return fastrl.load_dataset(written(columns, format), **keywords)


@pytest.mark.parametrize("format", ["csv", "parquet", "npz", "h5"])
def test_text_becomes_a_discrete_with_its_names(format):
    data = load(TRADES, format)
    assert data.categories == {"action": ["buy", "hold", "sell"], "state": ["none", "rain", "sun"]}
    assert data.observation_space == data.action_space == spaces.Discrete(3)
    assert (data.obs.tolist(), data.action.tolist()) == ([2, 1, 0, 2], [2, 0, 1, 0])
    assert "'action': 'buy', 'hold', 'sell'" in data.report


def test_a_pandas_categorical_is_text():
    column = pa.array(TRADES["action"]).dictionary_encode()
    assert_same_rows(load(TRADES | {"action": column}, "parquet"), load(TRADES))


@pytest.mark.parametrize("name", ["d.safetensors", "d.npz", "d.h5", "d-v0"])
def test_the_names_survive_saving(name):
    data = load(TRADES | {"x": [0.5] * 4}, obs=["state", "x"])
    data.save(name)
    assert fastrl.load_dataset(name).categories == data.categories
    assert_same_rows(fastrl.load_dataset(name), data)


def test_text_beside_numbers_makes_a_dict_whose_successors_share_the_names():
    now = {"obs_a": TRADES["state"], "obs_b": [0.5, 1.5, 2.5, 3.5], "obs_c": list("uvuv")}
    then = {"next_obs_a": ["rain", "none", "sun", "fog"], "next_obs_b": [1.5] * 4}
    columns = TRADES | now | then | {"next_obs_c": list("vuvu")}
    del columns["state"]
    data = load(columns)
    assert data.observation_space["categories"] == spaces.MultiDiscrete([4, 2])
    assert data.obs["numbers"].ravel().tolist() == now["obs_b"]
    assert data.next_obs["categories"].tolist() == [[2, 1], [1, 0], [3, 1], [0, 0]]
    assert_same_rows(load(columns, observation_space=data.observation_space), data)


def test_a_column_may_begin_with_words_that_could_be_flags():
    rows = 60_000
    columns = {"obs": [0.5] * rows, "action": ["no"] * (rows - 1) + ["maybe"], "reward": [1] * rows}
    data = load(columns | {"terminated": [1] * rows})
    assert data.action[[0, -1]].tolist() == [1, 0]


def test_spellings_of_one_name_are_one_category():
    data = load(TRADES | {"action": ["café", "Café", "cafe\u0301", "café"]})
    assert data.categories["action"] == ["café"]
    assert "count as one category" in data.report


def test_a_final_state_has_no_action():
    data = load(TRADES | {"action": ["sell", "buy", "buy", None], "reward": [1, 2, 3, None]})
    assert (data.action.tolist(), data.next_obs.tolist()) == ([1, 0, 0], [1, 0, 2])


def test_the_caller_can_give_the_order_and_a_run_reads_the_file_again(run):
    order = {"action": ["hold", "buy", "sell", "wait"]}
    data = load(TRADES, categories=order, action_space=spaces.Discrete(4, start=1))
    assert data.action.tolist() == [3, 2, 1, 2]
    flags = "--categories action=hold,buy,sell,wait --encoding utf-8 --hidden 4 --steps 2"
    assert run(f"train bc log.csv {flags} --out a")[0] == 0
    assert run("resume a --steps 4")[0] == 0
    assert fastrl.load("a/agent.safetensors").action_space == spaces.Discrete(4)


def test_a_given_space_without_an_order_gets_a_warning():
    with pytest.warns(UserWarning, match="taken to be 'buy', 'hold', 'sell', in this order"):
        fastrl.load_dataset(written(TRADES), action_space=spaces.Discrete(3))


@pytest.mark.parametrize(
    ("change", "keywords", "message"),
    [
        ({"state": ["1 kg", "2 kg", "1 kg", "3 kg"]}, {}, "row 2 holds '1 kg', which is no number"),
        ({"state": ["1", "2", "high", "3"]}, {}, "row 4 holds 'high', which is no number"),
        ({"state": ["a", "NA", "b", "a"]}, {}, "in row 3 is empty or NaN"),
        ({"x": [1] * 4}, {"action": ["action", "x"]}, "mixes text, in 'action', with numbers"),
        ({}, {"action_space": spaces.Discrete(4)}, "its space has 4 choices"),
        ({}, {"action_space": spaces.Box(0, 2, (1,))}, "no Discrete or MultiDiscrete part"),
        ({}, {"categories": {"action": ["buy", "sell"]}}, "row 4 holds 'hold', which is none of"),
        ({}, {"categories": {"reward": ["a"]}}, "'reward' is no column of text"),
        ({}, {"date_format": "%d"}, "date_format= needs a column"),
    ],
)
def test_text_that_is_no_category_is_named(change, keywords, message):
    with pytest.raises(ValueError, match=message):
        load(TRADES | change, **keywords)


def order(times, format="csv", ids=True, **keywords):
    """The file's rows, in the dataset's order."""
    rows = np.arange(len(times), dtype=np.float64)
    columns = {"step": times, "obs": rows, "next_obs": rows, "action": rows, "reward": rows}
    columns |= {"episode": 0 * rows} if ids else {}
    return load(columns, format, **keywords).reward.tolist()


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M", "%Y/%m/%d %H:%M:%S UTC", "%d.%m.%Y %H:%M"),
        *("%m/%d/%Y %I:%M %p", "%d %b %Y %H:%M", "%B %d, %Y %H:%M"),
    ],
)
def test_dates_order_the_rows(spelling, ids):
    assert order([TIMES[k].strftime(spelling) for k in (2, 0, 1)], ids=ids) == [1, 2, 0]


@pytest.mark.parametrize(
    ("times", "format"),
    [
        (["10:00", "9:05", "9:30:01"], "csv"),
        (["2024-10-27T02:10+01:00", "2024-10-27T02:20+02:00", "2024-10-27T02:50+02:00"], "csv"),
        ([TIMES[k].replace(tzinfo=UTC) for k in (2, 0, 1)], "parquet"),
        ([TIMES[0].date() + timedelta(k) for k in (2, 0, 1)], "parquet"),
        ([TIMES[0].time().replace(minute=k) for k in (2, 0, 1)], "parquet"),
        (np.datetime64("2024-01-01", "ns") + np.array([2, 0, 1]), "parquet"),
        (np.datetime64("2024-01-01", "ns") + np.array([2, 0, 1]), "npz"),
    ],
)
def test_times_of_other_kinds_order_the_rows(times, format):
    assert order(times, format) == [1, 2, 0]


def test_a_day_that_could_be_a_month_is_a_doubt_only_where_the_order_depends_on_it():
    assert order(["02/03/2024", "01/03/2024"]) == [1, 0]
    with pytest.raises(ValueError, match=r"day, month or year comes first.*date_format="):
        order(["01/03/2024", "02/02/2024"])
    assert order(["01/03/2024", "02/02/2024"], date_format="%d/%m/%Y") == [1, 0]
    assert order(["01/03/2024", "02/02/2024"], date_format="%m/%d/%Y") == [0, 1]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["22:00", "23:00", "00:00", "01:00"], "seems to pass midnight in row 4"),
        (["31/01/2024", "30/02/2024"], "in row 3 holds '30/02/2024', which is no number, and no"),
        (["2024-01-31", None], "step in row 3 is missing"),
        (["2024-01-31", "2024-01-31"], "are one episode's same step"),
    ],
)
def test_a_time_that_orders_nothing_is_named(times, message):
    with pytest.raises(ValueError, match=message):
        order(times)


def test_a_run_keeps_the_date_format(run):
    Path("log.csv").write_text("step,obs,action,reward\n01/03/24,1,0,1\n02/02/24,2,1,1\n")
    assert run("train bc log.csv --date-format %d/%m/%y --hidden 4 --steps 2 --out a")[0] == 0
    assert run("resume a --steps 4")[0] == 0
