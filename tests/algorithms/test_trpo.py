import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from torch.distributions import kl_divergence

import fastrl
from tasks import RAW, box, flat, random_rollout, shake

SPACES = box(3), box(2)


def one_draw(engine, **options):
    """N(0, 1), the action 0 and an advantage of 1: only log σ has a gradient."""
    policy, critic = nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False)
    options = {"max_kl": 0.5, "cg_damping": 0.0, "backtrack_ratio": 0.5, **RAW, **options}
    agent = fastrl.TRPO(
        (box(1), box(1)),
        policy=policy,
        critic=critic,
        normalize_advantage=None,
        engine=engine,
        **options,
    )
    zero = np.zeros((1, 1, 1))
    return agent, fastrl.Rollout(zero, zero, [[1.0]], zero, [[True]], [[False]])


def test_the_line_search_rejects_a_step_whose_true_kl_is_too_large(engine):
    agent, rollout = one_draw(engine)
    stats = agent.update(rollout)
    assert (stats.accepted, stats.backtracks) == (True, 1)
    assert stats.kl == pytest.approx(0.1605, abs=1e-4)
    assert agent.policy.head.log_std.item() == pytest.approx(-math.sqrt(0.5) / 2)
    full = -math.sqrt(0.5)
    assert full + math.exp(-2 * full) / 2 - 0.5 == pytest.approx(0.8495, abs=1e-4)


def test_a_failed_search_keeps_every_bit_and_says_so(engine):
    agent, rollout = one_draw(engine, max_backtracks=0)
    before = flat(agent.policy)
    stats = agent.update(rollout)
    assert (stats.accepted, stats.step_size, stats.kl) == (False, 0, 0)
    assert torch.equal(flat(agent.policy), before)


def test_a_zero_gradient_takes_no_step(engine):
    agent, rollout = one_draw(engine)
    rollout.reward[:] = 0
    before = flat(agent.policy)
    assert not agent.update(rollout).accepted
    assert torch.equal(flat(agent.policy), before)


def test_the_step_is_the_scaled_natural_gradient(engine):
    # A linear Gaussian mean: F = mean(obs·obsᵀ) = [[4, 1], [1, 3]], and g = [1, 2].
    obs = math.sqrt(2) * np.linalg.cholesky([[4.0, 1], [1, 3]]).T
    reward = 2 * np.linalg.solve(obs.T, [1.0, 2])
    policy, critic = nn.Linear(2, 1, bias=False), nn.Linear(2, 1, bias=False)
    nn.init.zeros_(policy.weight)
    nn.init.zeros_(critic.weight)
    agent = fastrl.TRPO(
        (box(2), box(1)),
        policy=policy,
        critic=critic,
        cg_damping=0.0,
        max_kl=0.01,
        backtrack_ratio=0.999,
        normalize_advantage=None,
        engine=engine,
        **RAW,
    )
    ended = [[True, True]]
    agent.update(fastrl.Rollout(obs[None], np.ones((1, 2, 1)), [reward], obs[None], ended, ended))
    assert policy.weight.flatten().tolist() == pytest.approx([0.0110096, 0.0770675], rel=2e-3)


@pytest.mark.parametrize("actions", [box(2), spaces.Discrete(3), spaces.MultiBinary(2)], ids=str)
@pytest.mark.parametrize("options", [{}, {"policy_batch_size": 4, "max_kl": 0.3}], ids=str)
def test_no_whole_update_exceeds_max_kl(engine, actions, options):
    agent = shake(fastrl.TRPO((box(3), actions), seed=0, critic_epochs=1, engine=engine, **options))
    for seed in range(5):
        batch = agent.batch(rollout := random_rollout(box(3), actions, 50, 2, seed=seed))
        old, stats = batch.old_distribution, agent.update(rollout)
        kl = kl_divergence(old, agent.policy(batch.obs)).mean().item()
        assert kl == pytest.approx(stats.kl, abs=1e-6)
        assert stats.kl <= agent.config.max_kl
        assert stats.accepted or options


def test_rows_that_are_no_transition_reach_no_fisher_product(engine):
    def updated(garbage):
        agent = fastrl.TRPO(SPACES, seed=0, engine=engine)
        rollout = random_rollout(*SPACES, 40, 2, gaps=True)
        rollout.obs[~rollout.valid] = garbage
        agent.update(rollout)
        return flat(agent.policy)

    assert torch.equal(updated(0.0), updated(math.nan))


def test_layers_shared_with_the_critic_are_refused_unless_frozen():
    def networks(trunk):
        return {
            "policy": nn.Sequential(trunk, nn.Linear(4, 2)),
            "critic": nn.Sequential(trunk, nn.Linear(4, 1)),
        }

    with pytest.raises(ValueError, match="share layers"):
        fastrl.TRPO(SPACES, **networks(nn.Linear(3, 4)))
    agent = fastrl.TRPO(SPACES, **networks(nn.Linear(3, 4).requires_grad_(False)))
    assert agent.update(random_rollout(*SPACES, 40, 1)).accepted


def test_frozen_and_unused_parameters_stay_as_they_are():
    class Sparse(nn.Module):
        def __init__(self):
            super().__init__()
            self.frozen = nn.Linear(3, 4).requires_grad_(False)
            self.used, self.unused = nn.Linear(4, 2), nn.Linear(4, 2)

        def forward(self, obs):
            return self.used(self.frozen(obs))

    policy = Sparse()
    still, used = flat(policy.frozen, policy.unused), flat(policy.used)
    assert fastrl.TRPO(SPACES, policy=policy).update(random_rollout(*SPACES, 40, 1)).accepted
    assert torch.equal(flat(policy.frozen, policy.unused), still)
    assert not torch.equal(flat(policy.used), used)


def test_negative_curvature_takes_no_step():
    class Contrary(torch.distributions.Normal):
        pass

    @torch.distributions.register_kl(Contrary, Contrary)
    def _(p, q):
        return -(p.loc - q.loc).square()

    class Policy(nn.Linear):
        def forward(self, obs):
            return Contrary(super().forward(obs), 1.0)

    agent = fastrl.TRPO(SPACES, policy=Policy(3, 2), cg_damping=0.0)
    before = flat(agent.policy)
    assert not agent.update(random_rollout(*SPACES, 40, 1)).accepted
    assert torch.equal(flat(agent.policy), before)


def test_an_ordinary_backtrack_is_quiet(engine, recwarn):
    agent, rollout = one_draw(engine)
    assert agent.update(rollout).backtracks == 1
    assert not recwarn.list
