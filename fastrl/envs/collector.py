"""Rollouts from live environments."""

from collections.abc import Callable
from typing import Any, ClassVar, Protocol
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from fastrl._extension import core
from fastrl.envs.rollout import Rollout
from fastrl.envs.sources import Environments
from fastrl.envs.steppers import ListStepper, VectorStepper
from fastrl.envs.tape import Tape
from fastrl.spaces.actions import ActionLayout
from fastrl.spaces.observations import ObservationLayout


class Acting(Protocol):
    """A policy that is bound to [T, N, ...] tables of observations and masks."""

    action: NDArray[Any]
    log_prob: NDArray[Any]

    def step(self, t: int) -> NDArray[Any]:
        """Draws step t's actions, and returns them as the environments take them."""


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
    ) -> Rollout:
        tape = Tape(self._observations, self._actions, steps, len(self._progress))
        # Whatever stops this rollout half way leaves the environments in an unknown state.
        last, self._last = self._last, None
        if last is None:
            self.take_over(self.envs)
            self._progress[:] = 0
            self._stepper.start(tape, self._next_seed())
        else:
            tape.continue_from(last)
        mask = None if tape.mask is None else tape.by_step(tape.mask)
        acting = begin(tuple(map(tape.by_step, tape.obs)), mask)
        act, step = acting.step, self._stepper.stepping(tape)
        t = 0
        try:
            for t in range(steps):
                step(t, act(t))
        except Exception:
            tape.check(t)  # a bad value from an environment is the likelier cause
            raise
        tape.check(steps)

        rollout = tape.rollout(acting.action, acting.log_prob, self._progress.copy())
        outcomes = (rollout.reward, tape.terminated, tape.truncated, tape.valid)
        core.follow_episodes(*outcomes, gamma, self._progress, None)
        self._last = tape
        return rollout
