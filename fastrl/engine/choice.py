"""Which engine runs an agent, kept true as the user changes the agent."""

import threading
import warnings
from collections.abc import Iterable
from typing import Any, Protocol

import torch

from fastrl._caller import first_level_outside
from fastrl._extension import core
from fastrl.engine.eligibility import (
    refusal_of_convolutions,
    refusal_of_networks,
    refusal_of_optimizers,
    watch_structure,
)
from fastrl.engine.model import Model
from fastrl.engine.native_engine import NativeEngine
from fastrl.engine.programs import Programs, Refusal
from fastrl.engine.routine import Routine
from fastrl.engine.torch_engine import Engine

ENGINES = ("auto", "native", "graph", "torch")

_WORTH_A_WARNING = 1_000_000  # weights; with more, torch's matrix products take most of the time
_ASKED_FOR = Refusal("everything", 'engine="torch" was asked for', costly=False)


class Owner(Protocol):
    """The agent that an EngineChoice chooses for."""

    _model: Any
    _overridable: tuple[str, ...]  # methods that users may replace on the instance

    def _training_routines(self) -> Iterable[tuple[Routine, int]]:
        """The routines of an ordinary iteration, each with the size of its batch."""

    def _refusal(self) -> Refusal | None:
        """The agent's own reason against the native engine, if it has one."""

    def _refusal_of_graphs(self) -> Refusal | None:
        """The agent's own reason against the graph engine, if it has one."""


class EngineChoice:
    """Chooses between the native engine and torch, and again whenever the agent changes.

    Training is native only if all of it is. Any other routine is native wherever it can be.
    """

    learning_thread: int | None = None

    def __init__(self, owner: Owner, wanted: str) -> None:
        self._owner, self._wanted, self._warned = owner, wanted, False
        self._model: Model = owner._model
        self.torch = Engine(self._model)
        self.forget()
        if wanted == "native":
            self.for_training()

    def forget(self) -> None:
        """Drops all that is compiled, after a change that no watch sees."""
        self._programs = Programs(self._model, self._owner, self._refused)
        self._structure: core.Watch | None = None
        self._parts: list[object] = []
        self._engine = self.torch
        self._trainer: Engine | None = None
        self._standing: Refusal | None = _ASKED_FOR
        self._refusals: list[Refusal] = []

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the choice, since a copy chooses anew for its own tensors."""
        return {x: vars(self)[x] for x in ("_owner", "_wanted", "_warned", "_model", "torch")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.forget()

    def current(self) -> Engine:
        """The engine for work outside training."""
        if self.learning_thread not in (None, threading.get_ident()):
            return self.torch  # a recording here would take that thread's changes for its own
        if self._wanted == "torch":
            self._model.set_eval_mode()
        elif self._structure is None or self._programs.changed():
            self._look_again()
        return self._engine

    def for_training(self) -> Engine:
        self.current()
        if self._trainer is not None:
            return self._trainer
        self._refusals = [self._standing] if self._standing else self._compile_training()
        if self._refusals and all(refusal.error for refusal in self._refusals):
            return self.torch  # which raises that error for real, or else `confirm` is called
        if self._refusals:
            self._report(next(refusal for refusal in self._refusals if not refusal.error))
        self._trainer = self.torch if self._refusals else self._engine
        return self._trainer

    def confirm(self) -> None:
        """Notes that an update has succeeded.

        What raised only while it was recorded is then left to torch.
        """
        if self._trainer is None and self._refusals:
            raised = {x.part: x._replace(error=None) for x in self._refusals}
            for routine, _ in self._owner._training_routines():
                if routine.name in raised:
                    self._programs.refusals[routine] = raised[routine.name]
            self.for_training()

    def after_rollout(self, acting: Routine) -> None:
        """Leaves acting to torch if the environments have changed any state that it reads."""
        if self._model.custom and self._trainer is not self.torch and self._programs.stale(acting):
            cause = "it reads Python state that changed during a rollout, too late for that rollout"
            refusal = Refusal(acting.name, cause, "put that state in the observation")
            self._leave_to_torch(acting, refusal)

    def refusals(self) -> list[Refusal]:
        """Returns why training isn't native, and then why any other routine that ran isn't."""
        self.for_training()
        return [
            *self._refusals,
            *(x for own, x in self._programs.refusals.items() if not own.trains),
        ]

    @property
    def reason(self) -> str:
        if self.for_training() is self.torch:
            return self._refusals[0].cause
        return "all of its training is compiled"

    def _look_again(self) -> None:
        model, programs = self._model, self._programs
        model.set_eval_mode()
        restructured = self._structure is None or self._structure.changed()
        if self._structure is None or restructured:
            unfit = refusal_of_networks(model) or self._owner._refusal()
            self._standing = unfit or refusal_of_optimizers(model)
            self._engine = self.torch if unfit else NativeEngine(programs)
            self._structure = watch_structure(model)
            self._structure.entries(vars(self._owner), list(self._owner._overridable))
            # Torch's own runs may change the rest all the time, which is no reason to try again.
            parts = [
                *model.modules(),
                *model.parameters(),
                *map(vars(self._owner).get, self._owner._overridable),
            ]
            if list(map(id, parts)) != list(map(id, self._parts)):
                programs.refusals.clear()
            self._parts = parts
        self._trainer = None
        wasteful = programs.renew(self._structure, restructured)
        for routine in wasteful if self._wanted == "auto" else ():
            changed = ", ".join(f"`{x}`" for x in programs.varying(routine)) or "Python state"
            cause = (
                f"it depends on {changed}, which changes too often for recording it again to pay"
            )
            advice = "keep what changes in a tensor or a plain number, and only do arithmetic on it"
            self._leave_to_torch(routine, Refusal(routine.name, cause, advice))

    def _leave_to_torch(self, routine: Routine, refusal: Refusal) -> None:
        self._refused(routine, refusal)
        self._programs.refusals[routine] = refusal

    @torch.inference_mode(False)
    def _compile_training(self) -> list[Refusal]:
        programs, raised = self._programs, []
        refused = any(routine.trains for routine in programs.refusals)
        for routine, rows in () if refused else self._owner._training_routines():
            found = programs.compile(routine, routine.unusual, rows)
            if not isinstance(found, Refusal) and self._wanted == "auto":
                found = refusal_of_convolutions(routine, found, rows) or found
            if isinstance(found, Refusal) and found.error:
                raised.append(found)
            elif isinstance(found, Refusal):
                programs.refusals[routine] = found
        return [*(x for own, x in programs.refusals.items() if own.trains), *raised]

    def _refused(self, routine: Routine, refusal: Refusal) -> None:
        if self._wanted == "native" and refusal.error:
            raise refusal.error
        self._report(refusal)
        if routine.trains:
            self._trainer = None

    def _report(self, refusal: Refusal) -> None:
        advice = f"; {refusal.advice}" if refusal.advice else ""
        if self._wanted == "native":
            raise ValueError(f'engine="native" can\'t run {refusal.part}: {refusal.cause}{advice}')
        if self._warned or not refusal.costly:
            return
        if sum(x.numel() for x in self._model.parameters()) <= _WORTH_A_WARNING:
            self._warned = True
            warnings.warn(
                f"this agent runs on torch, often ten times slower or more, because of "
                f"{refusal.part}: {refusal.cause}{advice}. fastrl.explain(agent) tells more, and "
                'engine="torch" silences this',
                stacklevel=first_level_outside(),
            )
