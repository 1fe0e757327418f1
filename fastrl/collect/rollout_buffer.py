"""The arrays that each rollout is written into, step by step."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl.collect.checked_rollout import CheckedRollout, describe, valid_rows
from fastrl.envs.games import End
from fastrl.spaces.actions import ActionLayout
from fastrl.spaces.leaves import SCALAR
from fastrl.spaces.observations import ObservationLayout


def as_reward(reward: Any) -> Any:
    """Returns a reward as a Python number, from any scalar or array of one."""
    return reward.item() if hasattr(reward, "item") else float(reward)


class RolloutBuffer:
    """A rollout's storage, in which row `step * envs + env` is one step of one environment.

    Observations and masks have one step more than the rest: the next rollout starts from it. So do
    the states of networks with memory. The flags have one step before the first, for those states.
    Only the rows in `final_rows` of `next_obs` are written while stepping, and of `next_mask` ever.
    """

    def __init__(
        self, observations: ObservationLayout, actions: ActionLayout, steps: int, envs: int
    ) -> None:
        self.observations, self.actions, self.steps, self.envs = observations, actions, steps, envs
        self._sole_leaf = None if observations.nested else observations.leaves[0]
        self.rows = rows = steps * envs
        self.obs = [np.zeros((rows + envs, *x.shape), x.dtype) for x in observations.leaves]
        self.next_obs = [np.zeros((rows, *x.shape), x.dtype) for x in observations.leaves]
        self.reward = np.zeros(rows, np.float32)
        self._flags = np.zeros((3, envs + rows), np.bool_)  # terminated, truncated and valid
        self._flags[2, envs:] = True
        self.state: NDArray[np.float32] | None = None
        self.mask = np.ones((rows + envs, actions.masks.size), np.bool_) if actions.masks else None
        self.masked = False
        self.info: dict[str, NDArray[np.float32]] = {}  # each is made when its shape is first seen
        self.final_rows: list[int] = []
        self.final_info: list[list[float]] = []
        self.ends: list[End] = []  # in the order of their rows; a compiled environment has none
        self._make_views()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._make_views()  # copies of views aren't views

    def _make_views(self) -> None:
        self.terminated, self.truncated, self.valid = self._flags[:, self.envs :]
        self.flags_before = tuple(map(self.by_step, self._flags))
        self.obs_by_step = tuple(map(self.by_step, self.obs))
        self.mask_by_step = None if self.mask is None else self.by_step(self.mask)
        self._next_obs_by_step = tuple(map(self.by_step, self.next_obs))
        outcomes = (self.reward, self.terminated, self.truncated, self.valid)
        self._outcomes_by_step = tuple(map(self.by_step, outcomes))

    @cached_property
    def next_mask(self) -> NDArray[np.bool_]:
        return np.ones((self.rows, self.actions.mask_layout().size), np.bool_)

    def rewind(self) -> None:
        """Prepares the buffer for the next rollout, which overwrites this one."""
        for table in self.obs:
            table[: self.envs] = table[self.rows :]
        if self.masked and self.mask is not None:
            self.mask[: self.envs] = self.mask[self.rows :]
            self.mask[self.envs :] = self.next_mask[self.final_rows] = True
        if self.state is not None:
            self.state[0] = self.state[-1]
        self._flags[:, : self.envs] = self._flags[:, self.rows :]
        self._flags[:2, self.envs :] = False
        self.final_rows.clear()
        self.final_info, self.ends = [], []

    def states(self, size: int) -> NDArray[np.float32]:
        """The [steps + 1, envs, size] table of states, which is made when it is first wanted."""
        if self.state is None:
            self.state = np.zeros((self.steps + 1, self.envs, size), np.float32)
        return self.state

    def starts(self, steps: int | slice = slice(None)) -> NDArray[np.bool_]:
        """The flags of the rows that begin an episode, or are no transition."""
        terminated, truncated, valid = (x[steps] for x in self.flags_before)
        return terminated | truncated | ~valid  # type: ignore[no-any-return]

    def last_memory(self) -> dict[str, NDArray[Any]]:
        """Returns copies of the state and the flags that the next rollout's networks go on from."""
        state = {} if self.state is None else {"state": self.state[-1].copy()}
        return {**state, "flags": self._flags[:, self.rows :].copy()}

    def take_memory(self, memory: Mapping[str, NDArray[Any]]) -> None:
        self._flags[:, self.rows :] = memory["flags"]
        if "state" in memory:
            self.states(np.shape(memory["state"])[1])[-1] = memory["state"]

    def write_obs(self, row: int, obs: Any) -> None:
        for table, part in zip(self.obs, self._conform("obs", row, obs), strict=True):
            table[row] = part

    def write_batch_of_obs(self, row: int, obs: Any) -> None:
        parts = self.observations.conform("the environments' obs", obs, (self.envs,))
        for table, part in zip(self.obs, parts, strict=True):
            table[row : row + self.envs] = part

    def write_final_obs(self, row: int, obs: Any) -> None:
        for table, part in zip(self.next_obs, self._conform("next_obs", row, obs), strict=True):
            table[row] = part
        self.final_rows.append(row)

    def write_reward(self, row: int, reward: Any) -> None:
        try:
            self.reward[row] = as_reward(reward)
        except (TypeError, ValueError, RuntimeError, OverflowError):
            problem = f"must be one number, got {reward!r:.60}"
            raise ValueError(describe("reward", row, problem, self.envs)) from None

    def write_info(self, row: int, info: Any, keys: Sequence[str]) -> None:
        for key in keys:
            if key not in info:
                problem = f"has no {key!r}, which step_info_keys names; it has {list(info)}"
                raise ValueError(describe("info", row, problem, self.envs))
            value = np.asarray(info[key])
            if key not in self.info:
                self.info[key] = np.zeros((self.rows, *value.shape), np.float32)
            table, numeric = self.info[key], value.dtype.kind in "biuf"
            if not (numeric and value.shape == table.shape[1:] and (abs(value * 1.0) < 3e38).all()):
                shape = list(table.shape[1:])
                problem = f"must be finite numbers of shape {shape}, got {info[key]!r:.60}"
                raise ValueError(describe(f"info[{key!r}]", row, problem, self.envs))
            table[row] = value

    def resized(self, steps: int) -> "RolloutBuffer":
        """A buffer of another length, which goes on where this one ends."""
        other = RolloutBuffer(self.observations, self.actions, steps, self.envs)
        for theirs, ours in zip((*other.obs, other.mask), (*self.obs, self.mask), strict=True):
            if theirs is not None and ours is not None:
                theirs[other.rows :] = ours[self.rows :]
        other.masked = self.masked
        other.take_memory(self.last_memory())
        return other

    def write_mask(self, row: int, mask: Any) -> None:
        masks = self.actions.mask_layout()
        if masks.leaves_no_choice(flags := masks.conform(mask)):
            raise ValueError(describe("action_mask", row, "allows no action", self.envs))
        assert self.mask is not None
        self.mask[row], self.masked = flags, True

    def write_final_mask(self, row: int, mask: Any) -> None:
        if mask is not None:
            self.next_mask[row], self.masked = self.actions.mask_layout().conform(mask), True

    def _conform(self, name: str, row: int, obs: Any) -> list[NDArray[Any]]:
        leaf = self._sole_leaf
        if leaf and type(obs) is np.ndarray and obs.shape == leaf.shape and obs.dtype is leaf.dtype:
            return [obs]
        try:
            return self.observations.conform(name, obs)
        except (TypeError, ValueError) as error:
            raise ValueError(describe(name, row, f"is wrong: {error}", self.envs)) from None

    def check(self, steps: int) -> None:
        """Raises for the earliest unsound value that the first `steps` steps have produced."""
        envs, leaves = self.envs, self.observations.leaves
        faults = []
        if fault := SCALAR.fault(self.reward[: (steps + 1) * envs]):
            faults.append((fault[0], "reward", fault[1]))
        for leaf, obs, next_obs in zip(leaves, self.obs, self.next_obs, strict=True):
            if fault := leaf.fault(obs[: (steps + 1) * envs]):
                row, problem = fault
                # Blame the step that returned it; a reset's belongs to the step it begins.
                stepped = row >= envs and row - envs not in self.final_rows
                name = ("next_obs" if stepped else "obs") + leaf.label
                faults.append((row - envs * stepped, name, problem))
            if self.final_rows and (fault := leaf.fault(next_obs.take(self.final_rows, 0))):
                faults.append((self.final_rows[fault[0]], "next_obs" + leaf.label, fault[1]))
        if faults:
            row, name, problem = min(faults)
            raise ValueError(describe(name, row, problem, envs))

    def by_step(self, table: NDArray[Any]) -> NDArray[Any]:
        """Returns a view of a table, of shape [steps, envs, ...]."""
        return table[: self.rows].reshape(self.steps, self.envs, *table.shape[1:])

    def finish(self) -> None:
        """Checks every value after the last step, and fills in the rest of `next_obs`."""
        self.check(self.steps)
        for obs, next_obs in zip(self.obs, self.next_obs, strict=True):
            finals = next_obs.take(self.final_rows, 0) if self.final_rows else None
            next_obs[:] = obs[self.envs :]
            if finals is not None:
                next_obs[self.final_rows] = finals

    def rollout(
        self, action: NDArray[Any], log_prob: NDArray[Any], distribution: NDArray[Any] | None = None
    ) -> CheckedRollout:
        """The finished rollout, as views that the next one overwrites."""
        reward, terminated, truncated, valid = self._outcomes_by_step
        return CheckedRollout(
            self.obs_by_step,
            self._next_obs_by_step,
            action,
            reward,
            terminated,
            truncated,
            valid,
            self.mask_by_step if self.masked else None,
            log_prob,
            valid_rows(valid),
            distribution,
            {key: self.by_step(table) for key, table in self.info.items()} if self.info else None,
            self.state,
            None if self.state is None else self.starts(),
        )
