"""The compiled core. Private: it checks sizes and types, and leaves good messages to Python.

An `Array` is a C-contiguous NumPy array or CPU tensor.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias, final

from numpy.typing import NDArray
from torch import Tensor

_Array: TypeAlias = NDArray[Any] | Tensor
_Mlp: TypeAlias = Sequence[tuple[int, int, str]]

compiler: str

def simd_levels() -> list[str]: ...
def simd_level() -> str: ...
def set_simd_level(name: str, /) -> None: ...
def threads_available() -> bool: ...
def scan(
    kind: int,
    reward: object,
    value: object,
    next_value: object,
    log_ratio: object,
    terminated: object,
    truncated: object,
    gamma: object,
    gae_lambda: object,
    rho_max: object,
    c_max: object,
    n: object,
    time_axis: object,
    out: object,
    /,
) -> Any:
    """The scan's result, or None where an argument isn't ready for the kernel as it stands."""

def absorb(
    leaves: list[Tensor],
    sizes: Sequence[int],
    valid: _Array | None,
    count: _Array,
    mean: _Array,
    variance: _Array,
    /,
) -> None:
    """Merge the valid rows of the leaves, side by side, into running moments."""

def moments(
    numbers: _Array, valid: _Array | None, count: float, mean: float, variance: float, /
) -> tuple[float, float, float]:
    """The count, mean and variance given, with the valid numbers merged in."""

def first_outside(
    table: _Array, columns: int, low: _Array, high: _Array, valid: _Array | None, /
) -> int:
    """The flat index of the first NaN or out-of-bounds element in a valid row, or -1."""

def follow_episodes(
    reward: _Array,
    terminated: _Array,
    truncated: _Array,
    valid: _Array,
    gamma: float,
    progress: _Array,
    discounted: _Array | None,
    /,
) -> tuple[list[float], list[int]]:
    """Advance `progress` through a rollout; the returns and lengths of the episodes that end."""

@final
class Watch:
    def __init__(
        self,
        dicts: Sequence[dict[Any, Any]],
        attributes: Sequence[tuple[object, str]],
        ignored_key: str,
        /,
    ) -> None: ...
    def changed(self) -> bool: ...

@final
class Encoder:
    def __init__(
        self,
        leaves: Sequence[tuple[int, bool, Sequence[int], Sequence[int]]],
        mean: Tensor | None,
        variance: Tensor | None,
        clip: float,
        /,
    ) -> None:
        """Each leaf is (size, whether normalised, one-hot starts, one-hot sizes)."""

@final
class Head:
    def __init__(
        self,
        family: str,
        start: Sequence[int],
        choices: Sequence[int],
        squashed: bool,
        log_std: int,
        log_std_offset: float,
        /,
    ) -> None: ...

@final
class Model:
    def __init__(
        self,
        parameters: tuple[Tensor, ...],
        encoder: Encoder,
        trunk: _Mlp,
        policy: _Mlp,
        critic: _Mlp,
        head: Head,
        /,
    ) -> None:
        """Each layer is (its weight's place in `parameters`, its bias's or -1, activation)."""
    def check(self) -> None: ...

@final
class Optimizer:
    def __init__(
        self,
        mean_decay: float,
        square_decay: float,
        epsilon: float,
        slots: Sequence[tuple[int, Tensor, Tensor | None, Tensor]],
        /,
    ) -> None:
        """Each slot is (a parameter's place, step count, mean, mean square)."""

@final
class ActionMap:
    def __init__(
        self,
        squash: bool,
        center: Sequence[float],
        half_range: Sequence[float],
        low: Sequence[float],
        high: Sequence[float],
        /,
    ) -> None: ...
    def apply(self, drawn: _Array, env_action: _Array, /) -> None: ...

@final
class Actor:
    def __init__(
        self,
        model: Model,
        obs: tuple[_Array, ...],
        action_mask: _Array | None,
        noise: _Array | None,
        action: _Array,
        log_prob: _Array,
        action_map: ActionMap | None,
        env_action: _Array | None,
        steps: int,
        envs: int,
        /,
    ) -> None: ...
    def act(self, step: int, /) -> None: ...

@final
class Objective:
    def __init__(
        self,
        surrogate: str,
        clip_range: float,
        kl_coef: float,
        entropy_coef: float,
        value_coef: float,
        huber: bool,
        value_clip: float,
        /,
    ) -> None: ...

@final
class Update:
    def __init__(
        self,
        model: Model,
        optimizers: Sequence[tuple[Optimizer, float]],
        obs: tuple[_Array, ...],
        next_obs: tuple[_Array, ...],
        action: _Array,
        terminated: _Array,
        valid: _Array,
        action_mask: _Array | None,
        log_prob: _Array | None,
        /,
    ) -> None: ...
    def values(self, value: _Array, next_value: _Array, /) -> None: ...
    def kl(self) -> float: ...
    def descend(
        self,
        objective: Objective,
        targets: tuple[_Array, _Array, _Array],
        order: _Array | None,
        batch_size: int,
        policy: bool,
        critic: bool,
        normalize_batch: bool,
        max_grad_norm: float,
        stop_kl: float,
        /,
    ) -> tuple[float, float, float, float, int, int, bool]: ...
    def finite(self) -> bool: ...
    def roll_back(self) -> None: ...
