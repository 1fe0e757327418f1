"""Keeping a run in its folder: when to save, and what to save after a failure.

A checkpoint in a run folder is always a state that an unbroken run passes through. So an iteration
that fails half way is never saved. A snapshot from before it is, or else the last checkpoint stays.
"""

import copy
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_leaves

from fastrl.runs.folder import RunFolder, holds_a_run
from fastrl.training.plan import Plan
from fastrl.training.stats import Stats
from fastrl.training.trainable import Trainable

_SECONDS_BETWEEN_SAVES, _SECONDS_BETWEEN_SNAPSHOTS = 60, 0.05
_LARGEST_SNAPSHOT = 1 << 28  # bytes


class _Stopwatch:
    """Times a piece of work that is done again and again."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock, self.took, self._ended = clock, 0.0, time.monotonic()

    @property
    def since(self) -> float:
        return time.monotonic() - self._ended

    def __enter__(self) -> None:
        self._started = self._clock()

    def __exit__(self, *_: Any) -> None:
        self.took, self._ended = self._clock() - self._started, time.monotonic()


def require_own_folder(agent: Trainable, path: Path) -> None:
    if agent._own_files.steps_in(path) is None and holds_a_run(path):
        raise FileExistsError(
            f"{path} already holds a run: choose another folder, or continue that one with "
            "fastrl.load or `fastrl resume`"
        )


class Keeper:
    """Writes one call of `learn` into an open run folder."""

    def __init__(self, agent: Trainable, plan: Plan, folder: RunFolder) -> None:
        self._agent, self._plan, self._folder = agent, plan, folder
        self._unmeasured = dict.fromkeys(getattr(agent.config, "info_keys", ()), math.nan)
        self._saves, self._snapshots = _Stopwatch(time.monotonic), _Stopwatch(time.thread_time)
        self._last_asked = time.monotonic()
        self._snapshot: dict[str, Any] | None = None
        self._too_large = False
        self._saved: tuple[int, bool] | None = None
        self._described: int | None = None  # how many changes of options config.toml knows of
        self._last_steps = agent.steps

    def begin(self) -> None:
        plan, agent = self._plan, self._agent
        self._folder.read_back(
            agent.steps, plan.best_by, plan.estimates, again=agent._unreported is not None
        )
        self.save()
        if plan.tensorboard:
            self._folder.open_board({"algorithm": agent._command_name, **agent.config._to_plain()})

    def log(self, stats: Stats) -> None:
        if self._folder.log({**vars(stats), "eval_info": stats.eval_info or self._unmeasured}):
            self._agent._own_files.write(
                self._folder.best, self._agent._state_dict(experience=False)
            )

    def save_if_due(self) -> None:
        every, before, self._last_steps = self._plan.save_every, self._last_steps, self._agent.steps
        in_time = self._saves.since > max(_SECONDS_BETWEEN_SAVES, 20 * self._saves.took)
        if before // every < self._last_steps // every if every else in_time:
            self.save()

    def save(self, if_changed: bool = False) -> None:
        agent = self._agent
        same = self._saved == (agent.steps, agent._unreported is None)
        if not (if_changed and same and self._described == agent._options.count):
            with self._saves:
                state = agent._state_dict()
                if owed := agent._unreported:
                    state["unreported"] = owed.state_dict()
                self._write(state)
            if self._described != agent._options.count:
                self._folder.describe(self._plan.describe(agent))
                self._described = agent._options.count

    def _write(self, state: dict[str, Any]) -> None:
        self._folder.sync()  # first, so that the metrics never lag behind the checkpoint
        self._agent._own_files.write(self._folder.checkpoint, state)
        self._saved, self._snapshot = (state["steps"], "unreported" not in state), None

    def take_snapshot(self) -> bool:
        """Copies the agent between two iterations if that is due, and returns whether it did."""
        iteration, self._last_asked = time.monotonic() - self._last_asked, time.monotonic()
        # They take about 1% of the time, and more only where an iteration is slow enough to be cut.
        cost = self._snapshots.took * (10 if iteration > _SECONDS_BETWEEN_SNAPSHOTS else 100)
        if self._too_large or self._snapshots.since < max(_SECONDS_BETWEEN_SNAPSHOTS, cost):
            return False
        with self._snapshots:
            state = self._agent._state_dict()
            size = sum(
                x.nbytes for x in tree_leaves(state) if isinstance(x, Tensor) and not x.is_sparse
            )
            self._too_large, self._snapshot = size > _LARGEST_SNAPSHOT, None
            self._snapshot = None if self._too_large else _detached(state)
        return self._snapshot is not None

    def save_snapshot(self, rewind: bool) -> None:
        """Saves the last snapshot, unless the checkpoint is newer. `rewind` goes back to it."""
        if (snapshot := self._snapshot) is not None:
            self._write(snapshot)
            if rewind:
                self._agent._rewind(snapshot)


def _detached(state: dict[str, Any]) -> dict[str, Any]:
    """Returns a deep copy of a state.

    Torch's own would copy the whole of a buffer for a view of its first rows.
    """
    tensors = (x for x in tree_leaves(state) if isinstance(x, Tensor))
    return copy.deepcopy(state, {id(x): x.detach().clone() for x in tensors})
