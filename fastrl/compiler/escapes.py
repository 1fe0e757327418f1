"""The calls by which a tensor's numbers leave torch where no recording would see it."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from fastrl.compiler.unsupported import READS_A_VALUE, Unsupported

# These take a tensor's numbers, or its gradient, out of torch with no ATen operation.
_ESCAPES = frozenset(
    "tolist numpy __array__ __dlpack__ __repr__ __format__ __reduce_ex__ __deepcopy__ data_ptr "
    "untyped_storage storage backward grad grad_fn register_hook retain_grad".split()
)
# And these read each tensor within a list as a number.
_FROM_LISTS = frozenset({"tensor", "as_tensor", "asarray", "new_tensor", "new"})


def plain_name(func: Any, arguments: Iterable[Any]) -> str:
    """Returns the name of a function or a property of torch's, if a recording can follow a call."""
    if (name := getattr(func, "__name__", "")) in ("__get__", "__set__"):
        sets, name = name == "__set__", getattr(func.__self__, "__name__", "")
        if sets and name == "data":
            raise Unsupported("the code assigns to a tensor's data", "write in place, by copy_")
    if name in _ESCAPES:
        raise Unsupported(f"Python takes a tensor's {name.strip('_')}", "keep it a tensor")
    lists = [x for x in arguments if isinstance(x, list | tuple)] if name in _FROM_LISTS else []
    # So does torch.Tensor([...]), which is no torch function, and hides its reads from a mode.
    hidden = name in ("__float__", "__index__", "__int__", "__bool__") and _modes_are_off()
    if hidden or (lists and any(isinstance(x, Tensor) for x in tree_leaves(lists))):
        raise Unsupported(READS_A_VALUE[0], "join tensors by torch.stack")
    return name


def _modes_are_off() -> bool:
    return torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Python)
