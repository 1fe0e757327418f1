"""The record of some steps of some environments."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._pytree import tree_leaves

from fastrl._arguments import suggestion
from fastrl.ops.arrays import as_tensor
from fastrl.spaces.leaves import as_array
from fastrl.spaces.masks import side_by_side

_REQUIRED = ("obs", "action", "reward", "next_obs", "terminated")
_OPTIONAL = ("truncated", "valid", "action_mask", "log_prob", "info")
_NESTED, _OF_THE_ACTION = ("obs", "next_obs", "info"), ("action", "action_mask")


@dataclass(eq=False)
class Rollout:
    """The tensors of T steps of N environments, each of shape [T, N, ...].

    Arrays and lists are converted to tensors.

    Attributes:
        obs: The raw observations; a dict or tuple of tensors for such a space.
        action: The actions as drawn, before any bounding or scaling; a dict or tuple of tensors for
            such a space.
        reward: The [T, N] rewards as the environment gave them.
        next_obs: The observations after each step. Where an episode ends, it is the final one.
        terminated: The [T, N] flags of the steps that ended their episode for good.
        truncated: The [T, N] flags of the steps after which the episode was cut off.
        valid: The [T, N] flags that are false on rows that are no transition, which nothing learns
            from.
        action_mask: The flags that are true at the allowed choices, in the structure of the action.
        log_prob: The [T, N] log-probabilities of the actions when they were drawn. Without them,
            the policy at the start of the update stands in.
        info: The entries of each step's info that the agent's `step_info_keys` names. A loss finds
            these in `Batch.info`, with any that you add.
    """

    obs: Any
    action: Any
    reward: Tensor
    next_obs: Any
    terminated: Tensor
    truncated: Tensor
    valid: Tensor = None  # type: ignore[assignment]  # all true, once constructed
    action_mask: Any = None
    log_prob: Tensor | None = None
    info: dict[str, Tensor] = field(default_factory=dict)
    # The episodes that were under way at the first step; see core.follow_episodes.
    _progress: NDArray[np.float64] | None = field(default=None, repr=False, kw_only=True)
    # The episodes as the environments gave them, whatever is done to the rewards afterwards.
    _episodes: Any = field(default=None, repr=False, kw_only=True)

    # The states of the networks that acted, the episodes' starts, and the actions that they fit.
    _memory: Any = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.info, Mapping):
            raise TypeError(
                f"info must be a dict of [T, N, ...] arrays, got {type(self.info).__name__}"
            )
        if self.valid is None:
            self.valid = torch.ones_like(as_tensor("reward", self.reward), dtype=torch.bool)
        for name in _REQUIRED + _OPTIONAL:
            value = getattr(self, name)
            if value is not None and not isinstance(value, Tensor):
                nested = name in _NESTED or (name in _OF_THE_ACTION and self._has_parts(value))
                setattr(self, name, _tensors(name, value) if nested else as_tensor(name, value))

    def _has_parts(self, value: Any) -> bool:
        """Whether a value holds an action's parts. A tuple may also hold one array's steps."""
        if not isinstance(value, tuple):
            return isinstance(value, Mapping)
        shapes = {getattr(x, "shape", ())[:2] for x in tree_leaves(value) if x is not None}
        return shapes == {np.shape(self.reward)}

    def to(self, device: torch.device | str) -> "Rollout":
        """Returns the same rollout on another device."""
        moved = {
            name: _map(lambda tensor: tensor.to(device), value)
            for name in _REQUIRED + _OPTIONAL
            if (value := getattr(self, name)) is not None
        }
        return replace(self, **moved)

    @classmethod
    def from_episodes(cls, episodes: Iterable[Sequence[Mapping[str, Any]]]) -> "Rollout":
        """Joins episodes, each a list of transitions, into [T, 1, ...]. They are left unchanged.

        A transition is a dict with this class's field names; `truncated` and those after it may
        be left out. An episode whose last transition has neither flag counts as truncated.
        """
        rows = [row for number, episode in enumerate(episodes) for row in _rows(number, episode)]
        if not rows:
            raise ValueError("from_episodes needs at least one transition")
        fields = {}
        for name in _REQUIRED + _OPTIONAL:
            values = [row[name] for row in rows if name in row]
            if 0 < len(values) < len(rows):
                raise ValueError(f"some transitions have {name!r} and others don't")
            if not values:
                continue
            nested = name in _NESTED or (name in _OF_THE_ACTION and _is_uneven(name, values[0]))
            if name == "action_mask" and not nested:
                values = [side_by_side(mask) for mask in values]
            fields[name] = _stacked(name, values, nested)
        return cls(**fields, _progress=np.zeros((1, 3)))


def _rows(number: int, episode: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    if not isinstance(episode, Sequence) or not all(isinstance(t, Mapping) for t in episode):
        raise TypeError(f"episode {number} must be a list of dicts, one a transition")
    rows = []
    for step, transition in enumerate(episode):
        where = f"episode {number}, step {step}"
        for key in transition.keys() - {*_REQUIRED, *_OPTIONAL}:
            raise ValueError(
                f"{where}: unknown key {key!r}; {suggestion(key, _REQUIRED + _OPTIONAL)}"
            )
        given = {key: value for key, value in transition.items() if value is not None}
        for key in _REQUIRED:
            if key not in given:
                raise ValueError(f"{where} has no {key!r}")
        rows.append({"truncated": False, "valid": True, **given})
    real = [row for row in rows if row["valid"]]
    if real and not real[-1]["terminated"]:
        real[-1]["truncated"] = True
    return rows


def _is_uneven(name: str, value: Any) -> bool:
    """Whether an action or a mask has parts that make no one array."""
    if not isinstance(value, tuple):
        return isinstance(value, Mapping)
    if any(x is None or _is_uneven(name, x) for x in value):
        return True
    return name == "action" and len({np.shape(x) for x in value}) > 1


def _stacked(name: str, values: list[Any], nested: bool) -> Any:
    if (first := values[0]) is None and name.startswith("action_mask"):
        return None
    if nested and isinstance(first, Mapping | tuple):
        keys = list(first) if isinstance(first, Mapping) else range(len(first))
        try:
            parts = {k: _stacked(f"{name}[{k!r}]", [v[k] for v in values], True) for k in keys}
        except LookupError as error:
            raise ValueError(f"{name} lacks the part {error} in some transitions") from None
        return parts if isinstance(first, Mapping) else tuple(parts.values())
    arrays = [as_array(name, value) for value in values]
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise ValueError(f"{name} has different shapes in different transitions: {sorted(shapes)}")
    return np.stack(arrays)[:, None]


def _tensors(name: str, obs: Any) -> Any:
    return _map(lambda part: as_tensor(name, part), obs)


def _map(function: Callable[[Any], Tensor], obs: Any) -> Any:
    if isinstance(obs, Mapping):
        return {key: _map(function, part) for key, part in obs.items()}
    if isinstance(obs, tuple):
        return tuple(_map(function, part) for part in obs)
    return None if obs is None else function(obs)
