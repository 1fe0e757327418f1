"""Weights that move to shared memory, and a replay buffer that threads share, during `learn`."""

import threading

import pytest
import torch

import fastrl
from tasks import Walk, everything, vector

SMALL = {"hidden": (16,), "rollout_steps": 20, "n_envs": 1, "seed": 0, "engine": "native"}
OPTIONS = {fastrl.A2C: SMALL, fastrl.SAC: SMALL | {"warmup_steps": 0, "batch_size": 8}}


def share(agent):
    for optimizer in agent.optimizers:
        for parameter in optimizer.param_groups[0]["params"]:
            parameter.share_memory_()


@pytest.mark.parametrize("kind", OPTIONS)
@pytest.mark.parametrize("source", [lambda env: env, lambda env: vector([env], "SameStep")])
def test_an_environment_that_moves_the_weights_gets_an_error_and_loses_nothing(kind, source):
    class Sharing(Walk):
        count = 0

        def step(self, action):
            self.count += 1
            if self.count == 110:
                share(agent)
            return super().step(action)

    agent = kind(source(Sharing), **OPTIONS[kind])
    with pytest.raises(RuntimeError, match="call share_memory\\(\\) before learn"):
        agent.learn(400)
    assert torch.equal(
        everything(agent), everything(kind(source(Walk), **OPTIONS[kind]).learn(100))
    )
    assert agent.learn(40).steps == 140


@pytest.mark.parametrize("kind", OPTIONS)
def test_a_callback_may_move_the_weights(kind):
    agent = kind(Walk, **OPTIONS[kind])
    agent.learn(100, callback=lambda stats: share(agent))
    assert torch.equal(everything(agent), everything(kind(Walk, **OPTIONS[kind]).learn(100)))


@pytest.mark.parametrize("backend", ["compiled", "gymnasium"])
def test_the_buffer_gains_rows_only_under_its_lock(backend):
    class Counting:
        """A lock that counts the rows that are added while it is held."""

        def __init__(self):
            self.lock, self.depth, self.rows = threading.RLock(), 0, 0

        def __enter__(self):
            self.lock.acquire()
            self.rows -= replay._core.size() * (self.depth == 0)
            self.depth += 1

        def __exit__(self, *_):
            self.depth -= 1
            self.rows += replay._core.size() * (self.depth == 0)
            self.lock.release()

    agent = fastrl.SAC("Pendulum-v1", env_backend=backend, **OPTIONS[fastrl.SAC])
    replay = agent.replay
    replay._lock = Counting()
    agent.learn(60)
    assert replay._lock.rows == len(replay) == 60
