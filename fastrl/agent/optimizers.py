"""The optimizers of an agent, and the schedules of their learning rates."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from fastrl._arguments import integer
from fastrl.agent.configuring import Options
from fastrl.config.schedules import Schedule, factor_at
from fastrl.config.shared import NetworkOptions
from fastrl.engine.method import is_critic

# How torch computes a step, not what it computes: these follow the device, and aren't restored.
_NOT_RESTORED = ("params", "fused", "foreach", "capturable")


@dataclass
class _Entry:
    optimizer: Optimizer
    option: str  # that gives its rate, unless that is None or missing, when lr does
    rates: list[float]  # of each parameter group, before any schedule
    decayed: list[tuple[int, float]]  # the groups that weight_decay is for, each with its own


def is_rate(name: str) -> bool:
    """Whether an option bears on the learning rates."""
    return name in ("lr", "schedules") or name.endswith(("_lr", "lr_schedule"))


def _rate(config: NetworkOptions, option: str) -> float:
    own: float | None = getattr(config, option, None)
    return config.lr if own is None else own


def _schedule(config: NetworkOptions, option: str) -> Schedule:
    def own(name: str) -> Any:
        return config.schedules.get(name) or getattr(config, f"{name}_schedule", None)

    apart = getattr(config, option, None) is not None
    return own(option) or (None if apart else own("lr")) or config.lr_schedule


def _like(name: str, saved: Any, own: Any) -> Any:
    """Returns a saved setting, or raises unless it is of the kind that this optimizer has."""
    if isinstance(own, tuple | list):
        return tuple(_like(name, x, y) for x, y in zip(saved, own, strict=True))
    if isinstance(own, bool) and not isinstance(saved, bool):
        raise ValueError(f"an optimizer's {name} must be true or false")
    if type(own) in (int, float) and type(saved) not in (int, float):
        raise ValueError(f"an optimizer's {name} must be a number")
    return saved


def _made(
    config: NetworkOptions, parameters: list[nn.Parameter], lr: float, epsilon: float
) -> Optimizer:
    if callable(config.optimizer):
        if not isinstance(optimizer := config.optimizer(parameters), Optimizer):
            raise TypeError(
                f"optimizer must return a torch optimizer, got {type(optimizer).__name__}"
            )
        return optimizer
    if config.optimizer == "rmsprop":
        return torch.optim.RMSprop(parameters, lr, eps=epsilon, foreach=True)
    kind = torch.optim.Adam if config.optimizer == "adam" else torch.optim.AdamW
    fused = all(p.device.type in ("cpu", "cuda") and p.is_contiguous() for p in parameters)
    return kind(parameters, lr, eps=epsilon, fused=fused)


def _entry_of(optimizer: Optimizer, option: str) -> _Entry:
    """Notes an optimizer's rates, and the groups that `weight_decay` is for.

    A group that the user has spared from a weight decay, as is usual for biases, stays so.
    """
    groups = optimizer.param_groups
    decays = [(k, x["weight_decay"]) for k, x in enumerate(groups) if "weight_decay" in x]
    rates = [float(group["lr"]) for group in groups]
    return _Entry(optimizer, option, rates, [x for x in decays if x[1]] or decays)


@contextmanager
def _restoring_rates(optimizers: list[Optimizer]) -> Iterator[None]:
    before = [(group, group["lr"]) for each in optimizers for group in each.param_groups]
    try:
        yield
    except BaseException:
        for group, rate in before:
            group["lr"] = rate
        raise


class Optimizers:
    """An agent's optimizers: one for each option's list of parameters that isn't empty.

    Attributes:
        span: the steps at which the schedules end.
        vary: whether a learning rate has a schedule.
        adaptive: those whose rates follow the KL divergence, which the engines then set.
    """

    def __init__(
        self,
        options: Options,
        groups: Iterable[tuple[str, list[nn.Parameter]]],
        epsilon: float,
        lr_was_given: bool,
    ) -> None:
        """Makes an optimizer for each group.

        An optimizer function's own rate stands, and becomes the option, unless lr was given.
        """
        self._options, config = options, options.as_given
        self._entries: list[_Entry] = []
        self.adaptive: list[Optimizer] = []
        self.span, self._last_step, self._warned = config.schedule_steps, 0, False
        for option, parameters in groups:
            if parameters:
                optimizer = _made(config, parameters, _rate(config, option), epsilon)
                own = float(optimizer.param_groups[0]["lr"])
                follows_lr = option == "lr" or getattr(config, option, None) is None
                if callable(config.optimizer) and follows_lr and not lr_was_given:
                    options.take(config := config.replace(lr=own))
                self._entries.append(entry := _entry_of(optimizer, option))
                self._set_rates(entry, own)
        if not self._entries:
            raise ValueError("the networks have no parameter for an optimizer to train")
        self.all = [entry.optimizer for entry in self._entries]
        self.configure(config, {"weight_decay"} if config.weight_decay is not None else set())

    def _set_rates(self, entry: _Entry, before: float) -> None:
        """Gives an entry its option's rate, from `before`. Its groups keep their proportions."""
        if (rate := _rate(self._options.as_given, entry.option)) != before:
            entry.rates = [rate * (x / before) if before else rate for x in entry.rates]
        for group, rate in zip(entry.optimizer.param_groups, entry.rates, strict=False):
            group["lr"] = group["lr"] if group["lr"] == rate else rate

    def configure(self, before: NetworkOptions, names: set[str]) -> None:
        """Follows a change of these options, from the config as it was `before`."""
        config = self._options.as_given
        if any(map(is_rate, names)):
            for entry in self._entries:
                self._set_rates(entry, _rate(before, entry.option))
        if "weight_decay" in names or ("schedules" in names and config.weight_decay is not None):
            self._set_decay(config.weight_decay)
        if "schedule_steps" in names:
            self.span = config.schedule_steps
        schedules = [(x, _schedule(config, x.option)) for x in self._entries]
        self._varying = [x for x in schedules if x[1] not in ("constant", "adaptive")]
        self.adaptive[:] = [x.optimizer for x, schedule in schedules if schedule == "adaptive"]
        self.vary = bool(self._varying)

    def _set_decay(self, decay: float | None) -> None:
        for entry in self._entries:
            if not entry.decayed:
                raise ValueError(
                    f"weight_decay: {type(entry.optimizer).__name__} has no such setting"
                )
            for k, own in entry.decayed:
                entry.optimizer.param_groups[k]["weight_decay"] = own if decay is None else decay

    def begin_learning(self, last_step: int) -> None:
        self._last_step, self._warned = last_step, False
        if self.span is None and (self.vary or self._options.as_given.schedules):
            self.span = last_step

    def _progress(self, steps: int) -> float:
        if self.span is None and steps >= self._last_step:
            raise ValueError("a schedule needs its span in your own loop: give schedule_steps")
        span = self.span = self.span or self._last_step
        return min(steps / span, 1.0)

    def follow_schedules(self, steps: int) -> None:
        """Sets every scheduled option but the rates, for an iteration that begins at `steps`."""
        if schedules := self._options.as_given.schedules:
            for name in self._options.follow(self._progress(steps)):
                self._warn_of_the_end(f"{name} decayed to zero at step {self.span:,}")
            if "weight_decay" in schedules:
                self._set_decay(self._options.in_force.weight_decay)

    def follow_rates(self, steps: int) -> float:
        """Sets the learning rates for an update that begins at `steps`, and returns the first."""
        for entry, schedule in self._varying:
            factor = factor_at(schedule, progress := self._progress(steps))
            if factor < 1e-12 and progress == 1:
                self._warn_of_the_end(
                    f"the learning rate decayed to zero at step {self.span:,}, so nothing more is "
                    "learned"
                )
            for group, rate in zip(entry.optimizer.param_groups, entry.rates, strict=True):
                group["lr"] = rate * factor
        return float(self.all[0].param_groups[0]["lr"])

    def undoing_rates(self) -> AbstractContextManager[None]:
        """Surrounds an update. If that fails, adaptive rates go back to what they were."""
        return _restoring_rates(self.adaptive) if self.adaptive else nullcontext()

    @contextmanager
    def critics_alone(self) -> Iterator[None]:
        """Within the block, the rates of all other networks are zero."""
        others = (x.optimizer for x in self._entries if not is_critic(x.option))
        before = [(group, group["lr"]) for each in others for group in each.param_groups]
        try:
            for group, _ in before:
                group["lr"] = 0.0
            yield
        finally:
            for group, rate in before:
                group["lr"] = rate

    def _warn_of_the_end(self, what: str) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(
                f"{what}; give a larger schedule_steps, or --schedule-steps", stacklevel=4
            )

    def state_dict(self) -> dict[str, Any]:
        each = [{"type": type(x).__name__, **x.state_dict()} for x in self.all]
        return {"span": self.span, "each": each}

    def load_state_dict(self, state: Mapping[str, Any], changed: set[str]) -> None:
        """Restores the optimizers, except for the settings that `changed` options bear on."""
        skipped = {
            *_NOT_RESTORED,
            *changed & {"weight_decay"},
            *["lr"] * any(map(is_rate, changed)),
        }
        if self.span is None and state["span"] is not None:
            self.span = integer("the schedules' span", state["span"], 0)
        for optimizer, saved in zip(self.all, state["each"], strict=True):
            groups = optimizer.state_dict()["param_groups"]
            for group, theirs in zip(groups, saved["param_groups"], strict=True):
                for key in theirs.keys() - skipped:
                    group[key] = _like(key, theirs[key], group.get(key))
            optimizer.load_state_dict({"state": saved["state"], "param_groups": groups})
            # Torch's fused step would run past the end of a moment of the wrong size.
            for parameter, moments in optimizer.state.items():
                for name in moments.keys() & {"exp_avg", "exp_avg_sq", "square_avg"}:
                    if moments[name].shape != parameter.shape:
                        raise ValueError(f"an optimizer's {name} doesn't fit its parameter")

    def check_fit(self, theirs: list[str]) -> None:
        mine = [type(x).__name__ for x in self.all]
        if mine != theirs:
            raise ValueError(
                f"the saved optimizers are {theirs}, but these options make {mine}: "
                "optimizer can't be changed, nor whether critic_lr is set"
            )
