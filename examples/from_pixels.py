"""PPO learns to catch a falling ball from 12 × 12 colour images, with the default CNN."""

from typing import Any

import gymnasium as gym
import numpy as np

import fastrl

SIZE = 12


class Catch(gym.Env):
    """The reward is 1 for a catch and −1 for a miss."""

    observation_space = gym.spaces.Box(0, 255, (SIZE, SIZE, 3), np.uint8)
    action_space = gym.spaces.Discrete(3, start=-1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.height, self.ball, self.paddle = 0, self.np_random.integers(SIZE), SIZE // 2
        return self.picture(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.height, self.paddle = self.height + 1, min(max(self.paddle + action, 1), SIZE - 2)
        landed = self.height == SIZE - 1
        reward = (1.0 if abs(self.ball - self.paddle) <= 1 else -1.0) if landed else 0.0
        return self.picture(), reward, landed, False, {}

    def picture(self) -> np.ndarray:
        pixels = np.zeros((SIZE, SIZE, 3), np.uint8)
        pixels[self.height, self.ball, 0] = pixels[-1, self.paddle - 1 : self.paddle + 2, 1] = 255
        return pixels


agent = fastrl.PPO(Catch, n_envs=32, rollout_steps=16, epochs=3, hidden=(64,), lr=1e-3, seed=0)
print(f"Before: {fastrl.evaluate(agent, Catch, episodes=100).mean:.2f}")
agent.learn(16_000)
print(f"Mean return {fastrl.evaluate(agent, Catch, episodes=100).mean:.2f}")
