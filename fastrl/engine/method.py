"""What the engines know of an algorithm that learns from a replay buffer."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim import Optimizer

from fastrl._arguments import integer, suggestion
from fastrl.buffers.replay import ReplayBuffer
from fastrl.collect.rollout_buffer import RolloutBuffer
from fastrl.collect.steppers import Acting
from fastrl.engine.model import Model
from fastrl.engine.reporting import as_measure
from fastrl.nets.action_scale import ActionScale

_LEAST_PRIORITY = 1e-6  # so that every row can still be drawn


class Minibatch(NamedTuple):
    """The B transitions from a replay buffer that a Method's update sees, with no gradient.

    Attributes:
        obs: The [B, features] normalised observations, ready for the networks.
        action: The actions: [B, size] within ±1 for a Box, or a [B, 1] choice that counts from 0.
            Any other space has a float for each of the builder's `choices`, in one of those two
            forms.
        reward: The [B] rewards as the environment gave them; with `n_step`, their discounted sums.
        next_obs: The observations that followed, in the form of `obs`.
        discount: The [B] factors on the next value, which are 0 where the episode terminated.
        weight: The [B] importance weights, which are 1 without priorities.
        action_mask: The [B, choices] flags of what is allowed at `obs`; None without masks.
        next_action_mask: The [B, choices] flags of what is allowed at `next_obs`, or None.
        next_action: The actions taken at `next_obs`, for a Method that `reads_next_action`.
        has_next_action: The [B] flags that are false where an episode ends, or nothing has followed
            yet. There, `next_action` repeats `action`.
    """

    obs: Tensor
    action: Tensor
    reward: Tensor
    next_obs: Tensor
    discount: Tensor
    weight: Tensor
    action_mask: Tensor | None = None
    next_action_mask: Tensor | None = None
    next_action: Tensor | None = None
    has_next_action: Tensor | None = None


MASK_INPUTS, NEXT_ACTION_INPUTS = (6, 7), (8, 9)  # their numbers in a Minibatch


def is_critic(network: str) -> bool:
    """Whether the network of this name follows the critics' options."""
    return network.startswith("critic") or network == "value"


class Step(Protocol):
    """An engine's side of the Method's calls of these names."""

    def report(self, **values: Tensor) -> None: ...
    def descend(self, loss: Tensor, *networks: str) -> None: ...
    def follow(self, tau: float) -> None: ...
    def prioritize(self, priority: Tensor) -> None: ...
    def every(self, updates: int) -> bool: ...


# The update under way, with its batch.
_UPDATE: ContextVar[tuple[Step, Minibatch] | None] = ContextVar("update", default=None)


def _step() -> Step:
    if (update := _UPDATE.get()) is None:
        raise RuntimeError("descend, follow, prioritize and every work only within update")
    return update[0]


def _require_rows(what: str, x: Any, or_mean: bool) -> None:
    update = _UPDATE.get()
    shapes = [update[1].reward.shape, *[()] * or_mean] if update else []
    if update and not (isinstance(x, Tensor) and x.shape in shapes):
        found = f"shape {list(x.shape)}" if isinstance(x, Tensor) else f"type {type(x).__name__}"
        raise ValueError(
            f"{what} has {found}, not [B]{' or []' * or_mean} for B = {shapes[0][0]}; a [B, 1] "
            "output needs flatten() before it meets a [B] tensor"
        )


class Method(nn.Module):
    """An off-policy or offline algorithm: its networks, with `act` and `update` in plain torch.

    Attributes:
        config: The agent's options, with their scheduled values.
        networks: The networks by name. Each has an optimizer, at the rate of the option `<name>_lr`
            if there is one. Digits at the end of a name don't count there, and "value" follows
            `critic_lr`.
        targets: The slowly updated copies of the `followed` networks, by name.
        extras: The agent's `modules`, which the first network's optimizer steps.
        acts_by_critic: Whether `act` asks a critic, so that acting needs `critic_obs`.
        action_spaces: The classes of action space that the algorithm takes. Only an offline one can
            take others than Box and Discrete.
        candidates: The number of rows that `act` passes through a network for each observation.
        reads_next_action: Whether `update` needs a Minibatch's `next_action`.
        deciding_network: The name of the network whose first outputs alone give the deterministic
            action, through `bounded` or as their argmax. `init_from` carries it across algorithms.
    """

    acts_by_critic = reads_next_action = False
    deciding_network: str | None = None
    candidates = 1
    action_spaces: tuple[type, ...] = (spaces.Box, spaces.Discrete)

    def __init__(
        self, config: Any, networks: dict[str, nn.Module], followed: Iterable[str] = ()
    ) -> None:
        super().__init__()
        self.config = config
        self.networks: Any = nn.ModuleDict(networks)
        copies = {name: copy.deepcopy(networks[name]) for name in followed}
        self.targets: Any = nn.ModuleDict(copies).requires_grad_(False)
        self.extras: Any = nn.ModuleDict()

    def act(self, obs: Tensor, explore: bool = False, allowed: Tensor | None = None) -> Tensor:
        """Returns actions for normalised observations, in the form that a Minibatch holds.

        They are drawn at random if `explore` is true, and are otherwise the best ones.

        `allowed` is a [B, choices] mask for discrete actions, or None.
        """
        raise NotImplementedError(f"{type(self).__name__} must define act")

    def update(self, batch: Minibatch) -> None:
        """Learns from one minibatch, through `descend` and the methods beside it."""
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def q(self, obs: Tensor, action: Tensor) -> Tensor:
        """Returns the [B] Q values of these actions, in the units of the scaled reward.

        `agent.value` needs it.
        """
        raise NotImplementedError(f"{type(self).__name__} has no critic")

    def td_target(self, batch: Minibatch) -> Tensor:
        """Returns the [B] values that `q` regresses on. Offline, they give the held-out error."""
        raise NotImplementedError(f"{type(self).__name__} has no critic")

    def descend(self, loss: Tensor, *networks: str) -> None:
        """Steps these networks' optimizers on the mean of a [B] loss. No others get a gradient."""
        for name in networks or [""]:
            if name not in self.networks:
                raise ValueError(
                    f"descend needs the names of networks; {suggestion(name, self.networks)}"
                )
        _require_rows(f"the loss of {networks[0]}", loss, or_mean=True)
        if torch.is_grad_enabled() and not loss.requires_grad and self._trains(networks):
            raise ValueError(
                f"the loss of {networks[0]} has no gradient: is a part of it detached?"
            )
        _step().descend(loss, *networks)

    def follow(self, tau: float) -> None:
        """Moves each target network's weights the share `tau` of the way to its network's.

        Buffers, such as a batch norm's statistics, are copied whole.
        """
        _step().follow(tau)

    def report(self, **values: Tensor | float) -> None:
        """Adds the values' means to the stats: to a field of that name, or else to `reported`."""
        if update := _UPDATE.get():
            update[0].report(**{name: as_measure(name, x) for name, x in values.items()})

    def prioritize(self, error: Tensor) -> None:
        """Sets the priorities of the batch's rows by their [B] errors, if the buffer has any."""
        _require_rows("the priority", error, or_mean=False)
        _step().prioritize(error.abs() + _LEAST_PRIORITY)

    def every(self, updates: int) -> bool:
        """Returns true once in so many updates, as for a delayed step of the policy.

        To be native, `update` must do nothing more where it is false.
        """
        return _step().every(integer("every's number of updates", int(updates), 1))

    def _trains(self, networks: tuple[str, ...]) -> bool:
        return any(x.requires_grad for name in networks for x in self.networks[name].parameters())

    def _run(self, step: Step, batch: Minibatch) -> None:
        token = _UPDATE.set((step, batch))
        try:
            self.update(batch)
        finally:
            _UPDATE.reset(token)

    def _followers(self, tau: float) -> Iterator[tuple[Tensor, Tensor, float]]:
        """Each tensor of a target, with the one that it follows, and by what share."""
        for name, target in self.targets.items():
            for tensors, share in ((nn.Module.parameters, tau), (nn.Module.buffers, 1.0)):
                for pair in zip(tensors(target), tensors(self.networks[name]), strict=True):
                    yield *pair, share


@dataclass(eq=False, kw_only=True)
class ReplayModel(Model):
    """A model whose one network is a Method.

    Attributes:
        trained: the name of each optimizer's network.
        seed: an update's minibatch and draws follow from this and its number.
    """

    actions: ActionScale
    method: Method
    trained: list[str]
    seed: int

    @property
    def priority_beta(self) -> float:
        return getattr(self.config, "priority_beta", 1.0)

    def stepped(self, networks: tuple[str, ...]) -> tuple[list[Optimizer], list[Tensor]]:
        """The optimizers of these networks, and the parameters that those train."""
        pairs = zip(self.trained, self.optimizers, strict=True)
        optimizers = [optimizer for name, optimizer in pairs if name in networks]
        held = (p for each in optimizers for group in each.param_groups for p in group["params"])
        return optimizers, [p for p in dict.fromkeys(held) if p.requires_grad]


class Kept(NamedTuple):
    """A second buffer, which gives the last `rows` of each minibatch."""

    replay: ReplayBuffer
    rows: int


class Exploration(NamedTuple):
    """The plan of one rollout of an off-policy agent."""

    action: NDArray[Any]  # [T, N, ...]: random ones, which the policy's own overwrite
    forced: NDArray[np.bool_]  # [T, N]: where they stay
    due: NDArray[np.int64]  # [T]: updates after each step
    first_update: int
    first_step: int

    def drawn(self) -> tuple[NDArray[Any], NDArray[np.float32]]:
        """The actions, with zeros for the log-probabilities that no off-policy update reads."""
        return self.action, np.zeros(self.forced.shape, np.float32)


class Updates(Protocol):
    """A block of updates, under the normaliser as it was at the start."""

    def run(self, first: int, count: int, schedule: Callable[[int], object] | None) -> None:
        """Runs `count` updates from number `first`. `schedule` sets the rates for each."""

    def exploring(self, plan: Exploration, buffer: RolloutBuffer, limits: list[float]) -> Acting:
        """Returns a policy that stores the last step and runs due updates before each action.

        It refuses a step with a value beyond `limits`: one for each leaf, and then the reward's.
        """

    def finish_exploring(self) -> None:
        """Stores the rollout's last step, and runs the updates that are due after it."""

    def means(self) -> dict[str, Any]:
        """The mean of each reported value over the block, for the engine's `read`."""
