"""RLtools compiles each configuration at its first use, which the warm-up run takes care of."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import rltools

from bench.trial import Training

VERSION = version("rltools")

_COMPILED = {
    "path": str(Path(__file__).parent / "rltools_pendulum"),
    "action_dim": 1,
    "observation_dim": 3,
}
_TORQUE = 2.0  # RLtools acts within ±1


def _pendulum() -> gym.Env[Any, Any]:
    """Its actions are scaled in place, since a wrapper would cost RLtools time."""
    env = gym.make("Pendulum-v1")
    step = env.step
    env.action_space = gym.spaces.Box(-1, 1, (1,))
    env.step = lambda action: step(_TORQUE * action)
    return env


@cache
def _module(algorithm: Callable[..., Any], env: str, backend: str, **parameters: Any) -> Any:
    assert env == "Pendulum-v1"
    source = _COMPILED if backend == "compiled" else _pendulum
    return algorithm(
        source, interface_name=backend, enable_evaluation=False, force_blas=True, **parameters
    )


def _training(state: Any, iterations: int) -> Training:
    def learn() -> None:
        for _ in range(iterations):
            state.step()

    return Training(learn, lambda obs: _TORQUE * np.clip(state.action(obs), -1, 1))


def ppo_record(
    env: str,
    steps: int,
    n_envs: int,
    rollout_steps: int,
    batch_size: int,
    epochs: int,
    gamma: float,
    lr: float,
    seed: int,
    env_backend: str = "gymnasium",
) -> Training:
    module = _module(
        rltools.PPO,
        env,
        env_backend,
        STEP_LIMIT=1000,
        EPISODE_STEP_LIMIT=200,
        N_ENVIRONMENTS=n_envs,
        ON_POLICY_RUNNER_STEPS_PER_ENV=rollout_steps,
        BATCH_SIZE=batch_size,
        N_EPOCHS=epochs,
        GAMMA=gamma,
        OPTIMIZER_ALPHA=lr,
        NORMALIZE_OBSERVATIONS=True,
        INITIAL_ACTION_STD=2.0,
        ACTION_ENTROPY_COEFFICIENT=0.0,
    )
    return _training(module.State(seed), -(-steps // (n_envs * rollout_steps)))


def sac(
    env: str, steps: int, batch_size: int, warmup_steps: int, lr: float, seed: int, env_backend: str
) -> Training:
    module = _module(
        rltools.SAC,
        env,
        env_backend,
        STEP_LIMIT=10_000,
        ACTOR_BATCH_SIZE=batch_size,
        CRITIC_BATCH_SIZE=batch_size,
        N_WARMUP_STEPS=warmup_steps,
        OPTIMIZER_ALPHA=lr,
    )
    return _training(module.State(seed), steps)
