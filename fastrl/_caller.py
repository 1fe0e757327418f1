"""Where in the user's program a warning belongs."""

import sys


def first_level_outside() -> int:
    """Returns the caller's `stacklevel` for the innermost frame that isn't fastrl's."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(
        ("fastrl.", "contextlib")
    ):
        level, frame = level + 1, frame.f_back
    return level
