"""Printing. Text from users and files stays text, and among ranks only the first speaks."""

import os
import sys


def _harmless(text: object) -> str:
    return "".join(x if x.isprintable() or x == "\n" else repr(x)[1:-1] for x in str(text))


def show(text: object) -> None:
    from fastrl.training.ranks import launched  # not above, since `complain` must need no torch

    if not launched() or os.environ.get("RANK") == "0":
        print(_harmless(text), flush=True)


def complain(kind: str, message: object) -> None:
    print(f"fastrl: {kind}: {_harmless(' '.join(str(message).split()))}", file=sys.stderr)
