"""A policy's part in a rollout that stays on a device."""

from typing import Any

import torch
from torch import Tensor

from fastrl._extension import core
from fastrl.agent.acting import env_actions
from fastrl.agent.routines import Routines
from fastrl.engine.torch_engine import Engine
from fastrl.envs.tensor_steps import TensorStep
from fastrl.nets.seeding import seeded_torch


class DeviceActor:
    """Draws a rollout's noise on the device at once, and then acts by one launch a step."""

    def __init__(self, engine: Engine, routines: Routines, steps: int, envs: int, key: int) -> None:
        self._engine, self._routines, self._key = engine, routines, key
        self._packs, model = routines.packs(steps * envs), routines.model
        with seeded_torch(key, model.device):
            each = [
                (torch.randn if x.family == "gaussian" else torch.rand)(
                    steps, envs, x.size, dtype=torch.float32, device=model.device
                )
                for x in model.actions.parts
            ]
        self._noise, self._drawn = torch.cat(each, -1), list[list[Tensor]]()

    def act(self, t: int, obs: list[Tensor]) -> Any:
        routines, key = self._routines, core.subkey(self._key, t)
        inputs = routines, self._packs, obs, self._noise[t]
        actions, drawn = self._engine.compute(_act, *inputs, routine=routines.acting, key=key)
        self._drawn.append(drawn)
        return actions

    def observe(self, obs: list[Tensor], step: TensorStep) -> None:
        pass

    def drawn(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        action, log_prob, *packed = (torch.stack(x) for x in zip(*self._drawn, strict=True))
        return action, log_prob, packed[0] if packed else None


def _act(routines: Routines, packs: bool, obs: list[Tensor], noise: Tensor) -> tuple[Any, Any]:
    """Returns the environment's actions, and what the rollout keeps of the draw.

    The simulator never gets a NaN, though the host learns of one only after the rollout.
    """
    model, actions = routines.model, routines.model.actions
    results = model.call(routines.acting, model.normalizer._encode(obs), None, noise)
    action = results["action"].reshape(-1, *actions.shape).to(actions.torch_dtype)
    drawn = [action, results["log_prob"].float(), *([results["packed"]] if packs else [])]
    return env_actions(actions, action.nan_to_num(0, 0, 0), counted_from_0=False), drawn
