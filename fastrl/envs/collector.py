"""Rollouts from live environments."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from fastrl.envs.env_state import NotRestorableError
from fastrl.envs.episodes import Episodes, follow
from fastrl.envs.games import Games
from fastrl.envs.meddling import MeddlingWatch
from fastrl.envs.sources import Environments
from fastrl.envs.statistics import Statistics, give, statistics_of
from fastrl.envs.steppers import Acting, stepper_for
from fastrl.envs.tape import Tape
from fastrl.envs.transitions import Transitions
from fastrl.spaces.actions import ActionLayout
from fastrl.spaces.observations import ObservationLayout


class Collected(NamedTuple):
    data: Transitions  # until the next rollout overwrites it
    episodes: Episodes
    progress: NDArray[np.float64]  # of the episodes that were open at the first step


class Collector:
    """Each rollout goes on where the last one stopped, in the middle of its episodes."""

    _all: ClassVar[WeakSet["Collector"]] = WeakSet()
    alive = True  # unlike a Pool's workers, it can't die

    def __init__(
        self,
        envs: Environments,
        observations: ObservationLayout,
        actions: ActionLayout,
        info_keys: Sequence[str] = (),
    ) -> None:
        self.envs, self._stepper = envs, stepper_for(envs, info_keys)
        self._observations, self._actions = observations, actions
        self._last: Tape | None = None
        self._progress = np.zeros((len(envs), 3))
        self._games = Games(envs.parts[0], len(envs))
        self._watch = MeddlingWatch(envs.parts[0]) if envs.reachable else None
        self._all.add(self)

    @property
    def fresh(self) -> bool:
        """Whether the next rollout begins new episodes."""
        return self._last is None

    def restart(self) -> None:
        """Makes the next rollout begin new episodes."""
        self._last = None

    def leave(self) -> None:
        """Call before the user's code may run between two rollouts."""
        if self._watch and not self.fresh:
            self._watch.leave()

    def meddled(self) -> str | None:
        """Says how the user's code has disturbed the open episodes since then, if it has."""
        return self._watch.meddled() if self._watch and not self.fresh else None

    def statistics(self) -> Statistics:
        return statistics_of(self.envs.parts)

    def give_statistics(self, statistics: Statistics) -> None:
        give(self.envs.parts, statistics)

    @classmethod
    def take_over(cls, envs: Environments) -> None:
        """Call before resetting environments that a collector may have left in mid-episode."""
        for collector in list(cls._all):
            if collector.envs.overlap(envs):
                collector.restart()

    def collect(
        self, steps: int, gamma: float, begin: Callable[[Tape], Acting], seed: int | None
    ) -> Collected:
        """`seed` is for a fresh collector. Restart it before asking for other `steps`."""
        # Whatever stops this rollout half way leaves the environments in an unknown state.
        tape, self._last = self._last, None
        if tape is None:
            assert seed is not None
            tape = self._new_tape(steps)
            self._stepper.start(tape, seed)
        else:
            tape.rewind()
        acting = begin(tape)
        if self._watch:
            if self._watch.come_back() and self._stepper.history:
                self._stepper.history.after_a_change()
            acting = self._watch.watching(acting)
        self._stepper.run(tape, acting)
        data, before = tape.transitions(acting.action, acting.log_prob), self._progress
        episodes = follow(data, gamma, before, tape.final_info)
        if tape.ends:
            episodes = episodes.as_games(self._games, tape.ends)
        self._progress, self._last = episodes.progress, tape
        return Collected(data, episodes, before)

    def _new_tape(self, steps: int) -> Tape:
        self.take_over(self.envs)
        self._games.restart()
        self._progress = np.zeros((len(self.envs), 3))
        return Tape(self._observations, self._actions, steps, len(self.envs))

    def state(self) -> dict[str, Any]:
        """Where the environments stand, as copies. Raises NotRestorableError."""
        if (tape := self._last) is None:
            raise NotRestorableError("the last rollout was cut short")
        masked = tape.masked and tape.mask is not None
        return {
            "obs": [table[tape.rows :].copy() for table in tape.obs],
            "mask": tape.mask[tape.rows :].copy() if masked else None,  # type: ignore[index]
            "progress": self._progress,
            "games": self._games.state(),
            "envs": self._stepper.state(),
        }

    def restore(self, state: Mapping[str, Any], steps: int) -> str | None:
        """Returns any doubt that it is exact. Raises NotRestorableError, and is then fresh."""
        tape = self._new_tape(steps)
        try:
            if np.shape(state["progress"]) != self._progress.shape:
                raise NotRestorableError("the number of environments has changed")
            for table, saved in zip(tape.obs, state["obs"], strict=True):
                table[tape.rows :] = saved
            if state["mask"] is not None and tape.mask is not None:
                tape.mask[tape.rows :], tape.masked = state["mask"], True
            self._games.restore(state.get("games", self._games.state()))
            doubt = self._stepper.restore(tape, state["envs"])
        except (LookupError, TypeError, ValueError) as error:
            raise NotRestorableError(f"the saved state doesn't fit ({error!r})") from None
        self._progress, self._last = np.array(state["progress"], np.float64), tape
        return doubt


def joined(parts: Sequence[Collected]) -> Collected:
    """Rollouts of the same length, side by side."""
    data, episodes, progress = zip(*parts, strict=True)
    return Collected(
        Transitions.side_by_side(data), Episodes.side_by_side(episodes), np.concatenate(progress)
    )
