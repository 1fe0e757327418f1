import dataclasses
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import fastrl
from tasks import RAW, Counter, box, flat, numbers, random_rollout, shake, weights

SPACES = box(3), box(2)


def two_steps(engine, **options):
    """Even odds now, values of 0, advantages [1, -2], and ratios [1.5, 0.9]."""
    policy, critic = nn.Linear(1, 2), nn.Linear(1, 1)
    for parameter in (*policy.parameters(), *critic.parameters()):
        nn.init.zeros_(parameter)
    options = {"epochs": 1, "normalize_advantage": None, "max_grad_norm": None, **RAW, **options}
    agent = fastrl.PPO(
        (box(1), spaces.Discrete(2)), policy=policy, critic=critic, engine=engine, **options
    )
    obs, ended = np.zeros((1, 2, 1)), [[True, True]]
    log_prob = np.log([[0.5 / 1.5, 0.5 / 0.9]])
    return agent, fastrl.Rollout(obs, [[0, 1]], [[1, -2]], obs, ended, ended, log_prob=log_prob)


def test_the_clipped_loss_and_its_gradient_by_hand(engine):
    agent, rollout = two_steps(engine)
    stats = agent.update(rollout)
    assert stats.policy_loss == pytest.approx(-(1.2 * 1 + 0.9 * -2) / 2)
    assert (stats.value_loss, stats.entropy, stats.clip_fraction) == pytest.approx(
        (2.5, math.log(2), 0.5)
    )
    state = agent.optimizers[0].state
    # Only the unclipped row pulls: -ratio·A·(taken − p) / 2 rows.
    assert (10 * state[agent.policy.net.bias]["exp_avg"]).tolist() == pytest.approx([-0.45, 0.45])
    assert 10 * state[agent.critic.bias]["exp_avg"].item() == pytest.approx(0.5)
    assert agent.policy.net.bias.tolist() == pytest.approx([3e-4, -3e-4], rel=1e-3)
    assert stats.kl == pytest.approx(4.5e-8, abs=1e-7)


def test_the_norm_of_both_networks_gradient_is_clipped_together(engine):
    agent, rollout = two_steps(engine, max_grad_norm=0.1)
    agent.update(rollout)
    moment = agent.optimizers[0].state[agent.critic.bias]["exp_avg"].item()
    assert 10 * moment == pytest.approx(0.5 * 0.1 / math.hypot(0.45, 0.45, 0.5), rel=1e-5)


def test_the_huber_loss_by_hand(engine):
    agent, rollout = two_steps(engine, value_loss="huber")
    assert agent.update(rollout).value_loss == pytest.approx((0.5 + 1.5) / 2)


@pytest.mark.parametrize("normalize_advantage", ["batch", "rollout"])
@pytest.mark.parametrize("rows", [1, 65])
def test_a_one_row_minibatch_is_safe(engine, normalize_advantage, rows):
    agent = fastrl.PPO(
        SPACES, batch_size=64, normalize_advantage=normalize_advantage, engine=engine
    )
    assert agent.update(random_rollout(*SPACES, rows, 1)).gradient_steps == 10 * math.ceil(
        rows / 64
    )
    assert weights(agent).isfinite().all()


@pytest.mark.parametrize("normalize_advantage", ["batch", "rollout"])
def test_constant_advantages_move_no_policy(engine, normalize_advantage):
    agent = fastrl.PPO(SPACES, normalize_advantage=normalize_advantage, engine=engine, **RAW)
    agent.critic[-1].weight.data.zero_()
    rollout, before = random_rollout(*SPACES, 70, 1), flat(agent.policy)
    rollout.reward[:], rollout.terminated[:] = 1234.567, True
    agent.update(rollout)
    assert torch.equal(flat(agent.policy), before)


def test_stats_cover_every_minibatch(engine):
    def stats(batch_size):
        agent = shake(fastrl.PPO(SPACES, lr=0, batch_size=batch_size, seed=0, engine=engine))
        return numbers(agent.update(random_rollout(*SPACES, 50, 1))) | {"gradient_steps": 0}

    assert stats(7) == pytest.approx(stats(None), abs=1e-6)


def test_the_reported_kl_is_that_of_the_whole_update(engine):
    agent = fastrl.PPO(SPACES, lr=3e-3, seed=0, engine=engine)
    batch = agent.batch(rollout := random_rollout(*SPACES, 50, 2))
    old, stats = batch.old_distribution, agent.update(rollout)
    expected = torch.distributions.kl_divergence(old, agent.policy(batch.obs)).mean().item()
    assert stats.kl == pytest.approx(expected, rel=1e-3)


def test_advantages_and_targets_stay_fixed_and_unscaled_through_an_update():
    seen = []

    class Watching(fastrl.PPO):
        def loss(self, batch):
            assert {x.shape for x in (batch.advantage, batch.value_target, batch.old_value)} == {
                (10,)
            }
            seen.extend(zip(batch.advantage.tolist(), batch.value_target.tolist(), strict=True))
            return super().loss(batch)

    agent = Watching(SPACES, batch_size=10, epochs=3, lr=0.01, gae_lambda=1, **RAW)
    rollout = random_rollout(*SPACES, 30, 1)
    rollout.terminated[:] = True
    agent.update(rollout)
    assert len(set(seen)) == 30
    assert sorted(target for _, target in set(seen)) == pytest.approx(
        sorted(rollout.reward.flatten().tolist()), abs=1e-6
    )


def test_a_shared_optimizer_steps_both_networks(engine):
    agent = fastrl.PPO(SPACES, engine=engine)
    before = [p.detach().clone() for p in agent._model.parameters()]
    agent.update(random_rollout(*SPACES, 16, 1))
    assert len(agent.optimizers) == 1
    assert not any(map(torch.equal, before, agent._model.parameters()))


def test_stop_kl_ends_the_epochs(engine):
    agent = fastrl.PPO(
        SPACES, lr=1e-2, stop_kl=0.01, batch_size=None, epochs=50, seed=0, engine=engine
    )
    stats = agent.update(random_rollout(*SPACES, 64, 1))
    assert 1 <= stats.gradient_steps < 10
    assert stats.kl > 0.01


def test_the_kl_penalty_holds_the_policy_back(engine):
    def kl(kl_coef):
        agent = fastrl.PPO(
            SPACES, objective="kl", kl_coef=kl_coef, lr=1e-3, epochs=30, seed=0, engine=engine
        )
        return agent.update(random_rollout(*SPACES, 64, 1)).kl

    assert kl(100) < kl(1) / 10 < kl(1e-4) / 10


@pytest.mark.parametrize(("target_over_kl", "factor"), [(0.5, 2), (0.8, 1), (1.4, 1), (2, 0.5)])
def test_the_kl_weight_adapts_once_an_iteration(engine, target_over_kl, factor):
    def stats(**options):
        agent = fastrl.PPO(SPACES, objective="kl", batch_size=8, seed=0, engine=engine, **options)
        return agent.update(random_rollout(*SPACES, 32, 1))

    assert stats(kl_target=stats().kl * target_over_kl).kl_coef == 0.5 * factor


@pytest.mark.parametrize(
    ("times", "stuck", "freed", "bound"), [(128, 1, 0, 1e4), (150, 0, 1, 1e-4)]
)
def test_the_kl_weight_is_bounded_and_recovers(times, stuck, freed, bound):
    agent = fastrl.PPO(SPACES, objective="kl")
    for _ in range(times):
        agent._adapt_kl_coef(stuck)
    assert agent.kl_coef == bound
    for _ in range(13):
        agent._adapt_kl_coef(freed)
    assert 0.5 < agent.kl_coef < 2


def test_a_shared_trunk_is_one_set_of_layers():
    agent = fastrl.PPO(Counter, shared_trunk=True)
    assert agent.policy.net[0] is agent.critic[0]
    assert agent.engine == "native"


def test_an_update_leaves_its_rollout_unchanged(engine):
    rollout = random_rollout(*SPACES, 16, 2, gaps=True)
    before = dataclasses.asdict(rollout)
    fastrl.PPO(SPACES, engine=engine).update(rollout)
    torch.testing.assert_close(dataclasses.asdict(rollout), before, atol=0, rtol=0)


def test_cartpole_is_solved_with_the_defaults():
    agent = fastrl.PPO("CartPole-v1", seed=0).learn(60_000)
    assert fastrl.evaluate(agent, "CartPole-v1", episodes=10, seed=0).mean >= 475
