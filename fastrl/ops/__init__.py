"""Kernels for any training loop. They take NumPy arrays or tensors, and return the same kind."""

from fastrl.ops.scans import discounted_returns, gae, n_step_returns, vtrace

__all__ = ["discounted_returns", "gae", "n_step_returns", "vtrace"]
