"""Whether an environment gives the same episode for the same seed, found by resetting it twice."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from fastrl.envs import fingerprints
from fastrl.envs.statistics import uncarried


def ignores_seed(env: Any, seed: int, options: Mapping[str, Any] | None) -> bool:
    """`seed` is that of its last seeded reset. Only one that didn't take it is tried again."""
    if hasattr(env.unwrapped, "is_async"):  # an EnvPool, which is seeded only when it is made
        return True
    if seed in np.ravel(getattr(env.unwrapped, "np_random_seed", ())):
        return False
    first = deepcopy(_reset(env, seed, options))
    return not data_equivalence(first, _reset(env, seed, options), exact=True)


def lasting_state(env: Any, options: Mapping[str, Any] | None) -> str:
    """Names what the user's observation wrappers keep through a reset, and can't hand over."""
    seen = []
    for _ in range(2 if (wrappers := uncarried(env)) else 0):
        _reset(env, 0, options)
        seen.append(fingerprints.of_layers(wrappers))
    return fingerprints.named(fingerprints.changed(*seen)) if seen else ""


def _reset(env: Any, seed: int, options: Mapping[str, Any] | None) -> Any:
    return env.reset(seed=seed, options=options and dict(options))[0]
