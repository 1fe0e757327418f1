"""Updates from a replay buffer as one compiled program, which the core runs many times."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from fastrl._extension import core
from fastrl.buffers.replay import ReplayBuffer
from fastrl.collect.rollout_buffer import RolloutBuffer
from fastrl.compiler.program import Program
from fastrl.compiler.recording import Recording
from fastrl.compiler.unsupported import Unsupported
from fastrl.engine.method import Exploration, Kept, ReplayModel


class RecordedStep:
    """A Step that tells a recording what the update does.

    Its `every` is true, but for the call whose number is `denied`.
    """

    def __init__(self, model: ReplayModel, recording: Recording, denied: int | None = None) -> None:
        self._model, self._recording, self._denied = model, recording, denied
        self.conditions = 0

    def report(self, **values: Tensor) -> None:
        for name, value in values.items():
            self._recording.report(name, value)

    def descend(self, loss: Tensor, *networks: str) -> None:
        optimizers, trained = self._model.stepped(networks)
        with self._recording.aside():
            self._model.audit.see(loss, trained)
        self._recording.descend(loss, optimizers, trained, self._model.max_grad_norm())

    def follow(self, tau: float) -> None:
        self._recording.follow(self._model.method._followers(tau))

    def prioritize(self, priority: Tensor) -> None:
        if any(stage.outputs for stage in self._recording.stages):
            advice = "call prioritize, or update_critics, once; gradient_steps makes more updates"
            raise Unsupported("the priorities are set twice", advice)
        self._recording.output(priority)

    def every(self, updates: int) -> bool:
        holds, self.conditions = self.conditions != self._denied, self.conditions + 1
        self._recording.every(updates * holds)
        return holds


class NativeUpdates:
    def __init__(
        self,
        model: ReplayModel,
        encoder: core.Encoder,
        update: Program,
        acting: Program | None,
        replay: ReplayBuffer,
        kept: Kept | None,
    ) -> None:
        self._rates, self._reports = model.rates, update.reports
        self._acting, self._replay = acting, replay
        self._core = core.Learner(
            update.core,
            encoder,
            replay._core,
            model.actions.center.tolist(),
            model.actions.divisor.tolist(),
            model.config.batch_size,
            model.priority_beta,
            model.seed,
            kept.replay._core if kept else None,
            kept.rows if kept else 0,
        )

    def run(self, first: int, count: int, schedule: Callable[[int], object] | None) -> None:
        rates = np.tile(self._rates(), (count, 1))
        for k in range(count if schedule else 0):
            schedule(first + k)  # type: ignore[misc]
            rates[k] = self._rates()
        with self._replay._lock:
            self._core.run(first, rates)

    def exploring(
        self, plan: Exploration, buffer: RolloutBuffer, limits: list[float]
    ) -> "NativeExploring":
        assert self._acting is not None
        with self._replay._lock:
            self._replay._spare_finals(buffer.rows)
        outcomes = buffer.reward, buffer.terminated, buffer.truncated, buffer.valid
        masks: Any = ([buffer.mask], [buffer.next_mask]) if self._replay._masked else ([], [])
        explorer = core.Explorer(
            self._core,
            self._acting.core,
            (*buffer.obs, *masks[0]),
            (*buffer.next_obs, *masks[1]),
            (plan.action, *outcomes, plan.forced),
            plan.due,
            np.array(self._rates()),
            plan.first_update,
            plan.first_step,
            limits,
        )
        self._exploring = NativeExploring(explorer, plan, buffer, self._replay)
        return self._exploring

    def finish_exploring(self) -> None:
        self._exploring.advance(len(self._exploring.action))

    def means(self) -> dict[str, float]:
        means = zip(self._reports, self._core.means(), strict=True)
        return {name: mean for name, mean in means if mean is not None}


class NativeExploring:
    def __init__(
        self,
        explorer: core.Explorer,
        plan: Exploration,
        buffer: RolloutBuffer,
        replay: ReplayBuffer,
    ) -> None:
        self.action, self.drawn = plan.action, plan.drawn()
        self._core, self._to_env = explorer, buffer.actions.to_env
        self._replay, self._envs = replay, buffer.envs

    def advance(self, t: int) -> None:
        """Stores the step before `t`, runs the updates that are due, and acts."""
        with self._replay._lock:
            self._replay._spare_finals(self._envs)  # the user's own rows may have used them up
            self._core.advance(t)

    def step(self, t: int) -> Any:
        self.advance(t)
        return self._to_env(self.action[t])

    def natively(self) -> tuple[core.Stepwise, Any]:
        """Returns what the core can step by itself, while the caller holds the buffer's lock."""
        return self._core, self.action
