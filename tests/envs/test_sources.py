import gymnasium as gym
import pytest
from gymnasium import spaces

import fastrl
from tasks import Counter, box, vector

gym.register("fastrl-tests/Counter-v0", Counter, disable_env_checker=True)


@pytest.mark.parametrize(
    "source", ["tasks:Counter", "fastrl-tests/Counter-v0", "tasks:fastrl-tests/Counter-v0", Counter]
)
def test_ids_and_factories_get_their_keywords(source):
    agent = fastrl.PPO(
        source, n_envs=2, rollout_steps=6, env_kwargs={"length": 3}, env_backend="gymnasium"
    )
    stats = agent.update(agent.collect())
    assert (stats.episodes, stats.episode_length, agent.env_backend) == (4, 3, "gymnasium")


def test_a_factory_may_make_a_vector_env():
    assert fastrl.PPO(lambda: vector([Counter] * 3, "NextStep")).config.n_envs == 3


def test_spaces_alone_act_but_do_not_collect():
    agent = fastrl.PPO((box(2), spaces.Discrete(2)))
    assert agent.act([0, 0]) in (0, 1)
    with pytest.raises(ValueError, match="has no environment"):
        agent.learn(1)


def test_close_leaves_the_users_own_environment_open():
    closed = []

    class Closing(Counter):
        def close(self):
            closed.append(self)

    fastrl.PPO(Closing()).close()
    assert not closed
    fastrl.PPO(Closing, n_envs=2).close()
    assert len(closed) == 2


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("CartPol-v1", {}, "unknown environment 'CartPol-v1'.*CartPole"),
        ("no_such_module:make", {}, "can't import the module"),
        (7, {}, "must be a gymnasium id"),
        (lambda: 7, {}, "must return a gymnasium Env"),
        (lambda env=Counter(): env, {"n_envs": 2}, "a new environment on each call"),  # noqa: B008
        (Counter(), {"n_envs": 2}, "n_envs=2, but the source brings 1"),
        (Counter(), {"env_kwargs": {"length": 2}}, "env_kwargs go to an id or a factory"),
        (Counter, {"env_backend": "compiled"}, "no compiled version"),
        ((spaces.Text(3), box(1)), {}, "unsupported space for obs: Text"),
        ((box(1), spaces.Dict(a=spaces.Text(3))), {}, "unsupported space for action.*Text"),
        ((box(0), box(1)), {}, "is empty"),
    ],
)
def test_bad_sources_are_named(source, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fastrl.PPO(source, **options)
