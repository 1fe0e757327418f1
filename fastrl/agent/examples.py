"""Random inputs on which the routines of a policy and a critic are recorded."""

from typing import Any

import torch
from torch import Tensor

from fastrl.agent.networks import ActorCriticModel
from fastrl.nets.memory import Memory

_SEQUENCE_STEPS = 5


def observations(model: ActorCriticModel, rows: int) -> list[Tensor]:
    """Returns random observations, and with memory what they remember."""
    return [model.normalizer._example(rows), *remembered(model.memory, rows)]


def remembered(memory: Memory, rows: int, flags: int = 1) -> list[Tensor]:
    """Returns a random state, and flags such as those of an episode's start."""
    if not memory:
        return []
    return [
        0.5 * torch.randn(rows, memory.size, dtype=torch.float32),
        *(torch.rand(flags, rows) < 0.2),
    ]


def sequences(memory: Memory, rows: int) -> list[Tensor]:
    """Returns random states, and flags of the rows that follow the one before."""
    return [*remembered(memory, rows), torch.arange(rows) % _SEQUENCE_STEPS > 0] if memory else []


def mask(model: ActorCriticModel, rows: int) -> Tensor | None:
    if (masks := model.actions.masks) is None:
        return None
    return masks.example(rows) if model.maskable else torch.ones(rows, masks.size, dtype=torch.bool)


def acting(model: ActorCriticModel, memory: Memory, flags: int, rows: int) -> list[Tensor | None]:
    """Returns random observations, a mask and noise, and then any state of the memory."""
    draws = ((torch.rand if x.masks else torch.randn, x.size) for x in model.actions.parts)
    noise = torch.cat([draw(rows, size, dtype=torch.float32) for draw, size in draws], 1)
    obs = model.normalizer._example(rows)
    return [obs, mask(model, rows), noise, *remembered(memory, rows, flags)]


def actions(model: ActorCriticModel, rows: int) -> list[Any]:
    """Returns random observations, a mask, actions that it allows, and any memory's state."""
    obs, allowed = model.normalizer._example(rows), mask(model, rows)
    distribution = model.policy(model.memory.at_start(obs), allowed if model.maskable else None)
    return [obs, allowed, distribution.sample(), *remembered(model.memory, rows)]
