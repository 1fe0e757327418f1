"""`fastrl COMMAND`: the parser, and the one line that any failure becomes."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from fastrl._extension import __version__
from fastrl.cli import evaluate, info, train


class _Parser(argparse.ArgumentParser):
    def __init__(self, **keywords: Any) -> None:
        super().__init__(**keywords, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        _say("error", message)
        raise SystemExit(2)


def _say(kind: str, message: object) -> None:
    print(f"fastrl: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="fastrl", description="Reinforcement learning with a compiled core.")
    parser.add_argument("--version", action="version", version=f"fastrl {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (train, evaluate, info):
        module.add_command(commands)
    options, unknown = parser.parse_known_args(arguments)
    if unknown:
        parser.error(train.explain_unknown(unknown[0], options))

    # So that "module:name" is found in the working folder, as under `python -m`.
    sys.path.append(str(Path.cwd()))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _say("warning", message)
            options.run(options)
    except KeyboardInterrupt:
        print("fastrl: interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        if os.environ.get("FASTRL_TRACEBACK"):
            raise
        expected = isinstance(
            error, ValueError | TypeError | OSError | ImportError | FloatingPointError
        )
        _say("error", error if expected else f"{error!r} (FASTRL_TRACEBACK=1 shows where)")
        return 1
    return 0
