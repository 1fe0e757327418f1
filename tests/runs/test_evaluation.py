import gymnasium as gym
import numpy as np
import pytest

import fastrl
from tasks import MODES, Counter, vector


@pytest.mark.parametrize("mode", MODES)
def test_short_episodes_are_not_favoured(mode):
    env = vector([lambda: Counter(1), lambda: Counter(10)], mode)
    result = fastrl.evaluate(lambda _: 0, env, episodes=10, seed=0)
    assert (result.mean, result.std, result.lengths.tolist()) == (5.5, 4.5, [1, 10] * 5)


def test_one_seed_gives_every_actor_the_same_episodes():
    def starts(action, seed):
        seen = []
        lengths = fastrl.evaluate(
            lambda obs: seen.append(obs[0]) or action, "CartPole-v1", episodes=4, seed=seed
        ).lengths
        return {seen[first] for first in lengths.cumsum() - lengths}

    assert starts(0, seed=0) == starts(1, seed=0)
    assert len(starts(0, seed=0) | starts(0, seed=1)) == 8


def test_a_vector_env_scores_as_a_single_one_does():
    agent = fastrl.PPO("CartPole-v1", seed=0)
    single, many = (
        fastrl.evaluate(agent, x, episodes=7, seed=3)
        for x in ("CartPole-v1", gym.make_vec("CartPole-v1", 3, "sync"))
    )
    assert single.returns.tolist() == many.returns.tolist()


def test_reset_options_and_env_kwargs_reach_the_environment():
    seen = []
    result = fastrl.evaluate(
        lambda obs: seen.append(obs) or 0,
        "CartPole-v1",
        episodes=2,
        reset_options={"low": 0.125, "high": 0.125},
        env_kwargs={"max_episode_steps": 1},
    )
    assert np.unique(seen).tolist() == [0.125]
    assert result.lengths.tolist() == [1, 1]


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="observation space"):
        fastrl.evaluate(fastrl.PPO(Counter), "CartPole-v1")
    with pytest.raises(ValueError, match="episodes must be at least 1"):
        fastrl.evaluate(abs, Counter, episodes=0)
    with pytest.raises(ValueError, match="reward at step 0 of episode 0 is nan"):
        fastrl.evaluate(lambda _: 0, Counter(reward=np.nan))


@pytest.mark.parametrize("source", [Counter(10**9), vector([lambda: Counter(10**9)], "NextStep")])
def test_an_endless_episode_is_cut_and_that_is_said(source):
    with pytest.warns(UserWarning, match="2 of 2 episodes were cut at 50 steps"):
        assert fastrl.evaluate(lambda _: 0, source, episodes=2, max_episode_steps=50).mean == 50
