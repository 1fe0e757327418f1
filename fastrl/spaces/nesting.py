"""The refusal of a space that is too deep to walk."""

from collections.abc import Iterable
from typing import Any

from gymnasium import Space, spaces

from fastrl._limits import SPACE_NESTING, require_shallow


def require_shallow_space(space: Space[Any], name: str = "the space") -> None:
    require_shallow(SPACE_NESTING, name, space, _parts)


def _parts(space: Space[Any]) -> Iterable[Space[Any]]:
    if isinstance(space, spaces.Dict):
        return space.spaces.values()
    return space.spaces if isinstance(space, spaces.Tuple) else ()
