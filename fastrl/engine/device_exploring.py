"""Off-policy learning within a rollout that stays on a device."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from fastrl._extension import core
from fastrl.engine.torch_replay import TorchUpdates
from fastrl.envs.tensor_steps import TensorStep, where_rows
from fastrl.nets.seeding import seeded_torch


class DeviceExploring:
    """Stores each step, and runs the updates that are due before the next.

    Attributes:
        sound: a flag that no value was beyond the `limit`. The host learns of one only after the
            rollout, so such a row is stored as zeros that end an episode.
        acted: a flag that all the policy's actions were finite.
    """

    def __init__(
        self,
        updates: TorchUpdates,
        pace: tuple[NDArray[Any], NDArray[Any]],
        first: tuple[int, int],
        limit: float,
    ) -> None:
        """Prepares a rollout.

        `pace` has each step's chance of a random action and its updates, which count on from
        `first`: the numbers of the first step and of the first update.
        """
        self._updates, (self._chance, self._due), self._limit = updates, pace, limit
        self._step, self._update = first
        self._actions: list[Tensor] = []
        self.sound: Any = True
        self.acted: Any = True

    def act(self, t: int, obs: list[Tensor]) -> Tensor:
        number = ~(self._step + t)
        forced = self._random(len(obs[0]), self._chance[t], number) if self._chance[t] else None
        action, finite = self._updates.explore(obs, None, number, forced)
        self._actions.append(action)
        self.acted &= finite
        return action.clone()  # a simulator may write to it

    def _random(self, envs: int, chance: float, number: int) -> tuple[Tensor, Tensor]:
        """Flags of the environments that act at random, and their actions as a Method's."""
        model = self._updates.model
        layout = model.actions.layout
        with seeded_torch(core.subkey(model.seed ^ 1, number), model.device):
            draws = torch.rand(envs, 1 + layout.size, dtype=torch.float32, device=model.device)
        flags, unit = draws[:, :1] < chance, draws[:, 1:]
        return flags, (unit * layout.features).long() if model.actions.discrete else 2 * unit - 1

    def observe(self, obs: list[Tensor], step: TensorStep) -> None:
        updates, leaves = self._updates, len(obs)
        numbers = [*obs, *step.next_obs, step.reward]
        (*tables, reward), terminated, sound = updates.engine.compute(
            _blanked, numbers, step.terminated, self._limit
        )
        self.sound &= sound
        outcomes = reward, terminated, step.truncated
        updates.replay._add_sound(tables[:leaves], self._actions[-1], tables[leaves:], outcomes)
        count = int(self._due[len(self._actions) - 1])
        updates.run(self._update, count, None)
        self._update += count

    def drawn(self) -> tuple[Tensor, None, None]:
        return torch.stack(self._actions), None, None


def _blanked(numbers: list[Tensor], terminated: Tensor, limit: float) -> Any:
    real = [x.reshape(len(x), -1) for x in numbers if x.is_floating_point()]
    sound = torch.stack([(x.abs() <= limit).all(1) for x in real]).all(0)
    tables = [where_rows(sound, x, 0) if x.is_floating_point() else x for x in numbers]
    return tables, terminated | ~sound, sound.all()
