"""Checksums of an environment's attributes, which tell that state has changed without saving it."""

import itertools
import random
import zlib
from collections import deque
from collections.abc import Container, Iterable, Mapping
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
from fastrl.envs.simulator import Simulator

Attribute: TypeAlias = tuple[int, str, str]  # its layer's number and class, and its name
Fingerprints: TypeAlias = dict[Attribute, Any]  # a checksum, or a number or flag as it is

EMPTY = zlib.crc32(b"[0")  # the fingerprint of a container with nothing in it

# An environment may hold years of prices, so what is large or deep is only sampled.
_ITEMS_BY_DEPTH, _NUMBERS = (64, 16, 8), 1 << 16
_NO_STATE = (Env, VectorEnv, Space, EnvSpec, type, FunctionType, MethodType, ModuleType)
_BOOKKEEPING = ("_np_random_seed", "_cached_spec", "_saved_kwargs", "metadata", "_metadata")
_WRAPPER_SETTINGS = ("_update_running_mean", "_max_episode_steps")  # which users change midway


def unsaved(env: Any) -> Fingerprints:
    """Returns fingerprints of the attributes that neither fastrl nor a `state_dict` saves."""
    return _of((x, _attributes(x)) for x in layers(env) if not has_state_dict(x))


def of_layers(each: Iterable[Any]) -> Fingerprints:
    return _of((layer, _attributes(layer)) for layer in each)


def of_all(each: Iterable[Any], only: Container[str] | None = None) -> Fingerprints:
    """Returns fingerprints of all that a step may change, or `only` of attributes so named."""

    def state(layer: Any) -> Mapping[str, Any]:
        if isinstance(layer, CompiledEnv):  # which shows its state in no other way
            return {"state": layer.state_dict()}
        return {**_attributes(layer), **wrapper_state(layer)}

    return _of(((layer, state(layer)) for layer in each), only)


def changed(before: Fingerprints, after: Fingerprints) -> set[Attribute]:
    return {key for key, _ in before.items() ^ after.items()}


def named(attributes: Iterable[Attribute]) -> str:
    """Names a few attributes for a message, such as "Wear.cycles, Battery.hour"."""
    names = sorted({f"{layer}.{name}" for _, layer, name in attributes})
    return ", ".join(names[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)


def _attributes(layer: Any) -> Mapping[str, Any]:
    if isinstance(layer, Simulator):  # reading it would wait for its device
        return {}
    if is_gymnasiums_wrapper(type(layer)):
        return {name: value for name, value in vars(layer).items() if name in _WRAPPER_SETTINGS}
    return {name: value for name, value in vars(layer).items() if name not in _BOOKKEEPING}


def _of(
    states: Iterable[tuple[Any, Mapping[str, Any]]], only: Container[str] | None = None
) -> Fingerprints:
    # gymnasium's checking wrappers come and go, so layers with nothing to show get no number.
    shown = ((layer, state) for layer, state in states if state)
    return {
        (number, type(layer).__name__, name): _fingerprint(value)
        for number, (layer, state) in enumerate(shown)
        for name, value in state.items()
        if only is None or name in only
    }


def _fingerprint(value: Any) -> Any:
    if value is None or (type(value) in (bool, int, float) and -(2**63) < value < 2**63):
        return value
    return None if isinstance(value, _NO_STATE) else zlib.crc32(_summary(value, 0))


def _summary(value: Any, depth: int) -> bytes:
    """Bytes that are the same for equal values, in any process."""
    try:
        return _summary_if_readable(value, depth)
    except Exception:  # such as a lazy or a meta tensor; looking must never stop a run
        return b""


def _summary_if_readable(value: Any, depth: int) -> bytes:
    if value is None or isinstance(value, int | float | str | bytes | np.generic | itertools.count):
        return str(value).encode()
    if isinstance(value, Tensor):
        value = value.detach().flatten()[:: value.numel() // _NUMBERS + 1].numpy(force=True)
    if isinstance(value, np.ndarray):
        sample = value.flat[:: value.size // _NUMBERS + 1] if value.size > _NUMBERS else value
        return _summary(sample.tolist(), depth) if value.dtype.hasobject else sample.tobytes()
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
        state = value.getstate() if isinstance(value, random.Random) else generator_state(value)
        return str(state).encode()
    if depth == len(_ITEMS_BY_DEPTH) or isinstance(value, _NO_STATE):
        return b""
    items, most = _items(value), _ITEMS_BY_DEPTH[depth]
    ends = itertools.islice(items, most)
    if len(items) > most:
        ends = itertools.chain(ends, itertools.islice(reversed(items), most))  # type: ignore[assignment]
    return b",".join([b"[%d" % len(items), *(_summary(x, depth + 1) for x in ends)])


def _items(value: Any) -> Any:
    if isinstance(value, list | tuple | deque):
        return value
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, set | frozenset):  # whose order differs between processes
        return [len(value)] if value else []
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    return [*getattr(value, "__dict__", {}).values(), *(getattr(value, x, None) for x in slots)]
