"""One seed, and a separate stream of random numbers for each use."""

from collections.abc import Mapping
from typing import Any

import numpy as np


class Streams:
    def __init__(self, seed: int, rank: int = 0) -> None:
        def stream(number: int) -> np.random.Generator:
            return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(number,)))

        self.weights, self.acting, self.envs = stream(0), stream(1), stream(2)
        self.minibatches = stream(3)
        self.branch(rank)

    def branch(self, rank: int) -> None:
        """Gives each rank but the first its own actions and episodes."""
        for stream in (self.acting, self.envs) if rank else ():
            stream.bit_generator.state = stream.bit_generator.jumped(rank).state  # type: ignore[attr-defined]

    def env_seed(self) -> int:
        """Draws a seed, to which environment i adds i.

        It is drawn, so neighbouring seeds share none.
        """
        return int(self.envs.integers(2**31 - 2**20))

    def state_dict(self) -> dict[str, Any]:
        return {name: stream.bit_generator.state for name, stream in vars(self).items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, stream in vars(self).items():
            stream.bit_generator.state = state[name]
