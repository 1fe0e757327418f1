"""A policy as an ONNX or a torch.export file, which runs without fastrl."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.utils._pytree import tree_map

from fastrl._extras import needed
from fastrl.files.atomic import replacing
from fastrl.files.state_file import PathLike
from fastrl.spaces.leaves import Leaf
from fastrl.spaces.observations import ObservationLayout

_ROWS = 3  # torch would take a batch of 0 or 1 for a constant


class _Exported(nn.Module):
    def __init__(self, layout: ObservationLayout, act: Callable[..., Tensor]) -> None:
        super().__init__()
        self._layout, self.act = layout, act

    def forward(self, obs: Any, action_mask: Tensor | None = None) -> Tensor:
        return self.act(list(self._layout.split("obs", obs)), action_mask)


class _Flat(_Exported):
    """ONNX has no nested inputs."""

    def forward(self, *inputs: Tensor) -> Tensor:  # type: ignore[override]
        count = len(self._layout.leaves)
        return self.act(list(inputs[:count]), inputs[count] if inputs[count:] else None)


def _example(leaf: Leaf) -> Tensor:
    if leaf.kind == "one_hot":
        first = torch.tensor(np.reshape(leaf.start, leaf.shape))
        return first.repeat(_ROWS, *[1] * len(leaf.shape))
    dtype = torch.float32 if leaf.dtype.kind == "f" else leaf.torch_dtype
    return torch.zeros(_ROWS, *leaf.shape, dtype=dtype)


@contextmanager
def _quietly() -> Iterator[None]:
    """Validation reads values, which can't be exported. The exporters' remarks are for torch."""
    validated, logger = Distribution._validate_args, logging.getLogger("torch.onnx")
    level = logger.level
    try:
        Distribution.set_default_validate_args(False)
        logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            yield
    finally:
        Distribution.set_default_validate_args(validated)
        logger.setLevel(level)


def export(
    layout: ObservationLayout, act: Callable[..., Tensor], path: PathLike, mask_size: int
) -> None:
    path = Path(path)
    if path.suffix not in (".onnx", ".pt2"):
        raise ValueError(f"can't export to {path}: give a name that ends in .onnx or .pt2")
    leaves = list(map(_example, layout.leaves))
    masks = [torch.ones(_ROWS, mask_size, dtype=torch.bool)] * bool(mask_size)
    batched = {0: torch.export.Dim("batch")}
    with replacing(path) as draft, _quietly():
        if path.suffix == ".pt2":
            inputs = (layout.join(leaves), *masks)
            shapes = tree_map(lambda _: batched, inputs)
            program = torch.export.export(
                _Exported(layout, act).eval(), inputs, dynamic_shapes=shapes
            )
            program.example_inputs = None  # torch would pickle them
            with draft.open("wb") as file:
                torch.export.save(program, file)
            return
        needed("onnxscript", "an ONNX export")
        *input_names, output_name = _onnx_names(layout, masked=bool(mask_size))
        exported = torch.onnx.export(
            _Flat(layout, act).eval(),
            (*leaves, *masks),
            input_names=input_names,
            output_names=[output_name],
            dynamic_shapes=((batched,) * len(input_names),),
            verbose=False,
        )
        assert exported is not None
        # Torch names inner values after their operations, such as "relu", whatever the inputs are
        # called. This pass renames the inner one of two namesakes.
        needed("onnx_ir.passes.common", "an ONNX export").NameFixPass()(exported.model)
        draft.write_bytes(exported.model_proto.SerializeToString())


def _onnx_names(layout: ObservationLayout, masked: bool) -> list[str]:
    """The names of the inputs and then of the output. One that is taken gains underscores."""
    wanted = ["/".join(map(str, leaf.path)) or "obs" for leaf in layout.leaves]
    names: list[str] = []
    for name in (*wanted, *["action_mask"] * masked, "action"):
        while name in names:
            name += "_"
        names.append(name)
    return names
