"""Hindsight (arXiv:1707.01495): each stored step gets goals that its episode went on to reach.

A step is relabelled once, when its episode has ended, and keeps those goals in its own row. So no
goal is ever read across the ring's write head, and sampling needs no Python.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastrl.buffers.replay_rows import (
    ACHIEVED,
    DESIRED,
    RowLayout,
    by_segment,
    goal_places,
    headers,
)
from fastrl.spaces.observations import ObservationLayout

OfGoals: TypeAlias = Callable[[Any, Any, dict[str, Any]], Any]  # of (achieved, desired, info)

_LONGEST_WAIT = 1000  # steps; an episode that goes on for longer is relabelled in stretches


class Task(NamedTuple):
    """What tells a step's reward and its termination for any goal."""

    compute_reward: OfGoals
    compute_terminated: OfGoals | None


class Relabeller:
    """Relabels the rows of one buffer."""

    def __init__(self, observations: ObservationLayout, layout: RowLayout) -> None:
        self._layout, self._places = layout, goal_places(observations)
        self._goal = ObservationLayout(observations.space[ACHIEVED])  # type: ignore[index]
        self._first = 0  # no earlier row is waiting

    def run(self, core: Any, rows: NDArray[np.uint8], task: Task, seed: int) -> bool:
        """Relabels ended episodes, and returns whether `compute_reward` gave the real rewards."""
        (added, _, open_rows, _), (count, at, _, _) = core.state(), self._layout.goals
        ids = np.arange(first := max(self._first, added - core.size()), added)
        header = headers(rows, ids % len(rows))
        order = by_segment(header["link"], first)
        order = order[rows[ids[order] % len(rows), at] == 0]
        agrees, self._first = True, added
        ends = np.flatnonzero(header["link"][order] < 0) + 1
        for segment in np.split(order, ends[:-1]) if len(order) else ():
            own = ids[segment]
            if own[-1] in open_rows and len(own) < min(
                _LONGEST_WAIT, len(rows) // (2 * len(open_rows))
            ):
                self._first = min(self._first, int(own[0]))
                continue
            now, then = ([x.numpy() for x in each] for each in core.at(own - added)[:2])
            achieved, desired = (
                [x[k] for k in ks] for x, ks in zip((then, now), self._places, strict=True)
            )
            random = np.random.default_rng([seed, own[0]])
            chosen = random.integers(np.arange(len(own))[:, None], len(own), (len(own), count))
            goals = self._goals(achieved, desired, chosen, header["terminated"][segment], task)
            rows[own % len(rows), at + 1 :] = goals.view(np.uint8).reshape(len(own), -1)
            rows[own % len(rows), at] = 1
            for t in {0, len(own) - 1}:
                reward = _number(
                    "compute_reward", task.compute_reward, *self._at(t, achieved, desired)
                )
                agrees &= bool(np.isclose(reward, header["reward"][segment[t]], 1e-3, 1e-4))
        return agrees

    def _at(self, t: int, *goals: list[NDArray[Any]]) -> list[Any]:
        return [self._goal.join([table[t].copy() for table in tables]) for tables in goals]

    def _goals(
        self,
        achieved: list[NDArray[Any]],
        desired: list[NDArray[Any]],
        chosen: NDArray[np.int64],
        terminated: NDArray[np.bool_],
        task: Task,
    ) -> NDArray[Any]:
        """Returns each step's other goals, with their rewards and terminations.

        `chosen` has for each step the [count] steps whose achievements become its goals.

        The task is asked about one goal at a time, since some give a single answer for a batch.
        """
        goals = np.zeros(chosen.shape, self._layout.goal_dtype)
        wanted = [x.astype(like.dtype) for x, like in zip(achieved, desired, strict=True)]
        flat = np.hstack([x.reshape(len(x), -1).view(np.uint8) for x in wanted])
        goals["goal"], (reward_of, ends_at) = flat[chosen], task
        terminated = terminated.copy()
        if ends_at and terminated[-1]:  # one that the goal doesn't explain holds for every goal
            terminated[-1] = not _number(
                "compute_terminated", ends_at, *self._at(-1, achieved, desired)
            )

        def pair(t: int, later: Any) -> list[Any]:
            """Returns copies of an achieved goal and a later one, which the task may write to."""
            return self._at(t, achieved) + self._at(later, wanted)

        rewards, flags = [], []
        for (t, _), later in np.ndenumerate(chosen):
            rewards.append(_number("compute_reward", reward_of, *pair(t, later)))
            flags.append(bool(ends_at and _number("compute_terminated", ends_at, *pair(t, later))))
        goals["reward"] = np.reshape(rewards, chosen.shape)
        goals["terminated"] = np.reshape(flags, chosen.shape) | terminated[:, None]
        return goals


def _number(name: str, function: OfGoals, achieved: Any, desired: Any) -> float:
    try:
        result = function(achieved, desired, {})
    except KeyError as error:
        raise ValueError(
            f"{name} must need only {ACHIEVED} and {DESIRED}, since a replay buffer keeps no info; "
            f"it reads {error}"
        ) from error
    array = np.asarray(result)
    if (
        array.size != 1
        or array.dtype.kind not in "biuf"
        or not abs(value := float(array.item())) < 3e38
    ):
        raise ValueError(f"{name} must return one finite number for one goal, got {result!r:.60}")
    return value
