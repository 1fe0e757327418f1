"""The compiled core. Private: it checks sizes and types, and leaves good messages to Python.

An `Array` is a C-contiguous NumPy array or CPU tensor.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, final

from numpy.typing import NDArray
from torch import Tensor, dtype

_Array: TypeAlias = NDArray[Any] | Tensor
_Result = TypeVar("_Result")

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
        frames: int,
        goals: tuple[int, int, int, int],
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

def permutations(key: int, count: int, size: int, /) -> NDArray[Any]: ...
def standardized_batches(numbers: _Array, order: _Array | None, batch_size: int, /) -> NDArray[Any]:
    """For each position of the order, its number standardised within its minibatch."""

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

def untraced(function: Callable[..., _Result], /, *arguments: Any) -> _Result:
    """Calls a function out of sight of any trace function, which would halve its speed."""

@final
class Watch:
    def entries(self, owner: dict[Any, Any] | type, keys: Sequence[Any] | None = None) -> None:
        """Watches some entries of a dict or a class, or else all of them and their number."""
    def items(self, values: list[Any], /) -> None: ...
    def attribute(self, owner: object, name: str, /) -> None: ...
    def include(self, other: Watch, /) -> None:
        """Watches all that another does, from where that began."""
    def changed(self) -> bool: ...

@final
class Encoder:
    def __init__(
        self,
        leaves: Sequence[tuple[int, bool, float, Sequence[int], Sequence[int]]],
        mean: Tensor | None,
        variance: Tensor | None,
        clip: float,
        /,
    ) -> None:
        """Each leaf is (size, whether normalised, divisor, one-hot starts, one-hot sizes)."""
    def encode(
        self, parts: tuple[tuple[tuple[_Array, ...], _Array | None], ...], /
    ) -> NDArray[Any]:
        """[rows, features]. A part is a table for each leaf, and some flat row numbers or None."""

def value_rows(
    obs: tuple[_Array, ...], next_obs: tuple[_Array, ...], terminated: _Array, valid: _Array, /
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Where each step finds its value and its next one, and the next observations that need a pass.

    The places are [2, T, N], in a table of the valid rows' values, then those others', then a zero.
    """

def subkey(key: int, number: int, /) -> int: ...
def noise(key: int, number: int, normal: bool, count: int, /) -> NDArray[Any]:
    """The first `count` numbers of a draw, as a program would make them."""

@final
class Stage:
    def __init__(
        self,
        every: int,
        phases: Sequence[Any],
        requirements: Sequence[tuple[int, str]],
        reports: Sequence[tuple[int, int]],
        assignments: Sequence[Any],
        counters: Sequence[tuple[int, int]],
        optimizers: Sequence[Any],
        followers: Sequence[tuple[int, int, int]],
        /,
    ) -> None:
        """csrc/machine/program.h describes the parts of a stage, and of a program."""

@final
class Program:
    def __init__(
        self,
        stages: Sequence[Stage],
        sizes: tuple[int, int, int, int, int],
        constants: Sequence[float],
        indices: Sequence[int],
        tensors: tuple[Tensor, ...],
        inputs: Sequence[int],
        outputs: Sequence[int],
        reports_rates_and_linears: tuple[int, int, int],
        looping: tuple[int, bool] | None,
        /,
    ) -> None: ...

@final
class Machine:
    def __init__(self, program: Program, /) -> None: ...
    @property
    def shared(self) -> NDArray[Any]: ...
    def compute(
        self,
        stage: int,
        inputs: tuple[Any, ...],
        samples: int,
        order: _Array | None,
        outputs: tuple[Any, ...],
        key: int,
        /,
    ) -> list[float]:
        """Runs a stage without changing any weight, and returns the reports' means."""

@final
class Descent:
    def __init__(
        self,
        program: Program,
        for_short_batches: Program | None,
        inputs: tuple[Any, ...],
        samples: int,
        order: _Array | None,
        batch_size: int,
        /,
    ) -> None: ...
    def run(
        self,
        rates: Sequence[float],
        key: int,
        steering: tuple[int, float, Sequence[float], Sequence[int]] | None,
        /,
    ) -> tuple[list[float], int, int, bool, list[float]]:
        """Returns the reports' means, the rows seen, the steps, any stop, and the rates."""

@final
class Snapshot:
    def __init__(self, tensors: tuple[Tensor, ...], weights: int, /) -> None: ...
    def save(self) -> None: ...
    def restore(self) -> None: ...
    def finite(self) -> bool:
        """Whether the first `weights` tensors are finite now."""

@final
class ActionMap:
    def __init__(
        self,
        squash: Sequence[bool],
        center: Sequence[float],
        half_range: Sequence[float],
        low: Sequence[float],
        high: Sequence[float],
        /,
    ) -> None: ...
    def apply(self, drawn: _Array, env_action: _Array, /) -> None: ...

class Stepwise:
    """What a CompiledStepper can step with no Python."""

@final
class Actor(Stepwise):
    def __init__(
        self,
        program: Program,
        encoder: Encoder,
        obs: tuple[_Array, ...],
        inputs: tuple[_Array | None, ...],
        outputs: tuple[_Array | None, ...],
        action_map: ActionMap | None,
        env_action: _Array | None,
        steps: int,
        envs: int,
        key: int,
        /,
    ) -> None: ...
    def act(self, step: int, /) -> None: ...

@final
class Collecting:
    """What fills the tables of one rollout after another, with no Python."""

@final
class Stretch:
    def __init__(
        self,
        actor: Stepwise,
        noise: _Array,
        normalizer: tuple[Any, ...],
        rollout: tuple[Any, ...],
        samples: tuple[_Array, ...],
        critic: Program,
        descents: list[tuple[Descent, int, _Array | None, _Array | None]],
        divergence: tuple[Program, tuple[Any, ...]],
        snapshot: Snapshot,
        options: tuple[float, float, bool, bool, bool, float],
        reward_scale: Sequence[float],
        seed: int,
        iteration: int,
        /,
    ) -> None:
        """Binds on-policy iterations to their tables.

        Args:
            noise: the table that the actor draws by.
            normalizer: its Encoder, count, mean and variance.
            rollout: the leaves of obs, those of next_obs, and then reward, terminated, truncated
                and valid. Every row must be valid.
            samples: where the features, values, advantages and value targets go. The first two
                have twice the rollout's rows.
            descents: each with the place of its loss among its reports, its order if that is
                shuffled, and its advantages by position if they are standardised by minibatch.
            divergence: the program of the KL divergence, and its inputs.
            options: gamma, gae_lambda, whether advantages are standardised over the rollout,
                whether rewards are scaled, whether the normaliser learns, and the largest
                ordinary value.
        """
    def begin(self) -> None:
        """Prepares the actor for a rollout, by the noise that is in its table."""
    def update(self, discounted: _Array, keys: _Array, rates: Sequence[float], /) -> bool:
        """Learns from the rollout, or else changes nothing. Each shuffle takes one of the keys."""
    def run(
        self,
        collecting: Collecting,
        noises: _Array,
        keys: _Array,
        rates: Sequence[float],
        progress: _Array,
        /,
    ) -> bool:
        """Takes an iteration for each table of noise. It is false once an update is declined."""
    def state(self) -> tuple[int, int, tuple[float, float, float]]:
        """Returns the iteration, the gradient steps that it has taken, and the reward scale."""
    def take_episodes(self) -> tuple[list[float], list[int]]: ...

@final
class Learner:
    def __init__(
        self,
        program: Program,
        encoder: Encoder,
        replay: Replay,
        action_center: Sequence[float],
        action_scale: Sequence[float],
        batch_size: int,
        priority_beta: float,
        seed: int,
        kept: Replay | None,
        kept_rows: int,
        /,
    ) -> None: ...
    def run(self, first: int, rates: _Array, /) -> None:
        """Runs an update for each row of `rates`, which holds what `Model.rates` gives."""
    def means(self) -> list[float | None]: ...

@final
class Explorer(Stepwise):
    def __init__(
        self,
        learner: Learner,
        acting: Program,
        obs: tuple[_Array, ...],
        finals: tuple[_Array, ...],
        outcomes: tuple[_Array, ...],
        due: _Array,
        rates: _Array,
        first_update: int,
        first_step: int,
        limits: Sequence[float],
        /,
    ) -> None:
        """`outcomes` are action, reward, terminated, truncated, valid and forced.

        Where the buffer has masks, theirs are the last tables of `obs` and of `finals`.

        A step with a value beyond `limits` is refused: one for each leaf, and then the reward's.
        """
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
class CompiledStepper:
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
    def continuing(self, actor: Stepwise, actions: _Array, /) -> Collecting: ...

@final
class ListStepper:
    def __init__(
        self,
        envs: list[Any],
        obs_form: Any,
        obs: tuple[_Array, ...],
        reward: _Array,
        action_form: Any,
        action_examples: tuple[NDArray[Any] | None, ...],
        reads_masks: bool,
        write_step: Callable[[int, int, Any], None],
        /,
    ) -> None:
        """`write_step(t, env, result)` gets every step but the ordinary ones.

        csrc/bindings/env_values.h describes the forms. Without one for obs, no step is ordinary.
        """
    def write_masks(
        self,
        form: Any,
        table: _Array,
        choices: Sequence[int],
        methods: tuple[Callable[[], Any], ...],
        observed: bool,
        on_first: Callable[[], None],
        /,
    ) -> None:
        """Makes steps with a mask ordinary too. It calls `on_first` when it has written one."""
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
