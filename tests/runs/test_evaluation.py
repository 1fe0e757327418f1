import warnings

import gymnasium as gym
import numpy as np
import pytest

import fastrl
from tasks import MODES, Counter, Walk, tiny, vector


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
    with pytest.warns(UserWarning, match="cut at 50 steps") as caught:
        assert fastrl.evaluate(lambda _: 0, source, episodes=2, max_episode_steps=50).mean == 50
    assert "use max_episode_steps" in str(caught[0].message)
    assert "2 of 2 episodes" in str(caught[1].message)
    assert {x.filename for x in caught} == {__file__}


@pytest.mark.filterwarnings("error")
def test_an_episode_that_ends_at_the_cap_was_not_cut():
    assert fastrl.evaluate(lambda _: 0, Counter(50), max_episode_steps=50).mean == 50


def test_the_first_cut_is_told_before_the_next_episode():
    env = Counter(10**9)
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="was cut"):
        fastrl.evaluate(lambda _: 0, env, max_episode_steps=50)
    assert len(env.actions) == 50


def test_a_policy_that_never_ends_costs_a_run_one_short_episode_an_evaluation(run):
    cliff = max(x for x in gym.registry if x.startswith("CliffWalking-"))
    code, shown, said = run(f"train ppo {cliff} --steps 64 --rollout-steps 64 --lr 0 --out run")
    assert (code, "over 1 episodes of 10000 steps" in shown) == (0, True)
    assert said.count("cut at 10,000 steps") == said.count("--eval-max-episode-steps") == 1
    assert "10 episodes of 30 steps" in run("eval run --max-episode-steps 30")[1]
    assert "10 episodes of 20 steps" in run("resume run --steps 128 --eval-max-episode-steps 20")[1]


def test_the_cap_leaves_room_for_episodes_as_long_as_trainings():
    agent, stats = fastrl.A2C(lambda: Counter(10_500), n_envs=1, rollout_steps=10_500), []
    agent.learn(1, eval_every=1, eval_episodes=1, callback=stats.append)
    assert stats[0].eval_return == 10_500


def test_an_evaluation_shows_its_progress(capsys):
    fastrl.evaluate(lambda _: 0, Counter, episodes=3)
    assert capsys.readouterr().err == ""
    fastrl.evaluate(lambda _: 0, Counter, episodes=3, progress=True)
    assert "of 3, step" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:EnvPool seeds", "ignore:.*precision lowered")
def test_envpool_is_said_to_be_unrepeatable():
    pool = pytest.importorskip("envpool").make_gymnasium("Pendulum-v1", num_envs=2)
    with pytest.warns(UserWarning, match="ignores the seed of reset.*can't be repeated"):
        fastrl.evaluate(lambda _: np.zeros(1, np.float32), pool, episodes=2)


def test_so_is_any_environment_that_ignores_its_seed():
    class Unseeded(Walk):
        def reset(self, *, seed=None, options=None):
            return super().reset()

    with pytest.warns(UserWarning, match="Unseeded ignores the seed"):
        fastrl.evaluate(lambda _: [0], Unseeded)


def test_each_evaluation_of_a_run_leaves_its_environment_as_it_found_it():
    class Worn(Walk):
        wear = 0

        def step(self, action):
            self.wear += 1
            return (result := super().step(action))[0], -self.wear, *result[2:]

        def state_dict(self):
            return super().state_dict() | {"wear": self.wear}

    def watch(stats):
        scores.append(stats.eval_return)
        env.wear += stats.steps == 64  # what the user sets stays

    env, scores = Worn(), []
    tiny("ppo", Walk).learn(96, eval_env=lambda: env, eval_every=1, eval_episodes=1, callback=watch)
    assert scores == [-66, -66, -77]


def test_an_evaluation_resets_once_an_episode():
    fastrl.evaluate(tiny("ppo", Counter).learn(1), env := Counter(), episodes=3)
    assert len(env.seeds) == 3
