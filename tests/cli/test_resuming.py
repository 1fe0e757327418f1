"""What is edited before `fastrl resume` is applied, or refused by name."""

import re
import shutil
from pathlib import Path

import pytest
from gymnasium.spaces import Discrete

import fastrl
from tasks import metrics

QUICK = "--steps 32 --n-envs 1 --rollout-steps 32 --hidden 8 --eval-episodes 0 --no-preset"


def edit(file, name, value):
    text, count = re.subn(
        rf"(?m)^{name} = (\[[^]]*]|.*)", f"{name} = {value}", Path(file).read_text()
    )
    assert count
    Path(file).write_text(text)


def test_an_edited_option_is_applied_and_kept(run):
    run(f"train ppo CartPole-v1 {QUICK} --out run")
    edit("run/config.toml", "lr", 0.125)
    assert "Changed lr to 0.125" in run("resume run --steps 64")[1]
    assert "Changed" not in run("resume run --steps 96")[1]
    assert run("resume run --steps 128 --lr 0.25 --max-grad-norm none")[::2] == (0, "")
    assert [row["lr"] for row in metrics("run")] == ["0.0003", "0.125", "0.125", "0.25"]
    assert fastrl.load("run").config.max_grad_norm is None
    Path("run/config.toml").write_text(
        Path("run/config.toml").read_text().replace("\nlr =", "\n# lr =")
    )
    assert "Changed lr to 0.0003" in run("resume run --steps 160")[1]
    assert "PPOConfig has no option 'capacity'" in run("resume run --capacity 5")[2]


@pytest.mark.parametrize(
    ("name", "value"),
    [("hidden", [4]), ("seed", 5), ("optimizer", '"rmsprop"'), ("critic_lr", 0.1)],
)
def test_what_cannot_change_is_refused_and_the_edit_stays(run, name, value):
    run(f"train ppo CartPole-v1 {QUICK} --out run")
    edit("run/config.toml", name, value)
    text = Path("run/config.toml").read_text()
    code, _, said = run("resume run --steps 64")
    assert (code, name in said, "can't be changed" in said) == (1, True, True)
    assert Path("run/config.toml").read_text() == text


def test_the_advice_on_a_spent_schedule_has_a_flag(run):
    run(f"train ppo CartPole-v1 {QUICK} --lr 0.5 --lr-schedule linear --out run")
    assert "--schedule-steps" in run("resume run --steps 64")[2]
    assert run("resume run --steps 96 --schedule-steps 128")[::2] == (0, "")
    assert [row["lr"] for row in metrics("run")] == ["0.5", "0", "0.25"]


def test_seeds_share_their_edits(run):
    run(f"train ppo CartPole-v1 {QUICK} --seeds 0-1 --lr 0.5 --out group")
    edit("group/seeds.toml", "lr", 0.125)
    assert run("resume group --steps 64")[0] == 0
    assert {fastrl.load(f"group/seed-{k}").config.lr for k in range(2)} == {0.125}
    edit("group/seed-1/config.toml", "gamma", 0.5)
    assert "gamma was edited in group/seed-1/config.toml" in run("resume group --steps 96")[2]


def test_a_dataset_that_has_moved_is_asked_for_by_its_flag(run):
    fastrl.record_dataset(lambda _: 0, "CartPole-v1", 200).save("d.npz")
    fastrl.record_dataset(lambda _: 1, "CartPole-v1", 200).save("other.npz")
    run("train bc d.npz --steps 5 --hidden 8 --out run")
    shutil.move("d.npz", "moved.npz")
    assert "--env FILE" in run("resume run --steps 10")[2]
    assert run("resume run --steps 10 --env moved.npz")[::2] == (0, "")
    assert run("resume run --steps 15")[::2] == (0, "")
    edit("run/config.toml", "source", '"other.npz"')
    assert "other.npz is other data than this run has had" in run("resume run --steps 20")[2]


def test_a_run_from_python_keeps_the_spaces_that_its_dataset_was_given(run):
    Path("d.csv").write_text("x,y,action,reward,terminated\n1,2,0,1,0\n2,3,1,1,1\n")
    data = fastrl.load_dataset("d.csv", obs=("x", "y"), action_space=Discrete(5))
    fastrl.BC(data, hidden=(4,)).learn(1, out="run")
    assert run("resume run --steps 2")[::2] == (0, "")
