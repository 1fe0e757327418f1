"""A stretch of on-policy iterations whose stats nobody reads, with next to no Python in them.

The tables and the programs of an iteration are bound once. Each update is then one call of the
core, and on compiled environments so is the whole stretch. The bits are those of ordinary
iterations. The core declines an update that would raise or warn, which then runs as usual.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._extension import core
from fastrl.agent.acting import Actor, draw_noise
from fastrl.agent.outcomes import NAMES
from fastrl.agent.rehearsal import NeedsPythonError, PlannedDescent
from fastrl.agent.reward_scale import RewardScale
from fastrl.agent.routines import SAMPLES, Routines, Samples
from fastrl.agent.streams import Streams
from fastrl.collect.collector import Collected, Collector
from fastrl.collect.outliers import SUSPECT
from fastrl.collect.rollout_buffer import RolloutBuffer
from fastrl.collect.steppers import Acting
from fastrl.compiler.program import Program
from fastrl.engine.native_engine import NativeEngine
from fastrl.engine.routine import Routine, Rows

_NO_KEYS = np.zeros(0, np.int64)


class Stretch:
    """An agent's next iterations, bound to the core."""

    def __init__(
        self,
        engine: NativeEngine,
        routines: Routines,
        collector: Collector,
        streams: Streams,
        descents: Sequence[PlannedDescent],
        learned: tuple[RewardScale, int, int],
    ) -> None:
        """Binds the iterations, or raises NeedsPythonError where the core can't run them.

        `learned` is the agent's reward scale, its seed, and its count of iterations.
        """
        model, config, buffer = routines.model, routines.model.config, collector.buffer
        actions, size = model.actions, config.rollout_steps * config.n_envs
        unusual = model.memory or model.adaptive or config.step_info_keys or engine.keeps_bytes
        recoded = any(actions.offsets) or actions.family == "bernoulli"
        if unusual or recoded or not buffer or buffer.rows != size or not routines.packs(size):
            raise NeedsPythonError
        if not buffer.valid.all() or {"gamma", "gae_lambda"} & config.schedules.keys():
            raise NeedsPythonError  # it would end at once
        self._engine, self._routines, self._streams = engine, routines, streams
        self._collector, self._buffer, self._config = collector, buffer, config
        self._shuffles, self._steps_booked = sum(x.shuffles for x in descents), 0
        self._noise = np.zeros((buffer.steps, buffer.envs, actions.size), np.float32)
        self._acting = Actor(engine, routines, self._noise, packs=True)(buffer)
        if not (native := self._acting.natively()):
            raise NeedsPythonError
        rollout = buffer.rollout(*self._acting.drawn)
        features = engine.zeros(2 * size, *model.observations.feature_shape)
        value, (advantage, target) = engine.zeros(2 * size), engine.zeros(2, size)
        drawn = rollout.action_mask, rollout.action, rollout.distribution, rollout.log_prob
        of_rows = (None if x is None else rollout.samples(x) for x in drawn)
        self._samples = Samples._make((features[:size], *of_rows, value[:size], advantage, target))
        normalizer = model.normalizer
        statistics = normalizer.count, normalizer.mean, normalizer.variance
        outcomes = rollout.reward, rollout.terminated, rollout.truncated, rollout.valid
        self._core = core.Stretch(
            native[0],
            self._noise,
            (engine.encoder, *(x.numpy() for x in statistics)),
            (rollout.obs, rollout.next_obs, outcomes),
            (features, value, advantage, target),
            self._critic().core,
            list(map(self._bound, descents)),
            (self._program(routines.divergence, size).core, self._rows(self._samples).tables),
            engine.snapshot(),
            (
                config.gamma,
                config.gae_lambda,
                config.normalize_advantage == "rollout",
                config.normalize_reward,
                not normalizer.frozen and bool(normalizer._tracked),
                SUSPECT,
            ),
            *learned,
        )
        self._bound_to = self._circumstances()

    def _critic(self) -> Program:
        """The program of the values, which must serve any number of next observations."""
        routine, size = self._routines.values, self._buffer.rows
        program = self._engine.programs.find(routine, None, size)
        if not program or not program.row_wise:
            raise NeedsPythonError
        if self._engine.programs.compile(routine, (), 2 * size) is not program:
            raise NeedsPythonError
        return program

    def _rows(self, samples: Samples, order: Any = None) -> Rows:
        """The inputs of a routine on a Batch. No program here reads the outcomes."""
        return Rows((*samples, *[...] * len(NAMES)), self._buffer.rows, 0, order)

    def _program(self, routine: Routine, rows: int) -> Program:
        program = self._engine.programs.find(routine, self._rows(self._samples).tables, rows)
        if not program or max(program.reads, default=0) >= SAMPLES:
            raise NeedsPythonError
        return program

    def _bound(self, planned: PlannedDescent) -> tuple[core.Descent, int, Any, Any]:
        size, samples, by_position = self._buffer.rows, self._samples, None
        routine = self._routines.descent(planned.policy, planned.critic)
        order = np.tile(np.arange(size), (planned.passes, 1))
        if self._config.normalize_advantage == "batch":
            by_position = self._engine.zeros(order.size)
            samples = samples._replace(advantage=(by_position,))
        whole = self._program(routine, batch_size := min(planned.batch_size, size))
        short = self._program(routine, size % batch_size or batch_size)
        tables, apart = self._rows(samples).tables, None if short is whole else short.core
        descent = core.Descent(whole.core, apart, tables, size, order, batch_size)
        return (
            descent,
            whole.reports.index("loss"),
            order if planned.shuffles else None,
            by_position,
        )

    def _circumstances(self) -> tuple[Any, ...]:
        config, frozen = self._config, self._routines.model.normalizer.frozen
        generation = self._engine.programs.generation
        return generation, config.gamma, config.gae_lambda, frozen, self._buffer.masked

    def holds(self) -> bool:
        """Returns whether all that it is bound to still holds. Ask the engines first."""
        return self._circumstances() == self._bound_to

    def learned(self) -> tuple[RewardScale, int]:
        """Returns the reward scale and the count of iterations, as they are now."""
        iteration, steps, scale = self._core.state()
        self._engine.programs.updates += steps - self._steps_booked
        self._steps_booked = steps
        return RewardScale(*scale), iteration

    def _draw(self, iterations: int) -> NDArray[np.float32]:
        steps, envs = iterations * self._buffer.steps, self._buffer.envs
        return draw_noise(self._routines.model.actions, self._streams.acting, steps, envs)

    def _keys(self, iterations: int) -> NDArray[np.int64]:
        generator = self._streams.minibatches.bit_generator
        return generator.random_raw(iterations * self._shuffles).view(np.int64)

    def _begin(self, buffer: RolloutBuffer) -> Acting:
        assert buffer is self._buffer
        self._noise[...] = self._draw(1)
        self._core.begin()
        return self._acting

    def collect(self) -> Collected:
        """Collects the next rollout."""
        return self._collector.collect(self._buffer.steps, self._config.gamma, self._begin, None)

    def update(self, collected: Collected) -> bool:
        """Learns from that rollout, or else changes nothing and returns False."""
        if collected.rollout.rows is not None:
            return False
        discounted, rates = collected.episodes.discounted, self._routines.model.rates()
        if not self._shuffles:
            return self._core.update(discounted, _NO_KEYS, rates)
        before = self._streams.state_dict()
        if not (taken := self._core.update(discounted, self._keys(1), rates)):
            self._streams.load_state_dict(before)
        return taken

    @property
    def needs_no_python(self) -> bool:
        """Whether the environments are compiled, and no program reads a number that varies."""
        return self._collector.compiled and not self._engine.programs.reads_what_varies

    def run(self, iterations: int) -> Collected | None:
        """Collects and learns, again and again. It returns any rollout that it has declined."""
        streams, first = self._streams.state_dict(), self._core.state()[0]
        drawn = self._draw(iterations), self._keys(iterations), self._routines.model.rates()
        try:
            run = partial(self._run, *drawn)
            return self._collector.repeat(self._config.gamma, self._acting, run)
        finally:
            if (done := self._core.state()[0] - first) < iterations:  # it has drawn too much
                self._streams.load_state_dict(streams)
                self._draw(done + 1), self._keys(done)

    def _run(self, noise: Any, keys: Any, rates: Any, collecting: Any, progress: Any) -> bool:
        return self._core.run(collecting, noise, keys, rates, progress)

    def take_episodes(self) -> tuple[list[float], list[int]]:
        """Returns the returns and the lengths of the episodes that have ended in `run`."""
        return self._core.take_episodes()
