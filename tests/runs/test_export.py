import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from torch import nn
from torch.utils._pytree import tree_map

import fastrl
from tasks import Guess, box, shake, tiny

DICT = spaces.Dict(price=box(2, low=0, high=900), mode=spaces.Discrete(3, start=1))
POWER, CHOICE = box(2, low=-50, high=20), spaces.Discrete(4, start=2)


def draws(space, rows):
    batched = batch_space(space, rows)
    batched.seed(0)
    return batched.sample()


@pytest.mark.parametrize(
    ("name", "observations", "actions"),
    [
        ("ppo", DICT, POWER),
        (
            "a2c",
            box(8, 8, 3, low=0, high=255, dtype=np.uint8),
            spaces.MultiDiscrete([2, 3], start=[4, -1]),
        ),
        ("trpo", box(3), spaces.MultiBinary(3)),
        ("bcq", DICT, POWER),
        ("bcq", box(3), CHOICE),
        ("bc", box(3), POWER),
        ("sac", box(3), POWER),
        ("td3", box(3), POWER),
        ("dqn", box(3), CHOICE),
    ],
)
def test_an_onnx_file_acts_as_the_agent_does(name, observations, actions):
    agent = shake(tiny(name, lambda: Guess(observations, actions)).learn(1), size=2)
    agent.export("policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    for rows in (1, 20):
        obs = draws(observations, rows)
        (found,) = session.run(["action"], obs if isinstance(obs, dict) else {"obs": obs})
        np.testing.assert_allclose(found, agent.act(obs), atol=1e-3)
        assert found.dtype == actions.dtype


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_any_key_names_an_input(name):
    """Among them the names of operations, of weights, and of the other inputs and the output."""
    keys = ["linear", "view", "relu", "argmax", "cat", "val_0", "inputs_1", "batch", "a/b", "a b"]
    keys += ["", "größe", "act.policy.net.0.weight", "action", "action_", "action_mask"]
    observations = spaces.Dict({key: box(2) for key in keys} | {"a": spaces.Dict(b=box(2))})
    agent = shake(tiny(name, (observations, CHOICE), activation="relu"), size=2)
    obs, mask = draws(observations, 40), ~np.eye(4, dtype=bool)[np.arange(40) % 4]
    expected = agent.act(obs, action_mask=mask)
    assert len(set(expected)) > 2

    agent.export("policy.onnx", action_mask=True)
    inputs = {key: obs[key] for key in keys if key} | {"obs": obs[""], "action_mask_": mask}
    inputs |= {"a/b": obs["a"]["b"], "a/b_": obs["a/b"]}
    (found,) = onnxruntime.InferenceSession("policy.onnx").run(["action__"], inputs)
    np.testing.assert_array_equal(found, expected)

    agent.export("policy.pt2", action_mask=True)
    tensors = tree_map(torch.from_numpy, ({key: obs[key] for key in observations}, mask))
    np.testing.assert_array_equal(torch.export.load("policy.pt2").module()(*tensors), expected)


def test_a_torch_export_runs_without_fastrl_and_bounds_its_actions():
    agent = fastrl.PPO((DICT, box(1, low=-2, high=2)))
    agent.policy.net[-1].bias.data.fill_(3)
    agent.export("policy.pt2")
    code = """
import sys, torch
sys.modules["fastrl"] = None
act = torch.export.load("policy.pt2").module()
print(act({"mode": torch.tensor([3]), "price": torch.ones(1, 2)}).item())
"""
    assert subprocess.check_output([sys.executable, "-c", code]) == b"2.0\n"
    assert agent.act({"price": [1, 1], "mode": 3}) == 2


class Own(nn.Linear):
    def forward(self, obs):
        return torch.distributions.Categorical(logits=super().forward(obs))


@pytest.mark.parametrize("own", [{}, {"policy": Own(3, 4)}])
def test_masks_and_ones_own_distribution_are_exported(own):
    agent = fastrl.PPO((box(3), CHOICE), **own)
    agent.export("policy.pt2", action_mask=True)
    obs, mask = torch.from_numpy(draws(box(3), 4)), ~torch.eye(4, dtype=torch.bool)
    found = torch.export.load("policy.pt2").module()(obs, mask)
    np.testing.assert_array_equal(found, agent.act(obs, action_mask=mask))
    with pytest.raises(ValueError, match=r"ends in \.onnx or \.pt2"):
        agent.export("policy.pt")
