"""A tree of tensors and plain values in one safetensors file. docs/formats.md describes it."""

import hashlib
import json
import math
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from fastrl._extension import __version__
from fastrl._limits import STATE_NESTING
from fastrl.files.atomic import replacing

FORMAT_VERSION = 1

_MISREADINGS = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    RuntimeError,
    AssertionError,
)

PathLike: TypeAlias = str | os.PathLike[str]


def write_state(path: PathLike, kind: str, state: Mapping[str, Any]) -> None:
    tensors: dict[str, Tensor] = {}
    packed = _pack(state, "", tensors, set())
    header = {"format": FORMAT_VERSION, "kind": kind, "written_by": __version__, "state": packed}
    text = json.dumps(header, allow_nan=False)
    with replacing(Path(path)) as draft:
        try:
            save_file(tensors, draft, {"fastrl": text, "sha256": _checksum(text, tensors)})
        except SafetensorError as error:
            raise OSError(f"can't write {path}: {error}") from None


def read_state(path: PathLike, kind: str, *, mapped: bool = False) -> dict[str, Any]:
    """Reads a state file of this kind.

    `mapped` tensors take no memory, but change or vanish with the file: copy and drop them.
    """
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no file {path}")
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            if "fastrl" not in metadata:
                raise ValueError(f"{path} is a safetensors file, but fastrl didn't write it")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            tensors = tensors if mapped else {name: x.clone() for name, x in tensors.items()}
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is no fastrl {kind}: {error}") from None
    with reading(path):
        header = json.loads(metadata["fastrl"])
        version, found = int(header["format"]), header["kind"]
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {version}, from a newer fastrl; this one reads up to "
            f"{FORMAT_VERSION}"
        )
    if metadata.get("sha256") != _checksum(metadata["fastrl"], tensors):
        raise ValueError(f"{path} is damaged: its checksum doesn't match its contents")
    if found != kind:
        raise ValueError(f"{path} holds a {found}, not a {kind}")
    with reading(path):
        return dict(_unpack(header["state"], tensors))


def to_bytes(state: Any) -> bytes:
    """Returns a tree of tensors and plain values as bytes, for a message between processes."""
    tensors: dict[str, Tensor] = {}
    text = json.dumps(_pack(state, "state", tensors, set()))
    return text.encode() + b"\0" + safetensors.torch.save(tensors)


def from_bytes(message: bytes) -> Any:
    text, _, rest = message.partition(b"\0")
    return _unpack(json.loads(text), safetensors.torch.load(rest))


def storable(state: Any) -> None:
    """Raises a TypeError that names any part which a file can't hold."""
    _pack(state, "", {}, set())


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Blames the file for whatever goes wrong while its contents are interpreted."""
    try:
        yield
    except _MISREADINGS as e:
        detail = f"{e} is missing" if isinstance(e, KeyError) else " ".join(str(e).split())
        raise ValueError(f"{path} is damaged: {detail}") from None


def _checksum(text: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(tensors):
        tensor = tensors[name]
        dtype = str(tensor.dtype).removeprefix("torch.")
        digest.update(json.dumps([name, dtype, list(tensor.shape)]).encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _pack(
    value: Any, name: str, tensors: dict[str, Tensor], storages: set[int], depth: int = 0
) -> Any:
    """Returns a value as JSON can hold it, and puts its tensors into `tensors`.

    `depth` counts the levels of the JSON, which its parser has to descend too.
    """
    if depth > STATE_NESTING:
        raise TypeError(
            f"can't save {name:.60}...: it is nested too deeply or holds itself, and fastrl's "
            f"limit is {STATE_NESTING} levels"
        )

    def inner(pairs: Iterable[tuple[object, Any]], levels: int) -> list[Any]:
        items = []
        for key, item in pairs:  # a comprehension would be one more call for each level
            path = f"{name}.{key}" if name else str(key)
            items.append(_pack(item, path, tensors, storages, depth + levels))
        return items

    if isinstance(value, Tensor):
        tensor = value.detach().cpu().contiguous()
        storage = tensor.untyped_storage().data_ptr()
        while name in tensors:
            name += "_"
        tensors[name] = tensor.clone() if storage in storages else tensor  # safetensors won't share
        storages.add(storage)
        return {"$tensor": name}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        array = np.array(value, value.dtype.newbyteorder("="), order="C")
        kind = "$array" if isinstance(value, np.ndarray) else "$scalar"
        return {kind: _pack(torch.from_numpy(array), name, tensors, storages)}
    if isinstance(value, deque):
        return {"$deque": inner(enumerate(value), 2), "most": value.maxlen}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return dict(zip(value, inner(value.items(), 1), strict=True))
        return {"$items": [inner([(key, key), (key, item)], 3) for key, item in value.items()]}
    if isinstance(value, list):
        return inner(enumerate(value), 1)
    if isinstance(value, tuple):
        return {"$tuple": inner(enumerate(value), 2)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise TypeError(f"can't save {name}: a file holds no {type(value).__name__}")


def _unpack(value: Any, tensors: Mapping[str, Tensor]) -> Any:
    if isinstance(value, list):
        return [_unpack(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    if "$tensor" in value:
        return tensors[value["$tensor"]]
    if "$array" in value:
        return _unpack(value["$array"], tensors).numpy()
    if "$scalar" in value:
        return _unpack(value["$scalar"], tensors).numpy()[()]
    if "$deque" in value:
        return deque(_unpack(value["$deque"], tensors), value["most"])
    if "$items" in value:
        return {_unpack(key, tensors): _unpack(x, tensors) for key, x in value["$items"]}
    if "$tuple" in value:
        return tuple(_unpack(value["$tuple"], tensors))
    if "$float" in value:
        return float(value["$float"])
    return {key: _unpack(item, tensors) for key, item in value.items()}
