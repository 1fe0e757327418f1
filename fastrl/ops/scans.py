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
    """Returns the discounted return of each step: G[t] = reward[t] + γ·G[t + 1].

    G[t + 1] is 0 after a termination, and next_value[t] after a truncation or the last step (0
    without `next_value`).

    Args:
        reward: The [T, ...] rewards.
        terminated: The [T, ...] flags of the steps that ended their episode for good.
        truncated: The [T, ...] flags of the steps after which the episode was cut off.
        gamma: The discount γ, as a number or one for each step.
        next_value: The [T, ...] values of the observations that the steps led to. Without
            `truncated`, one step's shape will do, for the last step.
        time_axis: The axis of time. Any others are batch axes.
        out: An array to write the result into.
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
    """Returns the advantage and the value target, by generalised advantage estimation.

    As in arXiv:1506.02438, with both results in the shape of `reward`:

        δ[t] = reward[t] + γ·next_value[t] − value[t]
        advantage[t] = δ[t] + γλ·advantage[t + 1]
        value_target = advantage + value

    Args:
        reward: The [T, ...] rewards.
        value: The [T, ...] values of the observations that the steps began at.
        next_value: The [T, ...] values of the observations that they led to: the final one, where
            an episode ends. Without `truncated`, one step's shape will do, for the last step.
        terminated: The [T, ...] flags that zero the bootstrap and cut the trace.
        truncated: The [T, ...] flags that only cut the trace.
        gamma: The discount γ, as a number or one for each step.
        gae_lambda: The decay λ of the trace, from 0 to 1.
        time_axis: The axis of time. Any others are batch axes.
        out: A pair of arrays to write the results into.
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
    """Returns each step's discounted sum of up to n rewards, plus the value that follows them.

    With k = n, or less where the episode or the input ends sooner:

        G[t] = reward[t] + … + γ^(k−1)·reward[t + k − 1] + γ^k·next_value[t + k − 1]

    Args:
        reward: The [T, ...] rewards.
        next_value: The [T, ...] values of the observations that the steps led to.
        terminated: The [T, ...] flags that end a window, with no value after it.
        truncated: The [T, ...] flags that end a window, with its `next_value` after it.
        gamma: The discount γ, as a number or one for each step.
        n: The most steps in a window. The cost doesn't depend on it.
        time_axis: The axis of time. Any others are batch axes.
        out: An array to write the result into.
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
    """Returns the policy-gradient advantage and the value target, by V-trace (arXiv:1802.01561).

    With ratio = exp(log_ratio), ρ = min(ratio, rho_max), c = min(ratio, c_max), and δ as in `gae`:

        y[t] = ρ[t]·δ[t] + γλ·c[t]·y[t + 1]
        advantage[t] = ρ[t]·(δ[t] + γλ·y[t + 1])
        value_target = value + y

    On policy, both equal those of `gae`.

    Args:
        reward: The [T, ...] rewards.
        value: The [T, ...] values of the observations that the steps began at.
        next_value: The values of the observations that they led to, as for `gae`.
        log_ratio: The [T, ...] log-probabilities of the actions under the target policy, less those
            under the policy that acted.
        terminated: The [T, ...] flags that zero the bootstrap and cut the trace.
        truncated: The [T, ...] flags that only cut the trace.
        gamma: The discount γ, as a number or one for each step.
        gae_lambda: The decay λ of the trace, from 0 to 1.
        rho_max: The bound on the ratio that weights each δ.
        c_max: The bound on the ratio that carries the trace.
        time_axis: The axis of time. Any others are batch axes.
        out: A pair of arrays to write the results into.
    """
    result: tuple[Array, Array] = _scan(
        VTRACE, reward, value, next_value, log_ratio, terminated, truncated,
        gamma, gae_lambda, rho_max, c_max, 1, time_axis, out,
    )  # fmt: skip
    return result
