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
