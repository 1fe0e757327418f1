from collections.abc import Callable
from typing import Any

import numpy as np

import fastrl
from bench.inputs import GAE_LAMBDA, GAMMA, random_steps
from bench.trial import Training
from fastrl import ops

VERSION = fastrl.__version__

# Where SB3's defaults differ from fastrl's, so that both do the same work.
_AS_SB3 = {"normalize_obs": False, "normalize_reward": False, "env_backend": "gymnasium"}


def ppo(env: str, steps: int, seed: int, engine: Any = "native", **options: Any) -> Training:
    agent = fastrl.PPO(
        env, seed=seed, engine=engine, normalize_advantage="batch", **_AS_SB3, **options
    )
    return Training(lambda: agent.learn(steps, progress=False), agent.act)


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
