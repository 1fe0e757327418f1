"""PPO in one file of plain torch, using only fastrl's kernels: `ops.gae` and `RingBuffer`."""

import gymnasium as gym
import torch
from torch import nn
from torch.distributions import Categorical

import fastrl

ENVS, STEPS, ITERATIONS = 8, 128, 30


def mlp(outputs: int) -> nn.Module:
    layers = nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    return nn.Sequential(*layers)


torch.manual_seed(0)
policy, critic = mlp(2), mlp(1)
optimizer = torch.optim.Adam([*policy.parameters(), *critic.parameters()], lr=1e-3)
steps, samples = fastrl.RingBuffer(STEPS), fastrl.RingBuffer(STEPS * ENVS, seed=0)
envs = gym.make_vec("CartPole-v1", ENVS, "sync", {"autoreset_mode": "Disabled"})
obs, _ = envs.reset(seed=0)

for iteration in range(ITERATIONS):
    with torch.no_grad():
        for _ in range(STEPS):
            distribution = Categorical(logits=policy(torch.from_numpy(obs)))
            action = distribution.sample()
            next_obs, reward, terminated, truncated, _ = envs.step(action.numpy())
            steps.add(
                obs=obs,
                action=action,
                log_prob=distribution.log_prob(action),
                reward=reward.astype("float32") / 20,
                next_obs=next_obs,  # before the reset, so that a time limit is bootstrapped
                terminated=terminated,
                truncated=truncated,
            )
            ended = terminated | truncated
            obs = envs.reset(options={"reset_mask": ended})[0] if ended.any() else next_obs

        rollout = steps[:]
        advantage, value_target = fastrl.ops.gae(
            rollout["reward"],
            critic(rollout["obs"]).squeeze(-1),
            critic(rollout["next_obs"]).squeeze(-1),
            rollout["terminated"],
            rollout["truncated"],
            gamma=0.99,
            gae_lambda=0.95,
        )
        samples.extend(
            **{name: rollout[name].flatten(0, 1) for name in ("obs", "action", "log_prob")},
            advantage=((advantage - advantage.mean()) / advantage.std()).flatten(),
            value_target=value_target.flatten(),
        )

    for _ in range(32):
        batch = samples.sample(256)
        log_prob = Categorical(logits=policy(batch["obs"])).log_prob(batch["action"])
        ratio, gain = (log_prob - batch["log_prob"]).exp(), batch["advantage"]
        policy_loss = -torch.minimum(ratio * gain, ratio.clamp(0.8, 1.2) * gain).mean()
        value_loss = (critic(batch["obs"]).squeeze(-1) - batch["value_target"]).square().mean()
        optimizer.zero_grad()
        (policy_loss + 0.5 * value_loss).backward()
        optimizer.step()
    print(f"iteration {iteration}: {rollout['terminated'].sum()} falls")

score = fastrl.evaluate(lambda obs: policy(torch.from_numpy(obs)).argmax().item(), "CartPole-v1")
print(f"Mean return {score.mean:.1f}")
