"""Iterations that nobody watches run in stretches, with the bits of ordinary ones."""

import gc
import os
import signal
import threading
import warnings
import weakref
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import fastrl
from fastrl.agent import on_policy
from fastrl.agent.on_policy import OnPolicyAgent
from fastrl.agent.stretch import Stretch
from tasks import Counter, Guess, Walk, box, everything, vector

SMALL = {"n_envs": 3, "rollout_steps": 6, "hidden": (16, 16), "seed": 0}
ITERATIONS, ROWS = 60, 18


class Annealed(fastrl.A2C):
    def policy_loss(self, distribution, batch):
        return super().policy_loss(distribution, batch) * (1 - self.steps / 5000)


class Noisy(fastrl.A2C):
    def policy_loss(self, distribution, batch):
        noise = torch.randn_like(batch.advantage)
        return -(distribution.log_prob(batch.action) * (batch.advantage + noise)).mean()


class Switching(fastrl.A2C):
    def policy_loss(self, distribution, batch):
        return super().policy_loss(distribution, batch) * (1 if self.steps < 500 else -1)


class Counting(fastrl.A2C):
    calls = 0

    def improve(self, iteration):
        self.calls += 1
        return super().improve(iteration)


class Rewarded(fastrl.A2C):
    def policy_loss(self, distribution, batch):
        return -(distribution.log_prob(batch.action) * batch.reward).mean()


class Delayed(gym.vector.VectorWrapper):
    """Keeps the arrays of its actions for longer than a rollout."""

    def __init__(self, env):
        super().__init__(env)
        self.queue = [np.zeros((3, 1), np.float32)] * 8

    def step(self, action):
        self.queue.append(action)
        return self.env.step(self.queue.pop(0))


def own_critic():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 1))


NESTED = spaces.Dict(a=box(2), b=spaces.Discrete(3), c=box(1, dtype=np.float64))
SHORT = {"env_kwargs": {"max_episode_steps": 7}}
A2C, PPO = fastrl.A2C, partial(fastrl.PPO, epochs=2, batch_size=8)
STRETCHED = {
    "compiled": partial(A2C, "CartPole-v1"),
    "compiled, truncated": partial(A2C, "Pendulum-v1", **SHORT),
    "gymnasium": partial(A2C, "CartPole-v1", env_backend="gymnasium"),
    "truncated": partial(A2C, "Pendulum-v1", env_backend="gymnasium", **SHORT),
    "raw": partial(A2C, "CartPole-v1", normalize_obs=False, normalize_reward=False),
    "standardized": partial(A2C, "Acrobot-v1", normalize_advantage="rollout"),
    "more steps": partial(A2C, "CartPole-v1", policy_steps=2, critic_steps=3, critic_lr=0.01),
    "scheduled rate": partial(A2C, "CartPole-v1", lr_schedule="linear"),
    "scheduled option": partial(
        A2C, "CartPole-v1", entropy_coef=0.1, schedules={"entropy_coef": "linear"}
    ),
    "shuffled": partial(PPO, "Pendulum-v1", **SHORT),
    "by minibatch": partial(PPO, "CartPole-v1", normalize_advantage="batch"),
    "shuffled on gymnasium": partial(PPO, Walk, value_clip=0.2),
    "kept actions": lambda **options: A2C(Delayed(vector([Walk] * 3, "SameStep")), **options),
    "masks": partial(A2C, partial(Guess, box(2), spaces.Discrete(4), masked=True)),
    "nested": partial(A2C, partial(Guess, NESTED, spaces.MultiDiscrete([2, 3]))),
    "own network": lambda **options: A2C("Pendulum-v1", critic=own_critic(), **options),
    "a loss that draws": partial(Noisy, "CartPole-v1"),
    "a loss that reads the steps": partial(Annealed, "CartPole-v1"),
}
OTHERS = {
    "a loss that branches on the steps": partial(Switching, "CartPole-v1"),
    "own improve": partial(Counting, "CartPole-v1"),
    "a loss that reads rewards": partial(Rewarded, "CartPole-v1"),
    "stop_kl": partial(PPO, "CartPole-v1", stop_kl=1e-4),
    "kl penalty": partial(PPO, "CartPole-v1", objective="kl"),
    "adaptive rate": partial(PPO, "CartPole-v1", lr_schedule="adaptive"),
    "recomputed advantages": partial(PPO, "CartPole-v1", recompute_advantage=True),
    "subsets": partial(A2C, "CartPole-v1", batch_size=7),
    "trpo": partial(fastrl.TRPO, "CartPole-v1"),
    "memory": partial(A2C, "CartPole-v1", memory="gru", memory_size=4),
    "gymnasium's vector": lambda **options: A2C(gym.make_vec("CartPole-v1", 3), **options),
    "scheduled lambda": partial(A2C, "CartPole-v1", schedules={"gae_lambda": "linear"}),
    "offset actions": partial(A2C, partial(Counter, action_space=spaces.Discrete(3, start=5))),
    "rows that are no transitions": lambda **options: A2C(
        vector([partial(Counter, 17)] * 3, "NextStep"), **options
    ),
}


@pytest.fixture
def ordinary(monkeypatch):
    """The agents of all ordinary updates so far."""
    agents, update = [], OnPolicyAgent._update
    monkeypatch.setattr(
        OnPolicyAgent, "_update", lambda self, *x: agents.append(self) or update(self, *x)
    )
    return agents


def watched(agent, steps):
    return agent.learn(steps, callback=lambda stats: None)


def assert_same(a, b):
    assert torch.equal(everything(a), everything(b))
    assert a._streams.state_dict() == b._streams.state_dict()
    np.testing.assert_array_equal(a._progress, b._progress)
    assert (a._iteration, a._source.longest_episode) == (b._iteration, b._source.longest_episode)


def next_stats(agent):
    agent.learn(3 * ROWS, callback=(seen := []).append)
    return seen


@pytest.mark.filterwarnings("ignore:this agent runs on torch", "ignore:.*decayed to zero")
@pytest.mark.parametrize("case", STRETCHED | OTHERS)
def test_a_callback_changes_no_bit(ordinary, case):
    make = partial((STRETCHED | OTHERS)[case], **SMALL)
    alone, seen = make().learn(ITERATIONS * ROWS), watched(make(), ITERATIONS * ROWS)
    assert case in OTHERS or ordinary.count(alone) < ITERATIONS / 2
    assert_same(alone, seen)
    assert getattr(alone, "calls", 0) == getattr(seen, "calls", 0)
    assert next_stats(alone) == next_stats(seen)


@pytest.mark.parametrize("backend", ["compiled", "gymnasium"])
def test_a_checkpoint_after_a_stretch_resumes_exactly(backend):
    make = partial(A2C, "CartPole-v1", env_backend=backend, **SMALL)
    make().learn(ITERATIONS * ROWS).save("agent")
    assert_same(fastrl.load("agent").learn(5 * ROWS), watched(make(), (ITERATIONS + 5) * ROWS))


def test_an_agent_leaves_no_environment_behind():
    alive = weakref.WeakSet()
    A2C(lambda: alive.add(env := Walk()) or env, **SMALL).learn(10 * ROWS).close()
    gc.collect()
    assert not alive


def test_evaluations_come_at_the_same_steps():
    def evaluated_at(**keywords):
        class Noting(gym.Wrapper):
            def reset(self, **given):
                steps.add(agent.steps)
                return self.env.reset(**given)

        steps, agent = set(), A2C("CartPole-v1", **SMALL)
        played = {"eval_env": Noting(gym.make("CartPole-v1")), "eval_episodes": 1}
        agent.learn(1000, eval_every=270, **played, **keywords)
        return steps - {0}

    assert evaluated_at() == evaluated_at(callback=lambda stats: None) == {270, 540, 810, 1008}


class Spiking(Walk):
    def __init__(self, spike):
        super().__init__()
        self.spike, self.count = spike, 0

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.count += 1
        return obs, self.spike if self.count == 100 else reward, *rest


def outcome(agent, **keywords):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            agent.learn(20 * ITERATIONS * ROWS // 10, **keywords)
        except (ValueError, FloatingPointError) as error:
            return repr(error)
    return [str(x.message) for x in caught]


@pytest.mark.parametrize(
    "make",
    [
        partial(PPO, partial(Spiking, 1e12)),
        partial(PPO, partial(Spiking, 1e30)),
        partial(A2C, partial(Spiking, np.nan)),
        partial(A2C, "Pendulum-v1", optimizer=torch.optim.SGD, lr=1.0, max_grad_norm=None),
        partial(PPO, "Pendulum-v1", optimizer=torch.optim.SGD, lr=0.6, max_grad_norm=None),
    ],
)
def test_warnings_and_errors_are_those_of_ordinary_iterations(make):
    alone, seen = make(**SMALL), make(**SMALL)
    assert outcome(alone) == (found := outcome(seen, callback=lambda stats: None))
    assert found
    assert alone.steps > 2 * ROWS
    assert_same(alone, seen)


def test_episodes_count_up_to_a_rollout_that_fails(monkeypatch):
    def failing(stretch, *arguments):
        run(stretch, *arguments)
        raise FloatingPointError

    run = Stretch._run
    monkeypatch.setattr(Stretch, "_run", failing)
    monkeypatch.setattr(on_policy, "_STRETCH_SECONDS", 1e3)
    agent = A2C("Pendulum-v1", **SMALL)
    with pytest.raises(FloatingPointError):
        agent.learn(ITERATIONS * ROWS)
    assert agent._source.longest_episode == 200
    assert agent._progress[:, 1].tolist() == [agent.steps / 3 - 200] * 3


@pytest.mark.parametrize("backend", ["compiled", "gymnasium"])
def test_ctrl_c_leaves_the_agent_after_a_whole_iteration(backend):
    agent = A2C("CartPole-v1", env_backend=backend, **SMALL).learn(5 * ROWS)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    presses = [threading.Timer(x, os.kill, (os.getpid(), signal.SIGINT)) for x in (0.15, 5)]
    try:
        for press in presses:
            press.start()
        with pytest.raises(KeyboardInterrupt):
            agent.learn(10**9, progress=False)
    finally:
        for press in presses:
            press.cancel()
        signal.signal(signal.SIGINT, before)
    unbroken = A2C("CartPole-v1", env_backend=backend, **SMALL).learn(agent.steps, progress=False)
    assert torch.equal(everything(agent), everything(unbroken))


def test_an_environment_may_use_and_change_the_agent():
    class Meddling(Walk):
        def step(self, action):
            if agents[-1].steps == 10 * ROWS:
                agents[-1].configure(gamma=0.5, entropy_coef=0.2)
            if agents[-1].steps == 20 * ROWS:
                for parameter in agents[-1].critic.parameters():
                    parameter.data = parameter.data.clone()
            return super().step(action + agents[-1].act(self.observe(), deterministic=False))

    agents = []
    for callback in (None, lambda stats: None):
        agents.append(A2C(Meddling, **SMALL))
        agents[-1].learn(30 * ROWS, callback=callback)
    assert_same(*agents)
