"""`fastrl COMMAND`: from the words to a command, and the one line that any failure becomes.

Torch takes seconds to import, so whatever needs it is imported after the flags have been parsed.
"""

import functools
import gc
import importlib
import os
import sys
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path

from fastrl.cli import algorithms
from fastrl.cli.parsing import stock
from fastrl.cli.parsing.parser import parse
from fastrl.cli.terminal import complain

_EXPECTED = (ValueError, TypeError, OSError, ImportError, FloatingPointError, MemoryError)
_WITHOUT_AGENTS = ("plot", "inspect", "split", "check", "info")


def _with_algorithm(arguments: list[str], known: Collection[str]) -> list[str]:
    """Inserts the algorithm of `train --config FILE`, on which the other flags depend."""
    if arguments[:1] != ["train"] or any(word in known for word in arguments[1:2]):
        return arguments
    for flag, following in zip(arguments, [*arguments[1:], ""], strict=True):
        name, equals, value = flag.partition("=")
        if name == "--config" and (path := value if equals else following):
            from fastrl.cli.settings import read_settings

            return ["train", read_settings(Path(path))["algorithm"], *arguments[1:]]
    return arguments


def _import_libraries(command: str) -> None:
    """Imports what a command needs, and hides those objects from the garbage collector.

    They last as long as the process, and searching them takes over a third of a short command.
    """
    gc.disable()
    try:
        importlib.import_module("fastrl.cli.commands")
        if command not in _WITHOUT_AGENTS:
            importlib.import_module("torch._dynamo")  # as the first optimizer would
        gc.freeze()
    finally:
        gc.enable()


def _run(arguments: list[str]) -> None:
    algorithms.import_named(arguments)
    known = stock.algorithms()
    if own := algorithms.named():
        from fastrl.cli.describing import describe

        known[own] = describe(algorithms.own_class())
    options = parse(_with_algorithm(arguments, known), known)
    if "torch" not in sys.modules:  # or else the user's objects may be there, and need collecting
        _import_libraries(options._command)

    from fastrl.cli.commands import COMMANDS

    COMMANDS[options._command](options)


def main(arguments: Sequence[str] | None = None) -> int:
    # So that "module:name" is found in the working folder, as under `python -m`.
    sys.path.append(str(Path.cwd()))
    try:
        with warnings.catch_warnings():
            once = functools.cache(lambda text: complain("warning", text))
            warnings.showwarning = lambda message, *_: once(str(message))
            _run(list(sys.argv[1:] if arguments is None else arguments))
    except KeyboardInterrupt:
        print("fastrl: interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        if os.environ.get("FASTRL_TRACEBACK"):
            raise
        summary = str(error).partition("\n\nTraceback")[0]  # a worker's error brings its own
        unexpected = f"{type(error).__name__}: {summary} (FASTRL_TRACEBACK=1 shows where)"
        complain("error", summary if isinstance(error, _EXPECTED) else unexpected)
        return 1
    return 0
