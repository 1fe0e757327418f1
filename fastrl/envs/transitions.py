"""A rollout after checking: contiguous tensors of known shape and dtype, with sound values."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastrl.envs.rollout import Rollout
from fastrl.spaces.actions import ActionLayout
from fastrl.spaces.leaves import FLAG, SCALAR, Leaf
from fastrl.spaces.observations import ObservationLayout


class Transitions(NamedTuple):
    obs: tuple[Tensor, ...]  # one tensor a leaf
    next_obs: tuple[Tensor, ...]
    action: Tensor
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    valid: Tensor
    action_mask: Tensor | None
    log_prob: Tensor | None
    rows: Tensor | None  # the flat numbers of the valid rows; None where all are
    size: int  # how many are valid

    def to(self, device: torch.device) -> "Transitions":
        def moved(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(part.to(device) for part in value)
            return value.to(device) if isinstance(value, Tensor) else value

        return self if device.type == "cpu" else Transitions(*map(moved, self))

    def samples(self, table: Tensor) -> Tensor:
        """The valid rows of [T, N, ...], in order."""
        flat = table.flatten(0, 1)
        return flat if self.rows is None else flat[self.rows]


def checked(
    rollout: Rollout, observations: ObservationLayout, actions: ActionLayout
) -> Transitions:
    """The rollout on the CPU. Raises, naming the field and the place, where it is unsound."""
    if not isinstance(rollout, Rollout):
        raise TypeError(f"expected a fastrl.Rollout, got {type(rollout).__name__}")
    batch = tuple(np.shape(rollout.reward))
    if len(batch) != 2:
        raise ValueError(f"reward must have shape [steps, envs], got {list(batch)}")

    def conform(name: str, leaf: Leaf, value: Any) -> Tensor:
        if (
            type(value) is Tensor
            and value.dtype is leaf.torch_dtype
            and value.shape == batch + leaf.shape
            and value.is_cpu
            and value.is_contiguous()
            and not value.requires_grad
        ):
            return value
        if isinstance(value, tuple):  # from_episodes took a Box's tuple of numbers for its parts
            value = torch.stack(value, dim=2)
        return torch.from_numpy(np.require(leaf.conform(name, value, batch), None, ["C", "W"]))

    def sound(name: str, leaf: Leaf, value: Any) -> Tensor:
        table = conform(name, leaf, value)
        if fault := leaf.fault(table, valid):
            raise ValueError(describe(name + leaf.label, *fault, batch[1]))
        return table

    def sound_obs(name: str, obs: Any) -> tuple[Tensor, ...]:
        parts = zip(observations.leaves, observations.split(name, obs), strict=True)
        return tuple([sound(name, leaf, part) for leaf, part in parts])

    valid = conform("valid", FLAG, rollout.valid)
    size = int(np.count_nonzero(valid.numpy()))
    action = sound("action", actions, rollout.action)
    mask, log_prob = rollout.action_mask, rollout.log_prob
    return Transitions(
        sound_obs("obs", rollout.obs),
        sound_obs("next_obs", rollout.next_obs),
        action,
        sound("reward", SCALAR, rollout.reward),
        conform("terminated", FLAG, rollout.terminated),
        conform("truncated", FLAG, rollout.truncated),
        valid,
        None if mask is None else _sound_mask(mask, action, valid, actions),
        None if log_prob is None else sound("log_prob", SCALAR, log_prob),
        None if size == batch[0] * batch[1] else valid.view(-1).nonzero().view(-1),
        size,
    )


def describe(name: str, row: int, problem: str, envs: int) -> str:
    step, env = divmod(row, envs)
    return f"{name} from env {env} at step {step} {problem}"


def _sound_mask(mask: Any, action: Tensor, valid: Tensor, actions: ActionLayout) -> Tensor:
    flags = actions.conform_mask(mask, tuple(valid.shape))
    table, counted = flags.reshape(-1, actions.features), valid.numpy().reshape(-1)
    for wrong, problem in (
        (actions.leaves_no_choice(table), "allows no action"),
        (actions.forbids(table, action.numpy()), "forbids the action that was taken"),
    ):
        if (wrong := wrong & counted).any():
            raise ValueError(describe("action_mask", int(wrong.argmax()), problem, valid.shape[1]))
    return torch.from_numpy(flags)
