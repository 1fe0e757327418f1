"""A function's ATen operations as a flat list, which can run again with none of its Python.

A tensor is known by its storage. One that the function made is a `Temporary` on the tape, and any
other is held as it is, at its address. So views need no entry, and nor does autograd.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    _get_current_dispatch_mode,
)
from torch.utils._pytree import tree_leaves, tree_map_only

from fastrl.compiler.unsupported import READS_A_VALUE, Unsupported


def kernel(function: Callable[..., Any], *tensors: Tensor) -> Any:
    """Calls a function that launches fastrl's kernels, which a tape then holds as one operation.

    The function must return new tensors, and write to no others.
    """
    if has_torch_function(tensors):
        return handle_torch_function(kernel, tensors, function, *tensors)
    return function(*tensors)


@contextmanager
def undone_unless(flag: Tensor) -> Iterator[None]:
    """Makes what the block writes to outside tensors, on a tape, last only if a flag is true."""
    tape = _get_current_dispatch_mode()
    assert isinstance(tape, Tape)
    tape.saved = saved = dict[int, tuple[Tensor, Tensor]]()
    yield
    tape.saved = None
    for whole, before in saved.values():
        whole.copy_(torch.where(flag, whole, before))


def storage_of(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _whole(tensor: Tensor) -> Tensor:
    """All of a tensor's storage, as a vector."""
    return tensor.new_empty(0).set_(tensor.untyped_storage())


class Temporary(NamedTuple):
    """A view of a storage that an operation on the tape makes."""

    storage: int
    dtype: torch.dtype
    offset: int
    shape: torch.Size
    stride: tuple[int, ...]

    @classmethod
    def of(cls, x: Tensor) -> "Temporary":
        return cls(storage_of(x), x.dtype, int(x.storage_offset()), x.shape, x.stride())

    def within(self, made: Tensor) -> Tensor:
        if made.dtype == self.dtype:
            return made.as_strided(self.shape, self.stride, self.offset)
        view = torch.empty(0, dtype=self.dtype, device=made.device)
        return view.set_(made.untyped_storage(), self.offset, self.shape, self.stride)


class _Operation(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    made: list[Temporary | None]  # for each tensor of its result
    reads: set[int]
    writes: set[int]
    draws: bool


class Tape(TorchDispatchMode):
    """A mode that runs operations on real tensors, and notes down those on the device.

    It raises Unsupported for any that would make the host wait for the device.

    Attributes:
        held: the tensors from outside that the operations use, by their ids.
        written: each of their storages that was written to, with a copy from before.
        saved: unless it is None, the same for each first write from now on, copied on the tape.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._device, self._operations = device, list[_Operation]()
        self._made: dict[int, Tensor] = {}  # kept alive, so that no other takes their addresses
        self._on_host: dict[int, Tensor] = {}  # constants
        self._last_uses: list[set[int]] = []
        self.held: dict[int, Tensor] = {}
        self.written: dict[int, tuple[Tensor, Tensor]] = {}
        self.saved: dict[int, tuple[Tensor, Tensor]] | None = None

    @property
    def draws(self) -> bool:
        return any(x.draws for x in self._operations)

    def reads(self, tensor: Tensor) -> bool:
        return any(storage_of(tensor) in x.reads for x in self._operations)

    def writes(self, tensor: Tensor) -> bool:
        return storage_of(tensor) in self.written

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Suspends the tape within the block, for work that is not part of the function."""
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            yield

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            return self._follow(func, args, kwargs or {})

    def _follow(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name, tensors = func.overloadpacket.__name__, _tensors((args, kwargs))
        draws = torch.Tag.nondeterministic_seeded in func.tags
        if any(x.layout != torch.strided or x.is_neg() or x.is_conj() for x in tensors):
            raise Unsupported(f"aten.{name} gets a sparse or a lazy tensor", "make it a dense one")
        if kwargs.get("generator") is not None:
            raise Unsupported(f"aten.{name} draws from a generator", "leave the generator out")
        if name == "lift_fresh":
            return self._constant(args[0])
        if tensors and all(storage_of(x) in self._on_host for x in tensors) and not draws:
            return tree_map_only(Tensor, self._constant, func(*args, **kwargs))
        if _waits(func, name, args):
            raise Unsupported(*READS_A_VALUE)
        for x in (written := _written(func, name, args, kwargs)):
            self._before_writing(x)
        args, kwargs = tree_map_only(Tensor, self._usable, (args, kwargs))
        arguments = self._described((args, kwargs))  # now, since the call may reshape one
        result = func(*args, **kwargs)
        if any(x.device != self._device for x in _tensors(result)):
            if tensors or draws:
                raise Unsupported(f"aten.{name} gives a tensor that is not on {self._device}")
            return self._constant(result)
        self._note(func, arguments, _tensors((args, kwargs)), written, result, draws)
        return result

    def _before_writing(self, tensor: Tensor) -> None:
        if tensor.device != self._device:
            raise Unsupported(f"a tensor is on {tensor.device}", f"make it on {self._device}")
        if (storage := storage_of(tensor)) in self._made:
            return
        whole = _whole(tensor)
        if storage not in self.written:
            self.written[storage] = whole, whole.clone()
        if self.saved is not None and storage not in self.saved:
            self.saved[storage] = whole, self._follow(torch.ops.aten.clone.default, (whole,), {})

    def call(self, function: Callable[..., Any], *tensors: Tensor) -> Any:
        """Runs a `kernel`, and notes it down."""
        with self.aside():
            result = function(*tensors)
            self._note(function, self._described((tensors, {})), list(tensors), [], result, False)
        return result

    def _constant(self, tensor: Tensor) -> Tensor:
        """Keeps a constant on the device, since a capture can't copy from the host."""
        if tensor.device != self._device:
            self._on_host[storage_of(tensor)] = tensor
            return tensor
        kept, result = tensor.clone(), tensor.clone()
        self._note(torch.clone, ((kept,), {}), [kept], [], result, False)
        return result

    def _usable(self, tensor: Tensor) -> Tensor:
        if tensor.device == self._device:
            return tensor
        if storage_of(tensor) not in self._on_host:
            raise Unsupported(f"a tensor is on {tensor.device}", f"move it to {self._device}")
        return tensor.to(self._device) if tensor.dim() else tensor.clone()

    def _described(self, arguments: Any) -> Any:
        def described(x: Tensor) -> Any:
            if storage_of(x) in self._made:
                return Temporary.of(x)
            self.held[id(x)] = x
            return x.detach()

        return _mapped(arguments, Tensor, described)

    def _note(
        self,
        function: Any,
        arguments: Any,
        given: list[Tensor],
        written: list[Tensor],
        result: Any,
        draws: bool,
    ) -> None:
        reads, results = set(map(storage_of, given)), _tensors(result)
        made = [None if storage_of(x) in reads else Temporary.of(x) for x in results]
        self._made.update((x.storage, y) for x, y in zip(made, results, strict=True) if x)
        if written or any(made):  # or else it is a view
            writes = set(map(storage_of, written))
            noted = _Operation(function, arguments[0], arguments[1], made, reads, writes, draws)
            self._operations.append(noted)

    def finish(self) -> None:
        """Drops the operations that lead to nothing, and finds each temporary's last use."""
        needed, kept = set[int](), []
        for operation in reversed(self._operations):
            own = {x.storage for x in operation.made if x}
            outward = operation.writes - self._made.keys()
            if outward or operation.draws or (own | operation.writes) & needed:
                kept.append(operation)
                self._last_uses.append(((operation.reads | own) & self._made.keys()) - needed)
                needed |= operation.reads
        self._operations, self._last_uses = kept[::-1], self._last_uses[::-1]
        self._made, self._on_host = {}, {}

    @torch.no_grad()
    def play(self) -> None:
        """Runs the operations again. It raises a RuntimeError if a result has another form."""
        made: dict[int, Tensor] = {}

        def real(x: Temporary) -> Tensor:
            return x.within(made[x.storage])

        for operation, done in zip(self._operations, self._last_uses, strict=True):
            arguments, keywords = _mapped(operation[1:3], Temporary, real)
            results = _tensors(operation.function(*arguments, **keywords))
            for expected, result in zip(operation.made, results, strict=True):
                if expected and expected[1:] != Temporary.of(result)[1:]:
                    raise RuntimeError(f"the shape of a result of {operation.function} has changed")
                if expected:
                    made[expected.storage] = result
            for storage in done:
                del made[storage]


def _mapped(tree: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    if isinstance(tree, kind):
        return convert(tree)
    if isinstance(tree, dict):
        return {key: _mapped(x, kind, convert) for key, x in tree.items()}
    if isinstance(tree, list | tuple):
        return [_mapped(x, kind, convert) for x in tree]
    return tree


def _tensors(tree: Any) -> list[Tensor]:
    return [x for x in tree_leaves(tree) if isinstance(x, Tensor)]


def _waits(func: Any, name: str, args: Any) -> bool:
    """Whether the operation needs a value on the host: as its result, or for its result's shape."""
    if name.startswith(("index", "_index_put")) and isinstance(args[1], list | tuple):
        masked = any(x is not None and x.dtype in (torch.bool, torch.uint8) for x in args[1])
        return masked and (name == "index" or args[2].numel() > 1)
    return not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}.isdisjoint(
        func.tags
    )


def _written(func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    if name in ("resize_", "set_"):
        raise Unsupported(f"aten.{name} moves a tensor", "make a new tensor")
    if name in ("native_batch_norm", "cudnn_batch_norm"):  # their schemas don't own up to this
        return _tensors(args[3:5]) if args[5] else []
    schema = () if torch.Tag.inplace_view in func.tags else func._schema.arguments
    given = dict(zip((x.name for x in schema), args, strict=False)) | kwargs
    return _tensors([given.get(x.name) for x in schema if x.alias_info and x.alias_info.is_write])
