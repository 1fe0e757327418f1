"""Calling methods of objects that live in forked processes."""

import multiprocessing
import signal
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.util import Finalize
from typing import Any

import torch

from fastrl.collect.balancing import rotate
from fastrl.envs.env_state import NotRestorableError

_SECONDS_TO_CLOSE = 2.0
_SECONDS_BETWEEN_CHECKS = 0.5
_TURNS, _SHORTEST_TURN = 8, 0.02  # on one core, in a call; in seconds
_KEPT_ERRORS = (NotRestorableError, FloatingPointError, ValueError)


class Workers:
    """Forked processes, so that an environment's factory needn't be importable or picklable.

    Any failure or interruption ends them all. So does the end of this object, or of this process.
    """

    def __init__(self, makers: Sequence[Callable[[], Any]]) -> None:
        context = multiprocessing.get_context("fork")
        self._pipes: list[Connection] = []
        self._processes: list[Any] = []
        self._turn = _SECONDS_BETWEEN_CHECKS
        self._finalize = Finalize(self, _end, (self._pipes, self._processes), exitpriority=10)
        for make in makers:
            ours, theirs = context.Pipe()
            self._pipes.append(ours)
            process = context.Process(target=_serve, args=(make, theirs, self._pipes))
            process.start()
            theirs.close()
            self._processes.append(process)

    @property
    def alive(self) -> bool:
        return bool(self._processes)

    def call(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Calls a method in all workers at once, with one tuple of arguments for each."""
        try:
            for pipe, own in zip(self._pipes, arguments, strict=True):
                with suppress(OSError):  # the reply tells how it ended
                    pipe.send((method, own))
            replies: dict[int, Any] = {}
            began = time.monotonic()
            while waiting := [k for k in range(len(self._pipes)) if k not in replies]:
                if not wait([self._pipes[k] for k in waiting], self._turn) and waiting[1:]:
                    rotate([self._processes[k].pid for k in waiting])
                for k in waiting:
                    if not self._processes[k].is_alive() or self._pipes[k].poll():
                        replies[k] = self._reply(k)
        except BaseException:
            for process in self._processes:
                process.kill()
            self.close()
            raise
        turn = (time.monotonic() - began) / _TURNS
        self._turn = min(max(turn, _SHORTEST_TURN), _SECONDS_BETWEEN_CHECKS)
        for reply in replies.values():
            if isinstance(reply, NotRestorableError):
                raise reply
        return [replies[k] for k in sorted(replies)]

    def _reply(self, k: int) -> Any:
        try:
            if not self._pipes[k].poll():
                raise EOFError
            kind, value = self._pipes[k].recv()
        except (EOFError, OSError):
            self._processes[k].join(_SECONDS_TO_CLOSE)
            code = self._processes[k].exitcode or 0
            how = (
                f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
            )
            raise RuntimeError(f"worker {k} {how}") from None
        if kind is None:
            return value
        if kind is NotRestorableError:
            return kind(value[0])
        raise kind(f"worker {k} failed: {value[0]}\n\n{value[1]}")

    def close(self) -> None:
        self._finalize()


def _end(pipes: list[Connection], processes: list[Any]) -> None:
    for pipe in pipes:
        with suppress(OSError):  # a later fork may hold a copy of the pipe, so say it too
            pipe.send(None)
        pipe.close()
    while processes:
        process = processes.pop()
        process.join(_SECONDS_TO_CLOSE)
        process.kill()
        process.join()


def _serve(make: Callable[[], Any], pipe: Connection, parents: list[Connection]) -> None:
    for each in parents:  # so that the parent's death closes them for good
        each.close()
    for number in (signal.SIGINT, signal.SIGTERM):  # the parent may still want to save
        signal.signal(number, signal.SIG_IGN)
    torch.set_num_threads(1)
    served = None
    with suppress(EOFError, OSError):
        while (request := pipe.recv()) is not None:
            try:
                served = served or make()
                reply = None, getattr(served, request[0])(*request[1])
            except Exception as error:
                kind = next((x for x in _KEPT_ERRORS if isinstance(error, x)), RuntimeError)
                reply = kind, (str(error), traceback.format_exc())  # type: ignore[assignment]
            pipe.send(reply)
    if served:
        served.close()
