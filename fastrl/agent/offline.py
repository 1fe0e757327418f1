"""The base of offline algorithms, and what it measures with no environment."""

import math
import warnings
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from fastrl._caller import first_level_outside
from fastrl._extension import core
from fastrl.agent.dataset_agent import ConfigT, DatasetAgent
from fastrl.agent.estimation import GAMMA, estimate, require_an_end
from fastrl.agent.parts import StatsT
from fastrl.buffers.replay import ReplayBuffer
from fastrl.data.assembly import MaskTables
from fastrl.engine.method import Method
from fastrl.engine.torch_replay import minibatch
from fastrl.engine.torch_steps import drawing
from fastrl.training.stats import Stats

_UPDATES_BETWEEN_MEASURES = 1000
_NOTICEABLY_BEYOND = 1.1  # of the half range
_MEASURED_ROWS = 256


@dataclass(frozen=True, kw_only=True)
class OfflineStats(Stats):
    """The metrics of one offline iteration. Losses are means over its up to 100 updates.

    Attributes:
        policy_loss: The loss that the algorithm's policy minimises.
        action_error: The mean squared distance to the logged action, scaled to ±1, or the share of
            choices that differ. It is measured on held-out episodes, every 1,000 updates and at the
            end.
        estimate: The value that `fastrl.estimate` gave at an evaluation, with `best_by="estimate"`.
        support: The support of that estimate, from 0 to 1.
    """

    policy_loss: float
    action_error: float
    estimate: float = math.nan
    support: float = math.nan


@dataclass(frozen=True, kw_only=True)
class OfflineQStats(OfflineStats):
    """The metrics of one iteration of an offline algorithm with critics.

    Attributes:
        critic_loss: The squared TD error, as a mean over the critics.
        mean_q: The mean Q value of the logged actions, in the units of the data's reward.
        td_error: The mean absolute TD error on held-out episodes, measured when `action_error` is.
    """

    critic_loss: float
    mean_q: float
    td_error: float


class OfflineAgent(DatasetAgent[ConfigT, StatsT]):
    """The base of offline algorithms, which runs a Method's updates on a dataset."""

    stats_type: ClassVar[type[OfflineStats]] = OfflineStats
    _estimates = True

    def _begin_learning(self, last_step: int) -> None:
        super()._begin_learning(last_step)
        self._warned = False

    def _fill_buffers(self) -> None:
        super()._fill_buffers()
        self._warn_of_actions_out_of_reach()
        gamma, reward = getattr(self._config, "gamma", 1.0), self.dataset._rows.reward
        # An episode may end at any time, so a value may be as small as 0.
        steps = 1 / (1 - gamma) if gamma < 1 else self._source.longest_episode
        self._q_range = min(reward.min(), 0) * steps, max(reward.max(), 0) * steps

    def _warn_of_actions_out_of_reach(self) -> None:
        """Warns of logged actions beyond the range that the policy keeps from its first data."""
        scale, logged = self._model.actions, self.dataset._rows.action
        extremes = torch.tensor(np.stack([logged.min(0), logged.max(0)]), device=self._device)
        real = torch.tensor(scale.layout.components, device=self._device) == 0
        if (scale.inward(extremes)[:, real].abs() > _NOTICEABLY_BEYOND).any():
            low, high = ((scale.center + x * scale.half_range)[real].tolist() for x in (-1, 1))
            warnings.warn(
                f"this agent keeps to actions from {np.round(low, 4)} to {np.round(high, 4)}, as "
                "in its first dataset, and this one's go further; to leave a policy room, load its "
                "first dataset with env= or action_space=",
                stacklevel=first_level_outside(),
            )

    def _set_aside(self, rows: NDArray[np.int64], masks: MaskTables | None) -> None:
        measured = np.random.default_rng(self._model.seed).permutation(rows)[:_MEASURED_ROWS]
        stored = np.intersect1d(rows, [measured, measured + 1])  # with their next actions
        places = np.searchsorted(stored, measured)
        self._measured = (self._buffer_of(stored, masks), places) if len(rows) else None

    def _measure(self, first: int, last: int) -> dict[str, float]:
        due = first == 0 or last % _UPDATES_BETWEEN_MEASURES == 0 or last == self._last_step
        return self._errors(*self._measured) if due and self._measured else {}

    def _learn_once(self) -> StatsT:
        stats = super()._learn_once()
        mean_q = getattr(stats, "mean_q", stats.reported.get("mean_q", 0.0))
        self._check_range(0.0 if math.isnan(mean_q) else mean_q)
        return stats

    def _require_estimable(self) -> None:
        self.dataset._require_rewards('best_by="estimate"')
        require_an_end(self.dataset, getattr(self._config, "gamma", GAMMA))

    def _estimate(self, steps: int | None) -> dict[str, float]:
        gamma = getattr(self._config, "gamma", GAMMA)
        found = estimate(
            self, self.dataset, gamma=gamma, steps=steps, seed=self._seed, progress=False
        )
        return {"estimate": found.value, "support": found.support}

    @torch.no_grad()
    def _errors(self, replay: ReplayBuffer, places: NDArray[np.int64]) -> dict[str, float]:
        model, batch = self._model, minibatch(self._model, replay, replay[places])
        with drawing(core.subkey(model.seed, -1), model.device):
            obs, masks = batch.obs.split(32), batch.action_mask
            parts = zip(obs, [None] * len(obs) if masks is None else masks.split(32), strict=True)
            action = torch.cat([model.method.act(x, False, mask) for x, mask in parts])
            method, td_error = model.method, None
            if type(method).td_target is not Method.td_target and type(method).q is not Method.q:
                td_error = method.q(batch.obs, batch.action) - method.td_target(batch)
                td_error /= getattr(self._config, "reward_scale", 1.0)
        if not action.isfinite().all():
            raise FloatingPointError("the policy's output is not finite")
        is_choice = torch.tensor(model.actions.layout.components, device=action.device) > 0
        wrong = torch.where(is_choice, action != batch.action, (action - batch.action).square())
        errors = {"action_error": wrong.float().mean().item()}
        return errors if td_error is None else errors | {"td_error": td_error.abs().mean().item()}

    def _check_range(self, mean_q: float) -> None:
        low, high = self._q_range
        of_a_new_network = 1 / getattr(self._config, "reward_scale", 1.0)
        slack = 0.05 * (high - low) + of_a_new_network
        if not self._warned and not low - slack <= mean_q <= high + slack:
            self._warned = True
            warnings.warn(
                f"the mean Q is {mean_q:.4g} after {self._steps:,} updates, outside the "
                f"{low:.4g} to {high:.4g} that these rewards allow: the critic is diverging",
                stacklevel=5,
            )
