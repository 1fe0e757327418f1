"""Return scans.

Flags at t describe the step from t to t + 1. `terminated` zeroes the bootstrap, and either flag
cuts the trace. `next_value[t]` is the value of the observation that step t led to: the final one,
where the episode ends. It may instead have one step's shape, and is then the bootstrap after the
last step; `truncated` needs the full form.

Time is `time_axis`, and any other axes are batch. `gamma` is a number or one discount a step.
`out` takes arrays to write into.

Each function first offers its arguments to the kernel, which costs under a microsecond, and takes
the general path only where the kernel declines them.
"""

from typing import Any, TypeAlias, TypeVar

from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from fastrl._extension import core
from fastrl.ops.arrays import traced
from fastrl.ops.scan_arguments import general_scan
from fastrl.ops.scan_definitions import GAE, N_STEP, RETURNS, VTRACE

Array = TypeVar("Array", NDArray[Any], Tensor)
Numbers: TypeAlias = ArrayLike | Tensor


def _scan(*arguments: Any) -> Any:
    result = None if traced() else core.scan(*arguments)
    return general_scan(*arguments) if result is None else result


def discounted_returns(
    reward: Array,
    terminated: Numbers,
    truncated: Numbers | None = None,
    *,
    gamma: Numbers,
    next_value: Numbers | None = None,
    time_axis: int = 0,
    out: Array | None = None,
) -> Array:
    """G[t] = reward[t] + γ·G[t + 1].

    G[t + 1] is 0 after a termination, and next_value[t] after a truncation or the last step
    (0 without `next_value`).
    """
    result: Array = _scan(
        RETURNS, reward, None, next_value, None, terminated, truncated,
        gamma, 1.0, 1.0, 1.0, 1, time_axis, out,
    )  # fmt: skip
    return result


def gae(
    reward: Array,
    value: Numbers,
    next_value: Numbers,
    terminated: Numbers,
    truncated: Numbers | None = None,
    *,
    gamma: Numbers,
    gae_lambda: float,
    time_axis: int = 0,
    out: tuple[Array, Array] | None = None,
) -> tuple[Array, Array]:
    """Generalised advantage estimation (arXiv:1506.02438): the advantage and the value target.

    δ[t] = reward[t] + γ·next_value[t] − value[t]
    advantage[t] = δ[t] + γλ·advantage[t + 1]
    value_target = advantage + value
    """
    result: tuple[Array, Array] = _scan(
        GAE, reward, value, next_value, None, terminated, truncated,
        gamma, gae_lambda, 1.0, 1.0, 1, time_axis, out,
    )  # fmt: skip
    return result


def n_step_returns(
    reward: Array,
    next_value: Numbers,
    terminated: Numbers,
    truncated: Numbers | None = None,
    *,
    gamma: Numbers,
    n: int,
    time_axis: int = 0,
    out: Array | None = None,
) -> Array:
    """G[t] = reward[t] + … + γ^(k−1)·reward[t + k − 1] + γ^k·next_value[t + k − 1].

    k is `n`, or less where the episode or the input ends sooner. The cost doesn't depend on `n`.
    """
    result: Array = _scan(
        N_STEP, reward, None, next_value, None, terminated, truncated,
        gamma, 1.0, 1.0, 1.0, n, time_axis, out,
    )  # fmt: skip
    return result


def vtrace(
    reward: Array,
    value: Numbers,
    next_value: Numbers,
    log_ratio: Numbers,
    terminated: Numbers,
    truncated: Numbers | None = None,
    *,
    gamma: Numbers,
    gae_lambda: float = 1.0,
    rho_max: float = 1.0,
    c_max: float = 1.0,
    time_axis: int = 0,
    out: tuple[Array, Array] | None = None,
) -> tuple[Array, Array]:
    """V-trace (arXiv:1802.01561): the policy-gradient advantage and the value target.

    With ratio = exp(log_ratio), target over behaviour, ρ = min(ratio, rho_max),
    c = min(ratio, c_max), and δ as in `gae`:

    y[t] = ρ[t]·δ[t] + γλ·c[t]·y[t + 1]
    advantage[t] = ρ[t]·(δ[t] + γλ·y[t + 1])
    value_target = value + y

    On policy, both equal those of `gae`.
    """
    result: tuple[Array, Array] = _scan(
        VTRACE, reward, value, next_value, log_ratio, terminated, truncated,
        gamma, gae_lambda, rho_max, c_max, 1, time_axis, out,
    )  # fmt: skip
    return result
