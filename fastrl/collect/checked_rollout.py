"""A rollout after checking: contiguous tables of known shape and dtype, with sound values."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils._pytree import tree_map_only

from fastrl._caller import first_level_outside
from fastrl.collect.rollout import Rollout
from fastrl.spaces.actions import ActionLayout
from fastrl.spaces.leaves import FLAG, SCALAR, Leaf, as_array
from fastrl.spaces.masks import ObservedMask
from fastrl.spaces.nesting import is_nested
from fastrl.spaces.observations import ObservationLayout

# A NumPy array or, on a device, a tensor. A short rollout's time goes to the overhead
# of each call, and NumPy's is a fraction of torch's.
Table: TypeAlias = Any


class CheckedRollout(NamedTuple):
    obs: tuple[Table, ...]  # one table a leaf
    next_obs: tuple[Table, ...]
    action: Table
    reward: Table
    terminated: Table
    truncated: Table
    valid: Table
    action_mask: Table | None
    log_prob: Table | None
    rows: Table | None  # the flat numbers of the valid rows; None where all are
    distribution: Table | None = None  # the packed parameters that each action was drawn by
    info: dict[str, Table] | None = None
    # With memory: the networks' [T + 1, N, size] states between steps, before any reset, and the
    # flags of the steps that begin an episode.
    state: Table | None = None
    start: Table | None = None

    @property
    def size(self) -> int:
        """The number of valid rows."""
        steps, envs = self.valid.shape
        return int(steps * envs) if self.rows is None else len(self.rows)

    @classmethod
    def side_by_side(cls, rollouts: Sequence["CheckedRollout"]) -> "CheckedRollout":
        """Joins rollouts of the same length into one of all their environments."""
        if like := [x.action_mask for x in rollouts if x.action_mask is not None]:
            choices = like[0].shape[-1]
            rollouts = [
                x._replace(action_mask=np.ones((*x.valid.shape, choices), np.bool_))
                if x.action_mask is None
                else x
                for x in rollouts
            ]

        def join(tables: Sequence[Any]) -> Any:
            if isinstance(tables[0], dict):
                return {key: join([x[key] for x in tables]) for key in tables[0]}
            if isinstance(tables[0], tuple):
                return tuple(map(join, zip(*tables, strict=True)))
            return None if tables[0] is None else np.concatenate(tables, 1)

        whole = cls(*join([x._replace(rows=None) for x in rollouts]))
        return whole._replace(rows=valid_rows(whole.valid))

    @property
    def on_device(self) -> bool:
        """Whether its tables are tensors. All of its rows are then valid."""
        return type(self.valid) is not np.ndarray

    def on(self, device: torch.device) -> "CheckedRollout":
        """Returns a copy whose tables are tensors on the device."""
        return tree_map_only(np.ndarray, lambda x: torch.from_numpy(x).to(device, copy=True), self)  # type: ignore[no-any-return]

    def on_host(self) -> "CheckedRollout":
        return tree_map_only(torch.Tensor, lambda x: x.numpy(force=True), self)  # type: ignore[no-any-return]

    def samples(self, table: Table) -> Table:
        """The valid rows of [T, N, ...], in order."""
        flat = table.ravel() if table.ndim == 2 else table.reshape(-1, *table.shape[2:])
        return flat if self.rows is None else flat[self.rows]

    def for_user(
        self, layout: ObservationLayout, actions: ActionLayout, device: torch.device, **private: Any
    ) -> Rollout:
        """Returns a copy as the public `Rollout`."""
        if self.state is not None and self.start is not None:
            private["_memory"] = self.state.copy(), self.start.copy(), self.action.copy()
        copies = self._replace(distribution=None, state=None, start=None).on(device)
        mask = copies.action_mask
        return Rollout(
            layout.join(copies.obs),
            actions.join(copies.action, drawn=True),
            copies.reward,
            layout.join(copies.next_obs),
            copies.terminated,
            copies.truncated,
            copies.valid,
            None if mask is None else actions.mask_layout().join(mask),
            copies.log_prob,
            copies.info or {},
            **private,
        )


def valid_rows(valid: NDArray[np.bool_]) -> NDArray[np.int64] | None:
    return None if np.count_nonzero(valid) == valid.size else np.flatnonzero(valid)


def checked(
    rollout: Rollout, observations: ObservationLayout, actions: ActionLayout
) -> CheckedRollout:
    """Returns the rollout on the CPU, or raises with the field and place of an unsound value."""
    if not isinstance(rollout, Rollout):
        raise TypeError(f"expected a fastrl.Rollout, got {type(rollout).__name__}")
    batch = tuple(np.shape(rollout.reward))
    if len(batch) != 2:
        raise ValueError(f"reward must have shape [steps, envs], got {list(batch)}")

    def conform(name: str, leaf: Leaf, value: Any) -> Table:
        if isinstance(value, tuple) and not is_nested(leaf.space):
            value = torch.stack(value, dim=0 if leaf is actions else 2)  # taken for parts
        return np.require(leaf.conform(name, value, batch), None, ["C", "A", "W"])

    def sound(name: str, leaf: Leaf, value: Any) -> Table:
        table = conform(name, leaf, value)
        if fault := leaf.fault(table, valid):
            raise ValueError(describe(name + leaf.label, *fault, batch[1]))
        return table

    def sound_obs(name: str, obs: Any) -> tuple[Table, ...]:
        parts = zip(observations.leaves, observations.split(name, obs), strict=True)
        return tuple([sound(name, leaf, part) for leaf, part in parts])

    valid = conform("valid", FLAG, rollout.valid)
    action = sound("action", actions, rollout.action)
    mask, log_prob = rollout.action_mask, rollout.log_prob
    return CheckedRollout(
        sound_obs("obs", rollout.obs),
        sound_obs("next_obs", rollout.next_obs),
        action,
        sound("reward", SCALAR, rollout.reward),
        conform("terminated", FLAG, rollout.terminated),
        conform("truncated", FLAG, rollout.truncated),
        valid,
        None if mask is None else _sound_mask(mask, action, valid, actions),
        None if log_prob is None else sound("log_prob", SCALAR, log_prob),
        valid_rows(valid),
        info={key: _sound_info(key, x, valid) for key, x in rollout.info.items()} or None,
    )


def with_observed_mask(
    rollout: CheckedRollout, observed: ObservedMask, layout: ObservationLayout
) -> CheckedRollout:
    """The rollout with the masks in its observations, unless its actions ignored them."""
    flags = observed.in_tables([rollout.obs[k] for k in layout.places_of(observed.layout)])
    if (observed.masks.forbids(flags, rollout.action) & rollout.valid.ravel()).any():
        warnings.warn(
            "the observations' action_mask is ignored, since it forbids an action that was taken",
            stacklevel=first_level_outside(),
        )
        return rollout
    return rollout._replace(action_mask=flags.reshape(*rollout.valid.shape, -1))


def with_memory(rollout: CheckedRollout, memory: Any, size: int) -> CheckedRollout:
    """The rollout with the states that acted in it, if it has them and they still fit."""
    if memory is None:
        return rollout
    state, start, action = memory
    if state.shape[-1] == size and np.array_equal(action, rollout.action):
        return rollout._replace(state=state, start=start)
    warnings.warn(
        "this rollout's steps have been moved or changed, or another kind of agent collected it, "
        "so its states are dropped, and computed as for a rollout of your own",
        stacklevel=first_level_outside(),
    )
    return rollout


def _sound_info(key: str, value: Any, valid: Table) -> Table:
    table = np.array(as_array(name := f"info[{key!r}]", value), np.float32, order="C")
    if table.shape[:2] != valid.shape:
        raise ValueError(
            f"{name} must begin with the axes {list(valid.shape)}, got {list(table.shape)}"
        )
    if (wrong := ~np.isfinite(table).reshape(valid.size, -1).all(1) & valid.ravel()).any():
        raise ValueError(describe(name, int(wrong.argmax()), "is not finite", valid.shape[1]))
    return table


def describe(name: str, row: int, problem: str, envs: int) -> str:
    step, env = divmod(row, envs)
    return f"{name} from env {env} at step {step} {problem}"


def _sound_mask(mask: Any, action: Table, valid: Table, actions: ActionLayout) -> Table:
    masks = actions.mask_layout()
    flags = masks.conform(mask, tuple(valid.shape))
    table, counted = flags.reshape(-1, masks.size), valid.reshape(-1)
    for wrong, problem in (
        (masks.leaves_no_choice(table), "allows no action"),
        (masks.forbids(table, action), "forbids the action that was taken"),
    ):
        if (wrong := wrong & counted).any():
            raise ValueError(describe("action_mask", int(wrong.argmax()), problem, valid.shape[1]))
    return np.require(flags, None, ["W"])
