import dataclasses
import gc
import random
import weakref

import numpy as np
import pytest
import torch
from gymnasium import spaces

import fastrl
from tasks import Counter, box, everything, flat, random_rollout, tiny, weights

SMALL = {"rollout_steps": 32, "epochs": 2, "seed": 0}


def test_steps_round_up_to_whole_iterations_and_add_up():
    agent = fastrl.PPO("CartPole-v1", n_envs=2, **SMALL)
    assert [agent.learn(n).steps for n in (0, 1, 65, 1e2)] == [0, 64, 192, 320]


def test_learning_in_parts_or_by_hand_equals_learning_at_once(engine):
    whole, parts, by_hand = (fastrl.PPO("Pendulum-v1", engine=engine, **SMALL) for _ in range(3))
    whole.learn(96)
    parts.learn(32).act([0, 0, 0])
    parts.learn(64)
    for _ in range(3):
        by_hand.update(by_hand.collect())
    assert torch.equal(everything(whole), everything(parts))
    assert torch.equal(everything(whole), everything(by_hand))


@pytest.mark.parametrize("stop", [False, np.False_])
def test_a_callback_can_stop(stop):
    agent = fastrl.PPO(Counter, **SMALL)
    assert agent.learn(1000, callback=lambda s: stop if s.iteration == 2 else None).steps == 64


def test_an_unseeded_agent_tells_its_seed():
    first = fastrl.PPO(Counter)
    assert torch.equal(weights(first), weights(fastrl.PPO(Counter, seed=first.seed)))
    assert not torch.equal(weights(first), weights(fastrl.PPO(Counter, seed=first.seed + 1)))


def test_global_generators_and_settings_are_left_alone(engine):
    def state():
        numpy_state = np.random.get_state()[1].tolist()  # noqa: NPY002
        return (
            torch.get_rng_state().tolist(),
            numpy_state,
            random.getstate(),
            np.float32(1e-40) * 1 > 0,
        )

    before = state()
    fastrl.PPO("Pendulum-v1", engine=engine, **SMALL).learn(32).sample([0, 0, 0])
    assert state() == before


def test_torchs_default_dtype_and_grad_mode_change_nothing(engine):
    expected = weights(fastrl.PPO(Counter, engine=engine, **SMALL).learn(32))
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            agent = fastrl.PPO(Counter, engine=engine, **SMALL).learn(32)
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(weights(agent), expected)


def test_acting_takes_one_observation_or_any_batch(engine):
    agent = fastrl.PPO("Pendulum-v1", engine=engine)
    obs = np.random.default_rng(0).standard_normal((2, 70, 3))
    actions = agent.act(obs)
    assert actions.shape == (2, 70, 1)
    for one in (obs[1, 69], obs[1, 69].tolist(), torch.tensor(obs[1, 69], requires_grad=True)):
        np.testing.assert_allclose(agent.act(one), actions[1, 69], atol=1e-7)
    assert agent.act(obs[0, :0]).shape == (0, 1)
    assert (agent.value(obs).shape, agent.value(obs[0, 0]).shape) == ((2, 70), ())


@pytest.mark.parametrize(
    ("obs", "message"),
    [
        ([0, 0], r"obs must have shape \[3\]"),
        ([[0, 0, 0], [0, np.nan, 0]], "obs holds nan in row 1"),
        ([0, 0, 1e300], "obs holds inf"),
        ("abc", "must hold real numbers"),
        ({"x": 1}, "must hold real numbers"),
        (torch.zeros(3, device="meta"), "obs is on meta"),
    ],
)
def test_bad_observations_are_named(engine, obs, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fastrl.PPO((box(3), box(1)), engine=engine).act(obs)


def test_broken_weights_are_never_acted_on(engine):
    agent = fastrl.PPO(Counter, engine=engine)
    agent.policy.net[0].weight.data.fill_(np.nan)
    with pytest.raises(FloatingPointError, match="policy's output is not finite"):
        agent.act([1, 1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": torch.zeros(8)}, r"reward must have shape \[steps, envs\]"),
        ({"terminated": torch.zeros(8, 2, 1)}, r"terminated must have shape \[8, 2\]"),
        ({"truncated": torch.full((8, 2), 0.5)}, "truncated holds 0.5"),
        ({"obs": torch.zeros(8, 2, 4)}, r"obs must have shape \[8, 2, 3\]"),
        ({"action": torch.full((8, 2), 2)}, "action from env 0 at step 0 holds 2, outside"),
        ({"log_prob": torch.full((8, 2), np.nan)}, "log_prob from env 0 at step 0 holds nan"),
        ({"valid": torch.zeros(8, 2)}, "no valid transition"),
        ({"action_mask": torch.zeros(8, 2, 2)}, "allows no action"),
        ({"action_mask": torch.eye(2).expand(8, 2, 2)}, "forbids the action that was taken"),
    ],
)
def test_a_bad_rollout_is_named_and_changes_nothing(engine, change, message):
    source = box(3), spaces.Discrete(2)
    agent = fastrl.PPO(source, engine=engine)
    before = everything(agent)
    with pytest.raises(ValueError, match=message):
        agent.update(dataclasses.replace(random_rollout(*source, 8, 2), **change))
    assert torch.equal(everything(agent), before)


def test_one_network_can_be_left_alone(engine):
    agent = fastrl.PPO("Pendulum-v1", engine=engine, **SMALL).learn(32)
    action, critic = agent.act([1, 0, 1]), flat(agent.critic)
    agent.update(agent.collect(), update_policy=False)
    assert agent.act([1, 0, 1]) == action
    assert not torch.equal(flat(agent.critic), critic)
    critic = flat(agent.critic)
    agent.update(agent.collect(), update_critic=False)
    assert agent.act([1, 0, 1]) != action
    assert torch.equal(flat(agent.critic), critic)


def test_the_progress_bar_shows_steps_and_return(capsys):
    fastrl.PPO(Counter, **SMALL).learn(64)
    assert not capsys.readouterr().err
    fastrl.PPO(Counter, **SMALL).learn(64, progress=True)
    shown = capsys.readouterr().err
    assert "64 steps" in shown
    assert "return 5.0" in shown


@pytest.mark.parametrize("name", ["ppo", "trpo", "sac", "bcq"])
def test_an_agent_that_nobody_holds_is_freed(name):
    agent = weakref.ref(tiny(name).learn(1))
    gc.collect()
    assert agent() is None
