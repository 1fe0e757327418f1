from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import sb3_contrib
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import nn

from bench.inputs import ACTION, BATCH, GAE_LAMBDA, GAMMA, OBS, random_rows, random_steps
from bench.trial import Training

VERSION = sb3.__version__


def _training(algorithm: Any, env: str, n_envs: int, steps: int, **options: Any) -> Training:
    envs = DummyVecEnv([lambda: gym.make(env)] * n_envs)
    model = algorithm(options.pop("policy", "MlpPolicy"), envs, device="cpu", **options)

    def act(obs: Any) -> Any:
        return model.predict(obs, deterministic=True)[0]

    return Training(lambda: model.learn(steps), act, (model, "train"))


def ppo(rollout_steps: int, epochs: int, **settings: Any) -> Training:
    return _training(sb3.PPO, n_steps=rollout_steps, n_epochs=epochs, **settings)


class _BoardFeatures(BaseFeaturesExtractor):
    def __init__(self, space: gym.Space[Any]) -> None:
        super().__init__(space, 128)
        convolution = nn.Conv2d(4, 16, 3), nn.ReLU(), nn.Flatten()
        self.layers = nn.Sequential(*convolution, nn.Linear(1024, 128), nn.ReLU())

    def forward(self, obs: torch.Tensor) -> Any:
        return self.layers(obs.permute(0, 3, 1, 2))


def ppo_boards(**settings: Any) -> Training:
    network = {"features_extractor_class": _BoardFeatures, "net_arch": []}
    return ppo(policy_kwargs=network, **settings)


def recurrent(rollout_steps: int, epochs: int, **settings: Any) -> Training:
    return _training(
        sb3_contrib.RecurrentPPO,
        policy="MlpLstmPolicy",
        n_steps=rollout_steps,
        n_epochs=epochs,
        policy_kwargs={"lstm_hidden_size": 64, "net_arch": [64]},
        **settings,
    )


def a2c(rollout_steps: int, **settings: Any) -> Training:
    return _training(sb3.A2C, n_steps=rollout_steps, **settings)


def trpo(
    rollout_steps: int, cg_steps: int, critic_epochs: int, critic_batch_size: int, **settings: Any
) -> Training:
    return _training(
        sb3_contrib.TRPO,
        n_steps=rollout_steps,
        cg_max_steps=cg_steps,
        n_critic_updates=critic_epochs,
        batch_size=critic_batch_size,
        **settings,
    )


def _replaying(
    algorithm: Any, warmup_steps: int, lr: float, hidden: Any = (64, 64), **settings: Any
) -> Training:
    return _training(
        algorithm,
        n_envs=1,
        learning_starts=warmup_steps,
        learning_rate=lr,
        train_freq=1,
        policy_kwargs={"net_arch": list(hidden)},
        **settings,
    )


def sac(**settings: Any) -> Training:
    return _replaying(sb3.SAC, ent_coef="auto_0.5", **settings)


def td3(**settings: Any) -> Training:
    noise = NormalActionNoise(np.zeros(1), np.full(1, 0.1))
    return _replaying(sb3.TD3, action_noise=noise, **settings)


def dqn(**settings: Any) -> Training:
    return _replaying(sb3.DQN, exploration_fraction=0.25, target_update_interval=100, **settings)


def dqn_frames(warmup_steps: int, update_every: int, lr: float, **settings: Any) -> Training:
    return _training(
        sb3.DQN,
        policy="CnnPolicy",
        n_envs=1,
        learning_starts=warmup_steps,
        learning_rate=lr,
        train_freq=update_every,
        buffer_size=10_000,
        exploration_fraction=0.25,
        target_update_interval=100 * update_every,
        **settings,
    )


def gae(steps: int, envs: int) -> Callable[[], object]:
    data, space = random_steps(steps, envs), gym.spaces.Discrete(2)
    buffer = RolloutBuffer(steps, space, space, "cpu", GAE_LAMBDA, GAMMA, envs)
    ended = data.terminated | data.truncated
    buffer.rewards[:], buffer.values[:] = data.reward, data.value
    buffer.episode_starts[1:] = ended[:-1]
    last_value = torch.from_numpy(data.next_value[-1])
    return lambda: buffer.compute_returns_and_advantage(last_value, ended[-1])


def _full_buffer(rows: int) -> ReplayBuffer:
    spaces = gym.spaces.Box(0, 1, (OBS,)), gym.spaces.Box(0, 1, (ACTION,))
    buffer = ReplayBuffer(rows, *spaces, device="cpu", handle_timeout_termination=False)
    tables = (buffer.observations, buffer.actions, buffer.rewards, buffer.next_observations)
    for table, values in zip((*tables, buffer.dones), random_rows(rows).values(), strict=True):
        table[:, 0] = values
    buffer.full = True
    return buffer


def ring_add(rows: int) -> Callable[[], object]:
    buffer, (obs, action, reward, next_obs, ended) = _full_buffer(rows), random_rows(1).values()
    return lambda: buffer.add(obs, next_obs, action, reward, ended, [{}])


def ring_sample(rows: int) -> Callable[[], object]:
    buffer = _full_buffer(rows)
    return lambda: buffer.sample(BATCH)
