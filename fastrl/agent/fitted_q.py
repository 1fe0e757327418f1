"""Fitted Q evaluation (arXiv:1903.08738), as an ensemble of critics on resampled episodes.

The critics learn from a copy of the dataset whose actions have three parts side by side: the logged
action, the actor's own at the next observation, and each critic's weight for the row. The actor is
then no part of the update, which is native whatever the actor is.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

from fastrl.agent.dataset_agent import DatasetAgent
from fastrl.agent.network_builder import NetworkBuilder
from fastrl.agent.q_learning import ContinuousQ
from fastrl.config.replay import OfflineConfig, QConfig
from fastrl.config.schedules import Schedule
from fastrl.data.dataset import Dataset
from fastrl.engine.method import Minibatch
from fastrl.spaces.actions import stored_actions
from fastrl.training.stats import Stats

CRITICS = 5
_FEWEST_BLOCKS = 50  # that are resampled; long episodes are cut to make so many
_TIME_CONSTANTS = 8  # of the targets' approach to their fixed point, within the run
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True, kw_only=True)
class _Config(OfflineConfig, QConfig):
    layer_norm: bool = True  # which bounds how far a critic extrapolates
    batch_size: int = 128
    lr_schedule: Schedule = "cosine"
    held_out: float = 0.0
    use_masks: bool = False

    choices: tuple[int, ...] = ()  # as NetworkBuilder has them, for the real actions
    lowest: float = -np.inf
    highest: float = np.inf


class _Method(ContinuousQ):
    def __init__(self, builder: NetworkBuilder) -> None:
        size = sum(count or 1 for count in builder.config.choices)
        names = [f"critic{k + 1}" for k in range(CRITICS)]
        networks = {name: builder.network(name, 1, others=size) for name in names}
        super().__init__(builder.config, networks, followed=networks)

    def values(self, networks: Any, obs: Tensor, action: Tensor) -> Tensor:
        """Returns [B, critics] values. The critics see each choice as one-hot."""
        if any(choices := self.config.choices):
            columns = zip(action.split(1, -1), choices, strict=True)
            action = torch.cat([(x == torch.arange(n)).float() if n else x for x, n in columns], -1)
        return torch.stack(self.each_q(networks, obs, action), -1)

    def update(self, batch: Minibatch) -> None:
        config, size = self.config, len(self.config.choices)
        action, next_action, weight = batch.action.split([size, size, CRITICS], -1)
        with torch.no_grad():
            ahead = self.values(self.targets, batch.next_obs, next_action)
            ahead = ahead.clamp(config.lowest, config.highest)
        target = batch.reward[:, None] + batch.discount[:, None] * ahead
        errors = self.values(self.networks, batch.obs, action) - target
        self.descend((weight * errors.square()).sum(-1), *self.networks)
        self.follow(config.tau)


class FQE(DatasetAgent[_Config, Stats]):
    config_type, stats_type, method_type = _Config, Stats, _Method


def horizon_of(data: Dataset, gamma: float) -> float:
    """Returns the number of steps over which a reward matters."""
    horizon = 1 / (1 - gamma) if gamma < 1 else np.inf
    ends_itself = gamma == 1 or data.terminated[data._rows.ends].all()
    return max(min(horizon, data.lengths.max()), 1) if ends_itself and gamma > 0.99 else horizon


class FittedQ:
    """The critics of one actor. Actions are [rows, components], as a Minibatch holds them."""

    def __init__(
        self,
        data: Dataset,
        action: NDArray[np.float32],
        next_action: NDArray[np.float32],
        choices: Sequence[int],
        gamma: float,
        hidden: Sequence[int],
        random: np.random.Generator,
    ) -> None:
        rows, self._data, self._horizon = data._rows, data, horizon_of(data, gamma)
        # The critics learn (Q − center) / scale, which starts near its answer whatever the units.
        stopping = 1 - gamma * ~rows.terminated
        self._center = rows.reward.mean(dtype=np.float64) / stopping.mean()
        reward = rows.reward - self._center * stopping
        size = max(reward.std() * np.sqrt(self._horizon), 1e-4 * abs(self._center))
        self._scale = size or 1.0
        steps = 1 / (1 - gamma) if gamma < 1 else 1e6 * self._horizon
        extremes = min(rows.reward.min(), 0) * steps, max(rows.reward.max(), 0) * steps
        lowest, highest = (float((x - self._center) / self._scale) for x in extremes)

        table = np.hstack([action, next_action, _resampling(rows.ends, random)], dtype=np.float32)
        layout = stored_actions(spaces.Box(-1, 1, table.shape[1:]))  # which scales nothing
        reward = (reward / self._scale).astype(np.float32)
        own = dataclasses.replace(rows, actions=layout, action=table, reward=reward, masks=None)
        self.agent = FQE(
            Dataset._of(own, data._name, data._format),
            _Config(choices=tuple(choices), lowest=lowest, highest=highest),
            gamma=gamma,
            hidden=hidden,
            seed=int(random.integers(2**63)),
        )

    def fit(self, steps: int, progress: bool | None) -> None:
        """Trains the critics for so many updates, with a tau that lets them converge.

        A target's error shrinks by tau·(1 − γ) of itself in an update.
        """
        self.agent.configure(tau=min(max(_TIME_CONSTANTS * self._horizon / steps, 0.01), 1.0))
        self.agent.learn(steps, progress=progress)

    @torch.no_grad()
    def values(self, rows: NDArray[np.int64], action: NDArray[np.float32]) -> NDArray[np.float64]:
        """Returns the [rows, critics] values of these actions, at those rows' observations."""
        method, config, found = self.agent._model.method, self.agent.config, []
        assert isinstance(method, _Method)
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            span = slice(first, first + _ROWS_AT_ONCE)
            leaves = [torch.from_numpy(table[rows[span]]) for table in self._data._rows.obs]
            obs = self.agent.normalizer._encode(leaves)
            found.append(method.values(method.networks, obs, torch.from_numpy(action[span])))
        scaled = torch.cat(found).double().clamp(config.lowest, config.highest).numpy()
        values: NDArray[np.float64] = self._center + self._scale * scaled
        return values


def _resampling(ends: NDArray[np.int64], random: np.random.Generator) -> NDArray[np.float32]:
    """Returns [rows, critics] weights of a Bayesian bootstrap over episodes."""
    size = int(ends[-1]) + 1
    longest = max(size // _FEWEST_BLOCKS, 1) if len(ends) < _FEWEST_BLOCKS else size
    lengths: Any = np.diff(np.union1d(ends, np.arange(longest - 1, size, longest)), prepend=-1)
    weights = random.standard_exponential((len(lengths), CRITICS), np.float32)
    return np.repeat(weights, lengths, 0)
