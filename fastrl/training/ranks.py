"""Training across processes, on torch.distributed.

Either rollouts are gathered on rank 0, which updates and broadcasts the result, or each rank keeps
its own and gradients are averaged. Messages are JSON, safetensors and tensors, never pickles.
"""

import atexit
import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
from torch import distributed, nn

from fastrl._arguments import number
from fastrl.collect.checked_rollout import CheckedRollout
from fastrl.collect.episodes import Episodes
from fastrl.files.state_file import from_bytes, to_bytes
from fastrl.nets.weights import packed, unpack
from fastrl.ops.moments import Summed
from fastrl.training.launch import join_launch, starting_patient_threads

T = TypeVar("T")

_SECONDS_TO_SETTLE = 0.1
_ERRORS = {
    x.__name__: x
    for x in (FloatingPointError, FileNotFoundError, FileExistsError, ValueError, TypeError)
}


def launched() -> bool:
    """Whether torchrun started this process."""
    return "TORCHELASTIC_RUN_ID" in os.environ


def _timeout() -> timedelta:
    text = os.environ.get("FASTRL_TIMEOUT", "600")
    seconds = float(text) if text.replace(".", "", 1).isdigit() else text
    return timedelta(seconds=number("FASTRL_TIMEOUT", seconds, 0, 1e9, ends="()"))


@cache
def _joined() -> tuple[Any, str]:
    """The process group, and the name of the launch. A group that the user began has no name."""
    timeout = _timeout()
    # Gloo's threads free a message's tensors after the call has returned, which needs the GIL.
    # One that asks for it while the interpreter shuts down aborts the process.
    atexit.register(time.sleep, _SECONDS_TO_SETTLE)
    if distributed.is_initialized():
        with starting_patient_threads():
            return distributed.new_group(timeout=timeout, backend="gloo"), ""
    if "RANK" not in os.environ:
        raise ValueError("distributed=True needs a launch by torchrun")
    launch = join_launch(timeout)
    return distributed.group.WORLD, launch


def _group() -> Any:
    return _joined()[0]


def _group_for(tensor: torch.Tensor) -> Any:
    return _cuda_group(tensor.device) if tensor.is_cuda else _group()


@cache
def _cuda_group(device: torch.device) -> Any:
    """Returns the process group for CUDA tensors.

    NCCL refuses ranks that share a card, whose tensors gloo then takes through the host.
    """
    cards = Ranks().everyones(str(torch.cuda.get_device_properties(device).uuid))
    if len(set(cards)) < len(cards):
        return _group()
    return distributed.new_group(timeout=_timeout(), backend="nccl")


def own_device(device: torch.device | str) -> torch.device | str:
    """Returns the card of this rank's own for a plain "cuda", and any other device as it is."""
    if str(device) != "cuda" or not torch.cuda.is_available():
        return device
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())


def summing(ranks: "Ranks | None") -> Summed | None:
    return ranks.summed if ranks else None


class Ranks:
    """The processes that train together. Every rank must call each method, in the same order."""

    def __init__(self) -> None:
        self.rank, self.count = distributed.get_rank(_group()), distributed.get_world_size(_group())
        self.leads = self.rank == 0
        self.launch = _joined()[1]  # the same through torchrun's restarts

    def _run(self, collective: Callable[..., Any], *arguments: Any, **keywords: Any) -> None:
        try:
            collective(*arguments, **{"group": _group()} | keywords)
        except RuntimeError as error:
            reason = str(error).partition("\n")[0].rpartition("] ")[2][:200]
            raise ConnectionError(
                f"another rank has failed, or didn't answer in time: {reason}"
            ) from None

    def summed(self, vector: torch.Tensor) -> torch.Tensor:
        """Adds the vector up over all ranks, in place. On a GPU, the host doesn't wait for that."""
        self._run(distributed.all_reduce, vector, group=_group_for(vector))
        return vector

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """Surrounds each rank's own work, and raises any one rank's error on all of them.

        The block must send no message.
        """
        try:
            yield
        except Exception as error:
            self.any(True)
            self.everyones((type(error).__name__, str(error)))
            raise
        if self.any(False):
            rank, (kind, message) = next(x for x in enumerate(self.everyones(None)) if x[1])
            raise _ERRORS.get(kind, RuntimeError)(f"rank {rank} failed: {message}")

    @torch.no_grad()
    def follow_leader(self, weights: Sequence[torch.Tensor]) -> None:
        """Gives every rank the weights of rank 0."""
        vector = torch.cat([x.reshape(-1) for x in weights])
        self._run(distributed.broadcast, vector, src=0, group=_group_for(vector))
        parts = () if self.leads else vector.split([x.numel() for x in weights])
        for weight, part in zip(weights, parts, strict=False):
            weight.copy_(part.view(weight.shape))

    def everyones(self, value: Any) -> list[Any]:
        """Returns every rank's value, on every rank."""
        tensor = self._padded(to_bytes(value))
        parts = [torch.empty_like(tensor) for _ in range(self.count)]
        self._run(distributed.all_gather, parts, tensor)
        return list(map(self._read, parts))

    def any(self, flag: bool) -> bool:
        return self._largest(int(flag)) > 0

    def _largest(self, value: int) -> int:
        tensor = torch.tensor([value], device="cpu")
        self._run(distributed.all_reduce, tensor, distributed.ReduceOp.MAX)
        return int(tensor)

    def _padded(self, message: bytes) -> torch.Tensor:
        """The message with its length in front, padded to the longest of all ranks' messages."""
        table = np.zeros(8 + self._largest(len(message)), np.uint8)
        table.data[: 8 + len(message)] = len(message).to_bytes(8, "little") + message
        return torch.from_numpy(table)

    @staticmethod
    def _read(tensor: torch.Tensor) -> Any:
        data = tensor.numpy().tobytes()
        return from_bytes(data[8 : 8 + int.from_bytes(data[:8], "little")])

    def _send(self, message: Any) -> Any:
        tensor = self._padded(to_bytes(message) if self.leads else b"")
        self._run(distributed.broadcast, tensor, src=0)
        return message if self.leads else self._read(tensor)

    def broadcast(self, value: T) -> T:
        """Returns rank 0's value, or raises the error that rank 0 has met in `sharing_errors`."""
        kind, value = self._send((None, value))
        if kind is not None:
            raise _ERRORS.get(kind, RuntimeError)(f"rank 0 failed: {value}")
        return value

    @contextmanager
    def sharing_errors(self) -> Iterator[None]:
        """Surrounds work that rank 0 does alone, while the others wait in `broadcast`."""
        try:
            yield
        except Exception as error:
            self._send((type(error).__name__, str(error)))
            raise

    def gather(self, value: Any) -> list[Any]:
        """Returns every rank's value on rank 0, and an empty list on the others."""
        tensor = self._padded(b"" if self.leads else to_bytes(value))
        parts = [torch.empty_like(tensor) for _ in range(self.count)] if self.leads else None
        self._run(distributed.gather, tensor, parts, dst=0)
        return [value, *map(self._read, parts[1:])] if parts else []

    def from_leader(self, work: Callable[[], T]) -> T:
        """Has rank 0 do the work, and gives all ranks its result or its error."""
        with self.sharing_errors():
            result: Any = work() if self.leads else None
        return self.broadcast(result)  # type: ignore[no-any-return]

    def gather_rollouts(
        self, rollout: CheckedRollout, episodes: Episodes
    ) -> tuple[CheckedRollout, Episodes]:
        """Returns all ranks' rollouts side by side on rank 0. The others get their own back."""
        everyone = self.gather((tuple(rollout), tuple(episodes)))
        if not self.leads:
            return rollout, episodes
        with self.sharing_errors():
            return (
                CheckedRollout.side_by_side([CheckedRollout(*x) for x, _ in everyone]),
                Episodes.side_by_side([Episodes(*x) for _, x in everyone]),
            )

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

    def join(self, facts: Mapping[str, Any], modules: Collection[nn.Module]) -> None:
        """Refuses agents that differ in a fact or a network, and gives all rank 0's weights."""
        shapes = [list(x.shape) for module in modules for x in module.parameters()]
        self.require_same({**facts, "the networks": shapes})
        unpack(self.broadcast(packed(modules)), modules)
