"""Hand-computed values: parity can't see a mistake that both engines share."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from torch.distributions import kl_divergence

import fastrl
from fastrl.nets.distributions import Categorical, tanh_log_jacobian
from tasks import box, random_rollout


def constant_policy(action_space, output, engine, **options):
    policy = nn.Linear(1, len(output))
    policy.weight.data.zero_()
    policy.bias.data = torch.tensor(output, dtype=torch.float32)
    return fastrl.PPO((box(1), action_space), policy=policy, engine=engine, seed=0, **options)


def test_gaussian_scores_are_summed_over_dimensions(engine):
    agent = constant_policy(box(2), [0, 0], engine, lr=0)
    assert agent.policy(torch.zeros(1, 1)).log_prob(torch.zeros(1, 2)).item() == pytest.approx(
        -1.837877
    )
    draw = agent.sample([0])
    assert draw.log_prob == pytest.approx(-1.837877 - (draw.action**2).sum() / 2)
    assert agent.update(random_rollout(box(1), box(2), 4, 1)).entropy == pytest.approx(2.837877)


def test_categorical_kl_is_finite_where_probabilities_underflow(engine):
    old, new = (Categorical(torch.tensor([0.0, logit])) for logit in (-100, -110))
    assert kl_divergence(old, new).item() == pytest.approx(0, abs=1e-30)
    agent = constant_policy(spaces.Discrete(2), [0, -110], engine, objective="kl")
    rollout = random_rollout(box(1), spaces.Discrete(2), 8, 1)
    assert agent.update(rollout).kl == pytest.approx(0, abs=1e-6)


def test_a_mask_leaves_a_proper_distribution(engine):
    agent = constant_policy(spaces.Discrete(1000), [0] * 1000, engine, lr=0)
    mask = np.isin(np.arange(1000), [3, 998])[None].repeat(400, 0)
    draw = agent.sample(np.zeros((400, 1)), action_mask=mask)
    assert set(draw.action) == {3, 998}
    assert np.mean(draw.action == 3) == pytest.approx(0.5, abs=0.08)
    assert np.exp(draw.log_prob) == pytest.approx(0.5)
    rollout = random_rollout(box(1), spaces.Discrete(1000), 400, 1)
    rollout.action, rollout.action_mask = draw.action[:, None], mask[:, None]
    assert agent.update(rollout).entropy == pytest.approx(0.6931, abs=1e-4)
    with pytest.raises(ValueError, match="allows no action"):
        agent.act([0], action_mask=np.zeros(1000, bool))


def test_the_tanh_jacobian_survives_saturation(engine):
    assert tanh_log_jacobian(torch.tensor(10.0)).item() == pytest.approx(-18.6137, abs=1e-4)
    draw = constant_policy(box(1), [10], engine, action_bound="tanh").sample([0])
    x = draw.action.item()
    jacobian = -2 * math.log(math.cosh(x))
    assert draw.log_prob == pytest.approx(-((x - 10) ** 2) / 2 - 0.9189385 - jacobian, rel=1e-5)


def test_draws_follow_their_probabilities(engine):
    obs, p = np.zeros((20_000, 1)), np.array([0.1, 0.6, 0.3])
    choices = constant_policy(spaces.Discrete(3), np.log(p), engine).sample(obs).action
    assert np.bincount(choices) / len(obs) == pytest.approx(p, abs=0.015)
    bits = constant_policy(spaces.MultiBinary(3), np.log(p / (1 - p)), engine).sample(obs).action
    assert bits.mean(0) == pytest.approx(p, abs=0.015)
    reals = constant_policy(box(1), [3], engine, initial_std=0.5).sample(obs).action
    assert (reals.mean(), reals.std()) == pytest.approx((3, 0.5), abs=0.015)


LARGEST = float(np.finfo(np.float32).max)


@pytest.mark.parametrize(
    ("low", "high", "options", "expected"),
    [
        (-50, 20, {}, [2.5, 20]),
        (-50, 20, {"scale_actions": False}, [0.5, 3]),
        (-50, 20, {"action_bound": None}, [2.5, 90]),
        (-2, 2, {"action_bound": "tanh"}, [2 * math.tanh(0.5), 2 * math.tanh(3)]),
        (-np.inf, np.inf, {}, [0.5, 3]),
        (-LARGEST, LARGEST, {}, [0.5, 3]),
        (1, np.inf, {}, [1, 3]),
        (4, 4, {}, [4, 4]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*Box")
def test_deterministic_actions_are_scaled_and_bounded(engine, low, high, options, expected):
    agent = constant_policy(box(2, low=low, high=high), [0.5, 3], engine, **options)
    assert agent.act([0]).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int32])
def test_actions_have_their_spaces_dtype(engine, dtype):
    space = box(2, low=-3, high=7, dtype=dtype)
    action = constant_policy(space, [-0.05, 3], engine).act([0])
    assert action.dtype == dtype
    assert action.tolist() == pytest.approx([2 if dtype == np.int32 else 1.75, 7])
