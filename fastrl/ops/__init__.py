"""Kernels for any training loop. They take NumPy arrays or tensors, and return the same kind.

In the scans, time is `time_axis` and any other axes are batch. Flags at t describe the step from t
to t + 1: `terminated` zeroes the bootstrap, and either flag cuts the trace.
"""

from fastrl.ops.cg import CGResult, conjugate_gradient
from fastrl.ops.cg_definition import CGStatus
from fastrl.ops.scans import discounted_returns, gae, n_step_returns, vtrace

__all__ = [
    "CGResult",
    "CGStatus",
    "conjugate_gradient",
    "discounted_returns",
    "gae",
    "n_step_returns",
    "vtrace",
]
