"""Follows the ATen operations that torch runs, and adds their nodes to a graph."""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fastrl._extension import core
from fastrl.compiler.elements import STOP, Algebra, Elements, constants, has_rows
from fastrl.compiler.graph import Node
from fastrl.compiler.operations import OPERATIONS
from fastrl.compiler.pointwise import POINTWISE, trunc, truth
from fastrl.compiler.require import OUTSIDE
from fastrl.compiler.tensors import BY_PRODUCT, Tensors
from fastrl.compiler.unsupported import READS_A_VALUE, Unsupported, users_line

# These only move elements, so they can run on the Elements of their first argument.
_MOVES = frozenset(
    "cat stack clone repeat flip roll tril triu diag_embed constant_pad_nd _unsafe_view "
    "unsafe_split slice_scatter select_scatter reflection_pad1d reflection_pad2d replication_pad1d "
    "replication_pad2d pixel_shuffle pixel_unshuffle".split()
)
_INDEXING = ("index", "index_select", "gather")
_SHAPED_LIKE = frozenset(
    "empty_like zeros_like ones_like full_like new_empty new_empty_strided new_zeros new_ones "
    "new_full is_same_size".split()
)
_ON_TRUTHS = {
    "bitwise_not": "logical_not",
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
    "bitwise_xor": "logical_xor",
    "add": "logical_or",
}
_LARGEST_FACTOR = 256


def _tensors(arguments: Any) -> Iterator[Tensor]:
    for x in arguments:
        if isinstance(x, Tensor):
            yield x
        elif isinstance(x, list | tuple):
            yield from _tensors(x)


def _converted(x: Any, convert: Any) -> Any:
    if isinstance(x, list | tuple):
        return [_converted(each, convert) for each in x]
    return convert(x) if isinstance(x, Tensor) else x


@functools.cache
def _traits(func: Any) -> tuple[str, bool, bool, bool]:
    """An operation's name, and whether it is a view, writes to its first argument, or draws."""
    name, schema = func.overloadpacket.__name__, func._schema.arguments
    in_place = bool(schema) and schema[0].alias_info is not None and schema[0].alias_info.is_write
    views = func.is_view or torch.Tag.inplace_view in func.tags
    name = name.removesuffix("_") if in_place else name
    return (
        name,
        views and name not in ("resize", "set"),
        in_place,
        torch.Tag.nondeterministic_seeded in func.tags,
    )


class Dispatch(TorchDispatchMode):
    """A mode that runs operations on real tensors, and tells `tensors` what the results are.

    Attributes:
        requirements: counts of broken constraints, each with its message, as torch's distributions
            check them.
    """

    def __init__(self, algebra: Algebra, tensors: Tensors) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._algebra, self._tensors = algebra, tensors
        self._decomposing, self._message = False, ""
        self.requirements: list[tuple[Node, str]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            # A tensor subclass, a custom operation or another mode may run users' Python.
            if types or func.namespace != "aten" or torch._C._len_torch_dispatch_stack():
                return self._follow(func, args, kwargs or {})
            return core.untraced(self._follow, func, args, kwargs or {})

    def _follow(self, func: Any, args: Any, kwargs: Any) -> Any:
        tensors = self._tensors
        name, views, in_place, draws = _traits(func)
        if name == "add" and in_place and type(args[1]) is int and tensors.is_counter(args[0]):
            tensors.count(args[0], args[1] * kwargs.get("alpha", 1))
            return args[0]
        if draws:
            raise Unsupported(
                f"aten.{name} draws in a way that has no native form",
                "draw with torch.randn_like or rand_like, with no generator",
            )
        if name == "lift_fresh":
            tensors.made(args[0])
        symbolic = True in [tensors.meet(x) for x in _tensors((*args, *kwargs.values()))]
        for written in self._written(name, in_place and not views, args, kwargs):
            tensors.before_writing(written, symbolic)
        if symbolic and not views and name not in _SHAPED_LIKE:
            return self._record(func, name, args, kwargs)
        result = func(*args, **kwargs)
        for x in _tensors([result]):
            tensors.made(x)
            if symbolic and views and x.dtype != args[0].dtype:
                raise Unsupported("a tensor is viewed as another dtype")
        return result

    @staticmethod
    def _written(name: str, in_place: bool, args: Any, kwargs: Any) -> list[Tensor]:
        if name == "native_batch_norm":  # its schema doesn't own up to this
            return list(_tensors(args[3:5])) if args[5] else []
        return list(_tensors([args[0] if in_place else kwargs.get("out")]))

    def _flows(self, tensor: Tensor) -> bool:
        """Whether a gradient will pass through a tensor, which autograd has decided by now."""
        return self._decomposing or (tensor.requires_grad and torch.is_grad_enabled())

    def _read(self, tensor: Tensor) -> Elements:
        return np.asarray(self._tensors.read(tensor) | (0 if self._flows(tensor) else STOP))

    def _unseen_by_autograd(self, tensor: Tensor, new: Elements) -> Elements:
        """Returns the elements after a write that autograd didn't see.

        After such a write, the gradient of the new numbers goes to the old ones.
        """
        old = self._tensors.read(tensor)
        if not self._algebra.is_tracked(old):
            return new
        return self._algebra.map(lambda x, y: y + (x - x.stop()) if x.tracked else y, old, new)

    def _record(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        if name == "_is_all_true":
            return self._require(func, args[0])
        if name in ("_local_scalar_dense", "equal", "allclose", "nonzero", "masked_select"):
            raise Unsupported(*READS_A_VALUE)
        try:
            found = self._elements(
                func, name, args, {k: x for k, x in kwargs.items() if k != "out"}
            )
        except Exception as error:
            func(*args, **kwargs)  # where the mistake is the caller's, torch says so best
            raise Unsupported(f"aten.{name} has no native form for these arguments") from error
        if found is None:
            return self._decomposed(func, name, args, kwargs)
        if _traits(func)[2] and not self._flows(args[0]):
            found = self._unseen_by_autograd(args[0], found)
        result = func(*args, **kwargs)
        if name in ("mul", "pow") and not result.is_floating_point():
            self._require_exact(name, args)
        outputs = [*_tensors([result]), *self._written(name, False, args, {})]
        found = found if isinstance(found, list | tuple) else [found]
        for k, tensor in enumerate(outputs):
            self._tensors.write(
                tensor, BY_PRODUCT if k >= len(found) or found[k] is None else found[k]
            )
        return result

    def _require_exact(self, name: str, args: Any) -> None:
        """Refuses a product of integers that may not be exact in float32, as in a hash."""
        fixed = [x for x in args if not (isinstance(x, Tensor) and self._tensors.meet(x))]
        if name == "pow" or any(
            (abs(torch.as_tensor(x).long()) > _LARGEST_FACTOR).any() for x in fixed
        ):
            raise Unsupported("a product of integers may pass 16,777,216", "compute it beforehand")

    def _elements(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        """Returns the elements that an operation's results stand for, or None without a rule."""
        if isinstance(args[0], Tensor) and args[0].dtype == torch.bool:
            on_truths = name != "add" or torch.result_type(*args[:2]) == torch.bool
            name = _ON_TRUTHS.get(name, name) if on_truths else name
        if name in POINTWISE:
            return self._pointwise(POINTWISE[name], args, kwargs)
        if name in OPERATIONS:
            return OPERATIONS[name](
                self._algebra,
                *_converted(args, self._read),
                **{k: _converted(x, self._read) for k, x in kwargs.items()},
            )
        if name in _MOVES:
            return self._move(getattr(torch.ops.aten, name), name, args, kwargs)
        if name in _INDEXING:
            return self._index(func, name, args)
        if (
            name == "index_put"
            and len(args[1]) == 1
            and args[1][0].dtype == torch.bool
            and args[2].numel() == 1
            and not any(args[3:])
        ):
            x, mask, value = map(self._read, (args[0], args[1][0], args[2]))
            return self._algebra.map(
                Node.where, mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim)), value, x
            )
        if name in ("zero", "fill"):
            return (
                self._read(args[1])
                if args[1:] and isinstance(args[1], Tensor)
                else constants(args[1] if args[1:] else 0)
            )
        if name in ("_to_copy", "copy"):
            source, dtype = (
                (args[1], args[0].dtype) if name == "copy" else (args[0], kwargs.get("dtype"))
            )
            if dtype == torch.bool != source.dtype:
                return self._algebra.map(truth, self._read(source))
            cut = dtype is not None and source.is_floating_point() and not dtype.is_floating_point
            return self._algebra.map(trunc, self._read(source)) if cut else self._read(source)
        return None

    def _pointwise(self, rule: Any, args: Any, kwargs: Any) -> Elements:
        def call(*nodes: Node) -> Node:
            each = iter(nodes)
            given = _converted(args, lambda _: next(each))
            result: Node = rule(
                *given, **{k: _converted(x, lambda _: next(each)) for k, x in kwargs.items()}
            )
            return result

        return self._algebra.map(call, *map(self._read, _tensors((*args, *kwargs.values()))))

    def _move(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        given = _converted(args, lambda x: torch.from_numpy(self._read(x).copy()))
        if name == "constant_pad_nd":
            given = [*given[:2], int(constants(args[2] if args[2:] else 0))]
        return _converted(func(*given, **kwargs), Tensor.numpy)

    def _index(self, func: Any, name: str, args: Any) -> Elements:
        """Returns the elements that indexing selects. At most one index may depend on the data."""
        x = self._read(args[0])
        indices = dict(enumerate(args[1])) if name == "index" else {args[1] % x.ndim: args[2]}
        varying = [
            k for k, index in indices.items() if index is not None and self._tensors.meet(index)
        ]

        def taken(table: Any, replacement: Any = None) -> Elements:
            chosen = [replacement if k in varying else index for k, index in indices.items()]
            rest = [chosen] if name == "index" else [args[1], *chosen]
            return func(torch.from_numpy(np.array(table)), *rest).numpy()  # type: ignore[no-any-return]

        if not varying:
            return taken(x)
        axis, index = varying[0], indices[varying[0]]
        if len(varying) > 1 or any(
            y is not None and y.dtype == torch.bool for y in indices.values()
        ):
            raise Unsupported(
                "a tensor is indexed by a mask, or by several computed indices",
                "multiply by the mask, or use gather",
            )
        size, places = x.shape[axis], self._read(index)
        if name == "index":
            places = self._algebra.map(lambda k: (k < 0).where(k + size, k), places)
        if name != "gather" and list(indices) == [0] and not has_rows(x):
            return self._algebra.lookup(x, places)
        # Where each result finds its index, and where its choices begin.
        lined_up = places.reshape([-1 if k == axis else 1 for k in range(x.ndim)])
        shape = [places.size if k == axis else n for k, n in enumerate(x.shape)]
        chosen = taken(
            np.broadcast_to(lined_up, shape), torch.arange(places.size).view(index.shape)
        )
        first = taken(np.arange(x.size).reshape(x.shape), torch.zeros_like(index))
        steps = np.arange(size) * np.prod(x.shape[axis + 1 :], dtype=int)
        return self._algebra.pick(x.ravel()[first[..., None] + steps], chosen)

    @contextmanager
    def requiring(self, message: str) -> Iterator[None]:
        """Gives the requirements of the block their message."""
        self._message = message
        try:
            yield
        finally:
            self._message = ""

    def _require(self, func: Any, truths: Tensor) -> Tensor:
        algebra = self._algebra
        broken = algebra.map(lambda x: 1 - x, self._read(truths))
        count = algebra.reduce("maximum", broken, range(broken.ndim))[0]
        node = algebra.node(count.ravel(), not has_rows(count))
        place = users_line(sys._getframe())
        message = self._message or OUTSIDE + (place and f" ({place})")
        self.requirements.append((node if node.shared else node.total(), message))
        self._tensors.made(result := func(truths))
        return result  # type: ignore[no-any-return]

    def _decomposed(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        """Tries torch's own definition of an operation, in terms of simpler ones."""
        unknown = Unsupported(f"aten.{name} has no native form", "write it with simpler operations")
        if func not in decomposition_table or func._schema.is_mutable:
            raise unknown

        def stopped(tensor: Tensor) -> Tensor:
            self._tensors.made(copy := tensor.clone())
            if self._tensors.meet(tensor):
                self._tensors.write(copy, self._read(tensor))
            return copy

        given, named = (
            _converted(args, stopped),
            {k: _converted(x, stopped) for k, x in kwargs.items()},
        )
        try:
            with self._within_decomposition():
                result = decomposition_table[func](*given, **named)
        except (Unsupported, Exception):
            raise unknown from None
        if result is NotImplemented or not all(isinstance(x, Tensor) for x in tree_leaves(result)):
            raise unknown
        return result

    @contextmanager
    def _within_decomposition(self) -> Iterator[None]:
        outer, self._decomposing = self._decomposing, True
        try:
            with self:
                yield
        finally:
            self._decomposing = outer
