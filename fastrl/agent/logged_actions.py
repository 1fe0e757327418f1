"""Asking an actor what it would have done at a dataset's observations."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastrl.collect.actors import Situation, as_function
from fastrl.data.dataset import Dataset
from fastrl.envs.sources import require_spaces
from fastrl.nets.action_scale import ActionScale
from fastrl.spaces.actions import stored_actions
from fastrl.spaces.stored import within
from fastrl.training.offline_source import OfflineSource

_ROWS_AT_ONCE, _NUMBERS_AT_ONCE = 4096, 1 << 22


class LoggedActions:
    """The log's actions and an actor's, as float32 tables in the form that a Minibatch has.

    Attributes:
        logged: the action of each row.
        choices: for each component, how many choices it has, or 0 if it is continuous.
    """

    def __init__(self, actor: Any, data: Dataset) -> None:
        """Checks the actor, which is None where only the log's own actions are wanted."""
        agent, rows, space = getattr(actor, "__self__", actor), data._rows, data.action_space
        if isinstance(actor, type):
            raise TypeError(f"actor must be an agent or a function, got the class {actor.__name__}")
        if getattr(agent, "_remembers", False):
            raise ValueError(
                "this policy has memory, and an estimate needs one that acts on the observation "
                "alone"
            )
        if hasattr(agent, "_inferred_actions"):
            space = _common_actions(agent, data)
        self._act = None if actor is None else as_function(actor)
        if self._act and self._act.reads_info:
            raise ValueError("the actor asks for `info`, which a dataset doesn't hold")
        self._data, self._layout = data, stored_actions(space)
        self._scale, self._bounded = ActionScale(space, rows.action), not rows.inferred
        self.logged, self.choices = self._scaled(rows.action), self._layout.components

    def _scaled(self, table: NDArray[Any]) -> NDArray[np.float32]:
        return self._scale.inward(torch.tensor(table)).float().numpy()

    def at(self, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        """Returns the actor's actions at these rows' observations."""
        return self._asked(rows, lambda table, finals, part: table[part])

    def after(self, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        """Returns the actor's actions at these rows' next observations."""
        return self._asked(rows, self._data._rows.successors)

    def _asked(self, rows: NDArray[np.int64], take: Callable[..., Any]) -> NDArray[np.float32]:
        data, act, found = self._data._rows, self._act, []
        assert act is not None
        size = max(min(_ROWS_AT_ONCE, _NUMBERS_AT_ONCE // data.layout.features), 1)
        for part in np.split(rows, range(size, len(rows), size)):
            obs = data.layout.join(
                [take(*x, part) for x in zip(data.obs, data.finals, strict=True)]
            )
            mask = None
            if data.masks and act.masks != "none":
                mask = data.actions.mask_layout().join(take(*data.masks, part))
            found.append(self._checked(act.choose(Situation(obs, mask, {}, 0, False)), part))
        return np.concatenate(found)

    def _checked(self, action: Any, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        try:
            table = self._layout.conform("the actor's actions", action, (len(rows),))
        except ValueError as error:
            raise ValueError(
                f"{error}; it is given a batch of {len(rows):,} observations"
            ) from None
        if fault := self._layout.fault(table := np.ascontiguousarray(table)):
            raise ValueError(f"the actor's action for transition {rows[fault[0]]} {fault[1]}")
        scaled = self._scaled(table)
        if self._bounded and self._scale.bounded:  # as an environment would clip it
            real = np.equal(self.choices, 0)
            scaled[:, real] = scaled[:, real].clip(-1, 1)
        return scaled


def _common_actions(agent: Any, data: Dataset) -> Any:
    """Returns the action space that serves the agent and the dataset.

    One that was inferred only tells how far some data went.
    """
    theirs, logged, source = agent.action_space, data.action_space, agent._source
    if isinstance(source, OfflineSource) and (doubt := source.misnumbered(data.categories)):
        raise ValueError(doubt)
    if data._rows.inferred and within(logged, theirs):
        logged = theirs
    elif (data._rows.inferred or agent._inferred_actions) and _alike(logged, theirs):
        theirs = logged
    try:
        require_spaces((data.observation_space, logged), (agent.observation_space, theirs))
    except ValueError as error:
        raise ValueError(str(error).replace("the environment's", "the dataset's", 1)) from None
    return logged


def _alike(first: Any, second: Any) -> bool:
    """Whether two action spaces have the same parts, whatever their bounds."""
    first, second = (
        [(x.path, x.shape, x.family) for x in stored_actions(space).parts]
        for space in (first, second)
    )
    return bool(first == second)
