"""A function of a batch, with its programs for the sizes of batch that it has met."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from torch import Tensor
from torch.optim import Optimizer

from fastrl.compiler.baseline import Address, Slot
from fastrl.compiler.elements import MOST_ROWS
from fastrl.compiler.guard import Guard
from fastrl.compiler.program import Program, Translation, signature
from fastrl.compiler.recording import Recording, record
from fastrl.compiler.unsupported import Unsupported

_TRIAL_ROWS = 7
_MOST_SIZES = 16  # of code that reads sizes; past so many, one between two that agree is trusted


@dataclass
class _Span:
    """A program, and the sizes between which the function has the same graph."""

    fewest: int
    most: int
    signature: tuple[Hashable, Hashable]
    program: Program


@dataclass(eq=False)
class Compiled:
    """A function of a batch, with its programs.

    Python may compute with a batch's size, so users' code is recorded at the sizes that it gets.

    Attributes:
        function: is given a Recording, and then tensors whose first axis is the batch.
        example: makes such tensors at random, for a number of rows.
        roots: the objects through which the function reaches Python state.
        optimizers: all that the function may step.
        most_rows: a larger batch is recorded at this size, if the code ignores the size.
        varying: the slots whose numbers have changed, and so are inputs.
        guards: of the recordings. After a change, call `forget`.
    """

    function: Callable[..., object]
    example: Callable[[int], Sequence[Tensor | None]]
    roots: Sequence[object] = ()
    optimizers: Sequence[Optimizer] = ()
    most_rows: int = MOST_ROWS
    guards: list[Guard] = field(default_factory=list)
    _spans: list[_Span] = field(default_factory=list)
    _by_size: dict[int, Program] = field(default_factory=dict)
    _checked: set[Hashable] = field(default_factory=set)
    varying: dict[Address, Slot] = field(default_factory=dict)

    def outdated(self) -> bool:
        return any(guard.baseline.changed() for guard in self.guards)

    def forget(self) -> None:
        """Drops the programs, so that the function is recorded again.

        The numbers that have changed are inputs from then on.
        """
        for guard in self.guards:
            self.varying |= {slot.address: slot for slot in guard.baseline.changed_numbers()}
        self.guards, self._spans, self._by_size = [], [], {}

    def program(self, rows: int) -> Program:
        """Returns the program for so many rows, or raises Unsupported or the function's error."""
        if (rows := min(rows, self.most_rows)) not in self._by_size:
            self._by_size[rows] = self._for_new_size(rows)
        return self._by_size[rows]

    def _for_new_size(self, rows: int) -> Program:
        doubt = any(x.reads_sizes for x in self.guards) and len(self._by_size) < _MOST_SIZES
        for span in () if doubt else self._spans:
            if span.fewest <= rows <= span.most:
                return span.program
        trial = None if self._spans else self._record(_TRIAL_ROWS, 0)
        if trial and not trial.guard.saw_users_code:  # no size matters to fastrl's code, or torch's
            return self._add(trial, 1, self.most_rows)
        recording = self._record(rows, 1)
        found = signature(recording)
        for span in self._spans:
            if span.signature == found:
                span.fewest, span.most = min(span.fewest, rows), max(span.most, rows)
                return span.program
        if trial and signature(trial) == found:
            return self._add(recording, min(rows, _TRIAL_ROWS), max(rows, _TRIAL_ROWS))
        if rows == self.most_rows:
            raise Unsupported(f"the code depends on the size of a batch of over {rows:,} rows")
        if found[0] not in self._checked and signature(self._record(rows, 2)) != found:
            raise Unsupported("the code does something else each time that it runs")
        return self._add(recording, rows, rows)

    def _record(self, rows: int, seed: int) -> Recording:
        try:
            return record(self.function, self.example, rows, seed, self.roots, self.varying)
        except Exception:
            if not self.varying:
                raise
            self.varying = {}  # the code may need a real number where it got a stand-in
            return self._record(rows, seed)

    def _add(self, recording: Recording, fewest: int, most: int) -> Program:
        translation, found = Translation(recording, self.optimizers), signature(recording)
        # One unit at its kink may put a gradient off, so a second batch has the last word.
        if found[0] not in self._checked and translation.disagreement():
            other = self._record(recording.rows, 3)
            if name := Translation(other, self.optimizers).disagreement():
                raise Unsupported(
                    f"the native program and torch disagree on {name}",
                    "report this, since it is a fault of fastrl's",
                )
        self._checked.add(found[0])
        self.guards.append(recording.guard)
        self._spans.append(_Span(fewest, most, found, translation.program))
        return translation.program
