"""Python's state as a recording found it, so that a change can be noticed, and undone."""

from collections import deque
from collections.abc import Callable, Container, Iterator, Set
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastrl._extension import core

MISSING: Any = object()
NUMBERS = (float, int, np.float64, np.float32, np.int64)

Address: TypeAlias = tuple[int, Any]  # the id of a slot's owner, and its key


@dataclass(frozen=True, eq=False)
class Slot:
    """A place that holds one object: an item of a dict or a list, or else an attribute."""

    owner: Any
    key: Any
    attribute: bool = False

    @property
    def address(self) -> Address:
        return id(self.owner), self.key

    def get(self) -> Any:
        try:
            if isinstance(self.owner, type):
                return vars(self.owner)[self.key]
            return getattr(self.owner, self.key) if self.attribute else self.owner[self.key]
        except (LookupError, AttributeError, ValueError):  # the last is an empty cell's
            return MISSING

    def put(self, value: Any) -> None:
        owner, key = self.owner, self.key
        kind: Any = type if isinstance(owner, type) else object  # which no class can freeze
        if value is MISSING:
            kind.__delattr__(owner, key) if self.attribute else owner.pop(key)
        elif self.attribute:
            kind.__setattr__(owner, key, value)
        else:
            owner[key] = value


class Baseline:
    """Holds on to what some slots and containers held when they were first reached.

    Attributes:
        watch, checks: notice a change. The checks are false after one that the watch can't see.
        numbers: the watched slots that held a number, each with that number.
    """

    def __init__(self, unwatched: Container[Address]) -> None:
        self.watch = core.Watch()
        self.checks: list[Callable[[], bool]] = []
        self.numbers: list[tuple[Slot, Any]] = []
        self._unwatched = unwatched
        self._spaces: dict[int, tuple[Any, dict[Any, Any]]] = {}
        self._copies: list[tuple[Callable[[], bool], Callable[[], object], str]] = []  # same, undo

    def changed(self) -> bool:
        return self.watch.changed() or not all(same() for same in self.checks)

    def changed_numbers(self) -> Iterator[Slot]:
        """Yields the slots that hold another number now."""
        return (
            x for x, before in self.numbers if type(now := x.get()) in NUMBERS and now != before
        )

    def entries(self, owner: Any, names: Set[str]) -> dict[str, Any]:
        """Watches what a dict or a class has, or lacks, under these names. Returns what it has."""
        space = owner if isinstance(owner, dict) else vars(owner)
        found = {name: space[name] for name in space.keys() & names}
        watched = list(names)
        for name, value in found.items():
            if not self._watches(owner, name, value, owner is not space):
                watched.remove(name)
        self.watch.entries(owner, watched)
        return found

    def keep(self, owner: Any) -> None:
        """Copies a dict's or a class's entries, for `undo`."""
        if id(owner) not in self._spaces:
            self._spaces[id(owner)] = owner, dict(owner if isinstance(owner, dict) else vars(owner))

    def attribute(self, owner: Any, name: str, label: str) -> Any:
        """Watches an attribute that lives in no dict, and returns it."""
        slot = Slot(owner, name, True)
        if self._watches(owner, name, value := slot.get(), True):
            self.watch.attribute(owner, name)
            self._copies.append((lambda: slot.get() is value, lambda: slot.put(value), label))
        return value

    def numbers_in(self, array: NDArray[Any], label: str) -> None:
        before = array.copy()
        self.checks.append(lambda: array.tobytes() == before.tobytes())
        self._copies.append((self.checks[-1], lambda: np.copyto(array, before), label))

    def contents(
        self, container: list[Any] | dict[Any, Any] | set[Any] | deque[Any], label: str
    ) -> list[Any]:
        """Watches a container, and returns all that it holds."""
        keyed = isinstance(container, dict)
        before: Any = dict(container) if keyed else list(container)
        pairs = (
            before.items() if keyed else enumerate(before) if isinstance(container, list) else ()
        )
        skipped = {key for key, value in pairs if not self._watches(container, key, value, False)}

        def held(x: Any) -> list[Any]:
            values = (
                value for key, value in (x.items() if keyed else enumerate(x)) if key not in skipped
            )
            return [*(x if keyed else ()), *values]

        def undo() -> None:
            container.clear()
            (container.update if isinstance(container, dict | set) else container.extend)(before)

        ids = list(map(id, held(before)))
        self._copies.append((lambda: list(map(id, held(container))) == ids, undo, label))
        if skipped or type(container) not in (dict, list):
            self.checks.append(self._copies[-1][0])
        else:
            self.watch.entries(container) if keyed else self.watch.items(container)  # type: ignore[arg-type]
        return held(before)

    def registry(self, entries: dict[str, Any], label: str) -> None:
        """Watches a module's parameters, buffers or layers."""
        self.watch.entries(entries)
        before = dict(entries)

        def undo() -> None:
            entries.clear()
            entries.update(before)

        self._copies.append(
            (lambda: [*map(id, entries.values())] == [*map(id, before.values())], undo, label)
        )

    def undo(self, names: Set[str]) -> list[str]:
        """Puts back whatever has changed, and returns its names. Of entries, only `names` count."""
        changed = [(undo, label) for same, undo, label in self._copies if not same()]
        for undo, _ in reversed(changed):
            undo()
        entries = list(self._changed_entries(names))
        for slot, value in entries:
            slot.put(value)
        self._copies, self._spaces = [], {}
        return [*(slot.key for slot, _ in entries), *(label for _, label in changed)]

    def _changed_entries(self, names: Set[str]) -> Iterator[tuple[Slot, Any]]:
        for owner, before in self._spaces.values():
            space = owner if isinstance(owner, dict) else vars(owner)
            for name in (space.keys() & names) | (before.keys() & names):
                slot, value = Slot(owner, name, owner is not space), before.get(name, MISSING)
                if space.get(name, MISSING) is not value and slot.address not in self._unwatched:
                    yield slot, value

    def _watches(self, owner: Any, key: Any, value: Any, attribute: bool) -> bool:
        if (id(owner), key) in self._unwatched:
            return False
        if type(value) in NUMBERS:
            self.numbers.append((Slot(owner, key, attribute), value))
        return True
