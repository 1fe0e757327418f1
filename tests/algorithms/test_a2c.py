import copy
import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import fastrl
from tasks import RAW, box, flat, random_rollout

SPACES = box(1), spaces.Discrete(2)


def linear_critic(engine="torch", **options):
    """Even odds, and a value equal to the observation."""
    policy, critic = nn.Linear(1, 2), nn.Linear(1, 1, bias=False)
    for parameter in policy.parameters():
        nn.init.zeros_(parameter)
    nn.init.ones_(critic.weight)
    return fastrl.A2C(SPACES, policy=policy, critic=critic, engine=engine, **RAW, **options)


def transition(obs, next_obs, **more):
    row = {"obs": [obs], "action": 0, "reward": 1.0, "next_obs": [next_obs], "terminated": False}
    return row | more


def test_the_loss_by_hand(engine):
    agent = linear_critic(engine, gamma=0.5)
    stats = agent.update(fastrl.Rollout.from_episodes([[transition(1, 4)]]))
    advantage = 1 + 0.5 * 4 - 1  # the episode was cut, so it is bootstrapped
    assert (stats.policy_loss, stats.value_loss, stats.entropy) == pytest.approx(
        (math.log(2) * advantage, advantage**2, math.log(2))
    )


@pytest.mark.parametrize(("gae_lambda", "first"), [(0, 2.8), (0.5, 6.4), (1, 10)])
def test_the_critics_targets_follow_lambda(gae_lambda, first):
    rollout = fastrl.Rollout.from_episodes([[transition(1, 2), transition(2, 10)]])
    batch = linear_critic(gamma=0.9, gae_lambda=gae_lambda).batch(rollout)
    assert batch.value_target.tolist() == pytest.approx([first, 10])


def test_no_return_crosses_into_the_next_episode():
    episodes = [[transition(0, 4)], [], [transition(0, 4, terminated=True)], [transition(0, 2)]]
    untouched = copy.deepcopy(episodes)
    batch = linear_critic(gamma=0.5).batch(fastrl.Rollout.from_episodes(episodes))
    assert batch.value_target.tolist() == [3, 1, 2]
    assert episodes == untouched


@pytest.mark.parametrize(
    ("episodes", "message"),
    [
        ([], "at least one transition"),
        ([transition(0, 1)], "must be a list of dicts"),
        ([[transition(0, 1, done=True)]], "episode 0, step 0: unknown key 'done'"),
        ([[transition(0, 1), {"obs": [0]}]], "step 1 has no 'action'"),
        ([[transition(0, 1), transition(0, 1, log_prob=0)]], "some transitions have 'log_prob'"),
        ([[transition(0, 1), transition([0, 0], 1)]], "different shapes"),
    ],
)
def test_bad_episodes_are_named(episodes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fastrl.Rollout.from_episodes(episodes)


def test_a_value_loss_gets_the_prediction_first():
    def loss(prediction, target):
        assert (prediction.requires_grad, target.requires_grad) == (True, False)
        return 10 * prediction + target

    agent = linear_critic(gamma=0.5, value_loss=loss)
    assert agent.update(fastrl.Rollout.from_episodes([[transition(1, 4)]])).value_loss == 13


@pytest.mark.parametrize(("policy_steps", "critic_steps"), [(5, 10), (3, 1), (0, 2), (2, 0)])
def test_each_network_takes_its_own_number_of_steps(engine, policy_steps, critic_steps):
    steps = {"policy_steps": policy_steps, "critic_steps": critic_steps}
    agent = fastrl.A2C(SPACES, batch_size=10, engine=engine, **steps)
    before = flat(agent.policy), flat(agent.critic)
    agent.update(random_rollout(*SPACES, 30, 1))
    for network, was, count in zip(
        (agent.policy, agent.critic), before, steps.values(), strict=True
    ):
        assert agent.optimizers[0].state[next(network.parameters())].get("step", 0) == count
        assert torch.equal(flat(network), was) == (count == 0)


def test_the_loss_is_an_ordinary_autograd_tensor():
    agent = fastrl.A2C(SPACES)
    agent.loss(agent.batch(random_rollout(*SPACES, 8, 2))).backward()
    assert all(p.grad.abs().sum() > 0 for p in agent._model.parameters())


def test_an_agent_that_knows_only_the_spaces_learns_in_the_users_loop():
    env = gym.make("CartPole-v1")
    agent = fastrl.A2C(
        (env.observation_space, env.action_space), policy_steps=5, critic_steps=10, seed=0
    )
    lengths = []
    for seed in range(60):
        (obs, _), episode, ended = env.reset(seed=seed), [], False
        while not ended:
            sample = agent.sample(obs)
            next_obs, reward, terminated, truncated, _ = env.step(sample.env_action)
            outcome = {"reward": reward, "terminated": terminated, "truncated": truncated}
            episode.append({"obs": obs, "action": sample.action, "next_obs": next_obs, **outcome})
            obs, ended = next_obs, terminated or truncated
        stats = agent.update(fastrl.Rollout.from_episodes([episode]))
        assert (stats.episodes, stats.episode_length) == (1, len(episode))
        lengths.append(len(episode))
    assert np.mean(lengths[-20:]) > 100
