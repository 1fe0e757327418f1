"""Users' Python means on the default engine what it means on torch, whatever it does."""

import logging
import math
import random
import threading
import time
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import fastrl
from extra_term import ROLLOUT, SPACES, with_term
from fastrl.compiler.pointwise import POINTWISE
from tasks import Counter, tiny, weights

CALLS = 0


def counts_on_the_agent(agent, value, log):
    agent.power += 1
    return value.mean() / agent.power


def counts_in_a_global(agent, value, log):
    global CALLS
    CALLS += 1
    return value.mean() / CALLS


def keeps_a_tensor(agent, value, log):
    agent.last = value.mean().detach()
    return 0


def averages_in_place(agent, value, log):
    return value.mean() * agent.running.lerp_(value.mean().detach(), 0.1).clone()


def assigns_data(agent, value, log):
    agent.running.data = agent.running + 1
    return value.mean() / agent.running.clone()


def counts_in_a_tensor(agent, value, log):
    return value.mean() / agent.count.add_(1).clone()


def in_a_try(agent, value, log):
    try:
        return value.mean() * value.mean().item()
    except Exception:
        return 0


class NearlyStopped(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, gradient: 1e-5 * gradient)


EFFECTS = {
    "own backward": (lambda a, v, log: NearlyStopped.apply(v).mean(), "a backward pass of its own"),
    "counter": (counts_on_the_agent, "changes `power`"),
    "global counter": (counts_in_a_global, "changes `CALLS`"),
    "kept tensor": (keeps_a_tensor, "changes `last`"),
    "running mean": (averages_in_place, "writes to a buffer"),
    "data": (assigns_data, "assigns to a tensor's data"),
    "clamped weight": (lambda a, v, log: a.critic[0].bias.data.clamp_(0, 1).sum(), "to a weight"),
    "counting tensor": (counts_in_a_tensor, "a counter is read"),
    "hash": (lambda a, v, log: (v * ((99 * v).long() * 1000003 % 5)).mean(), "of integers"),
    "append": (lambda a, v, log: log.append(len(v)) or 0, "changes `log`"),
    "item": (lambda a, v, log: log.append(round(v.mean().item(), 3)) or 0, "tensor's value"),
    "caught": (in_a_try, "tensor's value"),
    "branch": (lambda a, v, log: v.mean() if v.mean() > 0 else -v.mean(), "tensor's value"),
    "list": (lambda a, v, log: v.mean() * torch.tensor([a.running]).sum(), "torch.stack"),
    "old list": (lambda a, v, log: v.mean() * torch.Tensor([a.running]).sum(), "tensor's value"),
    "mask": (lambda a, v, log: v[v > 0].sum(), "mask"),
    "to numpy": (lambda a, v, log: v.mean() * v.detach().numpy().max(), "numpy"),
    "numpy's draws": (lambda a, v, log: v.mean() * np.random.rand(), "`random`"),  # noqa: NPY002
    "a generator": (lambda a, v, log: v.mean() * a.generator.normal(), "`generator`"),
    "python's draws": (lambda a, v, log: v.mean() * random.random(), "`random`"),
    "an iterator": (lambda a, v, log: v.mean() * next(a.numbers), "`numbers`"),
    "clock": (lambda a, v, log: 0 * time.time(), "`time`"),
    "print": (lambda a, v, log: print(len(v)) or 0, "`print`"),
    "logging": (lambda a, v, log: logging.debug("called") or 0, "`logging`"),
    "the agent": (lambda a, v, log: v.mean() * float(a.value([0, 0, 1])), "fastrl's value"),
    "sort": (lambda a, v, log: v.sort().values[0], "aten.sort"),
    "neighbours": (lambda a, v, log: (v[1:] - v[:-1]).square().mean(), "rows of the batch"),
    "own gradient": (
        lambda a, v, log: torch.autograd.grad(v.sum(), a.critic[0].weight, create_graph=True)[
            0
        ].norm(),
        "grad",
    ),
}


@pytest.mark.parametrize("name", EFFECTS)
def test_code_with_effects_runs_on_torch_just_as_often(capsys, name):
    effect, cause = EFFECTS[name]

    def trained(engine):
        globals().update(CALLS=0)
        random.seed(0)
        np.random.seed(0)  # noqa: NPY002
        log = []
        agent = with_term(lambda a, value, _: effect(a, value, log), engine)
        agent.generator, agent.numbers = np.random.default_rng(0), iter(range(99))
        agent.running, agent.count = torch.ones(()), torch.tensor(0)
        agent.update(ROLLOUT)
        agent.update(ROLLOUT)
        effects = log, agent.power, CALLS, round(agent.running.item(), 4), capsys.readouterr().out
        return weights(agent).tolist(), effects

    with pytest.warns(UserWarning, match=cause) as caught:
        found = trained("auto")
    assert [x.filename for x in caught] == [__file__]
    assert f"{__file__}:" in str(caught[0].message) or name == "running mean"
    (found, effects), (expected, expected_effects) = found, trained("torch")
    assert found == pytest.approx(expected, abs=1e-5)
    assert effects == expected_effects


@pytest.mark.parametrize(
    "term",
    [
        lambda a, v, b: v.sum() / len(v),
        lambda a, v, b: v.sum() / math.sqrt(v.shape[0]),
        lambda a, v, b: v.mean() if len(v) == 8 else v.square().mean(),
        lambda a, v, b: (v * torch.randn_like(v)).mean(),
        lambda a, v, b: (v * (b.advantage - b.advantage.mean()) / b.advantage.std()).mean(),
        lambda a, v, b: sum(x.square().sum() for x in a.critic.parameters()),
        lambda a, v, b: a.policy(b.obs + 0.1).mean.square().mean(),
        lambda a, v, b: (b.old_distribution.mean[:, 0] * v).mean(),
    ],
)
def test_a_loss_may_use_the_batchs_size_draws_and_weights(term):
    agents = [with_term(term, engine) for engine in ("native", "torch")]
    for agent in agents:
        agent.update(ROLLOUT)
    torch.testing.assert_close(*map(weights, agents), atol=1e-5, rtol=0)


def test_a_size_between_two_that_agree_gets_its_own_program():
    def term(agent, value, batch):
        return value.mean() * (len(value) == 8)

    agents = [with_term(term, engine, batch_size=12) for engine in ("native", "torch")]
    for agent in agents * 2:
        agent.update(ROLLOUT)
    torch.testing.assert_close(*map(weights, agents), atol=1e-5, rtol=0)


def test_recording_leaves_no_trace():
    agent = with_term(lambda a, v, b: (v * torch.rand_like(v)).mean(), "auto")
    before, state = weights(agent), torch.get_rng_state()
    assert agent.engine == "native"
    assert torch.equal(weights(agent), before)
    assert torch.equal(torch.get_rng_state(), state)
    assert all(x.grad is None for x in agent.critic.parameters())


def test_a_loss_that_fails_only_on_made_up_data_runs_on_torch():
    def term(agent, value, batch):
        return value.view(-1, 4).amax(1).mean()

    with pytest.warns(UserWarning, match="raises on made-up data"):
        (agent := with_term(term, "auto")).update(ROLLOUT)
    assert agent.engine == "torch"


def test_a_mistake_in_a_loss_raises_as_on_torch():
    agent = with_term(lambda a, v, b: b.rewards, "auto")
    with pytest.raises(AttributeError, match="rewards"):
        agent.update(ROLLOUT)


class Scaled(nn.Linear):
    gain = 1.0

    def forward(self, obs):
        return super().forward(obs) * self.gain


@pytest.mark.parametrize("name", ["ppo", "td3"])
def test_a_network_follows_a_callback(name):
    def trained(engine):
        torch.manual_seed(0)
        agent = tiny(name, policy=(policy := Scaled(3, 1)), engine=engine)
        agent.learn(128, callback=lambda _: setattr(policy, "gain", 0.7 * policy.gain))
        return weights(agent), agent.act([1, 0, 0])

    torch.testing.assert_close(trained("native"), trained("torch"), atol=1e-4, rtol=0)


def test_acting_in_another_thread_leaves_the_users_state_alone():
    agent = tiny("ppo", policy=(policy := Scaled(3, 1)))

    def callback(_):
        policy.gain *= 0.5
        (thread := threading.Thread(target=agent.act, args=([1, 0, 0],))).start()
        policy.gain *= 0.5
        thread.join()

    agent.learn(128, callback=callback)
    assert (type(policy.gain), policy.gain, agent.engine) == (float, 0.5**8, "native")


def test_acting_first_in_inference_mode_does_no_harm():
    agent = fastrl.PPO(SPACES, epochs=1)
    with torch.inference_mode():
        agent.sample([0, 0, 0])
    assert not any(x.is_inference() for s in agent.optimizers[0].state.values() for x in s.values())


def test_a_policy_that_its_environment_changes_moves_to_torch():
    policy = Scaled(2, 2)

    class Meddling(Counter):
        def step(self, action):
            policy.gain *= 0.99
            return super().step(action)

    agent = fastrl.A2C(Meddling, policy=policy, n_envs=1)
    with pytest.warns(UserWarning, match="changed during a rollout"):
        agent.learn(10)
    assert agent.engine == "torch"


def test_a_program_that_disagrees_with_torch_is_not_used(monkeypatch):
    monkeypatch.setitem(POINTWISE, "sin", POINTWISE["cos"])
    agents = [with_term(lambda a, v, b: v.sin().mean(), x) for x in ("auto", "torch")]
    with pytest.warns(UserWarning, match="the native program and torch disagree"):
        agents[0].update(ROLLOUT)
    with warnings.catch_warnings(action="error"):
        agents[1].update(ROLLOUT)
    torch.testing.assert_close(*map(weights, agents), atol=1e-6, rtol=0)
