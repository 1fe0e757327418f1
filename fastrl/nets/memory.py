"""Networks with memory, which carry a state from one step of an episode to the next.

A batch of observations brings a Recall with it, which says what each row remembers. So a loss calls
a network with memory as it calls any other, on `batch.obs`.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from fastrl.ops.recurrence import State, recur
from fastrl.spaces.leaves import as_array

_NO_HISTORY = (
    "this network has memory, so it needs each row's past: in a loss, give it batch.obs itself, "
    "and elsewhere use agent.predict"
)


@dataclass(eq=False)
class Recall:
    """What the rows of a batch remember.

    Attributes:
        states: for each module, the state that it had before each row, as [B, size] parts.
        start: [B] flags of the rows that begin an episode, and so forget that state.
        back: how far back each row's previous step lies in the batch, as for `recur`. Without it,
            each row is one step from its own state.
        outputs: if it is a dict, each module runs only once.
        after: the states that such single steps have given.
    """

    states: dict["Recurrent", State]
    start: Tensor | None
    back: Tensor | None = None
    outputs: dict["Recurrent", Any] | None = None
    after: dict["Recurrent", State] = field(default_factory=dict)


def recalling(obs: Any, recall: Recall | None) -> Any:
    """Attaches a recall to the observations, and returns them."""
    for leaf in tree_leaves(obs) if recall else ():
        leaf._recall = recall
    return obs


def recall_of(obs: Any) -> Recall | None:
    first = obs if isinstance(obs, Tensor) else tree_leaves(obs)[0]
    return getattr(first, "_recall", None)


def copied(obs: Any) -> Any:
    """Returns a copy of the observations, with their recall, that a network may write to."""
    return recalling(tree_map(torch.clone, obs), recall_of(obs))


def for_one_pass(obs: Any) -> Any:
    """The observations, for a policy and a critic that are to run their shared memory only once."""
    if (recall := recall_of(obs)) is None:
        return obs
    return recalling(tree_map(Tensor.detach, obs), replace(recall, outputs={}))


def is_recurrent(net: Any) -> bool:
    """Whether a module has `initial_state`, and takes a state after its observations."""
    if not callable(getattr(net, "initial_state", None)):
        return False
    return isinstance(net, torch.jit.ScriptModule) or len(signature(net.forward).parameters) > 1


class Recurrent(nn.Module):
    """Runs a module of one step, `net(obs, state)` → (output, state), as a function of a batch."""

    def __init__(self, net: nn.Module, initial_state: Callable[[int], Any]) -> None:
        super().__init__()
        self.net, self._initial_state = net, initial_state
        with torch.no_grad():
            two, again, three = map(initial_state, (2, 2, 3))
        self._form = _form_of(two)
        if not all(map(torch.equal, tree_leaves(two), tree_leaves(again))):
            raise ValueError(
                "initial_state must give the same each time, or an update can't repeat what acted"
            )
        self._axes, self._shapes = [], []  # of each part: the batch's axis, and the others
        for x, y in zip(tree_leaves(two), tree_leaves(three), strict=True):
            axes = [
                k for k, pair in enumerate(zip(x.shape, y.shape, strict=True)) if pair == (2, 3)
            ]
            if len(axes) != 1 or not x.numel():
                raise ValueError(
                    "each part of initial_state(batch_size) needs one axis of that size, and "
                    f"batch_size=3 gives {list(y.shape)}"
                )
            self._axes += axes
            self._shapes.append(x.select(axes[0], 0).shape)
        self.sizes = [math.prod(shape) for shape in self._shapes]

    def forward(self, obs: Any) -> Any:
        if (recall := recall_of(obs)) is None:
            raise ValueError(_NO_HISTORY)
        if self not in recall.states:
            raise ValueError("only an agent's own policy and critic can have memory in its losses")
        if recall.outputs and self in recall.outputs:
            return recall.outputs[self]
        inputs, state = (obs,) if recall.start is None else (obs, recall.start), recall.states[self]
        if recall.back is None:
            output, recall.after[self] = self._step(inputs, state)
        else:
            output = recur(self._step, inputs, state, recall.back)
        if recall.outputs is not None:
            recall.outputs[self] = output
        return output

    def _step(self, inputs: tuple[Any, ...], state: State) -> tuple[Any, State]:
        obs, rows = tree_map(torch.clone, inputs[0]), state[0].shape[0]
        if len(inputs) == 1:
            state = [x.clone() for x in state]  # the module may write to it
        for start in inputs[1:]:
            pairs = zip(self.initial(rows), state, strict=True)
            state = [torch.where(start[:, None], new.to(old.device), old) for new, old in pairs]
        result = self.net(obs, self.whole(state))
        if not (isinstance(result, tuple | list) and len(result) == 2):
            found = type(result).__name__
            raise TypeError(f"a module with initial_state must return (output, state), got {found}")
        return result[0], self.parts(result[1], rows)

    def initial(self, rows: int) -> State:
        return self.parts(self._initial_state(rows), rows)

    def whole(self, parts: State, plain: bool = False) -> Any:
        """The state as the module takes it, or else in `plain` tuples, from [B, size] parts."""
        each = zip(parts, self._shapes, self._axes, strict=True)
        leaves = [x.reshape(x.shape[0], *shape).movedim(0, k).contiguous() for x, shape, k in each]
        return _filled(self._form, iter(leaves), plain)

    def parts(self, state: Any, rows: int) -> State:
        """Splits a module's state into [B, size] parts, or raises if it has another form."""
        leaves = [
            x if isinstance(x, Tensor) else torch.tensor(as_array("a state", x)).float()
            for x in _leaves(self._form, state)
        ]
        each = zip(self._shapes, self._axes, strict=True)
        wanted = [[*shape[:k], rows, *shape[k:]] for shape, k in each]
        if (found := [list(x.shape) for x in leaves]) != wanted:
            raise ValueError(
                f"a state for a batch of {rows} must have parts of the shapes {wanted}, as "
                f"initial_state gives them, got {found}"
            )
        each_part = zip(leaves, self._axes, self.sizes, strict=True)
        return [x.movedim(k, 0).reshape(rows, size) for x, k, size in each_part]


def _form_of(state: Any) -> Any:
    """The state's tuples, with 0 for each tensor."""
    if isinstance(state, Tensor) and state.dtype == torch.float32:
        return 0
    if not (isinstance(state, tuple | list) and state):
        found = state.dtype if isinstance(state, Tensor) else type(state).__name__
        raise TypeError(
            f"initial_state must return a float32 tensor or a tuple of them, not {found}"
        )
    return getattr(state, "_make", type(state))(map(_form_of, state))


def _filled(form: Any, leaves: Iterator[Tensor], plain: bool) -> Any:
    if form == 0:
        return next(leaves)
    make = tuple if plain else getattr(form, "_make", type(form))
    return make([_filled(x, leaves, plain) for x in form])


def _leaves(form: Any, state: Any) -> Iterator[Any]:
    """The state's parts. Where it has too few or too many, their shapes will tell."""
    if form == 0 or not isinstance(state, tuple | list | np.ndarray) or len(state) != len(form):
        yield state
    else:
        for pair in zip(form, state, strict=True):
            yield from _leaves(*pair)


class Memory:
    """The recurrent modules of some networks. Their states are joined in a [B, size] table."""

    def __init__(self, networks: Iterable[nn.Module]) -> None:
        found = (x for network in networks for x in network.modules() if isinstance(x, Recurrent))
        self.modules = list(dict.fromkeys(found))
        self._sizes = [size for module in self.modules for size in module.sizes]
        self.size = sum(self._sizes)

    def __bool__(self) -> bool:
        return bool(self.modules)

    def recall(self, table: Tensor, start: Tensor | None, back: Tensor | None = None) -> Recall:
        parts = iter(table.split(self._sizes, 1))
        return Recall({x: [next(parts) for _ in x.sizes] for x in self.modules}, start, back)

    def at_start(self, obs: Tensor) -> Any:
        """A copy of the observations, as the first of their episodes."""
        if not self:
            return obs.clone()
        table = obs.new_zeros(len(obs), self.size)
        return recalling(obs.clone(), self.recall(table, obs.new_ones(len(obs), dtype=torch.bool)))

    def after(self, obs: Any, recall: Recall) -> Tensor:
        """The table after one step. It runs the modules that haven't taken that step yet."""
        for module in self.modules:
            if module not in recall.after:
                module(recalling(obs, recall))
        return torch.cat([x for module in self.modules for x in recall.after[module]], 1)

    def for_user(self, table: Any) -> Any:
        """A table as the states that the modules take, in plain tuples: one, or else a tuple."""
        states = self.recall(torch.as_tensor(table), None).states
        each = tuple(module.whole(parts, plain=True) for module, parts in states.items())
        return each if len(each) > 1 else each[0]

    def from_user(self, state: Any, rows: int) -> Tensor:
        """Joins the modules' states into a table. Arrays and lists serve in place of tensors."""
        each = zip(self.modules, state if len(self.modules) > 1 else [state], strict=True)
        return torch.cat([x for module, own in each for x in module.parts(own, rows)], 1)

    @torch.no_grad()
    def initial(self, rows: int) -> Tensor:
        """The table at the start of an episode."""
        return torch.cat([x for module in self.modules for x in module.initial(rows)], 1)
