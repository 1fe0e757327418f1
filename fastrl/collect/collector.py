"""Rollouts from live environments."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple
from weakref import WeakSet

import numpy as np

from fastrl._extension import core
from fastrl._interpreter import keep_attributes_fast
from fastrl.collect.checked_rollout import CheckedRollout, Table
from fastrl.collect.episodes import Episodes, follow
from fastrl.collect.meddling import MeddlingWatch
from fastrl.collect.rollout_buffer import RolloutBuffer
from fastrl.collect.steppers import Acting, CompiledStepper, Given, Reading, stepper_for
from fastrl.envs.env_state import NotRestorableError
from fastrl.envs.games import Games
from fastrl.envs.layers import layers
from fastrl.envs.sources import Environments
from fastrl.envs.statistics import Statistics, give, statistics_of
from fastrl.spaces.actions import ActionLayout
from fastrl.spaces.observations import ObservationLayout


class Collected(NamedTuple):
    """A rollout, and what is known of its episodes."""

    rollout: CheckedRollout  # until the next rollout overwrites it
    episodes: Any  # Episodes, or DeviceEpisodes
    progress: Table  # of the episodes that were open at the first step


class Collector:
    """Collects rollouts. Each goes on where the last stopped, in the middle of its episodes."""

    _all: ClassVar[WeakSet[Any]] = WeakSet()  # those on a device too
    alive = True  # unlike a Pool's workers, it can't die

    def __init__(
        self,
        envs: Environments,
        observations: ObservationLayout,
        actions: ActionLayout,
        reading: Reading,
    ) -> None:
        self.envs, self._stepper = envs, stepper_for(envs, reading)
        self._reads_masks = reading.masks != "none"
        self._observations, self._actions = observations, actions
        self._last: RolloutBuffer | None = None
        self._progress = np.zeros((len(envs), 3))
        self._games = Games(envs.parts[0], len(envs))
        self._watch = MeddlingWatch(envs.parts[0]) if envs.reachable else None
        self._all.add(self)
        for layer in (x for part in envs.parts for x in layers(part)):
            keep_attributes_fast(layer)

    @property
    def fresh(self) -> bool:
        """Whether the next rollout begins new episodes."""
        return self._last is None

    @property
    def buffer(self) -> RolloutBuffer | None:
        """The buffer that the next rollout overwrites, unless that begins new episodes."""
        return self._last

    @property
    def compiled(self) -> bool:
        """Whether its environments step with no Python."""
        return isinstance(self._stepper, CompiledStepper)

    def given(self, i: int) -> Given:
        return self._stepper.given(i)

    def restart(self) -> None:
        """Makes the next rollout begin new episodes."""
        self._last = None

    def leave(self) -> None:
        """Notes that the user's code may run before the next rollout."""
        if self._watch and not self.fresh:
            self._watch.leave()

    def meddled(self) -> str | None:
        """Says how the user's code has disturbed the open episodes since `leave`, if it has."""
        return self._watch.meddled() if self._watch and not self.fresh else None

    def statistics(self) -> Statistics:
        return statistics_of(self.envs.parts)

    def give_statistics(self, statistics: Statistics) -> None:
        give(self.envs.parts, statistics)

    @classmethod
    def take_over(cls, envs: Environments) -> None:
        """Restarts any collector that has left these environments in mid-episode."""
        for collector in list(cls._all):
            if collector.envs.overlap(envs):
                collector.restart()

    def collect(
        self, steps: int, gamma: float, begin: Callable[[RolloutBuffer], Acting], seed: int | None
    ) -> Collected:
        """Collects a rollout. `seed` is for a fresh collector."""
        # Whatever stops this rollout half way leaves the environments in an unknown state.
        buffer, self._last = self._last, None
        if buffer is None:
            assert seed is not None
            buffer = self._new_buffer(steps)
            self._stepper.start(buffer, seed)
        else:
            buffer = buffer if buffer.steps == steps else buffer.resized(steps)
            buffer.rewind()
        acting = begin(buffer)
        if self._watch:
            if self._watch.come_back() and self._stepper.history:
                self._stepper.history.after_a_change()
            acting = self._watch.watching(acting)
        self._stepper.run(buffer, acting)
        return self._finished(buffer, acting, gamma)

    def repeat(
        self, gamma: float, acting: Acting, run: Callable[[core.Collecting, Table], bool]
    ) -> Collected | None:
        """Lets `run` collect rollouts from compiled environments, and follow their episodes.

        It returns False where it has left its last rollout unfollowed, which is then returned.
        """
        buffer, self._last, self._progress = self._last, None, self._progress.copy()
        assert buffer is not None
        assert isinstance(self._stepper, CompiledStepper)
        if not run(self._stepper.continuing(buffer, acting), self._progress):
            return self._finished(buffer, acting, gamma)
        self._last = buffer
        return None

    @property
    def progress(self) -> Table:
        """The return, the length and the discounted return of each open episode."""
        return self._progress

    def _finished(self, buffer: RolloutBuffer, acting: Acting, gamma: float) -> Collected:
        rollout, before = buffer.rollout(*acting.drawn), self._progress
        episodes = follow(rollout, gamma, before, buffer.final_info)
        if buffer.ends:
            episodes = episodes.as_games(self._games, buffer.ends)
        self._progress, self._last = episodes.progress, buffer
        return Collected(rollout, episodes, before)

    def _new_buffer(self, steps: int) -> RolloutBuffer:
        self.take_over(self.envs)
        self._games.restart()
        self._progress = np.zeros((len(self.envs), 3))
        return RolloutBuffer(self._observations, self._actions, steps, len(self.envs))

    def state_dict(self) -> dict[str, Any]:
        """Returns copies of where the environments stand, or raises NotRestorableError."""
        if (buffer := self._last) is None:
            raise NotRestorableError("the last rollout was cut short")
        masked = buffer.masked and buffer.mask is not None
        return {
            "obs": [table[buffer.rows :].copy() for table in buffer.obs],
            "mask": buffer.mask[buffer.rows :].copy() if masked else None,  # type: ignore[index]
            **({} if buffer.state is None else {"memory": buffer.last_memory()}),
            "progress": self._progress,
            "games": self._games.state_dict(),
            "envs": self._stepper.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any], steps: int) -> str | None:
        """Puts the environments back, and returns any doubt that this was exact.

        Where it can't, it raises NotRestorableError, and the collector is then fresh.
        """
        buffer = self._new_buffer(steps)
        try:
            if np.shape(state["progress"]) != self._progress.shape:
                raise NotRestorableError("the number of environments has changed")
            for table, saved in zip(buffer.obs, state["obs"], strict=True):
                table[buffer.rows :] = saved
            if state["mask"] is not None and buffer.mask is not None and self._reads_masks:
                buffer.mask[buffer.rows :], buffer.masked = state["mask"], True
            if "memory" in state:
                buffer.take_memory(state["memory"])
            self._games.load_state_dict(state.get("games", self._games.state_dict()))
            doubt = self._stepper.load_state_dict(state["envs"], buffer)
        except (LookupError, TypeError, ValueError) as error:
            raise NotRestorableError(f"the saved state doesn't fit ({error!r})") from None
        self._progress, self._last = np.array(state["progress"], np.float64), buffer
        return doubt


def joined(shares: Sequence[Collected]) -> Collected:
    """Joins rollouts of the same length, side by side."""
    rollouts, episodes, progress = zip(*shares, strict=True)
    return Collected(
        CheckedRollout.side_by_side(rollouts),
        Episodes.side_by_side(episodes),
        np.concatenate(progress),
    )
