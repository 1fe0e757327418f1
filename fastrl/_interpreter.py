"""A remedy for a slowness of CPython that looking into an object brings about."""

import sys


def keep_attributes_fast(instance: object) -> None:
    """Restores fast attribute access on an object in a hot loop whose `vars` fastrl takes.

    Before Python 3.13, `vars` leaves an instance with a split dict, for which the interpreter has
    no fast path: a step of CartPole then takes a fifth longer. `popitem` makes it an ordinary one.
    """
    space = getattr(instance, "__dict__", None)
    if sys.version_info < (3, 13) and type(space) is dict and space:
        space.update([space.popitem()])
