"""Noticing a network whose output for one row of a batch depends on the other rows."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.utils._pytree import tree_leaves

from fastrl._caller import first_level_outside
from fastrl.nets.normalizer import ObservationNormalizer
from fastrl.nets.seeding import seeded_torch


@torch.no_grad()
def warn_of_mixed_rows(
    name: str,
    network: Callable[[Tensor], Any],
    normalizer: ObservationNormalizer,
    device: torch.device,
) -> None:
    """Warns if a network's output for a row differs between two batches that share that row."""
    outputs, drawn = [], dict[int, Tensor]()

    def score(k: int, part: Any) -> Any:
        if not isinstance(part, Distribution):
            return part
        # The middle row keeps its first draw, since a rejection sampler's depends on the others.
        sample = part.sample().clone()
        sample[1] = drawn.setdefault(k, sample[1])
        return part.log_prob(sample)

    with seeded_torch(0, device):
        obs = copy.deepcopy(normalizer).cpu()._example(5)
    for rows in ([0, 2, 1], [3, 2, 4]):
        with seeded_torch(0, device):
            parts = tree_leaves(network(obs[rows].to(device)))
            scores = [score(k, part) for k, part in enumerate(parts)]
        outputs.append(torch.cat([x[1].flatten() for x in scores]))
    if not torch.allclose(outputs[0], outputs[1], rtol=1e-5, atol=1e-7, equal_nan=True):
        warnings.warn(
            f"the {name}'s output for one row depends on other rows of the batch, or on earlier "
            "calls, as with an nn.LSTM that is given [B, obs]. Those rows are unrelated steps. To "
            'remember earlier ones, give PPO, A2C or TRPO memory="lstm", or a module that has '
            "initial_state(batch_size) and forward(obs, state)",
            stacklevel=first_level_outside(),
        )
