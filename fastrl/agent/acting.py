"""Acting on observations that the caller brings."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl.engine.seam import Engine, Model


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


def noise_from(
    model: Model, random: np.random.Generator
) -> Callable[[tuple[int, ...]], NDArray[np.float32]]:
    draw = random.standard_normal if model.actions.family == "gaussian" else random.random
    return lambda shape: draw(shape, dtype=np.float32)


def act_on(
    engine: Engine, model: Model, obs: Any, action_mask: Any, random: np.random.Generator | None
) -> Sample:
    """On one observation or a batch. Without `random`, deterministically."""
    actions = model.actions
    tables, batch = model.observations.one_or_many(obs)
    mask = None
    if action_mask is not None:
        mask = actions.conform_mask(action_mask, batch).reshape(1, -1, actions.features)
        if (empty := actions.leaves_no_choice(mask)).any():
            raise ValueError(
                "action_mask allows no action" + f" in row {empty.argmax()}" * bool(batch)
            )
    noise = None if random is None else noise_from(model, random)
    acting = engine.act(tuple([table[None] for table in tables]), mask, noise)
    env_action, shape = acting.step(0), batch + actions.shape
    # [()] gives a NumPy scalar where there is no axis left, as a Discrete space wants.
    return Sample(
        env_action.reshape(shape) if actions.map else env_action.reshape(shape)[()],
        acting.action.reshape(shape)[()],
        acting.log_prob.reshape(batch)[()],
    )
