"""The limits of docs/limits.md. Nothing here allocates what it asks for, so all of it is quick."""

import copy
import re
from functools import reduce
from pathlib import Path

import pytest
import torch
from gymnasium import spaces

import fastrl
from fastrl import _limits, _machine
from fastrl.algorithms.registry import ALGORITHMS
from fastrl.files.state_file import read_state, write_state
from tasks import Counter, Guess, box, everything, tiny

TWO = spaces.Discrete(2)


def nested(depth, leaf, wrap=lambda x: {"k": x}):
    return reduce(lambda inner, _: wrap(inner), range(depth), leaf)


def deep_dict(depth):
    return nested(depth, box(2), lambda x: spaces.Dict(k=x))


def deep_tuple(depth):
    return nested(depth, box(2), lambda x: spaces.Tuple([x]))


def test_the_page_gives_every_limit():
    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text()
    shown = set(re.findall(r"\| ([\d,]+) \|", page))
    assert {f"{x:,}" for name, x in vars(_limits).items() if name.isupper()} <= shown


@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.parametrize(
    ("hidden", "message"),
    [
        ((10**6, 10**6), "hidden layer's size is 1,000,000, and fastrl's limit is 262,144"),
        ((10**6,), "hidden layer's size is 1,000,000, and fastrl's limit is 262,144"),
        ((10**12,), "fastrl's limit is 262,144"),
        ((10**5, 10**5), "from 100,000 to 100,000 units is .*limit is 1,073,741,824"),
        ((1,) * 5000, "number of hidden layers is 5,000, and fastrl's limit is 4,096"),
    ],
    ids=lambda x: str(x)[:20],
)
def test_a_network_past_a_limit_is_refused(name, hidden, message):
    with pytest.raises(ValueError, match=message):
        tiny(name, hidden=hidden)


def test_a_network_at_the_limit_is_made():
    assert tiny("dqn", hidden=(2**18,)).networks["critic"].layers[0].out_features == 2**18


@pytest.mark.parametrize("name", ["ppo", "dqn"])
@pytest.mark.parametrize(
    "huge",
    [spaces.Discrete(10**10), spaces.MultiDiscrete([10**7] * 1000), spaces.MultiBinary(10**10)],
    ids=lambda x: type(x).__name__,
)
def test_a_space_past_a_limit_is_refused(name, huge):
    with pytest.raises(ValueError, match=r"observation's size.* 10,000,000,000.* 134,217,728"):
        tiny(name, (huge, TWO))
    with pytest.raises(ValueError, match=r"action's size.* 10,000,000,000.* 16,777,216"):
        tiny(name, (TWO, huge))


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_a_space_has_at_most_14_axes(name):
    assert tiny(name, lambda: Guess(box(*[1] * 14), box(*[1] * 14))).learn(1).steps == 32
    with pytest.raises(ValueError, match="number of axes is 15, and fastrl's limit is 14"):
        tiny(name, (box(2), box(*[1] * 15)))


def test_a_sample_that_cannot_fit_in_memory_is_refused():
    ring, replay = fastrl.RingBuffer(4), fastrl.ReplayBuffer(4, TWO, TWO)
    ring.add(x=0)
    replay.add(0, 0, 0, 0, False, False)
    for buffer in (ring, replay):
        with pytest.raises(MemoryError, match=r"batch_size=1,000,000,000,000,000 needs.* limit"):
            buffer.sample(10**15)


def test_a_buffer_holds_choices_that_no_network_could():
    replay = fastrl.ReplayBuffer(4, spaces.Discrete(10**10), spaces.Discrete(10**10))
    replay.add(10**10 - 1, 10**9, 0, 0, False, False)
    assert replay.sample(1).obs.item() == 10**10 - 1


@pytest.mark.parametrize("depth", [101, 300, 5000])
@pytest.mark.parametrize("deep", [deep_dict, deep_tuple])
def test_a_space_that_is_too_deep_is_refused(deep, depth):
    space = deep(depth)

    def factory():
        env = Counter()
        env.observation_space = space
        return env

    for attempt in (
        lambda: fastrl.PPO((space, TWO)),
        lambda: fastrl.PPO((TWO, space)),
        lambda: fastrl.DQN(factory),
        lambda: fastrl.ReplayBuffer(4, space, TWO),
        lambda: fastrl.ReplayBuffer(4, TWO, space),
    ):
        with pytest.raises(ValueError, match="nested too deeply: fastrl's limit is 100 levels"):
            attempt()


@pytest.mark.parametrize("name", ["ppo", "dqn"])
@pytest.mark.parametrize("deep", [deep_dict, deep_tuple])
def test_the_deepest_space_is_learned_saved_and_copied(name, deep):
    def factory():
        return Guess(deep(100), TWO)

    agent = tiny(name, factory).learn(1, out="run", eval_every=32, eval_episodes=1)
    for same in (fastrl.load("run", env=factory), copy.deepcopy(agent)):
        assert torch.equal(everything(same), everything(agent))


@pytest.mark.parametrize("wrap", [lambda x: {"k": x}, lambda x: [x], lambda x: (x,)])
def test_env_kwargs_round_trip_up_to_their_limit(wrap):
    config = fastrl.PPOConfig(env_kwargs={"a": nested(63, 1, wrap)})
    assert fastrl.PPOConfig.from_toml(config.to_toml()) == config
    fastrl.PPO(lambda a: Counter(), config, rollout_steps=8).learn(1, out="run")
    assert fastrl.load("run").config.env_kwargs == config.env_kwargs
    for depth in (64, 5000):
        with pytest.raises(ValueError, match=r"env_kwargs is nested too deeply.* 64 levels"):
            fastrl.PPOConfig(env_kwargs={"a": nested(depth, 1, wrap)})


def test_text_that_is_too_deep_to_parse_names_the_limit(run):
    table = "{a=" * 3000 + "1" + "}" * 3000
    with pytest.raises(ValueError, match="nested too deeply: fastrl's limit is 64 levels"):
        fastrl.PPOConfig.from_toml(f"env_kwargs={table}")
    assert "limit is 64 levels" in run(f"train ppo CartPole-v1 --env-kwargs a={table}")[2]


def test_env_kwargs_that_hold_themselves_are_passed_on_and_not_stored():
    graph = {}
    graph["next"] = graph
    assert 'env_kwargs = "<not stored>"' in fastrl.PPOConfig(env_kwargs={"a": graph}).to_toml()


@pytest.mark.parametrize(
    ("wrap", "deepest"),
    [
        (lambda x: [x], 349),
        (lambda x: {"k": x}, 349),
        (lambda x: (x,), 174),
        (lambda x: {0: x}, 116),
    ],
)
def test_a_state_is_stored_up_to_its_limit(wrap, deepest):
    write_state("file", "state", state := {"a": nested(deepest, 1, wrap)})
    with pytest.raises(TypeError, match=r"can't save a\..* nested too deeply.* 350 levels"):
        write_state("file", "state", {"a": nested(deepest + 1, 1, wrap)})
    assert read_state("file", "state") == state


def test_a_rollout_past_the_limit_is_refused_before_any_environment_is_made():
    with pytest.raises(ValueError, match=r"n_envs × rollout_steps is .* limit is 1,073,741,824"):
        fastrl.PPO(lambda: pytest.fail("made"), n_envs=10**6, rollout_steps=10**6)


@pytest.mark.parametrize(
    ("name", "options", "what"),
    [
        ("ppo", {"hidden": (8192, 8192)}, "making layers of 67,133,440 weights"),
        ("sac", {"hidden": (8192,) * 9}, "making layers"),
        ("a2c", {"rollout_steps": 10**8}, "n_envs × rollout_steps = 200,000,000 rows"),
        ("td3", {"rollout_steps": 10**8}, "n_envs × rollout_steps = 200,000,000 rows"),
        ("ppo", {"env": "FrozenLake8x8-v1", "rollout_steps": 3 * 10**6}, "6,000,000 rows"),
        ("ppo", {"rollout_steps": 2048, "epochs": 10**6}, "4,096 rows for epochs"),
        ("a2c", {"rollout_steps": 2048, "critic_steps": 10**6}, "4,096 rows for critic_steps"),
        ("bcq", {"batch_size": 10**4, "target_candidates": 4096, "engine": "torch"}, "batch_size"),
        ("bc", {"batch_size": 10**7, "hidden": (256,), "engine": "torch"}, "batch_size=10,000,000"),
    ],
)
def test_what_cannot_fit_in_memory_is_refused(monkeypatch, name, options, what):
    monkeypatch.setattr(_machine, "available_memory", lambda: 10**9)
    with pytest.raises(MemoryError, match=rf"{what}.* the limit is the 1\.0 GB"):
        tiny(name, **options).learn(1, out="run")
    assert not Path("run").exists()


def test_so_it_is_in_ones_own_loop(monkeypatch):
    monkeypatch.setattr(_machine, "available_memory", lambda: 10**9)
    with pytest.raises(MemoryError, match="n_envs × rollout_steps"):
        tiny("ppo", rollout_steps=10**8).collect()


def test_a_config_that_is_nested_too_deeply_names_the_limit(run):
    Path("deep.toml").write_text('algorithm = "ppo"\nenv_kwargs.a = ' + "[" * 5000 + "]" * 5000)
    assert "nested too deeply: fastrl's limit is 64" in run("train --config deep.toml")[2]


def test_a_rollout_that_is_already_in_memory_is_not_counted_again(monkeypatch):
    agent = tiny("a2c").learn(1)
    monkeypatch.setattr(_machine, "available_memory", lambda: 0)
    monkeypatch.setattr(_machine, "WORTH_CHECKING", 0)
    assert agent.learn(1).steps == 64


def test_the_command_line_names_the_limit_in_one_line(run):
    code, _, error = run("train ppo CartPole-v1 --hidden 1000000")
    assert code != 0
    assert error.endswith("fastrl's limit is 262,144\n")
    assert error.count("\n") == 1
