"""Finding out beforehand which gradient steps an algorithm takes on any rollout."""

from collections.abc import Callable
from typing import Any, NamedTuple


class NeedsPythonError(Exception):
    """An iteration can't be run without its Python."""


class PlannedDescent(NamedTuple):
    """One call of `Iteration.descend`."""

    passes: int
    shuffles: bool
    batch_size: int
    policy: bool
    critic: bool


class _Order(NamedTuple):
    passes: int
    shuffles: bool


class _Rehearsal:
    """A stand-in for an Iteration. It notes the descents, and has no results to give."""

    update_policy = update_critic = True

    def __init__(self, size: int) -> None:
        self.size, self.descents = size, list[PlannedDescent]()

    def __getattr__(self, name: str) -> Any:
        raise NeedsPythonError

    def __getitem__(self, name: str) -> Any:
        raise NeedsPythonError

    def shuffled(self, epochs: int) -> _Order:
        return _Order(epochs, True)

    def subsets(self, count: int, size: int | None) -> _Order:
        if size is not None and size < self.size:
            raise NeedsPythonError
        return _Order(count, False)

    def descend(
        self,
        order: _Order,
        batch_size: int | None = None,
        *,
        policy: bool = True,
        critic: bool = True,
        stop_kl: float | None = None,
    ) -> int:
        if stop_kl is not None:
            raise NeedsPythonError
        self.descents.append(PlannedDescent(*order, batch_size or self.size, policy, critic))
        return 0


def rehearsed(
    improve: Callable[..., Any], conclude: Callable[..., Any], size: int
) -> list[PlannedDescent]:
    """Returns the descents on a rollout of this size, or raises if they depend on any result.

    Only fastrl's own methods are rehearsed, since a user's may have effects.
    """
    for method in (improve, conclude):
        if not getattr(method, "__globals__", {}).get("__name__", "").startswith("fastrl."):
            raise NeedsPythonError
    improve(rehearsal := _Rehearsal(size))
    conclude(rehearsal, rehearsal)
    return rehearsal.descents
