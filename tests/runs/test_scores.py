"""A score is the policy's, on the user's task, whatever wrappers shape its learning."""

import dataclasses
import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv

import fastrl
from tasks import MODES, CopyingCounter, Walk, shake, tiny, vector

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def normalised():
    return wrappers.NormalizeObservation(Walk())


def by_hand(agent, moments):
    """Its returns on a plain Walk, whose observations are normalised here."""

    def act(obs):
        with warnings.catch_warnings(action="ignore"):
            return agent.act((obs - moments.mean) / np.sqrt(moments.var + 1e-8))

    return fastrl.evaluate(act, Walk, episodes=4).returns


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_a_wrappers_statistics_are_saved_and_lent_frozen(name):
    env = normalised()
    agent = shake(tiny(name, lambda: env, n_envs=1).learn(64), size=30 * (name == "ppo"))
    agent.save("a")
    expected, other = by_hand(agent, env.obs_rms), normalised()
    count, own = env.obs_rms.count, other.obs_rms
    for source in (normalised, other, env, lambda: vector([normalised] * 2, "SameStep")):
        for actor in (agent, fastrl.load("a")):
            found = fastrl.evaluate(actor, source, episodes=4).returns
            np.testing.assert_allclose(found, expected, atol=1e-3)
    assert (env.obs_rms.count, other.obs_rms, own.count) == (count, own, 1e-4)


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (normalised, {}),
        (normalised, {"workers": 2}),
        (lambda: vector([normalised] * 2, "NextStep"), {}),
        (lambda: AsyncVectorEnv([normalised] * 2, context="fork"), {}),
        (lambda: wrappers.vector.NormalizeObservation(vector([Walk] * 2, "NextStep")), {}),
    ],
)
def test_they_come_from_any_source_and_reach_the_best_checkpoint(source, options):
    agent, stats = tiny("ppo", source, **options), []
    shake(agent, size=30).learn(32, out="run", eval_every=32, callback=stats.append).close()
    best = fastrl.load("run", best=True)
    (saved,) = best._link.statistics()
    np.testing.assert_allclose(saved["mean"], [100, 5.5], atol=3)
    assert fastrl.evaluate(best, source, seed=0).mean == stats[-1].eval_return
    recorded = fastrl.record_dataset(best, source, 4, deterministic=True)
    assert recorded.obs[0, 1] == pytest.approx(-saved["mean"][1] / np.sqrt(saved["var"][1]), 1e-4)


def test_they_go_on_where_new_episodes_begin_and_after_init_from():
    tiny("ppo", normalised).learn(32).save("a")
    env = normalised()
    with pytest.warns(UserWarning, match="n_envs has changed"):
        fastrl.load("a", env=env, n_envs=1).learn(1)
    assert env.obs_rms.count > 150
    tiny("ppo", env := normalised(), n_envs=1, init_from="a").learn(1)
    assert env.obs_rms.count > 150


def test_what_cannot_carry_them_names_the_wrapper():
    tiny("ppo", normalised).learn(32).save("a")
    agent = fastrl.load("a")
    with pytest.warns(UserWarning, match="act takes observations as NormalizeObservation"):
        agent.act([0, 0])
    agent.act([0, 0])
    with pytest.warns(UserWarning, match="the export takes observations as NormalizeObservation"):
        agent.export("policy.pt2")
    with pytest.warns(UserWarning, match="of NormalizeObservation, but this .* no such wrapper"):
        fastrl.evaluate(agent, Walk)
    with pytest.warns(UserWarning, match="of no wrapper, but this .* NormalizeObservation"):
        fastrl.evaluate(tiny("ppo", Walk).learn(1), normalised)


def test_statistics_that_the_user_has_frozen_stand():
    agent, env = shake(tiny("ppo", normalised).learn(32), size=30), normalised()
    env.obs_rms.mean[:], env.update_running_mean = 99, False
    found = fastrl.evaluate(agent, env, episodes=4).returns
    np.testing.assert_allclose(found, by_hand(agent, env.obs_rms), atol=1e-3)


class Centred(gym.ObservationWrapper):
    total, count = 0.0, 0

    def observation(self, obs):
        self.total, self.count = self.total + obs, self.count + 1
        return obs - self.total / self.count


class OfferedCentred(Centred):
    def state_dict(self):
        return {"total": self.total, "count": self.count}

    def load_state_dict(self, state):
        vars(self).update(state)


def test_a_wrapper_of_ones_own_is_carried_by_its_state_dict_or_else_named():
    trained, other = OfferedCentred(Walk()), OfferedCentred(Walk())
    fastrl.evaluate(tiny("ppo", trained, n_envs=1).learn(1), other)
    assert other.count == trained.count + 12  # each episode begins from training's
    with pytest.warns(UserWarning, match="Centred.count, Centred.total outlives an episode"):
        fastrl.evaluate(tiny("ppo", lambda: Centred(Walk())).learn(1), Centred(Walk()))


def test_rewards_are_scored_before_they_are_normalised():
    def make():
        return wrappers.NormalizeReward(CopyingCounter(5, reward=7.0))

    outside = wrappers.vector.NormalizeReward(vector([lambda: CopyingCounter(5, 7.0)], "NextStep"))
    for source in (make, outside, lambda: AsyncVectorEnv([make] * 2, context="fork")):
        assert fastrl.evaluate(lambda _: 0, source).returns == pytest.approx([35] * 10)


class Lives(gym.Wrapper):
    """Ends an episode every ten steps. Only the game's own end lets a reset through."""

    over, steps = True, 0

    def reset(self, **keywords):
        if self.over:
            self.obs, self.steps = self.env.reset(**keywords)[0].copy(), 0
        return self.obs, {}

    def step(self, action):
        self.obs, reward, self.over, truncated, info = self.env.step(action)
        self.steps += 1
        return self.obs, reward, self.over or self.steps % 10 == 0, truncated, info


class OwnRecorder(gym.Wrapper):
    def step(self, action):
        *result, info = self.env.step(action)
        return *result, {"episode": {"r": 300.0, "l": 30}} if result[2] else info


def arcade(recorder=wrappers.RecordEpisodeStatistics):
    """3 lives of 10 steps of 10 points."""
    return wrappers.ClipReward(Lives(recorder(CopyingCounter(30, reward=10.0))), -1, 1)


ARCADES = {
    "plain": arcade,
    "own key": lambda: arcade(lambda x: wrappers.RecordEpisodeStatistics(x, stats_key="game")),
    "async": lambda: AsyncVectorEnv([arcade] * 2, context="fork"),
    **{mode: lambda mode=mode: vector([arcade] * 2, mode) for mode in MODES},
}


@pytest.mark.parametrize("source", ARCADES.values(), ids=ARCADES)
def test_a_score_is_a_whole_games(source):
    result = fastrl.evaluate(lambda _: 0, source, episodes=3)
    assert (result.returns.tolist(), result.lengths.tolist()) == ([300] * 3, [30] * 3)
    for name in ("ppo", "dqn"):
        agent, stats = tiny(name, source, normalize_obs=False), []
        agent.learn(150, callback=stats.append).close()
        assert stats[0].episodes == 0
        assert {(x.episode_return, x.episode_length) for x in stats if x.episodes} == {(300, 30)}
        assert sum(x.episodes for x in stats) == 4


def test_so_it_is_through_workers_ones_own_loop_and_ones_own_recorder():
    for agent in (tiny("ppo", arcade, workers=2), tiny("ppo", lambda: arcade(OwnRecorder))):
        assert np.nanmin([agent.update(agent.collect()).episode_return for _ in range(3)]) == 300
        agent.close()
    assert fastrl.evaluate(lambda _: 0, arcade(OwnRecorder)).returns.tolist() == [300] * 10


def test_a_game_that_was_left_open_is_not_part_of_the_next():
    env = arcade()
    with pytest.warns(UserWarning, match="cut at 15"):
        cut = fastrl.evaluate(lambda _: 0, env, episodes=2, max_episode_steps=15)
    assert cut.returns.tolist() == [150, 150]


@pytest.mark.parametrize("terminates", [False, True])
def test_an_end_above_the_recorder_that_resets_it_ends_the_game(terminates):
    class Short(wrappers.TimeLimit):
        def step(self, action):
            obs, reward, _, ended, info = super().step(action)
            return obs, reward / 10, ended and terminates, ended and not terminates, info

    def make():
        return Short(wrappers.RecordEpisodeStatistics(CopyingCounter(30, reward=10.0)), 7)

    agent = tiny("ppo", make)
    assert fastrl.evaluate(agent, make).mean == agent.update(agent.collect()).episode_return == 70


def test_a_reward_that_is_added_to_the_rollout_is_no_part_of_the_return():
    plain, curious, copied = (tiny("ppo", rollout_steps=200, lr=0) for _ in range(3))
    for _ in range(2):
        expected = plain.update(plain.collect())
        rollout = curious.collect()
        rollout.reward += 100
        found = curious.update(rollout.to("cpu"))
        assert found.episode_return == expected.episode_return < 0
        assert found.value_loss != expected.value_loss
        rollout = dataclasses.replace(copied.collect(), reward=torch.ones(200, 2))
        assert copied.update(rollout).episode_return == expected.episode_return
