"""What write.py and the tests share of the pinned features. The files need it to stay as it is."""

from functools import partial

import numpy as np
import torch
from gymnasium.spaces import Dict
from gymnasium.wrappers import TransformObservation
from torch import nn
from torch.utils._pytree import tree_leaves

import fastrl
from tasks import Walk, box


class Forecasting(fastrl.PPO):
    """It has a module of its own, and a number and an array that checkpoints hold."""

    rollouts, rewards = 0, np.zeros(2)

    def loss(self, batch):
        error = self.modules["forecast"](batch.obs) - batch.next_obs
        return super().loss(batch) + error.square().mean()

    def update(self, rollout):
        self.rollouts, self.rewards = self.rollouts + 1, self.rewards + rollout.reward[0].numpy()
        return super().update(rollout)

    def get_extra_state(self):
        return {"rollouts": self.rollouts, "rewards": self.rewards}


def forecast():
    torch.manual_seed(0)
    return {"modules": {"forecast": nn.Linear(2, 2)}}


def keyed_walk():
    space = Dict(dict.fromkeys(("age", "place"), box(1, low=-np.inf, high=np.inf)))
    return TransformObservation(Walk(), lambda x: {"age": x[1:], "place": x[:1]}, space)


VIEWS = {"policy_obs": ["place"], "critic_obs": ["age", "place"]}
REPLAY = {"warmup_steps": 8, "capacity": 24}
# The class, the source, what makes the arguments that no file holds, and the options.
AGENTS = {
    "ppo-modules": (Forecasting, Walk, forecast, {}),
    "ppo-workers": (fastrl.PPO, Walk, dict, {"workers": 2}),
    "ppo-adaptive": (fastrl.PPO, Walk, dict, {"lr_schedule": "adaptive"}),
    "ppo-gru-views": (fastrl.PPO, keyed_walk, dict, {"memory": "gru", "memory_size": 2, **VIEWS}),
    "td3-views": (fastrl.TD3, keyed_walk, dict, {"n_critics": 1, **VIEWS, **REPLAY}),
    "dqn-priorities": (
        fastrl.DQN,
        "CartPole-v1",
        dict,
        {"priority_alpha": 0.6, "n_step": 3, **REPLAY},
    ),
}

search = partial(
    fastrl.tune,
    "a2c",
    "Pendulum-v1",
    steps=32,
    seeds=[0],
    fresh_seeds=1,
    space={"lr": {"low": 1e-3, "high": 0.1, "log": True}},
    prune=False,
    eval_episodes=1,
    eval_max_episode_steps=5,
    jobs=1,
    progress=False,
    hidden=(4,),
    n_envs=2,
    rollout_steps=8,
)


def observed(agent):
    """Returns lists of numbers by name: what the agent holds, and how it goes on from there."""
    layout, random = agent._model.observations, np.random.default_rng(0)
    obs = layout.join([random.uniform(0, 3, (3, *x.shape)).astype(x.dtype) for x in layout.leaves])
    found = {
        "action": agent.predict(obs, agent.predict(obs)[1]),
        "rates": [group["lr"] for x in agent.optimizers for group in x.param_groups],
        "modules": [x.detach().clone() for x in agent.modules.parameters()],
        "extra": agent.get_extra_state(),
    }
    if hasattr(agent, "replay"):
        batch = agent.replay.sample(6)
        found |= {"value": agent.value(obs), "sample": (batch.reward, batch.discount, batch.weight)}
    else:
        rollout = agent.collect()  # in the open episodes
        found |= {"reward": rollout.reward[:2], "value": agent.batch(rollout).old_value[:4]}
    found["steps"] = agent.learn(1).steps
    return {
        name: [float(x) for leaf in tree_leaves(tree) if leaf is not None for x in np.ravel(leaf)]
        for name, tree in found.items()
    }
