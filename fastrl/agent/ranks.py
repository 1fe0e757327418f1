"""Training across processes, on torch.distributed.

Rollouts are gathered on rank 0, which updates and broadcasts the result. Messages are JSON and
safetensors, never pickles.
"""

import os
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from torch import distributed

from fastrl._arguments import number
from fastrl.agent.launch import join_launch
from fastrl.envs.collector import Collected
from fastrl.envs.episodes import Episodes
from fastrl.envs.transitions import Transitions
from fastrl.files.state_file import from_bytes, to_bytes
from fastrl.nets.weights import packed, unpack

if TYPE_CHECKING:
    from fastrl.agent.base import Agent

T = TypeVar("T")

_ERRORS = {
    x.__name__: x
    for x in (FloatingPointError, FileNotFoundError, FileExistsError, ValueError, TypeError)
}


def launched() -> bool:
    """Whether torchrun started this process."""
    return "TORCHELASTIC_RUN_ID" in os.environ


@cache
def _joined() -> tuple[Any, str]:
    """The process group, and the name of the launch. A group that the user began has no name."""
    text = os.environ.get("FASTRL_TIMEOUT", "600")
    seconds = float(text) if text.replace(".", "", 1).isdigit() else text
    timeout = timedelta(seconds=number("FASTRL_TIMEOUT", seconds, 0, 1e9, ends="()"))
    if distributed.is_initialized():
        return distributed.new_group(timeout=timeout, backend="gloo"), ""
    if "RANK" not in os.environ:
        raise ValueError("distributed=True needs a launch by torchrun")
    launch = join_launch(timeout)
    return distributed.group.WORLD, launch


def _group() -> Any:
    return _joined()[0]


class Ranks:
    """Every rank must call each method, in the same order."""

    def __init__(self) -> None:
        self.rank, self.count = distributed.get_rank(_group()), distributed.get_world_size(_group())
        self.leads = self.rank == 0
        self.launch = _joined()[1]  # the same through torchrun's restarts

    def _run(self, collective: Callable[..., Any], *arguments: Any, **keywords: Any) -> None:
        try:
            collective(*arguments, group=_group(), **keywords)
        except RuntimeError as error:
            reason = str(error).partition("\n")[0].rpartition("] ")[2][:200]
            raise ConnectionError(
                f"another rank has failed, or didn't answer in time: {reason}"
            ) from None

    def any(self, flag: bool) -> bool:
        return self._largest(int(flag)) > 0

    def _largest(self, value: int) -> int:
        tensor = torch.tensor([value], device="cpu")
        self._run(distributed.all_reduce, tensor, distributed.ReduceOp.MAX)
        return int(tensor)

    def _padded(self, message: bytes) -> torch.Tensor:
        """At the length of the longest of all ranks, with its own length in front."""
        table = np.zeros(8 + self._largest(len(message)), np.uint8)
        table.data[: 8 + len(message)] = len(message).to_bytes(8, "little") + message
        return torch.from_numpy(table)

    @staticmethod
    def _read(tensor: torch.Tensor) -> Any:
        data = tensor.numpy().tobytes()
        return from_bytes(data[8 : 8 + int.from_bytes(data[:8], "little")])

    def broadcast(self, value: T) -> T:
        """Rank 0's."""
        tensor = self._padded(to_bytes(value) if self.leads else b"")
        self._run(distributed.broadcast, tensor, src=0)
        return value if self.leads else self._read(tensor)

    def gather(self, value: Any) -> list[Any]:
        """On rank 0, every rank's; elsewhere, nothing."""
        tensor = self._padded(b"" if self.leads else to_bytes(value))
        parts = [torch.empty_like(tensor) for _ in range(self.count)] if self.leads else None
        self._run(distributed.gather, tensor, parts, dst=0)
        return [value, *map(self._read, parts[1:])] if parts else []

    def from_leader(self, work: Callable[[], T]) -> T:
        """Rank 0 does it, and all get its result, or its error."""
        try:
            result = work() if self.leads else None
        except Exception as error:
            self.broadcast((type(error).__name__, str(error)))
            raise
        kind, value = self.broadcast((None, result))
        if kind is not None:
            raise _ERRORS.get(kind, RuntimeError)(f"rank 0 failed: {value}")
        return value  # type: ignore[return-value]

    def gather_rollouts(self, data: Transitions, episodes: Episodes) -> list[Collected]:
        return [
            Collected(Transitions(*data), Episodes(*episodes), episodes[-1])
            for data, episodes in self.gather((tuple(data), tuple(episodes)))
        ]

    def require_same(self, facts: Mapping[str, Any]) -> None:
        everyone = self.gather({name: repr(value) for name, value in facts.items()})

        def compare() -> None:
            for rank, theirs in enumerate(everyone):
                for name, value in everyone[0].items():
                    if theirs.get(name) != value:
                        raise ValueError(
                            f"the ranks differ in {name}: rank 0 has {value}, and rank {rank} "
                            f"has {theirs.get(name)}"
                        )

        self.from_leader(compare)

    def join(self, agent: "Agent[Any, Any]") -> None:
        """Refuses agents that differ, and gives them all rank 0's weights."""
        modules = agent._modules().values()
        self.require_same(
            {
                "the algorithm": agent._name,
                **agent.config._to_plain(),
                "the seed": agent.seed,
                "the spaces": agent._link.spaces,
                "the networks": [list(x.shape) for each in modules for x in each.parameters()],
            }
        )
        unpack(self.broadcast(packed(modules)), modules)
