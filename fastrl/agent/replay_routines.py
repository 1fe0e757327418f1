"""The functions of a batch that an agent with a Method hands to its engine."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from fastrl.compiler.require import require
from fastrl.engine.method import MASK_INPUTS, NEXT_ACTION_INPUTS, Minibatch, ReplayModel, Step
from fastrl.engine.routine import Routine


class ReplayRoutines:
    """The routines of an agent with a Method, each of which is made once.

    Attributes:
        exploring: draws actions within a rollout.
        acting: for `act`, by whether it draws.
    """

    def __init__(self, model: ReplayModel) -> None:
        self._model = model
        absent = MASK_INPUTS + (() if model.method.reads_next_action else NEXT_ACTION_INPUTS)
        self.update = Routine("the update", "replay", self._update, self._minibatch_example, absent)
        exploring = partial(self._act, True)
        self.exploring = Routine("the policy", "rows", exploring, self._acting_example, (1,))
        self.acting = {
            draws: Routine(
                "act",
                "rows",
                partial(self._act, draws),
                self._acting_example,
                may_draw=partial(bool, draws or model.custom),
                trains=False,
            )
            for draws in (False, True)
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return ReplayRoutines, (self._model,)

    def _update(self, step: Step, *tensors: Tensor) -> None:
        """Runs one update, with users' networks in train mode and their targets in eval mode."""
        method = self._model.method
        try:
            for part in (method.networks, method.extras) if self._model.custom else ():
                part.train()
            method._run(step, Minibatch(*tensors))
        finally:
            if self._model.custom:
                method.eval()

    def _act(self, explore: bool, obs: Tensor, allowed: Tensor | None = None) -> dict[str, Tensor]:
        model = self._model
        action = model.method.act(obs, explore, allowed)
        layout = model.actions.layout
        if model.custom and model.actions.discrete:
            within = (action >= 0) & (action < layout.features)
            require(within, f"act chose an action outside {layout.space}")
            if allowed is not None:
                chosen = allowed.gather(-1, action.long().clamp(0, layout.features - 1))
                require(chosen, "act chose an action that `allowed` forbids")
        elif model.custom and model.actions.bounded and layout.family == "gaussian":
            # The buffer must hold what was really done.
            action = torch.where(action.abs() < torch.inf, action.clamp(-1, 1), action)
        return {"action": action}

    def _mask_example(self, rows: int) -> Tensor | None:
        masks = self._model.actions.layout.masks
        return masks.example(rows) if masks else None

    def _acting_example(self, rows: int) -> list[Tensor | None]:
        return [self._model.normalizer._example(rows), self._mask_example(rows)]

    def _action_example(self, rows: int, mask: Tensor | None) -> Tensor:
        actions = self._model.actions
        action = 2 * torch.rand(rows, actions.layout.size, dtype=torch.float32) - 1
        if mask is not None:
            columns = [k for k, count in enumerate(actions.layout.components) if count]
            scores = (torch.rand(mask.shape) + mask).split(actions.layout.mask_layout().choices, 1)
            action[:, columns] = torch.stack([x.argmax(1) for x in scores], 1).to(action.dtype)
        return action.long() if actions.discrete else action

    def _minibatch_example(self, rows: int) -> Minibatch:
        example = self._model.normalizer._example
        masks = self._mask_example(rows), self._mask_example(rows)
        action, next_action = (self._action_example(rows, mask) for mask in masks)
        reward, discount, weight, chance = torch.rand(4, rows, dtype=torch.float32)
        tables = example(rows), action, 4 * reward - 2, example(rows), discount, weight
        return Minibatch(*tables, *masks, next_action, chance < 0.75)
