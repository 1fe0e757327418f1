"""The compiled core. Private: it checks sizes and types, and leaves good messages to Python.

An `Array` is a C-contiguous NumPy array or CPU tensor.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, final

from numpy.typing import NDArray
from torch import Tensor, dtype

_Array: TypeAlias = NDArray[Any] | Tensor
_Mlp: TypeAlias = Sequence[tuple[int, int, str]]

_Field: TypeAlias = tuple[Sequence[int], dtype, int]  # the last is its offset in a row

compiler: str
replay_header_bytes: int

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

def solve(
    A: object,
    b: object,
    x0: object,
    preconditioner: object,
    steps: object,
    tolerance: object,
    damping: object,
    /,
) -> Any:
    """(x, residual, steps, status), or None where an argument isn't ready for the kernel."""

def solve_by_products(
    multiply: Callable[[Tensor], Tensor],
    b: Tensor,
    x0: Tensor | None,
    preconditioner: Tensor | None,
    steps: int,
    tolerance: float,
    damping: float,
    /,
) -> tuple[Tensor, Tensor, Tensor, Tensor]: ...

@final
class Ring:
    def __init__(
        self, storage: _Array, names: list[str], fields: Sequence[_Field], seed: int, /
    ) -> None: ...
    def add(self, row: dict[str, Any], /) -> bool:
        """False, with nothing changed, unless every value can be stored as it stands."""
    def extend(self, tables: list[Tensor], count: int, /) -> None: ...
    def sample(self, count: int, /) -> dict[str, Tensor]: ...
    def at(self, indices: _Array, /) -> dict[str, Tensor]: ...
    def state(self) -> tuple[int, int]:
        """The number of rows ever added, and the sampler's state."""
    def restore(self, added: int, /) -> None: ...

_Transitions: TypeAlias = tuple[list[Tensor], list[Tensor], Tensor, Tensor, Tensor, Tensor]

@final
class Replay:
    def __init__(
        self,
        storage: _Array,
        fields: Sequence[_Field],
        envs: int,
        n_step: int,
        gamma: float,
        alpha: float | None,
        seed: int,
        /,
    ) -> None: ...
    def size(self) -> int: ...
    def spare_finals(self) -> int: ...
    def use_finals(self, storage: _Array, /) -> None: ...
    def add(
        self,
        obs_and_action: Sequence[_Array],
        next_obs: Sequence[_Array],
        reward: _Array,
        terminated: _Array,
        truncated: _Array,
        valid: _Array | None,
        /,
    ) -> None: ...
    def extend(
        self,
        obs_and_action: Sequence[_Array],
        next_obs: Sequence[_Array],
        reward: _Array,
        terminated: _Array,
        truncated: _Array,
        /,
    ) -> int:
        """Adds rows to the first environment while finals are spare, and returns how many."""
    def seed_for(self, seed: int, update: int, /) -> None:
        """The next sample is the minibatch that a Learner would draw for this update."""
    def sample(self, count: int, beta: float, /) -> _Transitions:
        """(obs and action, next_obs, reward, discount, id, weight)"""
    def at(self, indices: _Array, /) -> _Transitions: ...
    def update_priorities(self, id: object, priority: object, /) -> bool: ...
    def state(self) -> tuple[int, int, list[int], float]:
        """Rows ever added, the sampler's state, each env's open row, the largest priority."""
    def copy_weights(self, out: _Array, /) -> None: ...
    def restore(
        self, added: int, open_rows: Sequence[int], largest: float, weights: _Array, /
    ) -> None: ...

def absorb(
    leaves: list[NDArray[Any]],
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

def all_within(size: float, /, *tables: _Array) -> bool: ...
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
    def check(self) -> int:
        """Returns how many numbers describe a row's distribution."""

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

class Stepwise:
    """What a Roller can step with no Python."""

@final
class Actor(Stepwise):
    def __init__(
        self,
        model: Model,
        obs: tuple[_Array, ...],
        action_mask: _Array | None,
        noise: _Array | None,
        action: _Array,
        log_prob: _Array,
        distribution: _Array | None,
        action_map: ActionMap | None,
        env_action: _Array | None,
        steps: int,
        envs: int,
        /,
    ) -> None: ...
    def act(self, step: int, /) -> None: ...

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
        distribution: _Array | None,
        /,
    ) -> None: ...
    def values(self, value: _Array, next_value: _Array, /) -> None: ...
    def kl(self) -> float: ...
    def descend(
        self,
        objective: tuple[str, float, float, float, float, bool, float],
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
    def step_within(
        self,
        targets: tuple[_Array, _Array, _Array],
        subset: _Array | None,
        max_kl: float,
        cg_steps: int,
        cg_tolerance: float,
        cg_damping: float,
        backtrack_ratio: float,
        max_backtracks: int,
        /,
    ) -> tuple[float, float, float, float, int, bool]: ...
    def finite(self) -> bool: ...
    def roll_back(self) -> None: ...

def noise(
    seed: int, update: int, normal: bool, first_line: int, lines: int, rows: int, /
) -> NDArray[Any]:
    """[lines, rows], as a program would draw them."""

@final
class Stage:
    def __init__(
        self, code: Sequence[tuple[Any, ...]], optimizers: Sequence[int], tau: float, every: int, /
    ) -> None:
        """Each instruction is (name, which, features, four places, a, b, trains, adds)."""

@final
class Program:
    def __init__(
        self,
        networks: Sequence[_Mlp],
        memory: tuple[int, int, int],
        stages: Sequence[Stage],
        acting: Stage,
        targets: Sequence[tuple[int, int]],
        action_center: Sequence[float],
        action_scale: Sequence[float],
        batch_size: int,
        max_grad_norm: float,
        priority_beta: float,
        seed: int,
        /,
    ) -> None: ...

@final
class Learner:
    def __init__(
        self,
        program: Program,
        parameters: tuple[Tensor, ...],
        encoder: Encoder,
        optimizers: list[Optimizer],
        replay: Replay,
        /,
    ) -> None: ...
    def run(self, first: int, rates: _Array, /) -> None:
        """An update for each row of `rates`, which has a column for each optimizer."""
    def totals(self) -> list[tuple[float, int]]: ...
    def finite(self) -> bool: ...
    def roll_back(self) -> None: ...

@final
class Explorer(Stepwise):
    def __init__(
        self,
        learner: Learner,
        obs: tuple[_Array, ...],
        finals: tuple[_Array, ...],
        outcomes: tuple[_Array, ...],
        due: _Array,
        rates: _Array,
        first_update: int,
        first_step: int,
        /,
    ) -> None:
        """`outcomes` are action, reward, terminated, truncated, valid and forced."""
    def limit(self, sizes: list[float], /) -> None:
        """A step is refused if it holds more: one for each leaf, and then the reward's."""
    def advance(self, step: int, /) -> None: ...

@final
class Envs:
    max_episode_steps: int
    def __init__(self, name: str, built_in: bool, count: int, /) -> None: ...
    def spaces(self) -> tuple[list[float], list[float], int, list[float], list[float]]:
        """The observations' bounds, the choices, and the actions' bounds."""
    def configure(self, name: str, value: float, /) -> bool: ...
    def reset(self, seed: int | None, obs: _Array, /) -> None: ...
    def state_bytes(self) -> int: ...
    def get_state(self, out: _Array, /) -> None: ...
    def set_state(self, state: _Array, /) -> None: ...

@final
class Roller:
    def __init__(
        self,
        envs: Envs,
        obs: _Array,
        next_obs: _Array,
        reward: _Array,
        terminated: _Array,
        truncated: _Array,
        /,
    ) -> None: ...
    def step(self, t: int, actions: _Array, /) -> None: ...
    def run(self, actor: Stepwise, actions: _Array, /) -> None: ...

@final
class ListRoller:
    def __init__(
        self,
        envs: list[Any],
        obs: _Array | None,
        reward: _Array,
        as_ints: bool,
        write_step: Callable[[int, int, Any], None],
        /,
    ) -> None:
        """`write_step(t, env, result)` gets every step but the ordinary ones."""
    @property
    def reached(self) -> int: ...
    def step(self, t: int, actions: _Array, /) -> None: ...
    def run(self, actor: Actor, actions: _Array, /) -> None: ...

def sampler_state(seed: int, update: int, /) -> int: ...

@final
class CudaLibrary:
    def __init__(self, path: str, /) -> None: ...
    def description(self) -> str: ...

_Ring: TypeAlias = tuple[Tensor, int, int, int]  # rows, capacity, row_bytes, added
_Columns: TypeAlias = Sequence[tuple[int, int, Tensor, bool]]  # offset, bytes, table, later
_Tensors: TypeAlias = tuple[Tensor | None, ...]

@final
class CudaCalls:
    """csrc/bindings/cuda.cpp names the arrays of each call."""

    def __init__(self, library: CudaLibrary, device: int, stream: int, /) -> None: ...
    def scan32(
        self, kind: int, sizes: Sequence[int], numbers: Sequence[float], arrays: _Tensors, /
    ) -> None: ...
    scan64 = scan32
    def cg32(
        self,
        phase: int,
        systems: int,
        settings: tuple[int, int, float, float],
        arrays: _Tensors,
        operand: Tensor | None,
        shared: bool,
        scalars: Tensor,
        /,
    ) -> None: ...
    cg64 = cg32
    def write(self, ring: _Ring, columns: _Columns, count: int, /) -> None: ...
    def gather(self, ring: _Ring, columns: _Columns, slots: Tensor, count: int, /) -> None: ...
    def add(
        self, ring: _Ring, columns: _Columns, arrays: _Tensors, envs: int, count: int, /
    ) -> None: ...
    def choose(
        self,
        ring: _Ring,
        tree: Any,
        arrays: _Tensors,
        count: int,
        sampler: int,
        given: bool,
        n_step: int,
        gamma: float,
        beta: float,
        /,
    ) -> None: ...
    def prioritize(
        self,
        ring: _Ring,
        tree: Any,
        ids: Tensor,
        priorities: Tensor | None,
        raw: bool,
        count: int,
        /,
    ) -> None: ...
