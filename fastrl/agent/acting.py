"""Acting on observations that the caller brings."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fastrl.engine.seam import Engine, Model
from fastrl.nets.distributions import mode


@dataclass(frozen=True)
class Sample:
    """A draw from the policy, as NumPy values.

    Attributes:
        env_action: bounded and scaled, for `env.step`.
        action: as drawn, for the rollout.
        log_prob: of `action`, for the rollout.
    """

    env_action: Any
    action: Any
    log_prob: Any


def draw_noise(
    model: Model, random: np.random.Generator, steps: int, envs: int
) -> NDArray[np.float32]:
    draw = random.standard_normal if model.actions.family == "gaussian" else random.random
    return draw((steps, envs, model.actions.size), dtype=np.float32)


def act_on(
    engine: Engine, model: Model, obs: Any, action_mask: Any, random: np.random.Generator | None
) -> Sample:
    """On one observation or a batch. Without `random`, deterministically."""
    actions = model.actions
    tables, batch = model.observations.one_or_many(obs)
    mask = None if action_mask is None else actions.sound_mask(action_mask, batch)[None]
    noise = None if random is None else draw_noise(model, random, 1, len(tables[0]))
    acting = engine.act(tuple([table[None] for table in tables]), mask, noise)
    env_action, shape = acting.step(0), batch + actions.shape
    # [()] gives a NumPy scalar where there is no axis left, as a Discrete space wants.
    return Sample(
        env_action.reshape(shape) if actions.map else env_action.reshape(shape)[()],
        acting.action.reshape(shape)[()],
        acting.log_prob.reshape(batch)[()],
    )


class ActingModule(nn.Module):
    """Deterministic acting in torch alone, on copies of the networks: what an export holds."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.normalizer = copy.deepcopy(model.normalizer).cpu()
        self.policy = copy.deepcopy(model.policy).cpu()
        self._actions = model.actions

    def forward(self, leaves: list[Tensor], action_mask: Tensor | None) -> Tensor:
        actions, features = self._actions, self.normalizer._encode(leaves)
        if self.policy.head is None:
            action = mode(self.policy(features, action_mask), checked=False)
        else:
            action = self.policy.head.best(self.policy.net(features), action_mask)
        action = action.reshape(-1, actions.size)
        if actions.map:
            center, half_range, low, high = (
                torch.tensor(x.tolist(), dtype=torch.float64) for x in actions.affine
            )
            action = center + half_range * (action.tanh() if actions.squashed else action).double()
            action = action.maximum(low).minimum(high)
            action = action if actions.env_dtype.kind == "f" else action.round()
        elif actions.start:
            action = action + torch.tensor(actions.start)
        return action.reshape(-1, *actions.shape).to(getattr(torch, actions.env_dtype.name))
