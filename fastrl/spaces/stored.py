"""Spaces as plain values and tensors, for files."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces

from fastrl.spaces.nesting import require_shallow_space


def space_to_state(space: Space[Any]) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        parts = [[key, space_to_state(part)] for key, part in space.items()]
        return {"type": "Dict", "parts": parts}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [space_to_state(part) for part in space.spaces]}
    dtype = np.dtype(space.dtype).name
    if isinstance(space, spaces.Box):
        low, high = (torch.from_numpy(np.array(side, dtype)) for side in (space.low, space.high))
        return {"type": "Box", "dtype": dtype, "low": low, "high": high}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "dtype": dtype, "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        sizes, start = space.nvec.tolist(), space.start.tolist()
        return {"type": "MultiDiscrete", "dtype": dtype, "n": sizes, "start": start}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    raise ValueError(f"unsupported space: {space!r}")


def space_from_state(state: Mapping[str, Any]) -> Space[Any]:
    match state["type"]:
        case "Dict":
            return spaces.Dict([(key, space_from_state(part)) for key, part in state["parts"]])
        case "Tuple":
            return spaces.Tuple([space_from_state(part) for part in state["parts"]])
        case "Box":
            low, high = (np.asarray(state[side]).astype(state["dtype"]) for side in ("low", "high"))
            return spaces.Box(low, high, low.shape, state["dtype"])
        case "Discrete":
            return _discrete(state["n"], state["start"], np.dtype(state["dtype"]))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(state["n"], state["dtype"], start=state["start"])
        case "MultiBinary":
            return spaces.MultiBinary(state["n"])
    raise ValueError(f"unknown type of space {state['type']!r}")


def _discrete(size: int, start: int, dtype: np.dtype[Any]) -> Space[Any]:
    """Makes what `Discrete(dtype=)` does, which gymnasium has only from 1.2.2."""
    if dtype.kind not in "iu":
        raise ValueError(f"a Discrete space can't hold {dtype} values")
    space = spaces.Discrete(size, start=start)
    space.dtype, space.n, space.start = dtype, dtype.type(size), dtype.type(start)
    return space


def _in_native_order(space: Space[Any]) -> Space[Any]:
    return space if np.dtype(space.dtype).isnative else space_from_state(space_to_state(space))


def interchangeable(a: Space[Any], b: Space[Any], *, bounds: bool) -> bool:
    """Whether two spaces are equal, but for the order of their bytes or keys.

    Without `bounds`, the bounds of a float Box may differ too.
    """
    require_shallow_space(a)
    require_shallow_space(b)
    a, b = _in_native_order(a), _in_native_order(b)
    if isinstance(a, spaces.Dict) and isinstance(b, spaces.Dict):
        return set(a) == set(b) and all(interchangeable(a[k], b[k], bounds=bounds) for k in a)
    if isinstance(a, spaces.Tuple) and isinstance(b, spaces.Tuple):
        pairs = zip(a.spaces, b.spaces, strict=False)
        return len(a) == len(b) and all(interchangeable(x, y, bounds=bounds) for x, y in pairs)
    if isinstance(a, spaces.Box) and isinstance(b, spaces.Box) and not bounds:
        return a == b or (a.shape == b.shape and a.low.dtype.kind == b.low.dtype.kind == "f")
    return a == b


def within(inner: Space[Any], outer: Space[Any]) -> bool:
    """Whether every action of `inner` is one of `outer`."""
    if isinstance(inner, spaces.Discrete) and isinstance(outer, spaces.Discrete):
        return bool(outer.start <= inner.start and inner.start + inner.n <= outer.start + outer.n)
    if isinstance(inner, spaces.Box) and isinstance(outer, spaces.Box):
        low, high = (side.astype(inner.dtype) for side in (outer.low, outer.high))
        return inner.shape == outer.shape and bool(
            np.all((low <= inner.low) & (inner.high <= high))
        )
    if isinstance(inner, spaces.Dict) and isinstance(outer, spaces.Dict):
        return set(inner) == set(outer) and all(within(inner[key], outer[key]) for key in inner)
    return inner == outer
