"""Turning a tape into one launch: a CUDA graph, or elsewhere a replay under a graph's rules."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch

from fastrl.compiler.tape import Tape


class Addresses:
    """The places of the tensors that a tape holds. A graph reads those, and not the tensors."""

    def __init__(self, tape: Tape) -> None:
        self._tensors = list(tape.held.values())
        self._places = self._now()

    def _now(self) -> list[tuple[int, torch.Size]]:
        return [(x.data_ptr(), x.shape) for x in self._tensors]

    def changed(self) -> bool:
        return self._now() != self._places


def capture(tape: Tape, device: torch.device) -> Callable[[], None]:
    """Returns a function that runs the tape. This may run it too."""
    if device.type == "cuda":
        return _as_cuda_graph(tape, device)
    addresses = Addresses(tape)

    def replay() -> None:
        if addresses.changed():
            raise RuntimeError("the address or the shape of a captured tensor has changed")
        tape.play()

    return replay


def _as_cuda_graph(tape: Tape, device: torch.device) -> Callable[[], None]:
    """Captures a tape as a CUDA graph, and returns the function that launches it.

    Each graph has a memory pool of its own, so they may run, and be dropped, in any order.
    """
    graph, side = torch.cuda.CUDAGraph(), _side_stream(device)
    with torch.cuda.device(device):
        side.wait_stream(main := torch.cuda.current_stream())
        try:
            # This block also gives the stream back where torch's own wouldn't: after a failure.
            with torch.cuda.stream(side):
                # It makes cuBLAS's workspace for the stream, and loads each kernel. A wait within
                # a launch would spoil a capture, and here it only raises.
                with _refusing_to_wait():
                    tape.play()
                # Other threads, such as a simulator's or NCCL's, may go on calling CUDA.
                with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                    tape.play()
        finally:
            main.wait_stream(side)
    return graph.replay


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Returns a stream to capture on, since the default stream can't be captured."""
    return torch.cuda.Stream(device)


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that this mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
