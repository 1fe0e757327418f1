"""The tensors that some environments give and take, to and from NumPy."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only


def plain(tree: Any) -> Any:
    """Returns nested dicts in the place of any other mapping, such as a TensorDict."""
    if not isinstance(tree, Tensor) and hasattr(tree, "keys"):
        return {key: plain(x) for key, x in tree.items()}
    return tree


def device_of(obs: Any) -> torch.device | None:
    """Returns the device of a batch of observations, or None unless they are all tensors."""
    leaves = tree_leaves(plain(obs))
    return leaves[0].device if leaves and all(isinstance(x, Tensor) for x in leaves) else None


def as_arrays(tree: Any) -> Any:
    """Returns a tree with an array for each tensor. On the CPU, the two share their memory."""
    if isinstance(tree, Tensor):
        return (tree.float() if tree.dtype == torch.bfloat16 else tree).numpy(force=True)
    if type(tree) in (tuple, list):
        return type(tree)(map(as_arrays, tree))
    return {key: as_arrays(x) for key, x in tree.items()} if hasattr(tree, "keys") else tree


def as_tensors(tree: Any, device: torch.device) -> Any:
    return tree_map_only(np.ndarray, lambda x: torch.tensor(x, device=device), tree)
