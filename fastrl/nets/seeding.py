"""Giving users' modules randomness from an agent's seed, and leaving torch's own alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded_torch(random: np.random.Generator, device: torch.device) -> Iterator[None]:
    """Within the block, torch's default generators run on a seed drawn from `random`."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        torch.cuda.init()
        index = torch.cuda.current_device() if device.index is None else device.index
        generators.append(torch.cuda.default_generators[index])
    states, seed = [g.get_state() for g in generators], int(random.integers(2**63))
    try:
        for generator in generators:
            generator.manual_seed(seed)
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
