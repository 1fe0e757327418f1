"""Which weights the first losses reach, to tell of those that will never be trained."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn


class Audit:
    """A record of the weights that the first losses reach, and of those that are stepped.

    Engines show it each loss that they record, or while it is `open`, each that they run.

    Attributes:
        saw_whole_update: whether a Method's update has run with no part left out.
        reached: the weights that a loss has a gradient for.
        stepped: those of them that an optimizer steps on that loss.
    """

    def __init__(self) -> None:
        self.open, self.saw_whole_update = True, False
        self.reached: set[Tensor] = set()
        self.stepped: set[Tensor] = set()

    def see(self, loss: Tensor, trained: Iterable[Tensor]) -> None:
        seen, found = set[Any](), set[Tensor]()
        waiting: list[Any] = [loss.grad_fn]
        while waiting:
            if (node := waiting.pop()) is not None and node not in seen:
                seen.add(node)
                waiting += [earlier for earlier, _ in node.next_functions]
                if isinstance(leaf := getattr(node, "variable", None), nn.Parameter):
                    found.add(leaf)
        self.reached.update(found)
        self.stepped.update(found.intersection(trained))
