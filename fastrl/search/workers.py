"""Forked processes that each do one task at a time, on one thread."""

import builtins
import multiprocessing
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, Self, TypeAlias, cast

import torch

from fastrl._arguments import integer
from fastrl._caller import first_level_outside
from fastrl._machine import usable_cores

Ask: TypeAlias = Callable[[Any], Any]  # sends the parent a question, and returns its answer

_SECONDS_BETWEEN_CHECKS = 0.2
_SECONDS_TO_STOP = 120  # a worker may have a large buffer to save; after that it is killed


def job_count(jobs: int | None, cores_each: int | None = None) -> int:
    """Returns `jobs`, or for None as many as the usable cores have room for."""
    if jobs is not None:
        return integer("jobs", jobs, 1, 2**12)
    return max(usable_cores() // (cores_each or 1), 1)


class Failure(NamedTuple):
    """The error that ended a task: the name of its class, and its message."""

    kind: str
    message: str

    def error(self, where: str = "") -> Exception:
        kind = getattr(builtins, self.kind, None)
        with suppress(TypeError):  # a few take other arguments
            if isinstance(kind, type) and issubclass(kind, Exception):
                return kind(where + self.message)
        return RuntimeError(f"{where}{self.kind}: {self.message}")


class Workers:
    """Runs `work(task, ask)` in up to `count` processes, which share all that exists at the start.

    Their warnings become the parent's, each once. On leaving the block, those at work get SIGTERM,
    and so they do if the parent is killed. Unless they are `reused`, each task gets a new one.
    """

    def __init__(self, count: int, work: Callable[[Any, Ask], Any], reused: bool = True) -> None:
        self._count, self._work, self._reused = count, work, reused
        self._processes: dict[Connection, Any] = {}
        self._busy: dict[Connection, Hashable] = {}
        self._said: set[str] = set()

    def __enter__(self) -> Self:
        main = threading.current_thread() is threading.main_thread()
        self._takes_signal = main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        if self._takes_signal:
            signal.signal(signal.SIGTERM, _exit)
        return self

    def __exit__(self, *_: Any) -> None:
        for pipe, process in self._processes.items():
            if pipe in self._busy:
                process.terminate()
            else:
                with suppress(ConnectionError):
                    pipe.send(())
        for pipe in list(self._processes):
            self._dismiss(pipe)
        if self._takes_signal:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    @property
    def has_room(self) -> bool:
        return len(self._busy) < self._count

    def start(self, key: Hashable, task: Any) -> None:
        """Hands a task to a free worker. `wait` gives its result under the key."""
        for pipe in self._processes.keys() - self._busy.keys():
            if self._processes[pipe].is_alive():
                break
            self._dismiss(pipe)
        else:
            pipe = self._fork()
        pipe.send((task,))
        self._busy[pipe] = key

    def wait(
        self, answer: Callable[[Any, Any], Any] | None = None, seconds: float | None = None
    ) -> list[tuple[Any, Any]]:
        """Waits for a message, and returns each finished task's key with its result or Failure.

        `answer` gets the key and the question of each task that asks one.
        """
        finished = []
        for pipe in cast(list[Connection], wait(list(self._busy), seconds)):
            try:
                kind, content = pipe.recv()
            except (EOFError, ConnectionError):
                kind, content = "death", Failure("ChildProcessError", "its process died")
            if kind == "warning":
                self._warn_once(content)
            elif kind == "question" and answer:
                reply = answer(self._busy[pipe], content)
                with suppress(ConnectionError):  # the next wait finds that it has died
                    pipe.send(reply)
            else:
                finished.append((self._busy.pop(pipe), content))
                if kind == "death" or not self._reused:
                    self._dismiss(pipe)
        return finished

    def each(self, tasks: Iterable[tuple[Any, Any]]) -> Iterator[tuple[Any, Any]]:
        """Yields each (name, task)'s name and result as it ends. It raises the first failure."""
        waiting = list(tasks)
        while waiting or self._busy:
            while waiting and self.has_room:
                self.start(*waiting.pop(0))
            for name, result in self.wait():
                if isinstance(result, Failure):
                    raise result.error(f"{name}: " if name else "")
                yield name, result

    def _fork(self) -> Connection:
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(self._work, theirs, self._reused))
        process.start()
        theirs.close()
        self._processes[ours] = process
        return ours

    def _dismiss(self, pipe: Connection) -> None:
        (process := self._processes.pop(pipe)).join(_SECONDS_TO_STOP)
        process.kill()
        process.join()
        pipe.close()

    def _warn_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            warnings.warn(message, stacklevel=first_level_outside())


def _exit(number: int, _: Any) -> None:
    raise SystemExit(128 + number)


def _stop_without_parent() -> None:
    """Ends this worker once its parent has gone.

    A parent that is killed can't say so, and its pipes stay open in the other workers.
    """
    parent = multiprocessing.parent_process()
    while parent and os.getppid() == parent.pid:
        time.sleep(_SECONDS_BETWEEN_CHECKS)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)  # on which a run saves
    time.sleep(_SECONDS_TO_STOP)
    os._exit(1)


def _serve(work: Callable[[Any, Ask], Any], pipe: Connection, reused: bool) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent passes it on
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")  # or pygame swallows SIGTERM
    threading.Thread(target=_stop_without_parent, daemon=True).start()
    torch.set_num_threads(1)

    def forward(message: Any, category: type[Warning], *_: Any, **__: Any) -> None:
        if not issubclass(category, DeprecationWarning | ResourceWarning):
            pipe.send(("warning", str(message)))

    def ask(question: Any) -> Any:
        pipe.send(("question", question))
        return pipe.recv()

    warnings.showwarning = forward
    while task := pipe.recv():
        try:
            result = work(task[0], ask)
        except Exception as error:
            result = Failure(type(error).__name__, str(error) or repr(error))
        pipe.send(("result", result))
        if not reused:
            return
