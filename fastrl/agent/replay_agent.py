"""An agent that holds a `Method`: how it is built, acts and updates."""

import copy
import math
import string
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from fastrl._caller import first_level_outside
from fastrl.agent.base import Agent
from fastrl.agent.network_builder import NetworkBuilder, try_out
from fastrl.agent.optimizers import Optimizers
from fastrl.agent.own_modules import plain_state, warn_of_unsaved, warn_of_untrained
from fastrl.agent.parts import StatsT
from fastrl.agent.replay_routines import ReplayRoutines
from fastrl.agent.sizes import check_minibatch_memory
from fastrl.buffers.replay import ReplayBuffer
from fastrl.config.replay import ReplayConfig
from fastrl.engine.method import Kept, Method, ReplayModel, Updates
from fastrl.engine.programs import Refusal
from fastrl.engine.reporting import PREFIX
from fastrl.engine.routine import Routine, Rows
from fastrl.nets.action_scale import ActionScale
from fastrl.nets.normalizer import ObservationNormalizer
from fastrl.nets.seeding import seeded_torch
from fastrl.spaces.nesting import join
from fastrl.spaces.observations import ObservationLayout
from fastrl.training.stats import OnlineStats

ConfigT = TypeVar("ConfigT", bound=ReplayConfig)

_OF_THE_LOOP = {"updates", *OnlineStats.__dataclass_fields__}  # no report takes these fields
_ROWS_AT_ONCE = 256  # BCQ weighs a hundred candidates for each

# Beyond both, an update is little but large matrix products, where torch wins: bench/engines.py.
_MOST_WEIGHTS, _SMALL_BATCH = 6_000_000, 64


class ReplayAgent(Agent[ConfigT, StatsT]):
    """An agent whose algorithm is a Method.

    Attributes:
        method_type: The class of the algorithm's Method, which is made from a NetworkBuilder.
    """

    method_type: ClassVar[Any]
    _model: ReplayModel
    _explores: ClassVar[bool] = False  # it acts between its updates

    def make_method(self, builder: NetworkBuilder) -> Method:
        """Returns the algorithm's Method: by default, `method_type(builder)`."""
        if not hasattr(self, "method_type"):
            raise TypeError(f"{type(self).__name__} needs a method_type, or its own make_method")
        method: Method = self.method_type(builder)
        return method

    def _action_scale(self) -> ActionScale:
        return ActionScale(self.action_space)

    def _build(self, networks: dict[str, Any], options: Mapping[str, Any]) -> None:
        config, device, streams = self._config, self._device, self._streams
        layout = ObservationLayout(self.observation_space)
        own = {name: x for name, x in networks.items() if name != "modules"}
        builder = NetworkBuilder(
            type(self).__name__, layout, self.action_space, config, own, streams.weights
        )
        with seeded_torch(int(streams.weights.integers(2**63)), device):
            if not isinstance(method := self.make_method(builder), Method):
                raise TypeError(f"make_method must return a Method, got {type(method).__name__}")
        builder.require(*method.action_spaces)
        for name in ("loss", "policy_loss", "value_loss"):
            if callable(getattr(type(self), name, None)):
                warnings.warn(
                    f"fastrl never calls {type(self).__name__}.{name}: this algorithm's losses "
                    "belong to its Method, so subclass its method_type",
                    stacklevel=first_level_outside(),
                )
        method.extras = networks.get("modules", method.extras)
        method.to(device).eval()
        builder._require_all_used()
        self._unused_by_networks = builder._unused_options()

        groups = {name: list(network.parameters()) for name, network in method.networks.items()}
        groups = {name: weights for name, weights in groups.items() if weights}
        held = set(method.networks.parameters())
        for weights in list(groups.values())[:1]:
            weights += [x for x in method.extras.parameters() if x not in held]
        rated = [(_rate_option(name), weights) for name, weights in groups.items()]
        self._optimizers = Optimizers(
            self._options, rated, 1e-8, self._rate_was_given("lr", options)
        )
        normalizer = ObservationNormalizer(layout, config.normalize_obs, config.obs_clip)
        self._model = ReplayModel(
            observations=layout,
            actions=self._action_scale().to(device),
            normalizer=normalizer.to(device),
            method=method,
            optimizers=self._optimizers.all,
            trained=list(groups),
            device=device,
            given=tuple(networks),
            networks=(method,),
            custom=bool(networks) or not type(method).__module__.startswith("fastrl."),
            config=config,
            extras=method.extras,
            acting_layout=builder._acting_layout(method),
            seed=int(streams.minibatches.integers(2**63)),
        )
        self._routines = ReplayRoutines(self._model)
        if own:
            try_out(self._model)

    def _training_routines(self) -> Iterator[tuple[Routine, int]]:
        yield self._routines.update, self._config.batch_size

    def _refusal(self) -> Refusal | None:
        groups = (group for each in self._model.optimizers for group in each.param_groups)
        weights = sum(p.numel() for group in groups for p in group["params"])
        large = weights > _MOST_WEIGHTS and self._config.batch_size > _SMALL_BATCH
        if large and self._wanted_engine == "auto":
            cause = (
                f"torch is faster with over {_MOST_WEIGHTS:,} weights, and there are {weights:,}"
            )
            return Refusal("the networks", cause, costly=False)
        return None

    def _check_memory(self) -> None:
        super()._check_memory()
        if self._device.type == "cpu":
            # The native engine passes a few rows at a time through the layers.
            hidden = self.engine == "torch" and not self._model.given
            layout = self._model.observations
            check_minibatch_memory(self._config, layout, self.action_space, hidden)

    def unused_options(self) -> Iterator[tuple[str, str]]:
        yield from super().unused_options()
        yield from self._unused_by_networks
        if all(self._model.actions.layout.components):
            yield "action_bound", "the actions are discrete"

    @property
    def networks(self) -> nn.ModuleDict:
        """The networks by name, in the order of `optimizers`. They take normalised observations."""
        networks: nn.ModuleDict = self._model.method.networks
        return networks

    @property
    def targets(self) -> nn.ModuleDict:
        """The target networks: slowly updated copies of some of `networks`."""
        targets: nn.ModuleDict = self._model.method.targets
        return targets

    def _choose(
        self,
        obs: Sequence[NDArray[Any]],
        explore: bool = False,
        mask: NDArray[np.bool_] | None = None,
    ) -> Tensor:
        """Returns the Method's actions for tables of raw observations, or raises at a NaN."""
        model, engine, layout = self._model, self._engines.current(), self._model.actions.layout
        # A method that weighs many candidates gives torch a large batch, even for one observation.
        engine = engine if model.method.candidates == 1 else self._engines.torch
        action = np.empty(
            (len(obs[0]), layout.size), np.int64 if model.actions.discrete else np.float32
        )
        for span in _chunks(len(action)):
            key = int(self._streams.acting.integers(2**63)) if explore else 0
            tables = (
                engine.features((tuple(x[span] for x in obs), None)),
                None if mask is None else mask[span],
            )
            engine.rows(
                self._routines.acting[explore],
                Rows(tables, len(action[span]), key),
                (action[span],),
            )
        witness = action
        if layout.masks:  # the best of NaNs is an ordinary choice, so the weights must tell
            weights = list(model.method.networks.parameters())
            witness = torch.stack(torch._foreach_norm(weights)).numpy(force=True)
        if not np.isfinite(witness).all():
            raise FloatingPointError("the policy's output is not finite")
        return torch.from_numpy(action).to(self._device)

    def act(self, obs: Any, *, deterministic: bool = True, action_mask: Any = None) -> Any:
        self._warn_of_wrappers("act")
        model, layout = self._model, self._model.actions.layout
        tables, batch = model.observations.one_or_many(obs, model.acting_layout)
        mask = self._mask_for("act", obs, action_mask)
        mask = None if mask is None else layout.mask_layout().sound(mask, batch).copy()
        parts = tree_leaves(model.actions.forward(self._choose(tables, not deterministic, mask)))
        arrays = [x.cpu().numpy().reshape(batch + x.shape[1:]) for x in parts]
        pairs = zip(layout.parts, arrays, strict=True)
        return join(layout.space, [x[()] if part.choices else x for part, x in pairs])

    @torch.no_grad()
    def value(self, obs: Any, action: Any = None) -> Any:
        """Returns Q for one raw observation and action, or a batch, in the reward's units.

        An `action` of None is the one that `act` would take.
        """
        model, layout = self._model, self._model.actions.layout
        tables, batch = model.observations.one_or_many(obs)
        if action is None:
            observed = self._observed_mask
            places = model.observations.places_of(observed.layout) if observed else []
            mask = observed.in_tables([tables[k] for k in places]) if observed else None
            action = self._choose(tables, False, mask)
        else:
            table = np.array(layout.conform("action", action, batch), order="C")
            table = table.reshape(-1, layout.size)
            if fault := layout.fault(table):
                raise ValueError(f"action {fault[1]}")
            action = model.actions.inward(torch.from_numpy(table).to(self._device))
        model.set_eval_mode()
        values = np.empty(len(action), np.float32)
        for span in _chunks(len(values)):
            leaves = [torch.from_numpy(x[span]).to(self._device) for x in tables]
            values[span] = (
                model.method.q(self.normalizer._encode(leaves), action[span]).cpu().numpy()
            )
        return (values / getattr(self._config, "reward_scale", 1.0)).reshape(batch)[()]

    def _kept_rows(self) -> Kept | None:
        """The part of each minibatch that comes from another buffer, if any does."""
        return None

    @contextmanager
    def _updating(
        self, replay: ReplayBuffer, stats: dict[str, Any], *unread: dict[str, Any]
    ) -> Iterator[Callable[[], Updates]]:
        """Surrounds a block of updates, which adds its means to `stats`, or else is undone.

        It gives a function that binds the engine to the buffer, as that is laid out then. The
        tensors in the `unread` dicts become numbers, in the same transfer as the means.
        """
        routines, method, audit = self._routines, self._model.method, self._model.audit
        before, bound = plain_state(method) if audit.open else {}, list[Updates]()
        with self._all_or_nothing() as engine:

            def bind() -> Updates:
                acting = routines.exploring if self._explores else None
                bound.append(engine.updates(routines.update, acting, replay, self._kept_rows()))
                return bound[-1]

            yield bind
            means = {name: x for updates in bound for name, x in updates.means().items()}
            means, *read = engine.read(means, *unread)
            for table, numbers in zip(unread, read, strict=True):
                table.update(numbers)
            if not math.isfinite(sum(x for name, x in means.items() if name.endswith("loss"))):
                raise FloatingPointError("the loss or the weights are not finite")
        if "mean_q" in means:
            means["mean_q"] /= getattr(self._config, "reward_scale", 1.0)
        stats.update({PREFIX * (name in _OF_THE_LOOP) + name: x for name, x in means.items()})
        if audit.open and audit.saw_whole_update:
            networks = {**method.networks, **method.extras}
            warn_of_untrained(method, self._model, (method.networks, method.extras), networks)
            if not self.get_extra_state():
                warn_of_unsaved(method, before)

    def _modules(self) -> dict[str, nn.Module]:
        model = self._model
        return {"method": model.method, "actions": model.actions, "normalizer": model.normalizer}

    def _weights_state(self) -> dict[str, Any]:
        return {**super()._weights_state(), "deciding_network": self._model.method.deciding_network}

    def _acting_module(self) -> nn.Module:
        return _Acting(copy.deepcopy(nn.ModuleDict(self._modules())).cpu())


def _rate_option(network: str) -> str:
    return "critic_lr" if network == "value" else f"{network.rstrip(string.digits)}_lr"


def _chunks(rows: int) -> Iterator[slice]:
    return (slice(first, first + _ROWS_AT_ONCE) for first in range(0, rows, _ROWS_AT_ONCE))


class _Acting(nn.Module):
    def __init__(self, parts: Any) -> None:
        super().__init__()
        self.parts = parts
        parts["method"].targets = None

    def forward(self, leaves: list[Tensor], action_mask: Tensor | None) -> Any:
        features = self.parts["normalizer"]._encode(leaves)
        return self.parts["actions"](self.parts["method"].act(features, False, action_mask))
