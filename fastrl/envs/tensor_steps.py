"""Stepping a VectorEnv of tensors that resets in the same step, with no wait for its device."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from torch import Tensor

from fastrl.envs.masks import Masks, MaskUse
from fastrl.envs.simulator import Simulator
from fastrl.envs.tensors import device_of, plain
from fastrl.envs.vector_steps import autoreset_mode
from fastrl.spaces.leaves import FLAG, SCALAR, Leaf
from fastrl.spaces.masks import KEY
from fastrl.spaces.observations import ObservationLayout


def gives_tensors(env: Any) -> bool:
    """Returns whether it is a simulator on some device. Finding that out may reset it."""
    if isinstance(env, Simulator):
        return True
    if not isinstance(env, VectorEnv) or isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
        return False
    return device_of(env.reset(seed=0)[0]) is not None


def needs_the_host(env: Any, device: torch.device, masks: MaskUse) -> str | None:
    """Returns why the steps of an environment that `gives_tensors` can't stay on this device."""
    obs, info = (env._last, {}) if isinstance(env, Simulator) else env.reset(seed=0)
    if (own := device_of(obs)) != device:
        return f"the environment is on {own}, and the agent on {device}"
    if autoreset_mode(env) is not AutoresetMode.SAME_STEP:
        return "the environment doesn't reset in the same step"
    if masks != "none" and (KEY in info or Masks([env], masks).source):
        return "the environment has action masks"
    return None


class TensorStep(NamedTuple):
    """Tensors that the environment may overwrite at its next step."""

    obs: list[Tensor]
    next_obs: list[Tensor]  # the final observation where an episode has ended
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    ended: Tensor
    info: Mapping[str, Any]


class TensorSteps:
    """Steps the environment, and checks the shapes of what it gives.

    Attributes:
        faults: by its message, a flag for each mistake that only the values could show.
    """

    def __init__(
        self, env: VectorEnv, layout: ObservationLayout, masks: MaskUse, device: torch.device
    ) -> None:
        self._env, self._layout, self._masks, self._device = env, layout, masks, device
        self.faults: dict[str, Tensor] = {}

    def reset(self, seed: int) -> list[Tensor]:
        return self._leaves("obs", self._env.reset(seed=seed)[0])

    def step(self, actions: Any) -> TensorStep:
        obs, reward, *flags, info = self._env.step(actions)
        if self._masks != "none" and KEY in info:
            raise ValueError(f"the info has an {KEY!r}, which that of the reset must have too")
        terminated, truncated = (
            self._conform(name, FLAG, x).bool()
            for name, x in zip(("terminated", "truncated"), flags, strict=True)
        )
        now, ended = self._leaves("obs", obs), terminated | truncated
        reward = self._conform("reward", SCALAR, reward)
        following = self._next_obs(now, ended, info.get("final_obs"))
        return TensorStep(now, following, reward, terminated, truncated, ended, info)

    def _next_obs(self, obs: list[Tensor], ended: Tensor, final: Any) -> list[Tensor]:
        if final is None:
            self._fault("an episode ended in same-step mode, but info has no 'final_obs'", ended)
            return obs
        if isinstance(final, list) or (isinstance(final, np.ndarray) and final.dtype == object):
            finals = [x.clone() for x in obs]  # gymnasium's form: each environment's own, or None
            for i, own in enumerate(final):
                parts = () if own is None else self._layout.split("final_obs", plain(own))
                for table, part in zip(finals, parts, strict=False):
                    table[i] = torch.as_tensor(part)
        else:
            finals = self._leaves("final_obs", final)
        return [where_rows(ended, x, y) for x, y in zip(finals, obs, strict=True)]

    def entry(self, step: TensorStep, key: str, every_step: bool) -> Tensor:
        """Returns an entry of a step's info, which at an episode's end is from before the reset."""
        final = step.info.get("final_info")
        found = [x[key] for x in (final, step.info) if isinstance(x, Mapping) and key in x]
        if every_step and key not in step.info:
            raise ValueError(
                f"info has no {key!r}, which step_info_keys names; it has {list(step.info)}"
            )
        if not found:
            self._fault(f"an episode ended, but info has no {key!r} for info_keys", step.ended)
            return torch.zeros_like(step.reward)
        first, last = (torch.as_tensor(found[k], device=self._device).detach() for k in (0, -1))
        if first.shape[: 1 if every_step else None] != step.ended.shape:
            raise ValueError(
                f"info[{key!r}] must have an entry for each environment, got {list(first.shape)}"
            )
        return where_rows(step.ended, first, last).float()

    def _fault(self, message: str, flags: Tensor) -> None:
        self.faults[message] = flags.any() | self.faults.get(message, False)

    def _leaves(self, name: str, obs: Any) -> list[Tensor]:
        parts = zip(self._layout.leaves, self._layout.split(name, plain(obs)), strict=True)
        return [self._conform(name + leaf.label, leaf, x) for leaf, x in parts]

    def _conform(self, name: str, leaf: Leaf, value: Any) -> Tensor:
        x, shape = torch.as_tensor(value, device=self._device), (self._env.num_envs, *leaf.shape)
        if x.shape != shape:
            raise ValueError(f"{name} must have shape {list(shape)}, got {list(x.shape)}")
        cast = x.detach().to(leaf.torch_dtype)
        if cast.dtype != x.dtype and not cast.is_floating_point():
            self._fault(f"{name} holds a number that is no {leaf.dtype} value", cast != x)
        return cast


def where_rows(flags: Tensor, chosen: Tensor, others: Any) -> Tensor:
    """Returns the rows of `chosen` that have a flag, and elsewhere the `others`."""
    return torch.where(flags.reshape(*flags.shape, *[1] * (chosen.ndim - 1)), chosen, others)
