"""Checks that a policy and a critic, which may be the user's own, fit the spaces."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from fastrl.nets.distributions import Categorical, Mixed, MultiCategorical
from fastrl.nets.heads import Head
from fastrl.nets.policy import MASKABLE, Policy
from fastrl.spaces.actions import ActionLayout

PROBE_ROWS = 3


def with_its_head(policy: Policy, head: Head) -> Policy:
    """Returns another agent's policy, or raises unless these options would make its head."""
    if policy.head is not None:
        traits = [
            [(type(x), *map(vars(x).get, ("inputs", "squashed", "log_initial_std"))) for x in each]
            for each in (policy.head.modules(), head.modules())
        ]
        if traits[0] != traits[1]:
            raise ValueError(
                "this policy's head is for another action space, initial_std, state_dependent_std "
                "or action_bound: pass policy.net to get a new head"
            )
    return policy


@torch.no_grad()
def _try(name: str, network: Callable[[Tensor], Any], probe: Tensor) -> Any:
    try:
        return network(probe)
    except (RuntimeError, TypeError, LookupError) as error:
        shape = ", ".join(["B", *map(str, probe.shape[1:])])
        raise ValueError(f"the {name} fails on float32 observations [{shape}]: {error}") from error


def _described(output: Any) -> str:
    if not isinstance(output, Tensor):
        return type(output).__name__
    return f"{output.dtype} {list(output.shape)} for B = {PROBE_ROWS}"


def fit_policy(policy: Policy, probe: Tensor, actions: ActionLayout) -> Distribution:
    """Drops the head where the network makes a distribution. Returns the probe's distribution."""
    output = _try("policy", policy._output, probe)
    parts = output if actions.nested and isinstance(output, list) else [output]
    if all(isinstance(part, Distribution) for part in parts):
        policy.head = None
    else:
        wanted = policy.head.inputs if policy.head else 0
        fits = isinstance(output, Tensor) and output.shape == (PROBE_ROWS, wanted)
        if not fits or output.dtype != torch.float32:
            form = "a Distribution for every part" if actions.nested else "a Distribution"
            raise ValueError(
                f"for {actions.space!r} the policy must return {form}, or its parameters "
                f"as float32 [B, {wanted}]; got {_described(output)}"
            )
    distribution: Distribution = _try("policy", policy, probe)
    for part, own, given in zip(actions.parts, _parts(distribution), parts, strict=False):
        _check_part(own, type(given).__name__, part)
    return distribution


def _parts(distribution: Distribution) -> list[Distribution]:
    return distribution._each if isinstance(distribution, Mixed) else [distribution]


def _check_part(distribution: Distribution, name: str, actions: ActionLayout) -> None:
    batch, event = tuple(distribution.batch_shape), tuple(distribution.event_shape)
    if batch != (PROBE_ROWS,) or math.prod(event) != actions.size:
        raise ValueError(
            f"the policy's distribution must draw {actions.size} numbers a row for "
            f"{actions.space!r}; it draws {list(batch + event)} for B = {PROBE_ROWS}"
        )
    if actions.family != "gaussian" and distribution.has_rsample:
        raise ValueError(f"the policy's {name} is continuous, and {actions.space!r} is not")
    logits = (
        distribution.logits if isinstance(distribution, Categorical | MultiCategorical) else None
    )
    if actions.choices and logits is not None and logits.shape[-1] != actions.features:
        raise ValueError(
            f"the policy's distribution has {logits.shape[-1]} choices, and {actions.space!r} "
            f"has {actions.features}"
        )


def is_maskable(distribution: Distribution, actions: ActionLayout) -> bool:
    """Whether the actions have choices, and the distribution can take a mask for all of them."""

    def fits(part: ActionLayout, own: Any) -> bool:
        if not isinstance(own, MASKABLE):
            return False
        flags = own.logits.shape[-1] if hasattr(own, "logits") else 2 * own.event_shape.numel()
        return bool(flags == sum(part.components))

    pairs = zip(actions.parts, _parts(distribution), strict=True)
    return bool(actions.masks) and all(fits(x, own) for x, own in pairs if x.masks)


def check_critic(critic: nn.Module, probe: Tensor) -> None:
    output = _try("critic", critic, probe)
    fits = isinstance(output, Tensor) and output.shape in ((PROBE_ROWS,), (PROBE_ROWS, 1))
    if not fits or output.dtype != torch.float32:
        raise ValueError(f"the critic must return float32 [B] or [B, 1], got {_described(output)}")
