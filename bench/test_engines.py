"""One iteration of each algorithm, on each engine that suits the device."""

import pytest
from gymnasium.spaces import Box

import fastrl
from bench.inputs import ACTION, random_rows
from fastrl.algorithms.registry import ALGORITHMS

ON_POLICY, REPLAYING = {"n_envs": 8, "rollout_steps": 64}, {"hidden": (64, 64), "batch_size": 100}


def made(name, **options):
    """Returns an agent, and the steps of one of its iterations."""
    kind = ALGORITHMS[name]
    if hasattr(kind, "collect"):
        return kind("Pendulum-v1", **ON_POLICY, **options), 512
    if hasattr(kind, "replay"):
        task = "CartPole-v1" if name == "dqn" else "Pendulum-v1"
        return kind(task, warmup_steps=100, **REPLAYING, **options), 100
    data = fastrl.Dataset.from_arrays(**random_rows(10_000), action_space=Box(-1, 1, (ACTION,)))
    own = {"vae_hidden": (64, 64)} if name == "bcq" else {}
    return kind(data, **REPLAYING, **own, **options), 100


@pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "torch"])
@pytest.mark.parametrize("name", ALGORITHMS)
def test_engine(benchmark, device, name, compiled):
    engine = {"cpu": "native", "cuda": "graph"}[device] if compiled else "torch"
    agent, steps = made(name, engine=engine, device=device, seed=0)
    benchmark.group = f"{engine} engine on {device}"
    benchmark.extra_info["steps"] = steps
    benchmark.pedantic(agent.learn, (steps,), {"progress": False}, rounds=3, warmup_rounds=2)
    assert agent.engine == engine
