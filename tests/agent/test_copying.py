import copy
import threading

import gymnasium as gym
import pytest
import torch

import fastrl
from fastrl.algorithms.registry import ALGORITHMS
from tasks import Counter, everything, tiny


def assert_goes_on_alike(agent):
    before, clone = everything(agent), copy.deepcopy(agent).learn(64)
    assert torch.equal(everything(agent), before)
    assert torch.equal(everything(agent.learn(64)), everything(clone))
    agent.close()
    clone.close()


@pytest.mark.parametrize("steps", [0, 32])
@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_copy_learns_on_its_own_as_the_agent_would(name, steps, engine):
    online = hasattr(ALGORITHMS[name], "env_backend")
    for options in [{"env_backend": x} for x in ("compiled", "gymnasium")] if online else [{}]:
        assert_goes_on_alike(tiny(name, engine=engine, **options).learn(steps))


@pytest.mark.parametrize("steps", [0, 32])
@pytest.mark.parametrize(
    ("name", "source", "options"),
    [
        ("ppo", "CartPole-v1", {}),
        ("ppo", Counter, {}),
        ("ppo", "Hopper-v5", {}),
        ("sac", "Hopper-v5", {}),
        ("ppo", "Pendulum-v1", {"workers": 2}),
    ],
)
def test_a_copy_goes_on_in_mid_episode(name, source, options, steps):
    assert_goes_on_alike(tiny(name, source, **options).learn(steps))


def test_a_copy_whose_episodes_begin_again_says_so():
    agent = tiny("ppo", gym.make_vec("Hopper-v5", 2, "sync")).learn(32)
    clone = copy.deepcopy(agent)
    with pytest.warns(UserWarning, match="new episodes begin"):
        assert clone.learn(32).steps > agent.steps


def test_an_environment_that_cannot_be_copied_is_made_again():
    def locking():
        env = Counter()
        env.lock = threading.Lock()
        return env

    assert_goes_on_alike(tiny("ppo", locking))


def test_a_copy_acts_without_the_processes_that_it_cannot_have():
    envs = gym.make_vec("CartPole-v1", 2, "async")
    agent = tiny("ppo", envs).learn(1)
    clone = copy.deepcopy(agent)
    assert clone.value([0, 1, 0, 1]) == agent.value([0, 1, 0, 1])
    with pytest.raises(ValueError, match="has no environment"):
        clone.learn(1)
    assert agent.learn(1).steps > clone.steps
    envs.close()


class Mine(fastrl.CompiledEnv):
    pass


def test_a_compiled_environment_is_copied_with_its_class_and_its_episodes():
    envs = Mine("Pendulum-v1", 2, max_episode_steps=2)
    envs.reset(seed=0)
    envs.step([[1], [2]])
    clone = copy.deepcopy(envs)
    ours, theirs = (each.step([[1], [2]]) for each in (envs, clone))
    assert type(clone) is Mine
    assert ours[0].tolist() == theirs[0].tolist()
    assert theirs[3].all()


def test_a_ring_buffer_is_copied_with_its_rows_and_its_sampler():
    ring = fastrl.RingBuffer(8, seed=0)
    ring.extend(x=torch.arange(5))
    ring.sample(3)
    clone = copy.deepcopy(ring)
    assert torch.equal(clone.sample(20)["x"], ring.sample(20)["x"])
    clone.add(x=9)
    assert (ring[-1]["x"], clone[-1]["x"]) == (4, 9)
