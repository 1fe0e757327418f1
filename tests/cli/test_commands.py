from pathlib import Path

import pytest

import fastrl

QUICK = "--steps 64 --n-envs 1 --rollout-steps 32 --eval-episodes 2"


def test_train_writes_a_run_that_eval_scores(run):
    code, trained, _ = run(f"train ppo CartPole-v1 {QUICK}")
    assert code == 0
    assert "starting from its preset" in trained
    assert run("eval runs/ppo-CartPole-v1 --episodes 2")[1] == trained.splitlines(True)[-1]
    assert "saved to runs/ppo-CartPole-v1-2" in run(f"train ppo CartPole-v1 {QUICK}")[1]


def test_flags_set_options(run):
    flags = "--hidden 8 4 --max-grad-norm none --normalize_obs false --shared-trunk --lr=1e-2"
    assert run(f"train ppo Pendulum-v1 {QUICK} --out run --seed 3 {flags}")[0] == 0
    agent = fastrl.load("run")
    expected = {
        "hidden": (8, 4),
        "max_grad_norm": None,
        "normalize_obs": False,
        "shared_trunk": True,
        "lr": 0.01,
    }
    assert agent.config == fastrl.preset("ppo", "Pendulum-v1").replace(
        n_envs=1, rollout_steps=32, **expected
    )
    assert agent.seed == 3


def test_a_module_is_imported_only_when_the_command_names_it(run):
    Path("mine.py").write_text("from tasks import Counter as make")
    assert run(f"""train ppo mine:make {QUICK} --out run --env-kwargs '{{"length":3}}'""")[0] == 0
    assert "fastrl eval run --env mine:make" in run("eval run")[2]
    assert "Mean return 3.0" in run("eval run --env mine:make")[1]


def test_info_tells_the_simd_level(run):
    assert f"SIMD       {fastrl._core.simd_level()}" in run("info")[1]


def test_help_lists_every_option(run):
    shown = run("train ppo --help")[1]
    assert all("--" + name.replace("_", "-") in shown for name in vars(fastrl.PPOConfig()))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "required: COMMAND"),
        ("train dqn9 CartPole-v1", "invalid choice"),
        ("train ppo Nowhere-v0", "unknown environment 'Nowhere-v0'"),
        ("train ppo CartPole-v1 --gamma 2", "gamma must be in"),
        ("train ppo CartPole-v1 --gamma x", "--gamma: expected X, got 'x'"),
        ("train ppo CartPole-v1 --gama 0.9", "did you mean '--gamma'"),
        ("train ppo CartPole-v1 --steps -5", "--steps must be at least 0"),
        ("train ppo CartPole-v1 --device nowhere", "device 'nowhere'"),
        ("eval nowhere", "no file nowhere"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_nothing(run, command, message):
    code, _, error = run(command)
    assert code != 0
    assert len(error.splitlines()) == 1
    assert message in error
    assert not list(Path().iterdir())
