from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Box

import fastrl
from bench.inputs import (
    ACTION,
    BATCH,
    GAE_LAMBDA,
    GAMMA,
    LOGGED_ROWS,
    OBS,
    random_priorities,
    random_rows,
    random_steps,
    random_systems,
)
from bench.trial import Training
from fastrl import ops

VERSION = fastrl.__version__


def _training(algorithm: Any, env: str, steps: int, **options: Any) -> Training:
    plain = {"engine": "native", "env_backend": "gymnasium", "normalize_obs": False}
    agent = algorithm(env, **plain | options)
    update = (agent, "_update") if hasattr(agent, "update") else None
    act = (lambda obs: agent.predict(obs)[0]) if "memory" in options else agent.act
    return Training(lambda: agent.learn(steps, progress=False), act, update)


# Where a peer's defaults differ from fastrl's, these follow the peer, so that the work is the same.
def ppo(**settings: Any) -> Training:
    return _training(fastrl.PPO, normalize_reward=False, normalize_advantage="batch", **settings)


def recurrent(**settings: Any) -> Training:
    return ppo(memory="lstm", memory_size=64, hidden=(64,), **settings)


def ppo_boards(**settings: Any) -> Training:
    return ppo(hidden=(128,), activation="relu", shared_trunk=True, **settings)


def ppo_record(**settings: Any) -> Training:
    return ppo(
        normalize_obs=True, activation="relu", initial_std=2.0, max_grad_norm=None, **settings
    )


def a2c(**settings: Any) -> Training:
    return _training(
        fastrl.A2C, normalize_reward=False, gae_lambda=1.0, entropy_coef=0.0, **settings
    )


def trpo(**settings: Any) -> Training:
    return _training(fastrl.TRPO, normalize_reward=False, **settings)


def sac(**settings: Any) -> Training:
    return _training(fastrl.SAC, **{"hidden": (64, 64), "temperature": 0.5} | settings)


def td3(**settings: Any) -> Training:
    return _training(fastrl.TD3, hidden=(64, 64), **settings)


def dqn(**settings: Any) -> Training:
    return _training(
        fastrl.DQN, hidden=(64, 64), exploration_steps=500, tau=1.0, target_every=100, **settings
    )


def dqn_frames(**settings: Any) -> Training:
    schedule = {"exploration_steps": 300, "tau": 1.0, "target_every": 100, "capacity": 10_000}
    return _training(fastrl.DQN, cnn="nature", hidden=(512,), **schedule, **settings)


def _offline(algorithm: Any, steps: int, **settings: Any) -> Training:
    data = fastrl.Dataset.from_arrays(
        **random_rows(LOGGED_ROWS), action_space=Box(-1, 1, (ACTION,))
    )
    agent = algorithm(data, held_out=0.0, normalize_obs=False, **settings).learn(0)
    _ = agent.engine  # compiling is start-up
    return Training(lambda: agent.learn(steps, progress=False), agent.act)


bcq, iql, td3bc, cql = (
    partial(_offline, x) for x in (fastrl.BCQ, fastrl.IQL, fastrl.TD3BC, fastrl.CQL)
)


def gae(steps: int, envs: int) -> Callable[[], object]:
    reward, value, next_value, terminated, truncated = random_steps(steps, envs)
    out = np.empty_like(reward), np.empty_like(reward)
    return lambda: ops.gae(
        reward,
        value,
        next_value,
        terminated,
        truncated,
        gamma=GAMMA,
        gae_lambda=GAE_LAMBDA,
        out=out,
    )


def cg(systems: int, n: int, steps: int) -> Callable[[], object]:
    A, b = random_systems(systems, n)
    return lambda: ops.conjugate_gradient(A, b, steps=steps, tolerance=0.0)


def _full_ring(rows: int) -> fastrl.RingBuffer:
    ring = fastrl.RingBuffer(rows, seed=0)
    for _ in range(10):
        ring.extend(**random_rows(rows // 10))
    return ring


def ring_add(rows: int) -> Callable[[], object]:
    ring, row = _full_ring(rows), {name: x[0] for name, x in random_rows(1).items()}
    return lambda: ring.add(**row)


def ring_sample(rows: int) -> Callable[[], object]:
    ring = _full_ring(rows)
    return lambda: ring.sample(BATCH)


def replay_priority(rows: int) -> Callable[[], object]:
    envs = rows // 1000  # an episode each
    spaces = Box(0, 1, (OBS,)), Box(0, 1, (ACTION,))
    replay = fastrl.ReplayBuffer(rows, *spaces, n_envs=envs, priority_alpha=0.6, seed=0)
    data, never = random_rows(envs), np.zeros(envs, np.bool_)
    for t in range(1000):
        obs, next_obs = data["obs"] + t, data["obs"] + (t + 1)
        replay.add(obs, data["action"], data["reward"], next_obs, never | (t == 999), never)
    replay.update_priorities(np.arange(rows), random_priorities(rows))
    priority = random_priorities(BATCH)
    return lambda: replay.update_priorities(replay.sample(BATCH, priority_beta=0.4).id, priority)
