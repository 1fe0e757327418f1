"""The arithmetic between a rollout's values and its advantages, on arrays or on tensors."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastrl import ops
from fastrl._extension import core
from fastrl.collect.checked_rollout import CheckedRollout, Table
from fastrl.compiler.tape import kernel
from fastrl.ops.moments import at_least


def value_rows(rollout: CheckedRollout, truncated: Table) -> tuple[Table, Any]:
    """Returns where each step's two values lie, and whose next observations need a pass.

    The values are the samples', those next observations', and a last one that stands for none.
    """
    now, then = rollout.obs, rollout.next_obs
    if rollout.on_device:  # all of them, since their number must be known on the host
        places = torch.arange(2 * rollout.size, device=truncated.device)
        return places.reshape(2, *truncated.shape), None
    # Most next observations are the following row's.
    if rollout.state is not None:  # after a truncation, that row has forgotten its past
        now, then = (*now, np.zeros_like(truncated)), (*then, truncated)
    return core.value_rows(now, then, rollout.terminated, rollout.valid)


def estimated(
    values: Table, places: Table, outcomes: Any, rows: Table, gamma: float, gae_lambda: float
) -> tuple[Table, Table]:
    """Returns the advantage and the value target of these rows, or of all."""
    placed, gae = values[places], partial(ops.gae, gamma=gamma, gae_lambda=gae_lambda)
    advantage, target = kernel(gae, outcomes[0], placed[0], placed[1], *outcomes[1:])
    advantage, target = advantage.ravel(), target.ravel()
    return (advantage, target) if rows is None else (advantage[rows], target[rows])


def standardized(advantage: Table, count: Any, mean: Any, variance: Any) -> Table:
    return (advantage - mean) / ((variance * count / at_least(count - 1, 1)) ** 0.5 + 1e-8)


def standardized_batches(advantage: Tensor, order: Tensor, batch_size: int) -> Tensor:
    """Returns the advantage at each position of an order, standardised within its minibatch.

    The core's function of this name does the same on the host.
    """
    rows, parts = advantage[order].double(), []
    whole = rows.shape[1] // batch_size * batch_size
    for x in (rows[:, :whole].unflatten(1, (-1, batch_size)), rows[:, None, whole:]):
        if x.numel():
            variance, mean = torch.var_mean(x, -1, correction=0, keepdim=True)
            parts.append(standardized(x, x.shape[-1], mean, variance).flatten(1))
    return torch.cat(parts, 1).flatten().float()
