"""The native engine against the torch engine, in stages: outputs, gradients, whole updates."""

import dataclasses

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import fastrl
from tasks import box, flat, numbers, random_rollout, shake, weights

DICT = spaces.Dict(
    z=box(3), a=spaces.Discrete(4, start=-1), t=spaces.Tuple([box(2, 2), spaces.MultiBinary(2)])
)
MULTI = spaces.MultiDiscrete([3, 2, 5], start=[0, 4, -2])

# Sizes on both sides of every vector width, register tile and block.
CASES = {
    "discrete": (box(4), spaces.Discrete(2), {}),
    "gaussian": (box(17, dtype=np.float64), box(6), {"hidden": (33, 7, 65), "entropy_coef": 0.1}),
    "relu": (box(3), box(1), {"hidden": (70, 19), "activation": "relu", "optimizer": "rmsprop"}),
    "elu": (box(5, 3), spaces.Discrete(9, start=2), {"hidden": (8,), "activation": "elu"}),
    "linear": (box(1), box(2, 2), {"hidden": (), "normalize_advantage": "batch"}),
    "masked": (box(9), MULTI, {"hidden": (13,), "entropy_coef": 0.1, "objective": "kl"}),
    "binary": (DICT, spaces.MultiBinary(3), {"entropy_coef": 0.1, "objective": "kl"}),
    "tanh": (
        box(2),
        box(3),
        {"action_bound": "tanh", "state_dependent_std": True, "objective": "kl"},
    ),
    "shared": (box(6), box(2), {"hidden": (21, 10), "shared_trunk": True, "critic_lr": 1e-3}),
    "huber": (
        box(4),
        box(1),
        {"value_loss": "huber", "value_clip": 0.02, "recompute_advantage": True},
    ),
}


def pair(case, algorithm=fastrl.PPO, **options):
    *source, own = CASES[case] if isinstance(case, str) else case
    agents = [
        algorithm(tuple(source), seed=0, engine=e, **own | options) for e in ("native", "torch")
    ]
    rollout = random_rollout(*source, 61, 5, masks=source[1] is MULTI, gaps=True)
    for agent in agents:
        shake(agent).normalizer.mean += 0.1
        agent.normalizer.variance *= 0.02
    return agents, rollout


def off_policy(rollout, agent):
    """With ratios on both sides of the clip range, and none within rounding of its edge."""
    log_prob = torch.zeros(rollout.reward.shape)
    log_prob[rollout.valid] = agent.batch(rollout).old_log_prob
    noise = torch.randn(log_prob.shape, generator=torch.Generator().manual_seed(1))
    return dataclasses.replace(rollout, log_prob=log_prob + 0.2 * noise)


def states(agent, name):
    return torch.cat(
        [o.state[p][name].flatten() for o in agent.optimizers for p in o.param_groups[0]["params"]]
    )


@pytest.mark.parametrize("case", CASES)
def test_outputs_agree(simd_level, case):
    agents, rollout = pair(case)
    native, reference = (
        agent.sample(rollout.obs, action_mask=rollout.action_mask) for agent in agents
    )
    for name in ("action", "env_action", "log_prob"):
        np.testing.assert_allclose(getattr(native, name), getattr(reference, name), atol=2e-5)
    modes = (agent.act(rollout.obs, action_mask=rollout.action_mask) for agent in agents)
    np.testing.assert_allclose(*modes, atol=1e-5)
    np.testing.assert_allclose(*(a.value(rollout.obs) for a in agents), atol=1e-5, rtol=1e-5)


# Its middle layer goes backward a patch at a time, and the last patch is short both ways.
WIDE = box(3), box(1), {"hidden": (461, 450)}


@pytest.mark.parametrize("case", [*CASES, pytest.param(WIDE, id="wide")])
def test_gradients_agree(simd_level, case):
    # After one step, Adam's first moment is a tenth of the gradient.
    agents, rollout = pair(case, epochs=1, batch_size=None, optimizer="adam", max_grad_norm=None)
    rollout = off_policy(rollout, agents[1])
    for agent in agents:
        agent.update(rollout)
    torch.testing.assert_close(*(10 * states(a, "exp_avg") for a in agents), atol=2e-6, rtol=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_whole_updates_agree(simd_level, case):
    agents, rollout = pair(case, epochs=3, batch_size=100)
    rollout, start = off_policy(rollout, agents[1]), weights(agents[0])
    for _ in range(2):
        native, reference = (numbers(agent.update(rollout)) for agent in agents)
        assert native == pytest.approx(reference, rel=2e-3, abs=1e-5)
    assert (weights(agents[0]) - start).abs().max() > 1e-3
    torch.testing.assert_close(*map(weights, agents), atol=2e-6, rtol=0)
    for name in agents[0].optimizers[0].state[next(agents[0].policy.parameters())]:
        torch.testing.assert_close(*(states(a, name) for a in agents), atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("case", ["gaussian", "shared"])
@pytest.mark.parametrize("frozen", ["update_policy", "update_critic"])
def test_updates_of_one_network_agree(case, frozen):
    agents, rollout = pair(case, epochs=2)
    native, reference = (numbers(agent.update(rollout, **{frozen: False})) for agent in agents)
    assert native == pytest.approx(reference, rel=2e-3, abs=1e-5, nan_ok=True)
    torch.testing.assert_close(*map(weights, agents), atol=2e-6, rtol=0)


def test_a_users_sequential_agrees(simd_level):
    def agent(engine):
        torch.manual_seed(0)
        first = nn.Sequential(nn.Linear(4, 11, bias=False), nn.ELU())
        policy = nn.Sequential(first, nn.Identity(), nn.Linear(11, 9), nn.Linear(9, 2), nn.Tanh())
        return fastrl.PPO(
            (box(4), box(2)), policy=policy, critic=nn.Linear(4, 1), seed=0, engine=engine, epochs=2
        )

    agents = agent("native"), agent("torch")
    for each in agents:
        each.update(random_rollout(box(4), box(2), 50, 3))
    torch.testing.assert_close(*map(weights, agents), atol=2e-6, rtol=0)


@pytest.mark.parametrize("activation", ["tanh", "elu"])
def test_activations_are_accurate_over_their_whole_range(simd_level, activation):
    policy = nn.Sequential(nn.Linear(1, 1), {"tanh": nn.Tanh, "elu": nn.ELU}[activation]())
    policy[0].weight.data.fill_(1)
    policy[0].bias.data.zero_()
    agent = fastrl.PPO(
        (box(1), box(1, low=-np.inf, high=np.inf)),
        policy=policy,
        normalize_obs=False,
        engine="native",
    )
    x = torch.logspace(-20, 3, 5000)
    x = torch.cat([x, -x])[:, None]
    np.testing.assert_allclose(agent.act(x), policy[1](x.double()), rtol=6e-7)


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        (fastrl.PPO, {"batch_size": 1500, "epochs": 2}),
        (
            fastrl.PPO,
            {"batch_size": 300, "epochs": 2, "critic_lr": 1e-3},
        ),  # the last batch is one shard
        (fastrl.PPO, {"batch_size": 200, "epochs": 2}),  # one shard, or one for each block
        (fastrl.PPO, {"batch_size": 2500, "epochs": 2}),  # more than eight shards
        (fastrl.PPO, {"batch_size": 500, "epochs": 1, "hidden": (300, 300)}),  # steps in pieces
        (fastrl.TRPO, {}),
    ],
)
def test_threads_change_no_bit(set_threads, algorithm, options):
    def trained(threads):
        set_threads(threads)
        given = {"hidden": (128, 128)} | options
        agent = algorithm((box(8), box(2)), seed=0, engine="native", **given)
        return agent.update(random_rollout(box(8), box(2), 500, 5)), weights(agent).tolist()

    assert trained(1) == trained(2) == trained(5)


def test_threads_change_no_bit_of_a_wide_off_policy_update(set_threads):
    def trained(threads):
        set_threads(threads)
        agent = fastrl.SAC("Pendulum-v1", warmup_steps=95, rollout_steps=100, seed=0)
        return weights(agent.learn(100)).tolist()

    assert trained(1) == trained(2) == trained(7)


def without(case, *names):
    """The case's spaces, with those of its options that another algorithm has too."""
    *source, options = CASES[case]
    return (*source, {name: x for name, x in options.items() if name not in names})


PPO_ONLY = ("objective", "value_clip", "recompute_advantage")


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("steps", [{}, {"policy_steps": 2, "critic_steps": 3, "batch_size": 70}])
def test_a2c_updates_agree(simd_level, case, steps):
    agents, rollout = pair(without(case, *PPO_ONLY), fastrl.A2C, optimizer="adam", **steps)
    native, reference = (numbers(agent.update(rollout)) for agent in agents)
    assert native == pytest.approx(reference, rel=2e-3, abs=1e-5)
    torch.testing.assert_close(*map(weights, agents), atol=1e-5, rtol=0)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("options", [{"cg_steps": 2}, {"cg_steps": 60, "policy_batch_size": 130}])
def test_trpo_updates_agree(simd_level, case, options):
    # Half-way to convergence, conjugate gradient magnifies rounding; early and late, it doesn't.
    source = without(case, *PPO_ONLY, "entropy_coef", "shared_trunk")
    agents, rollout = pair(source, fastrl.TRPO, critic_epochs=2, cg_damping=1.0, **options)
    rollout, start = off_policy(rollout, agents[1]), flat(agents[0].policy)
    native, reference = (numbers(agent.update(rollout)) for agent in agents)
    assert native["accepted"]
    assert native == pytest.approx(reference, rel=2e-3, abs=1e-5)
    steps = [flat(agent.policy) - start for agent in agents]
    assert (steps[0] - steps[1]).norm() < 1e-3 * steps[1].norm()
    torch.testing.assert_close(*(flat(agent.critic) for agent in agents), atol=1e-5, rtol=0)
