"""The recent past of some environments, from which they can be replayed to the present.

A replay both restores and verifies. It starts from a mark, a state that was taken some steps ago,
and every reward and every episode's end since then must come out as it was logged.
"""

import zlib
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrl.collect.rollout_buffer import RolloutBuffer
from fastrl.envs.env_state import NotRestorableError

_SHORTEST_REPLAY = 256  # steps, so that state which wasn't saved has time to show
_LONGEST_REPLAY = 100_000  # the log of an episode that never ends would grow for good


class Mark(NamedTuple):
    step: int
    state: Mapping[str, Any]  # see EnvState
    resets: bool  # a reset follows it, with this seed
    seed: int | None = None


class Steps(NamedTuple):
    action: NDArray[Any]
    reward: NDArray[np.float32]
    end: NDArray[np.int64]  # the checksum of the final observation, or 0 within an episode


def checksum(parts: Iterable[NDArray[Any]]) -> int:
    """Returns a checksum of an observation's leaves, which is above 0."""
    return 1 + zlib.crc32(b"".join([part.tobytes() for part in parts]))


class ActionLog:
    """The last two marks of each Env, or of a whole VectorEnv, and the steps since."""

    def __init__(self, lists: int) -> None:
        self.steps = 0  # before the present rollout
        self._marks: list[list[Mark]] = [[] for _ in range(lists)]
        self._rollouts: deque[tuple[int, Steps]] = deque()
        self._outdated: set[int] = set()

    def wants_mark(self, i: int, step: int) -> bool:
        marks = self._marks[i]
        return not marks or i in self._outdated or step - marks[-1].step >= _SHORTEST_REPLAY

    def outdate(self) -> None:
        """Has each list begin anew at its next mark, since a replay couldn't get past this step."""
        self._outdated = set(range(len(self._marks)))

    def mark(self, i: int, mark: Mark) -> None:
        kept = [] if i in self._outdated else self._marks[i][-1:]
        self._marks[i] = [*kept, mark]
        self._outdated.discard(i)

    def add(self, buffer: RolloutBuffer, action: NDArray[Any]) -> None:
        end = np.zeros((buffer.steps, buffer.envs), np.int64)
        for row in buffer.final_rows:
            end.flat[row] = checksum([table[row] for table in buffer.next_obs])
        self._append(Steps(action.copy(), buffer.reward.reshape(end.shape).copy(), end))
        if self.steps % _SHORTEST_REPLAY < buffer.steps:  # not after each of many short rollouts
            self._drop_old_rollouts()

    def _append(self, steps: Steps) -> None:
        self._rollouts.append((self.steps, steps))
        self.steps += len(steps.action)

    def _drop_old_rollouts(self) -> None:
        needed = min([marks[0].step for marks in self._marks if marks], default=self.steps)
        oldest = max(needed, self.steps - _LONGEST_REPLAY)
        while len(self._rollouts) > 1 and self._rollouts[1][0] <= oldest:
            self._rollouts.popleft()

    def pasts(self, columns: Iterable[Any]) -> list[dict[str, Any]]:
        """Returns a mark and the steps since, for each list.

        `columns` index each one's environments.
        """
        first = self._rollouts[0][0]
        whole = [np.concatenate(x) for x in zip(*(x for _, x in self._rollouts), strict=True)]
        pasts = []
        for marks, column in zip(self._marks, columns, strict=True):
            if not (usable := [mark for mark in marks if mark.step >= first]):
                raise NotRestorableError(f"an episode has run for over {_LONGEST_REPLAY:,} steps")
            old = [mark for mark in usable if self.steps - mark.step >= _SHORTEST_REPLAY]
            mark = old[-1] if old else usable[0]
            steps = Steps(*(table[mark.step - first :, column] for table in whole))
            pasts.append({**mark._asdict(), "step": 0, **steps._asdict()})
        return pasts

    def go_on_from(self, pasts: list[Mapping[str, Any]], vector: bool) -> list[tuple[Mark, Steps]]:
        """Fills an empty log with saved pasts, which all end now, and returns them."""
        each = [Steps(*(past[name] for name in Steps._fields)) for past in pasts]
        length = max(len(steps.action) for steps in each)

        def side_by_side(tables: Any) -> Any:
            padded = [np.pad(x, [(length - len(x), 0)] + [(0, 0)] * (x.ndim - 1)) for x in tables]
            return padded[0] if vector else np.stack(padded, 1)

        self._append(Steps(*map(side_by_side, zip(*each, strict=True))))
        for i, (past, steps) in enumerate(zip(pasts, each, strict=True)):
            first = length - len(steps.action)
            self.mark(i, Mark(first, past["state"], past["resets"], past["seed"]))
        return [(marks[0], steps) for marks, steps in zip(self._marks, each, strict=True)]
