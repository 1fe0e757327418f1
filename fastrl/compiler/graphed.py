"""A function of tensors as a graph: recorded under a guard, captured, and checked against torch."""

import gc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten, tree_unflatten

from fastrl.compiler.baseline import Address, Slot
from fastrl.compiler.capture import Addresses, capture
from fastrl.compiler.escapes import plain_name
from fastrl.compiler.guard import Guard
from fastrl.compiler.numbers import Inputs, with_tensors
from fastrl.compiler.recording import KEY, one_hot
from fastrl.compiler.require import OUTSIDE, require
from fastrl.compiler.tape import Tape, kernel
from fastrl.compiler.unsupported import Unsupported
from fastrl.nets.seeding import seeded_torch

_TOLERANCE = 0.01  # of the size of a result, or of its change; sums by atomics have no fixed order


def _normal(mean: Any = 0.0, std: Any = 1.0, *others: Any, **keywords: Any) -> Tensor:
    """Draws as `torch.normal` does, but without reading the deviations to check their sign."""
    if others or keywords or not isinstance(std, Tensor):
        return torch.normal(mean, std, *others, **keywords)
    with torch.no_grad():
        return mean + std * torch.randn_like(mean + std)  # type: ignore[no-any-return]


class _Functions(TorchFunctionMode):
    """Handles what lies above ATen: changing numbers, checks of values, and ways out of torch."""

    def __init__(self, tape: Tape, numbers: Inputs | None) -> None:
        super().__init__()
        self._tape, self._numbers = tape, numbers
        self.checks: list[tuple[Tensor, str]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is not torch.autograd.grad:
            plain_name(func, (*args, *kwargs.values()))
        if func is kernel:
            return self._tape.call(*args)
        if func in (require, torch._is_all_true):
            self.checks.append((args[0].all(), args[1] if func is require else OUTSIDE))
            return True
        if func is torch.nn.functional.one_hot:
            with self:
                return one_hot(*args, **kwargs)
        if self._numbers and self._numbers.exist:
            with self._tape.aside():
                func, args, kwargs = with_tensors(func, args, kwargs)
        return (_normal if func is torch.normal else func)(*args, **kwargs)


class Graphed:
    """A function that runs as one launch, on tensors of the shapes that it was made with.

    Attributes:
        guard: watches the Python state that the function read, unless it was given no roots.
        checks: a flag for each check of values in the function, with its message. A flag is false
            once that check has failed in any call.
        draws: whether it uses torch's generator.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        inputs: Sequence[Any],
        device: torch.device,
        roots: Iterable[object] | None = None,
        varying: Mapping[Address, Slot] | None = None,
    ) -> None:
        """Records, captures and checks the function.

        It raises Unsupported, or whatever the function raises, and leaves no trace of having run.
        """
        self.guard = None if roots is None else Guard(roots, varying or {}, device)
        self._inputs = [x.detach().clone() if isinstance(x, Tensor) else x for x in inputs]
        self._given: list[tuple[Any, int]] = [(None, 0)] * len(inputs)
        tape = Tape(device)
        try:
            with seeded_torch(KEY, device):
                record(tape, self.guard, lambda functions: self._run(tape, functions, function))
            expected = [now.clone() for now, _ in tape.written.values()]
            try:
                with seeded_torch(KEY, device), _no_finalisers():
                    self._replay = capture(tape, device)
                _undo(tape)
                with seeded_torch(KEY, device):
                    self._replay()
            except RuntimeError as error:
                cause = str(error).strip().partition("\n")[0]
                raise Unsupported(f"the capture failed: {cause}") from None
            _require_agreement(tape, expected)
        finally:
            _undo(tape)
        self.draws, self._addresses = tape.draws, Addresses(tape)
        self._read = [
            k for k, x in enumerate(self._inputs) if isinstance(x, Tensor) and tape.reads(x)
        ]
        self._overwrites = {k for k in self._read if tape.writes(self._inputs[k])}
        tape.written.clear()
        self._tape = tape  # which keeps all that the graph reads alive

    def _run(self, tape: Tape, functions: _Functions, function: Callable[..., Any]) -> None:
        """Runs the function on the tape, and copies its results out of the graph's own memory."""
        results, self._structure = tree_flatten(function(*self._inputs))
        with tape.aside():
            self._outputs = [torch.zeros_like(x.detach().contiguous()) for x in results]
            self.checks = [(torch.ones_like(x), message) for x, message in functions.checks]
        with torch.no_grad():
            for output, result in zip(self._outputs, results, strict=True):
                output.copy_(result)
            for (flag, _), (holds, _) in zip(self.checks, functions.checks, strict=True):
                flag.logical_and_(holds)

    def outdated(self) -> bool:
        """Whether it no longer stands for the function. Otherwise its numbers become current."""
        if self._addresses.changed() or (self.guard and self.guard.baseline.changed()):
            return True
        if self.guard:
            self.guard.inputs.refresh()
        return False

    @torch.no_grad()
    def __call__(self, inputs: Sequence[Any]) -> Any:
        """Returns the results as new tensors. An input that hasn't changed isn't copied again."""
        for k in self._read:
            x, (last, version) = inputs[k], self._given[k]
            if x.is_inference():  # which counts no versions
                self._inputs[k].copy_(x)
                self._given[k] = None, 0
            elif x is not last or x._version != version or k in self._overwrites:
                self._inputs[k].copy_(x)
                self._given[k] = x, x._version
        self._replay()
        return tree_unflatten([x.clone() for x in self._outputs], self._structure)


def record(tape: Tape, guard: Guard | None, run: Callable[[_Functions], None]) -> None:
    functions = _Functions(tape, guard.inputs if guard else None)
    following: AbstractContextManager[None] = guard.following() if guard else nullcontext()
    substituted = guard.inputs.substituted() if guard else nullcontext()
    in_this_thread = torch.autograd.set_multithreading_enabled(False)
    with in_this_thread, _no_finalisers(), following, substituted, tape, functions:
        run(functions)
    tape.finish()


@contextmanager
def _no_finalisers() -> Iterator[None]:
    """Holds the garbage collector back within the block.

    A finaliser would look like part of a recorded function, and another graph's spoils a capture.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@torch.no_grad()
def _undo(tape: Tape) -> None:
    for now, before in tape.written.values():
        now.copy_(before)


def _require_agreement(tape: Tape, expected: list[Tensor]) -> None:
    for (now, earlier), wanted in zip(tape.written.values(), expected, strict=True):
        if now.is_meta or torch.equal(now, wanted):
            continue
        ours, theirs, before = (x.double() for x in (now, wanted, earlier))
        same = (ours == theirs) | (ours.isnan() & theirs.isnan())
        change = (theirs - before).nan_to_num(0, 0, 0).norm()
        if not torch.where(same, 0, ours - theirs).norm() <= _TOLERANCE * change + 1e-6:
            raise Unsupported(
                "the graph and torch disagree", "report this, since it is a fault of fastrl's"
            )
