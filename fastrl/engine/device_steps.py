"""Optimizer steps whose rates, and whose choice to step at all, are values on the device."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer

from fastrl.compiler.optimizers import rates_of, settings_of, state_of
from fastrl.engine.model import Model
from fastrl.engine.routine import Steering


class Fixed(NamedTuple):
    """What a descent's graph can't take as an input."""

    stops: bool
    adapts: bool
    settings: tuple[Any, ...]


class DeviceSteps:
    """Steps torch's optimizers in place, by their own rules and on their own state.

    Attributes:
        stopped: a flag for whether the present descent has met its `stop`.
    """

    def __init__(self, model: Model) -> None:
        self._model, device = model, model.device
        count = sum(len(optimizer.param_groups) for optimizer in model.optimizers)
        self._of_groups = torch.zeros(2, count, dtype=torch.float64, device=device)
        self._steering = torch.zeros(6, dtype=torch.float64, device=device)
        self.stopped = torch.zeros((), dtype=torch.bool, device=device)
        self._sent: dict[Any, float] = {}
        self._adapted = False

    def begin_update(self) -> None:
        """Forgets the rates that were sent, since a failed update may have left others there."""
        self._sent, self._adapted = {}, False

    def _send(self, table: Tensor, place: Any, number: float) -> None:
        if self._sent.get(place) != number:
            table[place].fill_(number)
            self._sent[place] = number

    def send_rates(self) -> tuple[Any, ...]:
        """Sends each rate and weight decay, and returns the settings that a graph fixes."""
        fixed = []
        for k, (group, adaptive) in enumerate(self._model.groups()):
            rate, decay, *others = rates_of(group)
            self._send(self._of_groups, (0, k), rate)
            self._send(self._of_groups, (1, k), decay)
            fixed += [*others, decay != 0, adaptive]
        return tuple(fixed)

    def begin_descent(self, steering: Steering) -> Fixed:
        """Sends all numbers, and returns what `steered` needs to know beside them."""
        for k, number in enumerate((steering.stop or 0.0, *(steering.rate or ()))):
            self._send(self._steering, k, number)
        self.stopped.fill_(False)
        self._adapted |= steering.rate is not None
        return Fixed(steering.stop is not None, steering.rate is not None, self.send_rates())

    def adapted_rates(self) -> dict[int, Tensor]:
        """Returns the rates that have moved on the device, by the numbers of their groups."""
        groups = enumerate(self._model.groups() if self._adapted else ())
        return {k: self._of_groups[0, k] for k, (_, adaptive) in groups if adaptive}

    def take_rates(self, rates: Mapping[int, float]) -> None:
        """Gives the optimizers what the host has read of `adapted_rates`."""
        for k, rate in rates.items():
            self._model.groups()[k][0]["lr"] = self._sent[0, k] = rate
        self._adapted = False

    @torch.no_grad()
    def steered(
        self, gradients: Mapping[Tensor, Tensor], kl: Any, fixed: Fixed
    ) -> tuple[Tensor, Tensor]:
        """Steps on a descent's minibatch. Returns whether that counts, and whether it stepped."""
        (stops, adapts, _), counts = fixed, ~self.stopped
        stop, low, high, factor, least, most = self._steering
        if stops:
            self.stopped.logical_or_(kl > stop)
        going = ~self.stopped
        for k, (_, adaptive) in enumerate(self._model.groups() if adapts else ()):
            if adaptive:
                rate = self._of_groups[0, k]
                raised = torch.where(going & (kl < low), (rate * factor).minimum(most), rate)
                rate.copy_(torch.where(going & (kl > high), (rate / factor).maximum(least), raised))
        self.step(self._model.optimizers, gradients, going)
        return counts, going

    @torch.no_grad()
    def step(
        self,
        optimizers: Iterable[Optimizer],
        gradients: Mapping[Tensor, Tensor],
        going: Tensor | None = None,
    ) -> None:
        """Clips each optimizer's gradients and steps it, unless `going` is false."""
        numbers, wanted, at = self._of_groups.float(), list(optimizers), 0
        share = numbers.new_ones(()) if going is None else going.float()
        for optimizer in self._model.optimizers:
            groups = list(enumerate(optimizer.param_groups, at))
            held = [x for _, group in groups for x in group["params"] if x in gradients]
            at += len(groups)
            if optimizer not in wanted or not held:
                continue
            clipped = self._clipped([gradients[x].contiguous() for x in held])
            of = dict(zip(held, clipped, strict=True))
            for k, group in groups:
                if weights := [x for x in group["params"] if x in of]:
                    own, rate, decay = [of[x] for x in weights], numbers[0, k], numbers[1, k]
                    _step_group(optimizer, group, weights, own, rate, decay, share)

    def _clipped(self, gradients: list[Tensor]) -> list[Tensor]:
        if not (bound := self._model.max_grad_norm()):
            return gradients
        norm = torch.stack(torch._foreach_norm(gradients)).norm()
        return list(torch._foreach_mul(gradients, (bound / (norm + 1e-6)).clamp(max=1)))


def _step_group(
    optimizer: Optimizer,
    group: dict[str, Any],
    weights: list[Tensor],
    gradients: Any,
    rate: Tensor,
    decay: Tensor,
    going: Tensor,
) -> None:
    """Steps one parameter group by its optimizer's rule if `going` is 1, and not if it is 0."""
    settings, (_, decays, momentum, memory) = settings_of(optimizer, group), rates_of(group)
    states = zip(*(state_of(optimizer, group, x) for x in weights), strict=True)
    counts, first, second, third = ([x for x in each if x is not None] for each in states)
    if settings.maximize:
        gradients = torch._foreach_neg(gradients)
    if decays and settings.decoupled:
        torch._foreach_mul_(weights, 1 - going * rate * decay)
    elif decays:
        gradients = torch._foreach_add(gradients, torch._foreach_mul(weights, decay))
    if counts:
        torch._foreach_add_(counts, [going] * len(counts))
    if settings.rule == "adam":
        torch._fused_adam_(
            *(weights, list(gradients), first, second, third, counts),
            lr=rate,
            beta1=momentum,
            beta2=memory,
            weight_decay=0.0,
            eps=settings.epsilon,
            amsgrad=bool(third),
            maximize=False,
            found_inf=1 - going,
        )
        return
    if settings.rule == "rmsprop":
        _blend(second, torch._foreach_mul(gradients, gradients), going * (1 - memory))
        variances: Any = second
        if third:
            _blend(third, gradients, going * (1 - memory))
            variances = torch._foreach_addcmul(second, third, third, -1)
        sizes = torch._foreach_add(torch._foreach_sqrt(variances), settings.epsilon)
        gradients = torch._foreach_div(gradients, sizes)
    if first:
        torch._foreach_mul_(first, 1 - going * (1 - momentum))
        torch._foreach_add_(first, torch._foreach_mul(gradients, going))
        ahead = settings.nesterov and torch._foreach_add(gradients, first, alpha=momentum)
        gradients = ahead or first
    torch._foreach_sub_(weights, torch._foreach_mul(gradients, going * rate))


def _blend(averages: list[Tensor], values: Any, share: Tensor) -> None:
    torch._foreach_add_(averages, torch._foreach_mul(torch._foreach_sub(values, averages), share))


@torch.no_grad()
def follow(pairs: Iterable[tuple[Tensor, Tensor, Any]]) -> None:
    """Moves each target that share of the way to its source. Only a buffer's share is its own."""
    moving = []
    for target, source, share in pairs:
        if share == 1:
            target.copy_(source)
        else:
            moving.append((target, source, share))
    if moving:
        targets, sources, shares = map(list, zip(*moving, strict=True))
        _blend(targets, sources, targets[0].new_ones(()) * shares[0])
