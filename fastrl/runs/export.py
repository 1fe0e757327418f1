"""A policy as an ONNX or a torch.export file, which runs without fastrl."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.utils._pytree import tree_leaves, tree_map, tree_structure

from fastrl._extras import needed
from fastrl.files.atomic import replacing
from fastrl.files.state_file import PathLike
from fastrl.spaces.actions import ActionLayout
from fastrl.spaces.leaves import Leaf
from fastrl.spaces.masks import ObservedMask
from fastrl.spaces.observations import ObservationLayout

_ROWS = 3  # torch would take a batch of 0 or 1 for a constant


class Signature(NamedTuple):
    """What an export takes and gives.

    Attributes:
        masked: whether it takes a mask. Otherwise it may follow the `observed` one.
        example_state: gives the policy's state for a number of rows, or None if it has none.
    """

    observations: ObservationLayout
    actions: ActionLayout
    masked: bool
    observed: ObservedMask | None
    example_state: Callable[[int], Any]


class _Exported(nn.Module):
    def __init__(self, signature: Signature, act: Callable[..., Any]) -> None:
        super().__init__()
        self._layout, self._observed, self.act = signature.observations, signature.observed, act

    def forward(self, obs: Any, action_mask: Any = None) -> Any:
        return self._on(list(self._layout.split("obs", obs)), tree_leaves(action_mask))

    def _on(self, leaves: list[Tensor], masks: Sequence[Tensor | None], *state: Any) -> Any:
        given = [mask for mask in masks if mask is not None]
        if self._observed:
            own = [leaves[k] for k in self._layout.places_of(self._observed.layout)]
            given = [self._observed.in_leaves(own)]
        return self.act(leaves, torch.cat(given, 1) if given else None, *state)


class _Recurrent(_Exported):
    def forward(self, obs: Any, state: Any, action_mask: Any = None) -> Any:  # type: ignore[override]
        return self._on(list(self._layout.split("obs", obs)), tree_leaves(action_mask), state)


class _Flat(_Exported):
    """An export with flat inputs and outputs, since ONNX has no nested ones."""

    def __init__(self, signature: Signature, act: Callable[..., Any], states: list[Any]) -> None:
        super().__init__(signature, act)
        self._states = tree_structure(states)

    def forward(self, *inputs: Tensor) -> Any:
        end = (count := len(self._layout.leaves)) + self._states.num_leaves
        states = self._states.unflatten(inputs[count:end])
        return tuple(tree_leaves(self._on(list(inputs[:count]), inputs[end:], *states)))


def _example(leaf: Leaf) -> Tensor:
    if leaf.kind == "one_hot":
        first = torch.tensor(np.reshape(leaf.start, leaf.shape))
        return first.repeat(_ROWS, *[1] * len(leaf.shape))
    dtype = torch.float32 if leaf.dtype.kind == "f" else leaf.torch_dtype
    return torch.zeros(_ROWS, *leaf.shape, dtype=dtype)


@contextmanager
def _quietly() -> Iterator[None]:
    """Turns off the distributions' validation and the exporters' warnings within the block.

    Validation reads values, which can't be exported. The exporters' remarks are for torch.
    """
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


def export(signature: Signature, act: Callable[..., Any], path: PathLike) -> None:
    layout, actions, masked, _, example_state = signature
    path = Path(path)
    if path.suffix not in (".onnx", ".pt2"):
        raise ValueError(f"can't export to {path}: give a name that ends in .onnx or .pt2")
    leaves = list(map(_example, layout.leaves))
    sizes = actions.mask_layout().sizes if masked else []
    masks = [torch.ones(_ROWS, size, dtype=torch.bool) for size in sizes]
    batched = {0: (batch := torch.export.Dim("batch"))}
    state = example_state(_ROWS)
    states, state_axes = [], []
    if state is not None:
        states, others = [tree_map(torch.clone, state)], example_state(_ROWS + 1)
        state_axes = [tree_map(lambda x, y: {_axis_between(x, y): batch}, state, others)]
    with replacing(path) as draft, _quietly():
        if path.suffix == ".pt2":
            obs, module = layout.join(leaves), (_Recurrent if states else _Exported)(signature, act)
            mask = [actions.mask_layout().of_parts(masks)] if masked else []
            axes = tree_map(lambda x: x if x is None else batched, [obs, *mask])
            inputs, shapes = (obs, *states, *mask), (axes[0], *state_axes, *axes[1:])
            program = torch.export.export(module.eval(), inputs, dynamic_shapes=shapes)
            program.example_inputs = None  # torch would pickle them
            with draft.open("wb") as file:
                torch.export.save(program, file)
            return
        needed("onnxscript", "an ONNX export")
        parts = tree_leaves(states)
        names, outputs = _onnx_names(signature, len(parts)), len(actions.parts) + len(parts)
        part_axes = tree_leaves(state_axes, lambda x: isinstance(x, dict) and batch in x.values())
        exported = torch.onnx.export(
            _Flat(signature, act, states).eval(),
            (*leaves, *parts, *masks),
            input_names=names[:-outputs],
            output_names=names[-outputs:],
            dynamic_shapes=((*[batched] * len(leaves), *part_axes, *[batched] * len(masks)),),
            verbose=False,
        )
        assert exported is not None
        # Torch names inner values after their operations, such as "relu", whatever the inputs are
        # called. This pass renames the inner one of two namesakes.
        needed("onnx_ir.passes.common", "an ONNX export").NameFixPass()(exported.model)
        draft.write_bytes(exported.model_proto.SerializeToString())


def _axis_between(x: Tensor, y: Tensor) -> int:
    return next(k for k, size in enumerate(x.shape) if size != y.shape[k])


def _joined(*keys: str | int) -> str:
    return "/".join(map(str, keys))


def _onnx_names(signature: Signature, state_parts: int) -> list[str]:
    """The names of the inputs and then of the outputs. One that is taken gains underscores."""
    layout, actions, masked, *_ = signature
    wanted = [_joined(*leaf.path) or "obs" for leaf in layout.leaves]
    masks = [_joined("action_mask", *x) for x in actions.mask_layout().paths] if masked else []
    names: list[str] = []
    states = ["state"] if state_parts == 1 else [f"state_{k}" for k in range(state_parts)]
    outputs = [_joined("action", *part.path) for part in actions.parts]
    for name in (*wanted, *states, *masks, *outputs, *(f"next_{name}" for name in states)):
        while name in names:
            name += "_"
        names.append(name)
    return names
