"""Which elements of the graph each real tensor holds, during a recording."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fastrl.compiler.elements import Algebra, Elements, constants, elements_of, has_rows
from fastrl.compiler.graph import Node
from fastrl.compiler.guard import Guard
from fastrl.compiler.unsupported import Unsupported

BY_PRODUCT, _UNSEEN = -2, -1
_LARGEST_INTEGER = 1 << 24  # that float32 holds exactly, with all below it


@dataclass(eq=False)
class _Storage:
    tensor: Tensor  # kept, so that no other storage gets this one's address
    elements: Elements | None  # None where it holds constants
    outside: bool  # it was there before the recording


def _key(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _size(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def _view(elements: Elements, tensor: Tensor) -> Elements:
    strides = [8 * stride for stride in tensor.stride()]
    return np.ndarray(tensor.shape, np.int64, elements[tensor.storage_offset() :], 0, strides)


class Tensors:
    """The elements of each real tensor, kept by storage so that views need no rules.

    Attributes:
        borrowed: the tensors from outside that the program reads or writes, by their numbers.
        leaves: for each of those numbers, the node of what that tensor holds now.
    """

    def __init__(self, algebra: Algebra, guard: Guard) -> None:
        self._algebra, self._guard = algebra, guard
        self._storages: dict[int, _Storage] = {}
        self._counted: set[int] = set()
        self._numbers: dict[int, int] = {}
        self._originals: dict[int, tuple[Tensor, Tensor]] = {}  # of outside tensors, once written
        self._gains: dict[int, int] = {}
        self.borrowed: list[Tensor] = []
        self.leaves: dict[int, Node] = {}

    def number(self, tensor: Tensor) -> int:
        """The tensor's number among the borrowed ones."""
        if id(tensor) not in self._numbers:
            plain = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
            if not (plain and tensor.is_cpu and tensor.is_contiguous() and not tensor.is_neg()):
                raise Unsupported("a weight is not a plain, contiguous tensor on the CPU")
            if tensor.dtype not in (torch.float32, torch.int64):
                raise Unsupported(f"a weight or a buffer is {tensor.dtype}", "use float32")
            self._numbers[id(tensor)] = len(self.borrowed)
            self.borrowed.append(tensor)
        return self._numbers[id(tensor)]

    def is_borrowed(self, tensor: Tensor) -> bool:
        return id(tensor) in self._numbers

    def leaf(self, tensor: Tensor) -> Node | None:
        """The node of a tensor from outside, if the recording has read it."""
        return self.leaves.get(self._numbers.get(id(tensor), -1))

    def meet(self, tensor: Tensor) -> bool:
        """Notes an operand, and says whether it holds more than constants."""
        if self._counted and _key(tensor) in self._counted:
            raise Unsupported(
                "a counter is read after it has been increased", "count in a callback"
            )
        storage = self._storages.get(_key(tensor))
        if storage is None:
            varies = tensor.dtype == torch.float32 and tensor.numel() > 0
            elements = np.full(_size(tensor), _UNSEEN) if varies else None
            storage = self._storages[_key(tensor)] = _Storage(tensor, elements, True)
        if storage.outside and storage.elements is None:
            if not self.is_borrowed(tensor):
                self._guard.value_of(tensor)
        elif storage.outside and not self.leaf(tensor) and _UNSEEN in self._elements(tensor):
            self.renew(tensor)
        return storage.elements is not None and tensor.numel() > 0

    def renew(self, tensor: Tensor) -> None:
        """Gives an outside tensor a new node, since from here on it holds other numbers."""
        graph, number = self._algebra.graph, self.number(tensor)
        if tensor._backward_hooks or tensor._post_accumulate_grad_hooks or tensor.grad_fn:
            raise Unsupported("a weight has a hook, or a gradient of its own", "remove that")
        if number in self.leaves:
            graph.outdate(self.leaves[number])
        node = graph.node("tensor", (), tensor.numel(), True, which=(number, len(graph.nodes)))
        node.tracked, self.leaves[number] = tensor.requires_grad, node
        self._elements(tensor)[...] = elements_of(node).reshape(tensor.shape)

    def _elements(self, tensor: Tensor) -> Elements:
        elements = self._storages[_key(tensor)].elements
        assert elements is not None
        return _view(elements, tensor)

    def read(self, tensor: Tensor) -> Elements:
        if self.meet(tensor):
            return self._elements(tensor)
        values = tensor.numpy(force=True)
        if values.dtype.kind == "i" and values.size and abs(values).max() > _LARGEST_INTEGER:
            raise Unsupported(f"an integer is beyond {_LARGEST_INTEGER:,}")
        return constants(values)

    def made(self, tensor: Tensor) -> None:
        """Notes a result. Until it is written, it holds constants."""
        self._storages.setdefault(_key(tensor), _Storage(tensor, None, False))

    def before_writing(self, tensor: Tensor, symbolic: bool) -> None:
        """Prepares for an operation in place, on constants alone unless `symbolic`."""
        storage = self._storages[_key(tensor)]
        if storage.outside:
            wholes = [x for x in self.borrowed if _key(x) == _key(tensor)]
            if any(x.requires_grad for x in (tensor, *wholes)) or storage.elements is None:
                raise Unsupported("the code writes to a weight, or to a tensor of integers")
            for whole in wholes:
                self._originals.setdefault(id(whole), (whole, whole.detach().clone()))
        elif storage.elements is None and symbolic and tensor.numel() < _size(tensor):
            storage.elements = constants(
                tensor.detach().as_strided([_size(tensor)], [1], 0).numpy()
            )

    def write(self, tensor: Tensor, elements: Elements | int) -> None:
        if tensor.dtype not in (torch.float32, torch.int64, torch.int32, torch.bool):
            raise Unsupported(f"a result is {tensor.dtype}", "compute in float32")
        self.made(tensor)
        storage = self._storages[_key(tensor)]
        if storage.elements is None or len(storage.elements) < _size(tensor):
            storage.elements = np.full(_size(tensor), BY_PRODUCT)
        if tensor.numel():
            self._elements(tensor)[...] = elements

    def is_counter(self, tensor: Tensor) -> bool:
        storage = self._storages.get(_key(tensor))
        return storage is None and tensor.dtype == torch.int64 and tensor.numel() == 1

    def count(self, tensor: Tensor, gain: int) -> None:
        """Notes that a counter from outside, such as a batch norm's, is increased."""
        number = self.number(tensor)
        self._counted.add(_key(tensor))
        self._gains[number] = self._gains.get(number, 0) + gain

    def changes(self) -> tuple[list[tuple[int, Node]], list[tuple[int, int]]]:
        """Returns what outside tensors were given since the last call, and what counters gained.

        The tensors themselves are put back as they were.
        """
        assigned = []
        written = [tensor for tensor, _ in self._originals.values()]
        for tensor in written:
            if has_rows(elements := self._elements(tensor).ravel()):
                raise Unsupported("the code keeps rows of the batch in a tensor")
            node = self._algebra.node(elements, True)
            assigned.append((self.number(tensor), node.graph.node("spread", (node,))))
        self.restore()
        gains, self._gains = list(self._gains.items()), {}
        for tensor in written:
            self.renew(tensor)
        return assigned, gains

    def restore(self) -> None:
        for tensor, original in self._originals.values():
            tensor.data.copy_(original)
        self._originals.clear()
