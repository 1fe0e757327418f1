"""The arrays that one rollout is written into, step by step."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastrl.envs.rollout import Rollout
from fastrl.envs.transitions import describe
from fastrl.spaces.actions import ActionLayout
from fastrl.spaces.leaves import SCALAR
from fastrl.spaces.observations import ObservationLayout


class Tape:
    """Row `step * envs + env` is one step of one environment.

    Observations and masks have one step more than the rest: the next rollout starts from it.
    """

    def __init__(
        self, observations: ObservationLayout, actions: ActionLayout, steps: int, envs: int
    ) -> None:
        self.observations, self.actions, self.steps, self.envs = observations, actions, steps, envs
        self.rows = rows = steps * envs
        self.obs = [np.zeros((rows + envs, *x.shape), x.dtype) for x in observations.leaves]
        self.reward = np.zeros(rows, np.float32)
        self.terminated, self.truncated = np.zeros(rows, np.bool_), np.zeros(rows, np.bool_)
        self.valid = np.ones(rows, np.bool_)
        self.mask = np.ones((rows + envs, actions.features), np.bool_) if actions.choices else None
        self.masked = False
        self._final_obs: list[tuple[int, list[NDArray[Any]]]] = []

    def continue_from(self, earlier: "Tape") -> None:
        for mine, theirs in zip(self.obs, earlier.obs, strict=True):
            mine[: self.envs] = theirs[earlier.rows :]
        if earlier.masked and self.mask is not None and earlier.mask is not None:
            self.mask[: self.envs], self.masked = earlier.mask[earlier.rows :], True

    def write_obs(self, row: int, obs: Any) -> None:
        for table, part in zip(self.obs, self._conform("obs", row, obs), strict=True):
            table[row] = part

    def write_batch_of_obs(self, row: int, obs: Any) -> None:
        parts = self.observations.conform("the environments' obs", obs, (self.envs,))
        for table, part in zip(self.obs, parts, strict=True):
            table[row : row + self.envs] = part

    def write_final_obs(self, row: int, obs: Any) -> None:
        # Copied, since the reset may reuse the environment's array.
        self._final_obs.append((row, [x.copy() for x in self._conform("next_obs", row, obs)]))

    def write_reward(self, row: int, reward: Any) -> None:
        try:
            self.reward[row] = reward.item() if hasattr(reward, "item") else float(reward)
        except (TypeError, ValueError, RuntimeError):
            problem = f"must be one number, got {reward!r:.60}"
            raise ValueError(describe("reward", row, problem, self.envs)) from None

    def write_mask(self, row: int, mask: Any) -> None:
        flags = self.actions.conform_mask(mask)
        if self.actions.leaves_no_choice(flags):
            raise ValueError(describe("action_mask", row, "allows no action", self.envs))
        assert self.mask is not None
        self.mask[row], self.masked = flags, True

    def _conform(self, name: str, row: int, obs: Any) -> list[NDArray[Any]]:
        try:
            return self.observations.conform(name, obs)
        except (TypeError, ValueError) as error:
            raise ValueError(describe(name, row, f"is wrong: {error}", self.envs)) from None

    def check(self, steps: int) -> None:
        """Raises for the earliest unsound value that the first `steps` steps have produced."""
        envs, leaves = self.envs, self.observations.leaves
        faults = []
        if fault := SCALAR.fault(self.reward):
            faults.append((fault[0], "reward", fault[1]))
        for k, leaf in enumerate(leaves):
            if fault := leaf.fault(self.obs[k][: (steps + 1) * envs]):
                row, problem = fault
                # Blame the step that returned it; a reset's belongs to the step it begins.
                stepped = row >= envs and all(row - envs != end for end, _ in self._final_obs)
                name = ("next_obs" if stepped else "obs") + leaf.label
                faults.append((row - envs * stepped, name, problem))
            for row, parts in self._final_obs:
                if fault := leaf.fault(parts[k]):
                    faults.append((row, "next_obs" + leaf.label, fault[1]))
        if faults:
            row, name, problem = min(faults)
            raise ValueError(describe(name, row, problem, envs))

    def by_step(self, table: NDArray[Any]) -> NDArray[Any]:
        """A view of shape [steps, envs, ...]."""
        return table[: self.rows].reshape(self.steps, self.envs, *table.shape[1:])

    def rollout(
        self, action: NDArray[Any], log_prob: NDArray[Any], progress: NDArray[np.float64]
    ) -> Rollout:
        next_obs = [table[self.envs :].copy() for table in self.obs]
        for row, parts in self._final_obs:
            for table, part in zip(next_obs, parts, strict=True):
                table[row] = part

        def tensor(table: NDArray[Any]) -> torch.Tensor:
            return torch.from_numpy(self.by_step(table))

        return Rollout(
            self.observations.join([tensor(table) for table in self.obs]),
            torch.from_numpy(action),
            tensor(self.reward),
            self.observations.join([tensor(table) for table in next_obs]),
            tensor(self.terminated),
            tensor(self.truncated),
            tensor(self.valid),
            tensor(self.mask) if self.masked and self.mask is not None else None,
            torch.from_numpy(log_prob),
            _progress=progress,
        )
