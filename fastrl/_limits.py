"""The limits of size and nesting that docs/limits.md lists, and the words of a refusal."""

from collections.abc import Callable, Iterable
from typing import Any

OBSERVATION_FEATURES = 2**27
ACTION_FEATURES = 2**24
AXES = 14  # the core takes arrays of 16, and a rollout adds two
LAYER_SIZE = 2**18
LAYERS = 2**12
LAYER_WEIGHTS = 2**30
ROLLOUT_TRANSITIONS = 2**30

# Python allows 1,000 nested calls, and libraries spend several on each level that they walk.
SPACE_NESTING = 100
KEYWORD_NESTING = 64
STATE_NESTING = 350  # a level of a space takes three of these, and one of env_kwargs up to four


def require_within(limit: int, size: int, what: str) -> None:
    if size > limit:
        raise ValueError(f"{what} is {size:,}, and fastrl's limit is {limit:,}")


def require_shallow(
    limit: int, name: str, root: Any, children: Callable[[Any], Iterable[Any]]
) -> None:
    """Refuses a tree that is nested too deeply, without recursing into it."""
    level = [root]
    seen: set[int] = set()
    for _ in range(limit + 1):
        parents = {id(node): node for node in level if id(node) not in seen}
        seen.update(parents)
        level = [child for node in parents.values() for child in children(node)]
        if not level:
            return
    raise too_deep(limit, name)


def too_deep(limit: int, name: str) -> ValueError:
    return ValueError(f"{name} is nested too deeply: fastrl's limit is {limit} levels")
