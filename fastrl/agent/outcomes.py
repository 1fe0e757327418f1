"""What came of each step of a rollout, for the few losses that read it."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from fastrl.collect.checked_rollout import CheckedRollout, Table
from fastrl.engine.routine import Deferred
from fastrl.engine.torch_engine import Engine

NAMES = ("reward", "next_obs", "terminated", "truncated")  # and then each key of the info


class Outcomes(Deferred):
    """The inputs of a routine from number `first` on."""

    def __init__(self, engine: Engine, rollout: CheckedRollout, first: int) -> None:
        self._engine, self._rollout, self._first = engine, rollout, first
        self._made: dict[int, Table] = {}

    def table(self, number: int) -> Table:
        if number not in self._made:
            engine, rollout, k = self._engine, self._rollout, number - self._first
            table = (*(getattr(rollout, name) for name in NAMES), *(rollout.info or {}).values())[k]
            self._made[number] = (
                engine.features((table, rollout.rows))
                if isinstance(table, tuple)
                else engine.table(rollout.samples(table))
            )
        return self._made[number]


def example_outcomes(next_obs: Tensor, shapes: Mapping[str, Sequence[int]]) -> list[Tensor]:
    rows = len(next_obs)
    info = [torch.rand(rows, *shape, dtype=torch.float32) for shape in shapes.values()]
    return [torch.randn(rows, dtype=torch.float32), next_obs, *(torch.rand(2, rows) < 0.3), *info]


def outcome(inputs: Sequence[Any], keys: Sequence[str], name: str) -> Any:
    """Returns one of NAMES, or the "info", from tensors or functions that give them."""

    def given(k: int) -> Any:
        return inputs[k]() if callable(inputs[k]) else inputs[k]

    if name == "info":
        return {key: given(k) for k, key in enumerate(keys, len(NAMES))}
    return given(NAMES.index(name))
