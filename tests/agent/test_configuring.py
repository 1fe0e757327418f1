"""Options that change during a run: by `configure`, and by schedules."""

import dataclasses
import inspect
import pydoc
import tomllib
from pathlib import Path

import pytest
import torch

import fastrl
from fastrl.algorithms.registry import ALGORITHMS
from fastrl.compiler import compiled
from tasks import OFFLINE, everything, metrics, resumed_and_unbroken, tiny, weights

POINTS = [[0, 1], [0.5, 0.2], [1, 0.1]]
SCHEDULED = {
    "ppo": {"entropy_coef": 0.1, "clip_range": 0.01, "max_grad_norm": 0.1, "gamma": 0.9},
    "a2c": {"value_coef": 0.5, "weight_decay": 0.5, "lr": 1e-3},
    "trpo": {"max_kl": 0.01, "critic_lr": 1e-3},
    "sac": {"tau": 0.5, "target_entropy": -1.0, "weight_decay": 0.5},
    "td3": {"exploration_std": 0.5, "target_std": 0.5},
    "dqn": {"epsilon": 0.5, "max_grad_norm": 0.01},
    "bcq": {"vae_kl_coef": 0.5, "min_q_weight": 0.9},
    "bc": {"weight_decay": 0.5},
    "iql": {"expectile": 0.9, "beta": 2.0, "max_weight": 1.5},
    "td3bc": {"alpha": 2.0, "target_std": 0.3},
    "cql": {"alpha": 5.0},
    "rebrac": {"policy_penalty": 0.5, "critic_penalty": 0.3},
}


def steady(parameters):
    return torch.optim.Adam(parameters, 1e-3, eps=1e-3)


def scheduled(name, **options):
    span = 600 if name in OFFLINE else 192
    own = SCHEDULED[name] | ({"cg_steps": 2} if name == "trpo" else {})
    own |= {"policy_lr_schedule": None} if name == "iql" else {}
    schedules = dict.fromkeys(SCHEDULED[name], POINTS)
    return tiny(name, **{"schedules": schedules, "schedule_steps": span} | own | options), span


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_schedule_is_configure_in_each_iteration_and_needs_no_recording(monkeypatch, name):
    agent, span = scheduled(name, engine="native")
    by_hand, _ = scheduled(name, schedules={}, schedule_steps=None, engine="native")
    history, made, record = [], [], compiled.record
    agent.learn(span // 2, callback=history.append)
    monkeypatch.setattr(compiled, "record", lambda *args: made.append(1) or record(*args))
    agent.learn(span // 2, callback=history.append)
    assert not made
    for stats in history:
        by_hand.configure(**stats.options).learn(stats.steps - by_hand.steps)
    torch.testing.assert_close(
        weights(agent), weights(by_hand), atol=1e-3 if name in OFFLINE else 1e-5, rtol=0
    )
    for option, first in SCHEDULED[name].items():
        assert getattr(agent.config, option) == first
        expected = [
            first * x for x in (1, 1 - 0.8 / 3, 1 - 1.6 / 3, 0.2, 0.2 - 0.1 / 3, 0.2 - 0.2 / 3)
        ]
        assert [x.options[option] for x in history] == pytest.approx(expected)


@pytest.mark.parametrize("name", ["ppo", "a2c", "sac", "dqn", "bc"])
def test_the_engines_follow_schedules_alike(name):
    agents = [scheduled(name, engine=x, optimizer=steady)[0] for x in ("native", "torch")]
    each = [weights(agent.learn(300 if name == "bc" else 128)) for agent in agents]
    torch.testing.assert_close(*each, atol=5e-5, rtol=0)


@pytest.mark.parametrize("name", ["ppo", "trpo", "sac", "dqn"])
def test_schedules_and_changes_resume_exactly(name):
    def make():
        return (
            scheduled(name)[0].learn(32).configure(rollout_steps=8, gae_lambda=0.5)
            if name in ("ppo", "trpo")
            else scheduled(name)[0].learn(32).configure(batch_size=9, n_step=2, lr=0.01)
        )

    assert torch.equal(*map(everything, resumed_and_unbroken(make)))


def test_a_loss_sees_the_scheduled_value_of_its_own_option():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Config(fastrl.A2CConfig):
        pull: float = 2.0

    class Mine(fastrl.A2C):
        config_type = Config

        def value_loss(self, value, batch):
            self.report(pull=self.config.pull)
            return super().value_loss(value, batch) + self.config.pull * value.square().mean()

    seen, agent = [], Mine("CartPole-v1", schedules={"pull": "linear"}, engine="native")
    agent.learn(320, callback=lambda stats: seen.append(stats.reported["pull"]))
    assert seen == pytest.approx([2, 1.5, 1, 0.5])
    assert agent.config.pull == 2


def test_names_and_points_round_trip_through_toml_and_flags(run):
    schedules = {"entropy_coef": "linear", "clip_range": POINTS}
    config = fastrl.PPOConfig(schedules=schedules, lr_schedule=POINTS)
    assert tomllib.loads(config.to_toml())["schedules"] == schedules
    assert fastrl.PPOConfig.from_toml(config.to_toml()) == config
    points = str(POINTS).replace(" ", "")
    flags = f"--schedules entropy_coef=linear,clip_range={points} --lr-schedule {points}"
    assert run(f"train ppo CartPole-v1 --steps 1 --no-preset --out run {flags}")[0] == 0
    assert fastrl.load("run").config == config


@pytest.mark.parametrize(
    ("name", "schedules", "message"),
    [
        ("ppo", {"hidden": "linear"}, "hidden can't have a schedule: it can't change"),
        ("ppo", {"epochs": "linear"}, "no real number"),
        ("ppo", {"ent_coef": "linear"}, "fastrl's is 'entropy_coef'"),
        ("ppo", {"value_clip": "linear"}, "give it one"),
        ("ppo", {"kl_coef": "linear"}, "it adapts"),
        ("ppo", {"gamma": "sigmoid"}, "must be one of"),
        ("ppo", {"gamma": [[1, 1], [0, 1]]}, "order"),
        ("ppo", {"gamma": [0.5, 1]}, "points"),
        ("ppo", {"gamma": [[0, 2]]}, "gamma, at progress 0 of its schedule, must be in"),
        ("sac", {"gamma": "linear"}, "can't change"),
        ("sac", {"temperature": "linear"}, "learn_temperature=False"),
    ],
)
def test_a_schedule_that_cannot_work_is_refused(name, schedules, message):
    with pytest.raises(ValueError, match=message):
        tiny(name, schedules=schedules).learn(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": (4,)}, "hidden can't be changed"),
        ({"n_envs": 5}, "n_envs can't be changed in a live agent"),
        ({"critic_lr": 0.1}, "whether critic_lr is set"),
        ({"gamma": 2}, "gamma must be in"),
        ({"learning_rate": 0.1}, "fastrl's is 'lr'"),
    ],
)
def test_a_refused_change_changes_nothing(options, message):
    agent = tiny("ppo")
    before = agent.config
    with pytest.raises((ValueError, TypeError), match=message):
        agent.configure(lr=0.5, **options)
    assert (agent.config, agent.optimizers[0].param_groups[0]["lr"]) == (before, before.lr)


def test_a_change_takes_effect_and_an_idle_one_warns():
    agent, history = tiny("sac", critic_lr=0.1).learn(32), []
    before, rows = agent.config, agent.replay[:].reward
    assert (
        agent.configure(lr=0.01, temperature=0.5, capacity=50, gamma=0.5, gradient_steps=0) is agent
    )
    assert [x.param_groups[0]["lr"] for x in agent.optimizers] == [0.01, 0.1, 0.1, 0.01]
    assert agent.networks["log_temperature"].value.exp().item() == pytest.approx(0.5)
    assert sorted(agent.replay[:].reward.tolist()) == sorted(rows.tolist())
    assert (agent.replay.capacity, agent.replay[:].discount.max(), before.lr) == (50, 0.5, 3e-4)
    agent.configure(schedules={"lr": "linear"}).learn(96, callback=history.append)
    assert [x.lr for x in history] == pytest.approx([0.0075, 0.005, 0.0025])
    with pytest.warns(UserWarning, match="priority_beta has no effect"):
        agent.configure(priority_beta=0.9)


def test_a_run_logs_and_keeps_its_changes(run):
    def callback(stats):
        if stats.iteration == 1:
            agent.configure(clip_range=0.1)

    agent = tiny("ppo").learn(0, out="run")
    stale = Path("run/config.toml").read_text()
    agent.learn(64, out="run", callback=callback)
    assert [row["options/clip_range"] for row in metrics("run")] == ["", "0.1"]
    written = tomllib.loads(Path("run/config.toml").read_text())
    change = {"steps": 32, "option": "clip_range", "from": 0.2, "to": 0.1}
    assert (written["options"]["clip_range"], written["record"]["latest_changes"]) == (
        0.1,
        [change],
    )
    Path("run/config.toml").write_text(stale)  # as after a kill between the two files
    assert run("resume run --steps 96 --epochs 3")[0] == 0
    config = fastrl.load("run").config
    assert (config.clip_range, config.epochs, metrics("run")[-1]["options/epochs"]) == (0.1, 3, "3")


@pytest.mark.parametrize(
    ("name", "theirs", "ours"),
    [
        ("ppo", "n_steps", "'rollout_steps'"),
        ("ppo", "vf_coef", "'value_coef'"),
        ("ppo", "target_kl", "'stop_kl'"),
        ("ppo", "policy_kwargs", "hidden"),
        ("ppo", "buffer_size", "no such option"),
        ("trpo", "target_kl", "'max_kl'"),
        ("sac", "ent_coef", "'temperature'"),
        ("sac", "buffer_size", "'capacity'"),
        ("dqn", "learning_starts", "'warmup_steps'"),
    ],
)
def test_a_name_of_sb3s_is_answered_with_ours(run, name, theirs, ours):
    with pytest.raises(TypeError, match=f"Stable-Baselines3's name.*{ours}"):
        tiny(name, **{theirs: 1})
    assert "Stable-Baselines3's name" in run(f"train {name} Pendulum-v1 --{theirs} 1")[2]


def test_help_lists_the_options():
    assert inspect.signature(fastrl.PPO).parameters["clip_range"].default == 0.2
    assert (
        "clip_range: The probability ratio is clipped at this distance from 1."
        in pydoc.render_doc(fastrl.PPO)
    )
