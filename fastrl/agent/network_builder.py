"""What a Method builds its networks from, and a trial of those that a user brings."""

import math
import warnings
from collections.abc import Sequence, Sized
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from fastrl._caller import first_level_outside
from fastrl.agent.q_learning import DiscreteQ
from fastrl.config.shared import NetworkOptions
from fastrl.engine.method import Method, Minibatch, ReplayModel, is_critic
from fastrl.nets.budget import spend
from fastrl.nets.defaults import Layers
from fastrl.nets.independence import warn_of_mixed_rows
from fastrl.nets.joint import Joint, Vector
from fastrl.nets.memory import is_recurrent
from fastrl.nets.seeding import seeded_torch
from fastrl.nets.views import viewing
from fastrl.spaces.actions import action_layout
from fastrl.spaces.observations import ObservationLayout

_PROBE_ROWS = 3


def layers_of(config: NetworkOptions, critic: bool, sizes: Sequence[int] | None = None) -> Layers:
    own = config.critic_hidden if critic and sizes is None else sizes
    own = config.hidden if own is None else own
    norm = config.critic_layer_norm if critic else None
    return Layers(own, config.activation, config.layer_norm if norm is None else norm, config.cnn)


def require_actions(algorithm: str, space: Space[Any], *kinds: type) -> None:
    if not isinstance(space, kinds):
        names = " or ".join(kind.__name__ for kind in kinds)
        others = {spaces.Box: "SAC, TD3, ", spaces.Discrete: "DQN, "}.get(type(space), "")
        offline = "IQL, CQL, BCQ and BC" if others else "BC"
        raise ValueError(
            f"{algorithm} needs {names} actions, got {space!r}; {others}PPO, A2C and TRPO can "
            f"learn those, and offline {offline} can"
        )


class NetworkBuilder:
    """Makes a Method's networks as the options describe them, or hands it the user's own.

    A network whose name is "value" or begins with "critic" follows `critic_hidden`,
    `critic_layer_norm` and `critic_obs`. Any other follows `hidden` and `policy_obs`.

    Attributes:
        config: The agent's options, for the Method to keep.
        discrete: Whether the action space is a Discrete.
        choices: The number of choices of each component of an action, or 0 for a continuous one.
        size: The number of an action's continuous components, plus that of all choices.
    """

    def __init__(
        self,
        algorithm: str,
        layout: ObservationLayout,
        space: Space[Any],
        config: Any,
        given: dict[str, Any],
        random: np.random.Generator,
    ) -> None:
        self._algorithm, self._layout, self._space = algorithm, layout, space
        self.config, self._unused, self._random = config, dict(given), random
        self.discrete, self.choices = (
            isinstance(space, spaces.Discrete),
            action_layout(space).components,
        )
        self.size = sum(count or 1 for count in self.choices)
        self._followed: set[str] = set()  # the options that some network follows

    def require(self, *kinds: type) -> None:
        """Raises unless the action space is of one of these classes."""
        require_actions(self._algorithm, self._space, *kinds)

    def given(self, name: str) -> nn.Module | None:
        """Returns the network that the user gave under this keyword, if any."""
        network = self._unused.pop(name, None)
        if network is not None and not isinstance(network, nn.Module):
            raise TypeError(f"{name} must be a torch.nn.Module, got {type(network).__name__}")
        if is_recurrent(network):
            raise ValueError(f"the {name} is recurrent, and only PPO, A2C and TRPO can have memory")
        return network if network is None else self._viewing(name, network, self.config.flatten_obs)

    def network(
        self,
        name: str,
        outputs: int,
        *,
        others: int = 0,
        hidden: Sequence[int] | None = None,
        dropout: float = 0.0,
    ) -> nn.Module:
        """Returns the user's network of this name, or else an MLP that gives [B, outputs].

        Args:
            name: The network's name, which is also the keyword for the user's own.
            outputs: The number of outputs for each row.
            others: If not 0, the network takes a [B, others] tensor, such as the actions, after the
                observations.
            hidden: Layer sizes that override those of the options.
            dropout: The probability of dropout after each hidden layer's product.
        """
        if (own := self.given(name)) is not None:
            return own
        config, critic = self.config, is_critic(name)
        sizes = "critic_hidden" if critic and config.critic_hidden is not None else "hidden"
        self._followed |= {"activation", "layer_norm", "cnn", *[sizes] * (hidden is None)}
        self._followed |= {"critic_layer_norm"} if critic else set()
        layers = layers_of(config, critic, hidden)._replace(dropout=dropout)
        seen = self._layout.subset(*self._keys_of(name))
        return self._viewing(name, Joint(seen, others, layers, outputs, self._random), True)

    def critics(
        self, count: int = 2, outputs: int = 1, *, dropout: float = 0.0
    ) -> dict[str, nn.Module]:
        """Returns networks of (obs, action) named critic1, critic2 and so on.

        They are the user's `critics`, if any were given, and otherwise give [B, outputs].
        """
        own = self._unused.pop("critics", None)
        if count == 1 and isinstance(own, Sized) and len(own) == 2:  # a preset may have just one
            message = "n_critics=1 has no effect: critics is a pair, so give n_critics=2"
            warnings.warn(message, stacklevel=first_level_outside())
            count = 2
        names = [f"critic{k + 1}" for k in range(count)]
        if own is not None:
            listed = (
                isinstance(own, tuple | list | nn.ModuleList)
                and len(set(map(id, own))) == len(own) == count
            )
            if not listed or not all(isinstance(x, nn.Module) for x in own):
                many = "a pair of two" if count == 2 else f"a list of {count}"
                raise TypeError(
                    f"critics must be {many} different torch.nn.Modules, or n_critics their number"
                )
            self._unused |= dict(zip(names, own, strict=True))
        return {x: self.network(x, outputs, others=self.size, dropout=dropout) for x in names}

    def vector(self, size: int, start: float) -> nn.Module:
        """Returns a network with no input, whose `value` is `size` learned numbers from `start`."""
        return Vector(size, start)

    def noise(self, *shape: int) -> Tensor:
        """Returns standard normal numbers for a buffer, which follow from the agent's seed."""
        spend(math.prod(shape))
        return torch.randn(shape, dtype=torch.float32)

    def _keys_of(self, name: str) -> tuple[Sequence[str] | None, str]:
        self._followed.add(option := "critic_obs" if is_critic(name) else "policy_obs")
        return getattr(self.config, option), option

    def _viewing(self, name: str, network: nn.Module, flatten: bool) -> nn.Module:
        keys, option = self._keys_of(name)
        self._layout.subset(keys, option)
        return viewing(network, self._layout, keys, flatten)

    def _acting_layout(self, method: Method) -> ObservationLayout:
        options = self._followed & {"policy_obs", *["critic_obs"] * method.acts_by_critic}
        each = [getattr(self.config, name) for name in options]
        return self._layout.subset(None if None in each or not each else sum(each, ()))

    def _unused_options(self) -> list[tuple[str, str]]:
        reasons = dict.fromkeys(("hidden", "critic_hidden"), "no default network has these sizes")
        if "activation" not in self._followed:
            reasons = dict.fromkeys(
                (*reasons, "activation", "layer_norm", "cnn"), "every network is your own"
            )
        reasons["critic_layer_norm"] = "there is no default critic"
        reasons |= {f"{x}_obs": f"{self._algorithm} has no {x}" for x in ("policy", "critic")}
        return [(name, reason) for name, reason in reasons.items() if name not in self._followed]

    def _require_all_used(self) -> None:
        for name in self._unused:
            raise ValueError(f"{self._algorithm} has no {name} for {self._space!r}")


class _Trial:
    """A Step that changes nothing."""

    def report(self, **values: Tensor) -> None:
        pass

    def descend(self, loss: Tensor, *networks: str) -> None:
        pass

    def follow(self, tau: float) -> None:
        pass

    def prioritize(self, priority: Tensor) -> None:
        pass

    def every(self, updates: int) -> bool:
        return True


@torch.no_grad()
def try_out(model: ReplayModel) -> None:
    def zeros(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.zeros(_PROBE_ROWS, *shape, dtype=dtype, device=model.device)

    obs, size = zeros(*model.observations.feature_shape), model.actions.layout.size
    action = zeros(size, dtype=torch.int64 if model.actions.discrete else torch.float32)
    batch = Minibatch(obs, action, zeros(), obs, zeros(), zeros())
    if model.method.reads_next_action:
        batch = batch._replace(next_action=action, has_next_action=zeros(dtype=torch.bool))
    try:
        with seeded_torch(0, model.device):
            model.method._run(_Trial(), batch)
            if (shape := model.method.act(obs).shape) != action.shape:
                raise RuntimeError(f"actions have shape {list(shape)}, not [B, {size}]")
    except (RuntimeError, TypeError, LookupError, AttributeError, ValueError) as error:
        raise ValueError(
            f"your {' or '.join(model.given)} fails on float32 observations {list(obs.shape)} and "
            f"actions {list(action.shape)}: {error}"
        ) from error
    if model.method.candidates == 1:
        discrete = isinstance(model.method, DiscreteQ)  # whose choices would hide small changes
        act = (lambda x: model.method.q(x, action)) if discrete else model.method.act
        warn_of_mixed_rows("critic" if discrete else "policy", act, model.normalizer, model.device)
