"""The targets of the off-policy and offline critics, on cases that are worked out by hand."""

import math

import pytest
import torch
from gymnasium import spaces
from torch import nn

import fastrl
from fastrl.engine.method import Minibatch
from tasks import (
    box,
    random_dataset,
)


class Fixed(nn.Module):
    """A function of its inputs, with a weight that an optimizer can hold."""

    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, nn.Parameter(torch.zeros(()))

    def forward(self, *inputs):
        return self.function(*inputs) + self.weight

    def encode(self, obs, action):
        return (torch.zeros(len(obs), 2) + self.weight).chunk(1) * 2

    decode = forward


def one_step(discount, action):
    obs = torch.zeros(1, 1)
    return Minibatch(obs, action, torch.ones(1), obs, torch.tensor([discount]), torch.ones(1))


@pytest.mark.parametrize(("discount", "target"), [(0.9, 3.7), (0.0, 1.0)])
def test_bcqs_target_weighs_the_twins_of_candidates_that_its_target_network_perturbs(
    discount, target
):
    def critic(first, second):  # of an unperturbed action, it gives 0
        return Fixed(
            lambda _, action: torch.where(action > 0.5, second, first) * (action % 0.5 > 0.01)
        )

    agent = fastrl.BCQ(
        random_dataset(box(1), box(1)),
        vae=Fixed(lambda obs, _: torch.arange(len(obs))[:, None] % 2 / 2),
        perturbation=Fixed(lambda _, action: 0 * action),
        critics=(critic(2, 1), critic(4, 9)),
        target_candidates=2,
    )
    agent.targets["perturbation"].weight += 9
    found = agent._model.method.td_target(one_step(discount, torch.zeros(1, 1)))
    assert found.item() == pytest.approx(target)


def constant(*values):
    return Fixed(lambda obs, *_: torch.tensor([values]).expand(len(obs), -1))


@pytest.mark.parametrize("q", [(1.0, 100.0), (-2e8, 0.0)])
def test_an_implausible_action_is_never_chosen(q):
    data = random_dataset(box(1), spaces.Discrete(2))
    agent = fastrl.BCQ(data, imitator=constant(0.0, -5.0), critic=constant(*q))
    assert agent.act([0]) == agent.act([0], deterministic=False) == 0
    assert agent.act([0], action_mask=[0, 1]) == 1


def test_dqns_target_network_values_the_critics_choice():
    agent = fastrl.DQN((box(1), spaces.Discrete(2)), critic=constant(1.0, 2.0))
    agent.targets["critic"].function = constant(50.0, 10.0).function
    target = agent._model.method.td_target(one_step(0.5, torch.zeros(1, 1).long()))
    assert target.item() == 6


def test_sacs_target_is_the_lower_critic_plus_the_entropy():
    own = {"policy": constant(0.3, -1.0), "critics": (constant(4.0), constant(2.0))}
    method = fastrl.SAC((box(1), box(1)), temperature=0.1, **own)._model.method
    torch.manual_seed(0)
    x = 0.3 + math.exp(-1) * torch.randn(1).item()
    log_prob = torch.distributions.Normal(0.3, math.exp(-1)).log_prob(torch.tensor(x)).item()
    expected = 1 + 0.5 * (2 - 0.1 * (log_prob - math.log(1 - math.tanh(x) ** 2)))
    torch.manual_seed(0)
    assert method.td_target(one_step(0.5, torch.zeros(1, 1))).item() == pytest.approx(expected)
