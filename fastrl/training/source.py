"""What an agent learns from: environments, or a dataset."""

from collections.abc import Mapping
from typing import Any, Self

import torch

from fastrl.envs.sources import Spaces, require_spaces
from fastrl.envs.statistics import Statistics
from fastrl.spaces.stored import space_from_state, space_to_state


class Source:
    """A source has spaces, and a `name` if it was given by one.

    Attributes:
        inferred_actions: whether the action space is only as wide as some data showed it to be.
    """

    inferred_actions = False
    device: torch.device | None = None  # a simulator's
    longest_episode = 0  # of those that learning has seen end

    def __init__(self, spaces: Spaces, name: str | None) -> None:
        self.spaces, self.name = spaces, name

    def state_dict(self) -> dict[str, Any]:
        observation_space, action_space = map(space_to_state, self.spaces)
        return {
            "name": self.name,
            "observation_space": observation_space,
            "action_space": action_space,
            "inferred_actions": self.inferred_actions,
        }

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> Self:
        first, second = (space_from_state(state[x]) for x in ("observation_space", "action_space"))
        source = cls((first, second), None if state["name"] is None else str(state["name"]))
        source.inferred_actions = bool(state.get("inferred_actions", False))
        return source

    def require_like(self, saved: Any) -> None:
        require_spaces(self.spaces, saved.spaces)

    def statistics(self) -> Statistics:
        """The statistics that wrappers such as NormalizeObservation have gathered."""
        return []

    def inherit(self, earlier: Any) -> None:
        """Takes over what an earlier source has learned of its environments."""

    def leave(self) -> None:
        """Notes that the user's code may run before the next iteration."""

    def cut_short(self) -> None:
        """Notes that an iteration has failed half way."""

    def enter_run(self) -> None:
        """Notes that learning begins in a run folder, which is told of any break in episodes."""

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes back to an earlier state of its own."""

    def drop_position(self, reason: str | None) -> None:
        """Begins new episodes in place of the saved ones. A `reason` is given in a warning."""

    def close(self) -> None:
        """Closes the environments and workers that fastrl made, and none of the user's."""
