"""The algorithms that a command can use: fastrl's, and one that the command line names as code.

Every command line passes through here, so torch is imported only where a class is needed.
"""

import itertools
import pkgutil
from typing import Any

_NAMED: dict[str, Any] = {}


def import_named(arguments: list[str]) -> None:
    """Imports the module:Class that follows `train`, `tune` or `--algorithm`. No file does so."""
    _NAMED.clear()
    words = [word for argument in arguments for word in argument.split("=", 1)]
    named = [x for flag, x in itertools.pairwise(words) if flag == "--algorithm"]
    if arguments[:1] in (["train"], ["tune"]):
        named = [x for x in arguments[1:2] if ":" in x and not x.startswith("-")]
    for name in named[-1:]:
        from fastrl.agent.base import Agent

        if ":" not in name:
            raise ValueError(f"--algorithm takes a module:Class, got {name!r}")
        try:
            found = pkgutil.resolve_name(name)
        except (ModuleNotFoundError, AttributeError, ValueError) as error:
            raise ValueError(f"can't import the algorithm {name}: {error}") from None
        if not (isinstance(found, type) and issubclass(found, Agent)):
            raise TypeError(f"{name} is no subclass of one of fastrl's agents")
        _NAMED[name] = found


def named() -> str | None:
    return next(iter(_NAMED), None)


def own_class() -> Any:
    return next(iter(_NAMED.values()), None)


def known() -> dict[str, Any]:
    from fastrl.algorithms.registry import ALGORITHMS

    return {**ALGORITHMS, **_NAMED}
