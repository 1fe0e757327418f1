"""Rollouts from live environments."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from fastrl.envs.episodes import Episodes, follow
from fastrl.envs.sources import Environments
from fastrl.envs.steppers import ListStepper, VectorStepper
from fastrl.envs.tape import Tape
from fastrl.envs.transitions import Transitions
from fastrl.spaces.actions import ActionLayout
from fastrl.spaces.observations import ObservationLayout


class Acting(Protocol):
    """A policy that is bound to [T, N, ...] tables of observations and masks."""

    action: NDArray[Any]
    log_prob: NDArray[Any]

    def step(self, t: int) -> NDArray[Any]:
        """Draws step t's actions, and returns them as the environments take them."""


class Collected(NamedTuple):
    data: Transitions  # until the next rollout overwrites it
    episodes: Episodes
    progress: NDArray[np.float64]  # of the episodes that were open at the first step


class Collector:
    """Each rollout goes on where the last one stopped, in the middle of its episodes."""

    _all: ClassVar[WeakSet["Collector"]] = WeakSet()

    def __init__(
        self,
        envs: Environments,
        observations: ObservationLayout,
        actions: ActionLayout,
        next_seed: Callable[[], int],
    ) -> None:
        self.envs = envs
        live = envs.live
        self._stepper = ListStepper(live) if isinstance(live, list) else VectorStepper(live)
        self._observations, self._actions, self._next_seed = observations, actions, next_seed
        self._last: Tape | None = None
        self._progress = np.zeros((len(envs), 3))
        self._all.add(self)

    @property
    def fresh(self) -> bool:
        """Whether the next rollout begins new episodes."""
        return self._last is None

    def restart(self) -> None:
        """Makes the next rollout begin new episodes."""
        self._last = None

    @classmethod
    def take_over(cls, envs: Environments) -> None:
        """Call before resetting environments that a collector may have left in mid-episode."""
        taken = {id(env.unwrapped) for env in envs.parts}
        for collector in list(cls._all):
            if any(id(env.unwrapped) in taken for env in collector.envs.parts):
                collector.restart()

    def collect(
        self,
        steps: int,
        gamma: float,
        begin: Callable[[tuple[NDArray[Any], ...], NDArray[Any] | None], Acting],
    ) -> Collected:
        """Call `restart` before asking for another number of steps."""
        # Whatever stops this rollout half way leaves the environments in an unknown state.
        tape, self._last = self._last, None
        if tape is None:
            tape = Tape(self._observations, self._actions, steps, len(self.envs))
            self.take_over(self.envs)
            self._progress = np.zeros((len(self.envs), 3))
            self._stepper.start(tape, self._next_seed())
        else:
            tape.rewind()
        acting = begin(tape.obs_by_step, tape.mask_by_step)
        act, step = acting.step, self._stepper.stepping(tape)
        t = 0
        try:
            for t in range(steps):
                step(t, act(t))
        except Exception:
            tape.check(t)  # a bad value from an environment is the likelier cause
            raise
        tape.check(steps)
        tape.complete_next_obs()

        data, before = tape.transitions(acting.action, acting.log_prob), self._progress
        episodes = follow(data, gamma, before)
        self._progress, self._last = episodes.progress, tape
        return Collected(data, episodes, before)
