"""An off-policy update that begins while a slow environment steps has the same bits."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest
import torch
from gymnasium import spaces

import fastrl
from fastrl._extension import core
from tasks import Counter, Walk, everything, random_dataset, vector


def slow(kind, failure_at=None):
    class Slow(kind):
        steps = 0

        def step(self, action):
            self.steps += 1
            if self.steps == failure_at:
                raise RuntimeError("the simulator broke")
            time.sleep(1e-4)
            return super().step(action)

    return Slow


SMALL = {"hidden": (96, 96), "batch_size": 8, "warmup_steps": 20, "rollout_steps": 50, "seed": 0}
CHOICES = partial(slow(Counter), 9, action_space=spaces.Discrete(3))
CASES = {
    "sac": partial(fastrl.SAC, slow(Walk)),
    "n steps, in a full ring": partial(fastrl.SAC, slow(Walk), n_step=4, capacity=70),
    "three environments": partial(fastrl.TD3, slow(Walk), n_envs=3, n_step=2),
    "priorities": partial(fastrl.DQN, CHOICES, priority_alpha=0.6),
    "now and then": partial(fastrl.DQN, CHOICES, update_every=3),
    "rows that are no transitions": lambda **options: fastrl.SAC(
        vector([slow(Walk)] * 2, "NextStep"), **options
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_threads_change_no_bit(set_threads, case):
    def trained(threads):
        set_threads(threads)
        agent, seen = CASES[case](**SMALL), []
        agent.learn(400, callback=seen.append)
        return everything(agent).tolist(), seen

    assert trained(1) == trained(2)


def test_rows_that_are_added_in_bulk_hide_no_open_episode(set_threads):
    def trained(threads):
        set_threads(threads)
        options = SMALL | {"n_envs": 4, "n_step": 5, "capacity": 400, "rollout_steps": 6}
        agent = fastrl.DQN(partial(slow(Counter), 10**6), **options)
        data = random_dataset(agent.observation_space, agent.action_space, 40)
        for _ in range(25):
            agent.learn(24).add_dataset(data)
        return everything(agent).tolist()

    assert trained(1) == trained(2)


@pytest.mark.skipif(not core.threads_available(), reason="this build has no threads")
def test_a_thread_works_during_the_steps_and_then_ends(set_threads):
    class Counting(slow(Walk)):
        def step(self, action):
            counts.append(psutil.Process().num_threads())
            return super().step(action)

    def train():
        set_threads(2)
        fastrl.SAC(Counting, **SMALL).learn(300)
        return psutil.Process().num_threads()

    counts = []
    with ThreadPoolExecutor(1) as pool:  # whose thread has never found the cores to be scarce
        assert pool.submit(train).result() < max(counts)


def test_an_environments_error_undoes_the_iteration(set_threads):
    set_threads(2)
    agent = fastrl.SAC(slow(Walk, failure_at=230), **SMALL).learn(200)
    before = everything(agent)
    with pytest.raises(RuntimeError, match="the simulator broke"):
        agent.learn(100)
    assert torch.equal(everything(agent), before)


def test_the_second_thread_reads_no_memory_that_a_step_could_free(set_threads):
    class Spoiling(Walk):
        def step(self, action):
            held = [p.detach().numpy() for p in agent.optimizers[0].param_groups[0]["params"]]
            saved = [x.copy() for x in held]
            for x in held:
                x[...] = 1
            time.sleep(2e-4)
            for x, before in zip(held, saved, strict=True):
                x[...] = before
            return super().step(action)

    results = []
    for threads in (1, 2):
        set_threads(threads)
        agent = fastrl.SAC(Spoiling, **SMALL | {"batch_size": 64})
        results.append(everything(agent.learn(200)).tolist())
    assert results[0] == results[1]
