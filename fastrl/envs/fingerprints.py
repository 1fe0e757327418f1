"""Checksums of an environment's attributes, which tell that state has changed without saving it."""

import random
import zlib
from collections import deque
from collections.abc import Iterable, Mapping
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Env, Space
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv
from torch import Tensor

from fastrl.envs.compiled import CompiledEnv
from fastrl.envs.env_state import generator_state, wrapper_state
from fastrl.envs.layers import has_state_dict, is_gymnasiums_wrapper, layers

Fingerprints: TypeAlias = dict[str, int]  # by the layer's number, its class and the attribute

# An environment may hold years of prices, so what is large or deep is only sampled.
_DEPTH, _ITEMS, _NUMBERS = 3, 16, 4096
_NO_STATE = (Env, VectorEnv, Space, EnvSpec, type, FunctionType, MethodType, ModuleType)
_BOOKKEEPING = ("_np_random_seed", "_cached_spec", "_saved_kwargs", "metadata", "_metadata")


def unsaved(env: Any) -> Fingerprints:
    """Those of the layers that have no `state_dict` and aren't gymnasium's wrappers."""
    return of_layers(x for x in _foreign(env) if not has_state_dict(x))


def of_layers(each: Iterable[Any]) -> Fingerprints:
    return _labelled((layer, vars(layer)) for layer in each)


def of_all(env: Any) -> Fingerprints:
    """Those of all that stepping the environment may change."""
    wrappers = ((x, wrapper_state(x)) for x in layers(env) if wrapper_state(x))
    # A compiled environment shows its state only through `state_dict`.
    opaque = (x for x in _foreign(env) if isinstance(x, CompiledEnv))
    own = ((x, {"state_dict()": x.state_dict()}) for x in opaque)
    return of_layers(_foreign(env)) | _labelled(wrappers) | _labelled(own)


def changed(before: Fingerprints, after: Fingerprints) -> set[str]:
    return {key for key in before.keys() | after.keys() if before.get(key) != after.get(key)}


def named(keys: Iterable[str]) -> str:
    """A few of them for a message, such as "Wear.cycles, Battery.hour"."""
    names = sorted({key.partition(" ")[2] for key in keys})
    return ", ".join(names[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)


def _foreign(env: Any) -> list[Any]:
    return [x for x in layers(env) if not is_gymnasiums_wrapper(type(x))]


def _labelled(states: Iterable[tuple[Any, Mapping[str, Any]]]) -> Fingerprints:
    return {
        f"{number} {type(layer).__name__}.{name}": zlib.crc32(_summary(value, _DEPTH))
        for number, (layer, state) in enumerate(states)
        for name, value in state.items()
        if name not in _BOOKKEEPING and not isinstance(value, _NO_STATE)
    }


def _summary(value: Any, depth: int) -> bytes:
    """Bytes that are the same for equal values, in any process."""
    if value is None or isinstance(value, int | float | str | bytes | np.generic):
        return str(value).encode(errors="backslashreplace")
    if isinstance(value, Tensor):
        return str(value.detach().double().sum().item()).encode()
    if isinstance(value, np.ndarray):
        sample = value.flat[:: value.size // _NUMBERS + 1]
        return _summary(list(sample), depth) if value.dtype.hasobject else bytes(sample.tobytes())
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
        state = value.getstate() if isinstance(value, random.Random) else generator_state(value)
        return str(state).encode()
    if depth == 0 or isinstance(value, _NO_STATE):
        return b""
    if isinstance(value, set | frozenset):  # whose order differs between processes
        return str(len(value)).encode()
    if not isinstance(value, list | tuple | deque):
        value = list(
            (value if isinstance(value, dict) else getattr(value, "__dict__", {})).values()
        )
    ends = [*islice(value, _ITEMS), *islice(reversed(value), _ITEMS * (len(value) > _ITEMS))]
    return b",".join([str(len(value)).encode(), *(_summary(x, depth - 1) for x in ends)])
