"""The compiled programs of a model's routines, kept true as the state that they read changes."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from fastrl._extension import core
from fastrl.compiler.compiled import Compiled
from fastrl.compiler.elements import MOST_ROWS
from fastrl.compiler.numbers import Inputs
from fastrl.compiler.program import Program
from fastrl.compiler.recording import Recording, record
from fastrl.compiler.unsupported import Unsupported
from fastrl.engine.method import ReplayModel
from fastrl.engine.model import Model
from fastrl.engine.native_replay import RecordedStep
from fastrl.engine.routine import Routine

# A routine, with the numbers of the inputs that are None.
_Variant: TypeAlias = tuple[Routine, tuple[int, ...]]

# A recording takes as long as this many gradient steps, or other runs, on torch.
_WORTH_RECORDING, _MOST_WASTED = 24, 8
_MOST_PIXELS, _FEWEST_ROWS = 1 << 19, 16  # of a recording's batch, which follows every number


class Refusal(NamedTuple):
    """Why a part of an agent isn't native.

    Attributes:
        error: what the user's code raised while it was recorded, if that is the cause.
        costly: false where torch is all that a user could expect.
    """

    part: str
    cause: str
    advice: str = ""
    error: Exception | None = None
    costly: bool = True


class Programs:
    """Compiles each routine when it is first needed.

    Attributes:
        refusals: of the routines that are left to torch from now on.
        updates: how many gradient steps the programs have taken.
        generation: changes whenever a program that was found may have become outdated.
    """

    def __init__(
        self, model: Model, owner: object, refused: Callable[[Routine, Refusal], None]
    ) -> None:
        """Starts with no programs.

        Routines reach Python state through `owner`. `refused` hears of `find`'s refusals.
        """
        self.model, self._roots, self._refused = model, (owner, *model.networks), refused
        self.refusals: dict[Routine, Refusal] = {}
        self._compiled: dict[_Variant, Compiled] = {}
        self._found: dict[Hashable, Program] = {}
        self._directions: dict[Routine, Tensor] = {}
        self._watch = core.Watch()
        self._checks: list[Callable[[], bool]] = []
        self._inputs: list[Inputs] = []
        self.updates = self.generation = 0
        pixels = model.observations.pixels
        self._most_rows = min(max(_MOST_PIXELS // (pixels + 1), _FEWEST_ROWS), MOST_ROWS)
        self._uses, self._recorded_at, self._wasted = (Counter[Routine]() for _ in range(3))

    def changed(self) -> bool:
        """Whether anything has changed that a program, or the last `renew`'s watch, depends on.

        If not, the programs have their numbers as they are now.
        """
        if self._watch.changed() or (self._checks and not all(same() for same in self._checks)):
            return True
        for inputs in self._inputs:
            inputs.refresh()
        return False

    @property
    def reads_what_varies(self) -> bool:
        """Whether any program depends on numbers that have changed, or that only Python can see."""
        return bool(self._checks) or any(x.varying for x in self._compiled.values())

    def stale(self, routine: Routine) -> bool:
        """Whether anything that the routine reads has changed since the last call of `changed`."""
        own = [x for (each, _), x in self._compiled.items() if each is routine]
        guards = (guard for x in own for guard in x.guards)
        return any(x.baseline.changed() or x.inputs.refresh() for x in guards)

    def renew(self, watch: core.Watch, everything: bool) -> list[Routine]:
        """Drops outdated programs, or `everything`, and then watches the others and `watch`.

        It returns the routines that are outdated so often that recording costs more than it gains.
        """
        self._found, self._watch, self._checks, self._inputs = {}, core.Watch(), [], []
        self.generation += 1
        self._watch.include(watch)
        outdated = set()
        for (routine, _), compiled in self._compiled.items():
            if compiled.guards and (everything or compiled.outdated()):
                compiled.forget()
                outdated.add(routine)
            self._follow(compiled, 0)
        for inputs in self._inputs:
            inputs.refresh()
        for routine in outdated:
            work = self.updates if routine.trains else self._uses[routine]
            last, self._recorded_at[routine] = self._recorded_at[routine], work
            self._wasted[routine] = (
                self._wasted[routine] + 1 if work - last < _WORTH_RECORDING else 0
            )
        return [routine for routine in outdated if self._wasted[routine] > _MOST_WASTED]

    def varying(self, routine: Routine) -> list[str]:
        """The names of the numbers that the routine reads, and that have changed."""
        own = (x for (each, _), x in self._compiled.items() if each is routine)
        return sorted({str(slot.key) for x in own for slot in x.varying.values()})

    def _follow(self, compiled: Compiled, first: int) -> None:
        for guard in compiled.guards[first:]:
            self._watch.include(guard.baseline.watch)
            self._checks += guard.baseline.checks
            self._inputs += [guard.inputs] if guard.inputs.tensors else []

    def find(self, routine: Routine, tables: Sequence[object] | None, rows: int) -> Program | None:
        """The program for a batch of `rows` from such tables, or from the usual ones."""
        if not routine.trains:
            self._uses[routine] += 1
        key = routine, rows, tables and tuple(map(type, tables))
        if (program := self._found.get(key)) or routine in self.refusals or not rows:
            return program
        absent = tuple(k for k, x in enumerate(tables) if x is None) if tables else routine.unusual
        if isinstance(found := self.compile(routine, absent, rows), Program):
            self._found[key] = found
            return found
        self._refused(routine, found)
        self.refusals[routine] = found
        return None

    def compile(self, routine: Routine, absent: tuple[int, ...], rows: int) -> Program | Refusal:
        variant = routine, absent
        if (compiled := self._compiled.get(variant)) is None:
            compiled = self._compiled[variant] = Compiled(
                partial(self._record, routine),
                partial(_example, routine, absent),
                (routine.function, *self._roots),
                self.model.optimizers if routine.kind in ("descent", "replay") else (),
                self._most_rows,
            )
        known = len(compiled.guards)
        try:
            program = compiled.program(rows)
            self._require_fit(routine, program, rows)
            if routine.kind == "replay" and self.model.custom and compiled.guards[known:]:
                self._require_nothing_otherwise(routine, compiled, rows)
        except Unsupported as reason:
            return Refusal(routine.name, str(reason), reason.advice)
        except Exception as error:
            cause = f"it raises on made-up data: {type(error).__name__}: {error}"
            return Refusal(routine.name, cause, "let it take any finite numbers", error)
        finally:
            self._follow(compiled, known)
        return program

    def _require_fit(self, routine: Routine, program: Program, rows: int) -> None:
        if routine.kind == "replay":
            return
        if program.written:
            raise Unsupported("the code writes to a buffer", "do that in a callback")
        if rows > self.model.chunk_size and not program.row_wise:
            raise Unsupported(
                f"it draws numbers or joins rows, and a batch of {rows:,} is cut into chunks",
                "raise chunk_size",
            )

    def _require_nothing_otherwise(self, routine: Routine, compiled: Compiled, rows: int) -> None:
        """Raises unless the update ends at the first `every` that is false, as a program does."""

        def denying(number: int, recording: Recording, *inputs: Tensor) -> None:
            steps.append(RecordedStep(self.model, recording, number))  # type: ignore[arg-type]
            routine.function(steps[-1], *inputs)

        steps: list[RecordedStep] = []
        while not steps or steps[-1].conditions >= len(steps):
            function = partial(denying, len(steps))
            stages = record(
                function, compiled.example, min(rows, compiled.most_rows), 0, compiled.roots
            ).stages
            if any(stage.every == 0 for stage in stages):
                compiled.forget()
                raise Unsupported(
                    "the update goes on where `self.every` is false",
                    "let `if self.every(n):` be its last statement, with no `else`",
                )

    def direction(self, routine: Routine) -> Tensor:
        """The vector that a program of the kind "curvature" multiplies."""
        size = sum(parameter.numel() for parameter in routine.parameters())
        if routine not in self._directions or len(self._directions[routine]) != size:
            self._directions[routine] = torch.empty(size, dtype=torch.float32, device="cpu")
        return self._directions[routine]

    def _record(self, routine: Routine, recording: Recording, *inputs: Tensor | None) -> None:
        if routine.kind == "replay":
            assert isinstance(self.model, ReplayModel)
            routine.function(RecordedStep(self.model, recording), *inputs)
            return
        with torch.set_grad_enabled(routine.kind not in ("rows", "means")):
            results = routine.function(*inputs)
        for name, result in results.items():
            if routine.kind == "rows":
                recording.output(result)
            elif routine.kind in ("means", "descent", "gradient"):
                recording.report(name, result)
        if routine.kind == "descent":
            model, trained = self.model, routine.parameters()
            with recording.aside():
                model.audit.see(results["loss"], trained)
            recording.descend(results["loss"], model.optimizers, trained, model.max_grad_norm())
        elif routine.kind == "gradient":
            recording.gradient(results["loss"], routine.parameters())
        elif routine.kind == "curvature":
            with recording.aside():
                direction = self.direction(routine).normal_()
            recording.curvature(results["loss"], routine.parameters(), direction)


def _example(routine: Routine, absent: tuple[int, ...], rows: int) -> list[Tensor | None]:
    return [None if k in absent else x for k, x in enumerate(routine.example(rows))]
