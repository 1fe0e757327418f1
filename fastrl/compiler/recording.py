"""Runs a function of a batch once on real tensors, and keeps a graph of what it did."""

import gc
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.optim import Optimizer
from torch.utils._python_dispatch import _disable_current_modes

from fastrl._extension import core
from fastrl.compiler.baseline import Address, Slot
from fastrl.compiler.derivatives import curvature, gradients
from fastrl.compiler.dispatch import Dispatch
from fastrl.compiler.draws import Draws
from fastrl.compiler.elements import ROW, STOP, Algebra, elements_of, has_rows
from fastrl.compiler.escapes import plain_name
from fastrl.compiler.graph import SUMS, Graph, Node, dependents
from fastrl.compiler.guard import Guard
from fastrl.compiler.numbers import Number, with_tensors
from fastrl.compiler.require import require
from fastrl.compiler.tensors import Tensors
from fastrl.compiler.unsupported import Unsupported
from fastrl.ops.recurrence import State, Step, recur, unrolled

_ONE_AT_A_TIME = threading.RLock()
KEY = 0x5EED  # of a recording's draws


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Encodes as torch's `one_hot` does, but without reading the indices to check them."""
    count = int(tensor.max()) + 1 if num_classes < 0 else num_classes
    flags = tensor[..., None] == torch.arange(count, device=tensor.device)
    torch._is_all_true(flags.any(-1))
    return flags.long()


def _lstm(*args: Any) -> Any:
    """Runs `torch.lstm` without oneDNN, which would make one operation of it."""
    enabled = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        return torch.lstm(*args)
    finally:
        torch._C._set_mkldnn_enabled(enabled)


_SUBSTITUTES: dict[Any, Any] = {torch.nn.functional.one_hot: one_hot, torch.lstm: _lstm}


class Result(NamedTuple):
    """A value that the program computes, with the one that torch computed."""

    node: Node
    expected: Tensor


class OptimizerStep(NamedTuple):
    optimizer: Optimizer
    gradients: list[tuple[Tensor, Result]]  # by parameter
    max_norm: Node


@dataclass
class Stage:
    """What is computed between two changes of the weights, and the change that ends it."""

    every: int = 1
    outputs: list[Result] = field(default_factory=list)
    reports: list[tuple[str, Result]] = field(default_factory=list)
    vector: Result | None = None
    requirements: list[tuple[Node, str]] = field(default_factory=list)
    assignments: list[tuple[int, Node]] = field(default_factory=list)
    counters: list[tuple[int, int]] = field(default_factory=list)
    steps: list[OptimizerStep] = field(default_factory=list)
    followers: list[tuple[int, int, Node]] = field(default_factory=list)

    def results(self) -> list[Result]:
        """Returns the stage's results that lie in shared memory."""
        of_steps = [result for step in self.steps for _, result in step.gradients]
        return [*(x for _, x in self.reports), *([self.vector] if self.vector else []), *of_steps]

    def is_empty(self) -> bool:
        return not (self.nodes() or self.counters)

    def nodes(self) -> list[Node]:
        changes = [*(x for x, _ in self.requirements), *(x for _, x in self.assignments)]
        settings = [*(x.max_norm for x in self.steps), *(x for _, _, x in self.followers)]
        return [*(x.node for x in (*self.outputs, *self.results())), *changes, *settings]


class Recording(Draws):
    """The recorder that a function is given beside its inputs, to say what its results are for."""

    def __init__(self, rows: int, guard: Guard) -> None:
        super().__init__(KEY)
        self.rows, self.guard, self.graph = rows, guard, Graph()
        self._algebra = Algebra(self.graph, rows)
        self.tensors = Tensors(self._algebra, guard)
        self._dispatch = Dispatch(self._algebra, self.tensors)
        self.inputs: list[Tensor | None] = []
        self.stages = [Stage()]
        self.follows: int | None = None  # the input that links rows into sequences, if one does
        self.reached: tuple[bool, ...] = ()  # whether a `gradient`'s loss depends on each parameter

    def run(self, function: Callable[..., object], inputs: Sequence[Tensor | None]) -> None:
        self.inputs = list(inputs)
        given = [x if x is None else x.clone() for x in inputs]
        for k, x in enumerate(given):
            if x is not None:
                node = self.graph.node("input", (), x[0].numel(), False, which=k)
                self.tensors.write(x, self._algebra.by_row(node).reshape(x.shape))
        try:
            plain_attention = sdpa_kernel(SDPBackend.MATH)
            with plain_attention, self.guard.inputs.substituted(), self._dispatch, self:
                function(self, *given)
                self._end_stage()
        finally:
            self.tensors.restore()
        while len(self.stages) > 1 and self.stages[-1].is_empty():
            self.stages.pop()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = plain_name(func, (*args, *(kwargs or {}).values()))
        if name in ("data", "detach"):
            with self.aside():  # so that a write through the alias is known to be one to a weight
                self.tensors.meet(args[0])
        if func is recur:
            return self._recur(*args)
        if func is require:
            with self._dispatch.requiring(args[1]):
                return func(*args)
        if self.guard.inputs.exist:
            with self.aside():
                func, args, kwargs = with_tensors(func, args, kwargs or {})
        return super().__torch_function__(_SUBSTITUTES.get(func, func), types, args, kwargs)

    def _recur(self, step: Step, inputs: Any, first: State, back: Tensor) -> Any:
        """Records one step on all rows, each given the state that torch's own loop gave it."""
        with self.aside():
            self.follows, draws = self._of_each_row(back).which, self.count
            before = unrolled(step, inputs, first, back).states_by_row()
            starts = map(self._of_each_row, first)
            carries = [self.graph.carry("previous", x, x.features) for x in starts]
            for tensor, node in zip(before, carries, strict=True):
                self.tensors.write(tensor, self._algebra.by_row(node).reshape(tensor.shape))
        known = len(self.graph.nodes)
        with self:
            output, after = step(inputs, before)
        checks = {node for node, _ in self._dispatch.requirements}
        if any(x.op in SUMS and x not in checks for x in self.graph.nodes[known:]):
            raise Unsupported("a recurrent module joins rows of the batch", "keep them apart")
        if self.count != draws:
            raise Unsupported("a recurrent module draws random numbers", "draw outside it")
        with self.aside():
            for tensor, node in zip(after, carries, strict=True):
                node.source = self._of_each_row(tensor, 0 if tensor.requires_grad else STOP)
        return output

    def _of_each_row(self, tensor: Tensor, stop: int = 0) -> Node:
        elements = self.tensors.read(tensor).reshape(self.rows, -1) | stop
        return self._algebra.node(self._algebra.one_row(elements), False)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Suspends the recording within the block, for work that is not part of the function."""
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            yield

    def draw(self, shape: Sequence[int], normal: bool, like: Tensor | None = None) -> Tensor:
        with self.aside():
            tensor, rows = super().draw(shape, normal), self.rows
            size, inner = tensor.numel(), self._elements_a_row(shape, like)
            settings: Any = {"which": self.count - 1, "a": normal, "b": inner or size}
            node = self.graph.node(
                "noise", (), size // rows if inner else size, not inner, **settings
            )
            by_row = self._algebra.by_row(node).reshape(rows, -1, inner or 1).swapaxes(0, 1)
            self.tensors.write(
                tensor, (by_row if inner else elements_of(node)).reshape(tensor.shape)
            )
        return tensor

    def _elements_a_row(self, shape: Sequence[int], like: Tensor | None) -> int:
        """How many elements of a draw lie between one row and the next; 0 if it is shared.

        Where only the shape tells, a wrong guess mixes rows later, and so is refused.
        """
        if like is not None and has_rows(elements := self.tensors.read(like)):
            row = elements.ravel() & ROW
            return int(np.argmax(row != row[0])) or len(row)
        axes = [axis for axis, size in enumerate(shape) if size % self.rows == 0]
        return torch.Size(shape[axes[0] + 1 :]).numel() if axes else 0

    def _mean(self, tensor: Tensor) -> Node:
        elements = self.tensors.read(tensor)
        mean = self._algebra.mean(elements, range(elements.ndim)).ravel()
        node = self._algebra.node(mean, not has_rows(mean))
        return node if node.shared else node.total() / self.graph.count

    def _in_shared_memory(self, node: Node) -> Node:
        aliases = node.op in ("tensor", "take", "stop")
        return self.graph.node("spread", (node,)) if aliases else node

    def _setting(self, value: Any) -> Node:
        if type(value) is not Number:
            return self.graph.constant(value)
        return self._in_shared_memory(self._mean(self.guard.inputs.tensor(value)))

    def output(self, tensor: Tensor) -> None:
        """Adds a result that has some numbers for each row."""
        with self.aside():
            number = sum(len(stage.outputs) for stage in self.stages)
            node = self.graph.node("output", (self._of_each_row(tensor),), which=number)
            self.stages[-1].outputs.append(Result(node, tensor.detach().clone()))

    def report(self, name: str, tensor: Tensor) -> None:
        """Adds a result of which the mean counts."""
        with self.aside():
            node = self._in_shared_memory(self._mean(tensor))
            self.stages[-1].reports.append((name, Result(node, tensor.detach().float().mean())))

    def _gradients(self, loss: Tensor, parameters: Sequence[Tensor]) -> dict[Tensor, Result]:
        """Returns the gradients of the loss's mean, for the parameters that autograd gives one."""
        if not parameters or not loss.requires_grad:
            return {}
        expected = torch.autograd.grad(
            loss.mean(), parameters, allow_unused=True, retain_graph=True
        )
        leaves = [x for x in map(self.tensors.leaf, parameters) if x is not None]
        found = core.untraced(gradients, {self._mean(loss): self.graph.constant(1)}, leaves)
        return {
            parameter: Result(self._in_shared_memory(self._or_zeros(found, parameter)), gradient)
            for parameter, gradient in zip(parameters, expected, strict=True)
            if gradient is not None
        }

    def _or_zeros(self, found: dict[Node, Node], parameter: Tensor) -> Node:
        node = found.get(self.tensors.leaf(parameter))  # type: ignore[arg-type]
        return node or self.graph.assemble([], parameter.numel(), True)

    def _set_vector(self, nodes: Sequence[Node], expected: Sequence[Tensor]) -> None:
        ends = np.cumsum([x.features for x in nodes]).tolist()
        parts = [(x, range(end - x.features, end)) for x, end in zip(nodes, ends, strict=True)]
        node = self._in_shared_memory(self.graph.assemble(parts, ends[-1], True))
        self.stages[-1].vector = Result(node, torch.cat([x.reshape(-1) for x in expected]))

    def gradient(self, loss: Tensor, parameters: Sequence[Tensor]) -> None:
        """Makes the gradient of the loss's mean a result, as one flat vector."""
        with self.aside():
            found = self._gradients(loss, parameters)
            self.reached = tuple(x in found for x in parameters)
            zeros = (Result(self._or_zeros({}, x), torch.zeros_like(x)) for x in parameters)
            self._set_vector(*zip(*map(found.get, parameters, zeros), strict=True))

    def curvature(
        self, divergence: Tensor, parameters: Sequence[Tensor], direction: Tensor
    ) -> None:
        """Makes the Hessian of a divergence at its minimum, times a flat direction, the result.

        All that doesn't depend on the direction is left to a first stage, which need run only once.
        """
        with self.aside():
            mean, graph = self._mean(divergence), self.graph
            self._end_stage()
            self.tensors.meet(direction)
            whole, directions, at = self.tensors.leaf(direction), {}, 0
            for parameter in parameters:
                span = range(at, at := at + parameter.numel())
                if whole is not None and (leaf := self.tensors.leaf(parameter)) is not None:
                    directions[leaf] = whole.take(span)
            found = core.untraced(curvature, mean, directions)
            moving = dependents([whole] if whole else [], graph.nodes)
            for node in graph.nodes:
                node.stage = int(node in moving)
            of: Any = {"inputs": parameters, "materialize_grads": True}
            first = torch.autograd.grad(divergence.mean(), create_graph=True, **of)
            second = torch.autograd.grad(
                torch.cat([x.reshape(-1) for x in first]) @ direction, **of
            )
            self._set_vector([self._or_zeros(found, x) for x in parameters], second)

    def descend(
        self,
        loss: Tensor,
        optimizers: Iterable[Optimizer],
        parameters: Sequence[Tensor],
        max_norm: float,
    ) -> None:
        """Ends a stage with a step of each optimizer, on the gradient of the loss's mean."""
        with self.aside():
            found, stepped = self._gradients(loss, parameters), []
            for optimizer in optimizers:
                held = [
                    x for group in optimizer.param_groups for x in group["params"] if x in found
                ]
                if held:
                    pairs, bound = [(x, found[x]) for x in held], self._setting(max_norm)
                    self.stages[-1].steps.append(OptimizerStep(optimizer, pairs, bound))
                stepped += held
            self._end_stage(stepped)

    def follow(self, pairs: Iterable[tuple[Tensor, Tensor, float]]) -> None:
        """Ends a stage by moving each target that share of the way to its source."""
        with self.aside():
            number, pairs = self.tensors.number, [x for x in pairs if self._may_differ(*x[:2])]
            shares = {key: self._setting(x) for key, x in {id(x): x for *_, x in pairs}.items()}
            followers = [(number(x), number(y), shares[id(tau)]) for x, y, tau in pairs]
            self.stages[-1].followers += followers
            self._end_stage([target for target, _, _ in pairs])

    def _may_differ(self, target: Tensor, source: Tensor) -> bool:
        """Whether a target can move: all but float32 tensors and counters are constants."""
        if source.dtype == torch.float32 or self.tensors.is_borrowed(source):
            return source.numel() > 0
        if not torch.equal(target, source):
            raise Unsupported(f"a target's {target.dtype} buffer differs from its network's")
        self.guard.value_of(target)
        self.guard.value_of(source)
        return False

    def every(self, updates: int) -> None:
        """Makes all that follows part of one update in so many, or with 0 of none."""
        self._end_stage()
        self.stages[-1].every = math.lcm(self.stages[-1].every, updates)

    def _end_stage(self, changed: Iterable[Tensor] = ()) -> None:
        with self.aside():
            stage = self.stages[-1]
            stage.requirements, self._dispatch.requirements = self._dispatch.requirements, []
            stage.assignments, stage.counters = self.tensors.changes()
            self.stages.append(Stage(stage.every))
            self.graph.stage += 1
            for tensor in changed:
                if self.tensors.leaf(tensor) is not None:
                    self.tensors.renew(tensor)


def record(
    function: Callable[..., object],
    example: Callable[[int], Sequence[Tensor | None]],
    rows: int,
    seed: int,
    roots: Iterable[object],
    varying: Mapping[Address, Slot] | None = None,
) -> Recording:
    """Records `function(recording, *example(rows))`, and leaves no trace of having run it.

    `roots` are the objects through which the function reaches Python state, and the numbers in the
    `varying` slots become inputs. Raises Unsupported.
    """
    guard = Guard([function, example, *roots], varying or {})
    recording, collecting = Recording(rows, guard), gc.isenabled()
    gc.disable()  # a finaliser that ran now would look like part of the function
    try:
        with (
            _ONE_AT_A_TIME,
            torch.random.fork_rng([]),
            torch.inference_mode(False),
            guard.following(),
        ):
            torch.default_generator.manual_seed(seed)
            with torch.no_grad():
                inputs = example(rows)
            with torch.enable_grad():
                recording.run(function, inputs)
    finally:
        if collecting:
            gc.enable()
    return recording
