"""The table of features for test_feature_pairs.py, and what it means for each to work.

As a script under torchrun, it tries the cases in its arguments, and writes down each rank's faults.
"""

import json
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from recurrent import Own
from torch import distributed, nn
from torch.utils._pytree import tree_leaves, tree_map

import fastrl
from tasks import box, everything, flat, shake

STEPS = 64  # of each half of a run
ROWS = 16


class Task(gym.Env):
    """Episodes of a few steps, which end in both ways. It fails on a forbidden action."""

    def __init__(self, mixed=False, masks=False, keys=False, image=False, goals=False):
        actions = spaces.Discrete(3)
        self.action_space = spaces.Dict(pick=actions, push=box(1)) if mixed else actions
        seen = box(8, 8, 1, low=0, high=255, dtype=np.uint8) if image else box(3)
        others = {"secret": box(2)} if keys else {}
        others |= {"achieved_goal": box(1), "desired_goal": box(1)} if goals else {}
        self.observation_space = spaces.Dict({"seen": seen, **others}) if others else seen
        self.mixed, self.masks, self.goals = mixed, masks, goals
        self.age = self.forbidden = self.goal = 0

    def mask(self, forbidden):
        allowed = np.arange(3) != np.asarray(forbidden)[..., None]
        return {"pick": allowed} if self.mixed else allowed

    def observe(self):
        def draw(space):
            return self.np_random.uniform(space.low, space.high).astype(space.dtype)

        space, self.forbidden = self.observation_space, int(self.np_random.integers(3))
        obs = {k: draw(x) for k, x in space.items()} if space.shape is None else draw(space)
        if self.goals:
            obs["desired_goal"] = np.float32([self.goal])
        return obs, {"action_mask": self.mask(self.forbidden)} if self.masks else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.goal = 0, self.np_random.uniform(-1, 1)
        return self.observe()

    def step(self, action):
        assert self.action_space.contains(action)
        if self.masks:
            assert (action["pick"] if self.mixed else action) != self.forbidden, "it is forbidden"
        self.age += 1
        obs, info = self.observe()
        reward = sum(np.sum(x) for x in tree_leaves(action))
        if self.goals:
            reward = self.compute_reward(obs["achieved_goal"], obs["desired_goal"], info)
        return obs, float(reward), bool(self.np_random.random() < 0.1), self.age == 7, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -abs(achieved_goal - desired_goal).sum(-1)

    def state_dict(self):
        return {"age": self.age, "forbidden": self.forbidden, "goal": self.goal}

    def load_state_dict(self, state):
        vars(self).update(state)


def surprise(head, batch):
    return (head(batch.obs.flatten(1)).flatten() - batch.reward).square()


class OwnPPO(fastrl.PPO):
    def loss(self, batch):
        return super().loss(batch) + surprise(self.modules["head"], batch).mean()


class OwnDQN(fastrl.DQN):
    class method_type(fastrl.DQN.method_type):
        def update(self, batch):
            self.descend(surprise(self.extras["head"], batch), "critic")
            super().update(batch)


class Net(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        layers = nn.Linear(inputs, 6), nn.LayerNorm(6), nn.SiLU(), nn.Linear(6, outputs)
        self.layers = nn.Sequential(*layers)

    def forward(self, obs):
        return self.layers(obs.flatten(1))


class Remembering(Own):
    def forward(self, obs, state):
        return super().forward(obs.flatten(1), state)


REPLAY = {"warmup_steps": 16, "capacity": 100, "update_every": 4}  # the buffer wraps round
ALGORITHMS = {
    "ppo": (fastrl.PPO, OwnPPO, {"epochs": 2}),
    "dqn": (fastrl.DQN, OwnDQN, REPLAY),
}


class Case:
    """An algorithm with some features. It closes the agents that it has made."""

    def __init__(self, algorithm, names, stack=None):
        self.algorithm, self.names, self.stack = algorithm, list(names), stack or ExitStack()
        settings = {k: x for name in self.names for k, x in FEATURES[name].task.items()}
        self.task = partial(Task, **settings)
        stock, own, self.small = ALGORITHMS[algorithm]
        self.kind = own if "modules" in self.names else stock

    def without(self, *names):
        return Case(self.algorithm, [x for x in self.names if x not in names], self.stack)

    def inputs(self, keys=None):
        space = self.task().observation_space
        return sum(map(spaces.flatdim, [space[key] for key in keys] if keys else [space]))

    def options(self):
        torch.manual_seed(0)
        return {k: x for name in self.names for k, x in FEATURES[name].options(self).items()}

    def make(self, **others):
        small = {"n_envs": 2, "rollout_steps": 16, "batch_size": 16, "seed": 0, **self.small}
        small |= {} if "networks" in self.names else {"hidden": (8,)}
        agent = self.kind(self.task, **small | self.options() | others)
        return self.stack.enter_context(closing(agent))

    def save(self, agent, path):
        if "ranks" in self.names:
            distributed.barrier()
        agent.save(path)
        if "ranks" in self.names:
            distributed.barrier()

    def load(self, path):
        again = ("policy", "critic", "modules", "distributed")
        given = {name: x for name, x in self.options().items() if name in again}
        return self.stack.enter_context(closing(self.kind.load(path, env=self.task, **given)))

    def trained(self):
        agent, expected = self.make().learn(STEPS), nullcontext()
        if "resume" in self.names:
            self.save(agent, "half")
            before, agent = learned(agent), self.load("half")
            assert torch.equal(learned(agent), before)
            if "ranks" in self.names:
                expected = pytest.warns(UserWarning, match="holds no other rank's environments")
        with expected:
            agent.learn(STEPS, callback=(stats := []).append)
        self.stats = stats[-1]
        return agent

    @cached_property
    def plain(self):
        """The state after the same run in one process, and unbroken.

        Ranks begin new episodes when they resume, and say so. Their run is therefore broken too.
        """
        left_out = ["workers"] if "ranks" in self.names else ["workers", "resume"]
        return state(self.without(*left_out).trained())

    def examples(self):
        """Returns a batch of observations, and a mask for them if the task has masks."""
        task = self.task()
        (space := batch_space(task.observation_space, ROWS)).seed(0)
        return space.sample(), task.mask(np.arange(ROWS) % 3) if task.masks else None

    def actions(self, agent, change=lambda obs: obs):
        """Returns the actions and the state of two steps in a row."""
        obs, mask = self.examples()
        first = agent.predict(change(obs), action_mask=mask)
        return first, agent.predict(change(obs), first[1], action_mask=mask)

    def check(self):
        with self.stack, warnings.catch_warnings():
            warnings.simplefilter("error")
            warnings.filterwarnings("ignore", "This process .* is multi-threaded")
            if "init_from" in self.names:
                self.earlier = self.without("init_from", "workers").make(seed=1, engine="torch")
                self.earlier.learn(1)
                self.save(shake(self.earlier), "earlier")
            self.start = self.make()
            agent = self.trained()
            assert agent.engine == "native", fastrl.explain(agent)
            assert agent.steps == 2 * STEPS
            assert state(agent).isfinite().all()
            assert not torch.equal(flat(agent._model), flat(self.start._model))
            for name in self.names:
                FEATURES[name].check(self, agent)


def learned(agent):
    """The weights and the normaliser. Of ranks that gather, only the first has Adam's moments."""
    return torch.cat([flat(agent._model), *(x.flatten() for x in agent.normalizer.buffers())])


def state(agent):
    return torch.cat([everything(agent), learned(agent)])


def assert_alike(found, expected):
    for x, y in zip(*map(tree_leaves, (found, expected)), strict=True):
        assert x is y is None or np.allclose(x, y, atol=1e-4), (x, y)


def memory(case):
    cell = {} if "networks" in case.names else {"memory": "gru", "memory_size": 4}
    return cell | ({"sequence_steps": 4} if case.algorithm == "ppo" else {})


def remembers(case, agent):
    first, second = (tree_leaves(x[1])[0] for x in case.actions(agent))
    assert not np.allclose(first, second)


def obeys_masks(case, agent):
    """In training, the task itself sees to that."""
    for action, _ in case.actions(agent):
        assert ((action["pick"] if "mixed" in case.names else action) != np.arange(ROWS) % 3).all()


def acts_within_its_space(case, agent):
    assert batch_space(agent.action_space, ROWS).contains(case.actions(agent)[0][0])


def views(case):
    if "views" not in case.names:
        return {}
    keys = list(case.task().observation_space)
    seen = [key for key in keys if key != "secret"]
    if case.algorithm == "dqn":  # whose critic acts
        return {"critic_obs": seen}
    return {"policy_obs": seen, "critic_obs": keys}


def acts_without_the_secret(case, agent):
    found = case.actions(agent, lambda obs: {k: x for k, x in obs.items() if k != "secret"})
    assert_alike(found, case.actions(agent))


def networks(case):
    policy, critic = (case.inputs(views(case).get(x)) for x in ("policy_obs", "critic_obs"))
    kind = Remembering if "memory" in case.names else Net
    if case.algorithm == "dqn":
        return {"critic": kind(critic, 3)}
    return {"policy": kind(policy, 3 + ("mixed" in case.names)), "critic": kind(critic, 1)}


def trains_the_networks(case, agent):
    def own(agent):
        return [x for x in agent._model.modules() if isinstance(x, Net | Remembering)]

    assert own(agent)
    for now, before in zip(own(agent), own(case.start), strict=True):
        assert not torch.equal(flat(now), flat(before))


def trains_the_modules(case, agent):
    assert not torch.equal(flat(agent.modules), flat(case.start.modules))


def convolves(case, agent):
    found = any(isinstance(x, nn.Conv2d) for x in agent._model.modules())
    assert found or "networks" in case.names


def schedules(case):
    name = "clip_range" if case.algorithm == "ppo" else "tau"
    return {"lr_schedule": "linear", "schedules": {name: "linear"}, "schedule_steps": 4 * STEPS}


def follows_the_schedules(case, agent):
    (name,) = schedules(case)["schedules"]
    last = 2 * STEPS - 32 * (1 + ("ranks" in case.names))
    left, config = 1 - last / (4 * STEPS), agent.config_type()
    assert case.stats.options[name] == pytest.approx(left * getattr(config, name))
    assert case.stats.lr == pytest.approx(left * config.lr)


def changes_no_bit(case, agent):
    assert torch.equal(state(agent), case.plain)


def relabels(case, agent):
    """A sampled row may have another goal than the one that its episode had."""
    real, sampled = (x.obs["desired_goal"] for x in (agent.to_dataset(), agent.replay.sample(64)))
    assert not np.isin(sampled, real).all()


def weighs_rows(case, agent):
    assert len(agent.replay.sample(64).weight.unique()) > 1


def spans_three_steps(case, agent):
    assert np.isclose(agent.replay.sample(64).discount, agent.config.gamma**3).any()


def equals_the_other_rank(case, agent):
    distributed.all_gather_object(each := [None, None], learned(agent))
    assert torch.equal(*each)


def begins_as_the_earlier_one(case, agent):
    assert torch.equal(learned(case.start), learned(case.earlier))
    assert_alike(case.actions(case.start), case.actions(case.earlier))


def exports(case, agent):
    obs, mask = case.examples()
    path = f"policy-{distributed.get_rank() if 'ranks' in case.names else 0}.pt2"
    agent.export(path, action_mask=mask is not None)
    if "views" in case.names:
        del obs["secret"]
    (_, remembered), expected = case.actions(agent)
    inputs = [x for x in (obs, remembered, mask) if x is not None]
    with torch.no_grad():
        module = torch.export.load(path).module()
        found = module(*tree_map(lambda x: x if x is None else torch.from_numpy(x), inputs))
    assert_alike(found, expected[0] if remembered is None else expected)


class Feature(NamedTuple):
    """`check` gets the case and its trained agent, and `options` the case. `task` is for Task."""

    check: Callable
    options: Callable = lambda case: {}
    task: dict = {}  # noqa: RUF012
    algorithms: tuple = tuple(ALGORITHMS)


OFF_POLICY = ("dqn",)
FEATURES = {
    "memory": Feature(remembers, memory),
    "masks": Feature(obeys_masks, task={"masks": True}),
    "mixed": Feature(acts_within_its_space, task={"mixed": True}),
    "networks": Feature(trains_the_networks, networks),
    "modules": Feature(
        trains_the_modules, lambda case: {"modules": {"head": nn.Linear(case.inputs(), 1)}}
    ),
    "views": Feature(acts_without_the_secret, views, {"keys": True}),
    "images": Feature(convolves, task={"image": True}),
    "schedules": Feature(follows_the_schedules, schedules),
    "workers": Feature(changes_no_bit, lambda _: {"workers": 2}),
    "ranks": Feature(equals_the_other_rank, lambda _: {"distributed": True}),
    "resume": Feature(changes_no_bit),
    "init_from": Feature(begins_as_the_earlier_one, lambda _: {"init_from": "earlier"}),
    "export": Feature(exports),
    "hindsight": Feature(relabels, lambda _: {"hindsight": 2}, {"goals": True}, OFF_POLICY),
    "priorities": Feature(weighs_rows, lambda _: {"priority_alpha": 0.6}, algorithms=OFF_POLICY),
    "n_step": Feature(spans_three_steps, lambda _: {"n_step": 3}, algorithms=OFF_POLICY),
}


def case_of(text):
    algorithm, *names = text.split()
    return Case(algorithm, names)


if __name__ == "__main__":
    torch.set_num_threads(1)
    distributed.init_process_group("gloo")
    faults = {}
    for text in sys.argv[1:]:
        try:
            case_of(text).check()
            faults[text] = None
        except (Exception, pytest.fail.Exception):
            faults[text] = traceback.format_exc()
        Path(f"faults-{distributed.get_rank()}.json").write_text(json.dumps(faults))
