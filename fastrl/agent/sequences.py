"""A rollout as sequences of steps, for networks with memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl.agent.iteration import Iteration
from fastrl.agent.routines import Routines, Samples
from fastrl.collect.checked_rollout import CheckedRollout, Table
from fastrl.engine.routine import Follows, Order, Rows
from fastrl.engine.torch_engine import Engine


def remembering(
    engine: Engine,
    routines: Routines,
    rollout: CheckedRollout,
    first: NDArray[np.float32],
    starting: NDArray[np.bool_],
) -> CheckedRollout:
    """The rollout with the states that the networks, as they are now, go through on it.

    Each environment has its row of `first`, or else is `starting` an episode.
    """
    valid, ended = rollout.valid, rollout.terminated | rollout.truncated
    state, start = np.empty((len(valid) + 1, *first.shape), np.float32), np.empty_like(valid)
    state[0], obs, at = first, engine.features((rollout.obs, rollout.rows)), 0
    for t, own in enumerate(map(np.flatnonzero, valid)):
        state[t + 1], start[t] = state[t], starting
        if size := len(own):
            after = np.empty((size, first.shape[1]), np.float32)
            tables = obs[at : (at := at + size)], state[t, own], starting[own]
            engine.rows(routines.remembering, Rows(tables, size, t), (after,))
            state[t + 1, own] = after
        starting = np.where(valid[t], ended[t], starting)
    return rollout._replace(state=state, start=start)


class RecurrentIteration(Iteration):
    """An Iteration whose orders keep sequences together.

    A sequence is one environment's samples between two multiples of `sequence_steps`. In any order,
    a sample takes its state from the one before it if that is its previous step, and otherwise from
    the rollout.
    """

    def _read_memory(self, rollout: CheckedRollout) -> tuple[Table, ...]:
        assert rollout.state is not None
        numbers = np.cumsum(rollout.valid).reshape(rollout.valid.shape) - 1
        envs, steps = np.nonzero(rollout.valid.T)
        self._chain = chain = numbers[steps, envs]  # the samples, one environment after another
        goes_on = (np.diff(envs) == 0) & (np.diff(steps // self._config.sequence_steps) == 0)
        gaps = np.flatnonzero(goes_on & (np.diff(steps) > 1))  # a row that was dropped had acted
        left, met = (rollout.state[t, envs[gaps]] for t in (steps[gaps] + 1, steps[gaps + 1]))
        goes_on[gaps] = (left == met).all(1)
        self._previous = np.full(self.size, -1)
        self._previous[chain[1:][goes_on]] = chain[:-1][goes_on]
        self._firsts = np.flatnonzero(np.append(True, ~goes_on))  # of each sequence, in the chain
        tables = rollout.state[:-1], rollout.start
        return tuple(self._engine.table(rollout.samples(x)) for x in tables)

    def _value_inputs(self, rollout: CheckedRollout, others: Table) -> list[tuple[slice, Any]]:
        """Returns the critic's inputs, by spans of the samples and of next observations.

        A next observation gets the state that its step gave, which no reset has touched.
        """
        assert rollout.state is not None
        after = rollout.state[1:].reshape(-1, rollout.state.shape[-1])[others]
        of_others = map(self._engine.table, (after, np.zeros(len(others), np.bool_)))
        parts = (slice(0, self.size), self._memory), (slice(self.size, self._valued), of_others)
        return [(x, (self._obs[x], *memory)) for x, memory in parts if x.stop > x.start]

    def shuffled(self, epochs: int) -> NDArray[np.int64]:
        firsts, lengths = self._firsts, np.diff(self._firsts, append=self.size)
        chosen = self._permutations(epochs, len(firsts)).ravel()
        shifts = firsts[chosen] - (np.cumsum(own := lengths[chosen]) - own)
        places = np.repeat(shifts, own) + np.arange(epochs * self.size)
        return np.reshape(self._chain[places], (epochs, self.size))

    def subsets(self, count: int, size: int | None) -> Order:
        if size is not None and size < self.size:
            return np.ascontiguousarray(self.shuffled(count)[:, :size])
        return np.tile(self._chain, (count, 1))

    def _whole(self, order: Order) -> Order:
        return self._chain[None] if order is None else order

    def _on(self, samples: Samples, order: Order) -> Rows:
        order = self._whole(order)
        assert order is not None
        follows = np.zeros(order.shape, np.bool_)
        follows[:, 1:] = self._previous[order[:, 1:]] == order[:, :-1]
        tables = (*samples, *self._memory, Follows(follows.ravel()), *self._later)
        return Rows(tables, self.size, next(self._keys), order)

    def _in_rollout_order(self) -> Rows:
        back: Any = np.where(self._previous < 0, 0, np.arange(self.size) - self._previous)
        return Rows((*self._scaled(None), *self._memory, back, *self._later), self.size)
