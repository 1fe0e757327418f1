import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.mark.parametrize(
    ("name", "least"),
    [("ppo_from_kernels", 300), ("new_policy_gradient", 200), ("from_pixels", 0.8)],
)
def test_an_example_runs_and_learns(capsys, name, least):
    runpy.run_path(EXAMPLES / f"{name}.py", run_name="__main__")
    assert float(capsys.readouterr().out.rpartition("Mean return")[2]) >= least


@pytest.mark.filterwarnings("ignore:rule.csv", "ignore:the normaliser from")
def test_the_battery_is_dispatched_better_than_by_the_rule(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / "battery")
    names = runpy.run_path(EXAMPLES / "battery" / "walkthrough.py")
    assert names["learned"].mean > names["rule"].mean > 0
    assert names["offline"].mean > 0.8 * names["rule"].mean
    assert names["served"].act(names["request"]) > 10
