"""A check on tensors' values that a compiled program makes too."""

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function_unary

OUTSIDE = "a value lies outside what a distribution or one_hot allows"


def require(truths: Tensor, message: str) -> None:
    """Raises a ValueError with the message unless all `truths` are true."""
    if has_torch_function_unary(truths):
        handle_torch_function(require, (truths,), truths, message)
    elif not torch._is_all_true(truths):
        raise ValueError(message)
