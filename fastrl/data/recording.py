"""`record_dataset`: transitions from an agent or a function."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._arguments import integer
from fastrl.collect.actors import Act, Acts, Situation, as_function, environments_for, first_seed
from fastrl.collect.collector import Collector
from fastrl.collect.rollout_buffer import RolloutBuffer
from fastrl.collect.steppers import Reading
from fastrl.data.dataset import Dataset
from fastrl.data.log import Log, action_parts, keys_of, require_loadable
from fastrl.envs.sources import EnvSource
from fastrl.envs.vector_steps import pick
from fastrl.spaces.actions import stored_actions
from fastrl.spaces.observations import ObservationLayout


def record_dataset(
    actor: Acts | Callable[..., Any],
    env: EnvSource,
    steps: int,
    *,
    seed: int = 0,
    deterministic: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
) -> Dataset:
    """Records a Dataset by running an agent, or a function from observation to action.

    The last episode is cut where the steps run out, and counts as truncated. The dataset keeps the
    environment's action masks, which a function can ask for as in `evaluate`.

    Args:
        actor: An agent, or a function from one observation to an action.
        env: A gymnasium id, an environment, or a function that makes one.
        steps: The number of transitions to record.
        seed: The seed of the environment's episodes.
        deterministic: Whether an agent takes its best actions. By default it draws them, since
            offline learning needs variety.
        env_kwargs: Keyword arguments for the id or the function.
    """
    steps, first = integer("steps", steps, 1), first_seed(seed)
    act = as_function(actor, deterministic)
    with environments_for(actor, env, env_kwargs) as envs:
        layout, actions = ObservationLayout(envs.spaces[0]), stored_actions(envs.spaces[1])
        require_loadable(steps * sum(2 * x.size * x.dtype.itemsize for x in layout.leaves))
        reading = Reading(masks=getattr(actor, "_mask_use", "all"), keeps_given=True)
        recording = _Recording(
            act, Collector(envs, layout, actions, reading), hasattr(actor, "act")
        )
        rollouts, count = [], 0
        while count < steps:  # more than once where some rows are resets
            rollouts.append(recording.tables(-(-steps // len(envs)), first))
            count += rollouts[-1][-1].sum()
    act.done()
    *joined, valid = map(np.concatenate, zip(*rollouts, strict=True))
    valid &= valid.cumsum().reshape(valid.shape) <= steps
    *obs, action, reward, terminated, truncated = (x.swapaxes(0, 1)[valid.T] for x in joined)
    last = np.unique(valid.sum(0).cumsum()) - 1
    truncated[last] |= ~terminated[last]
    keys = list(map(keys_of, layout.leaves))
    log = Log(
        format="recorded",
        obs=dict(zip(keys, obs, strict=False)),
        next_obs=dict(zip(keys, obs[len(keys) :], strict=False)),
        action=action_parts(actions, action),
        reward=reward,
        terminated=terminated,
        truncated=truncated,
        observation_space=layout.space,
        action_space=actions.space,
    )
    if recording.masked and actions.mask_layout().forbids(obs[-2], action).any():
        warnings.warn(
            "the dataset keeps no action masks, since the actor ignored them; a function gets the "
            "mask if it has a parameter named action_mask",
            stacklevel=2,
        )
    elif recording.masked:
        log.action_mask, log.next_action_mask = obs[-2:]
    return Dataset(log, "the recording")


class _Recording:
    """Acts within rollouts. With `as_flags`, the actor gets booleans whatever the mask's dtype."""

    def __init__(self, act: Act, collector: Collector, as_flags: bool) -> None:
        self._act, self._collector, self._as_flags = act, collector, as_flags

    def tables(self, steps: int, seed: int) -> list[NDArray[Any]]:
        """Returns copies of a rollout's obs and next_obs, any masks, and its other tables."""
        x = self._collector.collect(steps, 1.0, self._begin, seed).rollout
        buffer, masks = self._buffer, []
        if buffer.mask is not None:
            following = buffer.mask[buffer.envs :].copy()
            following[buffer.final_rows] = buffer.next_mask[buffer.final_rows]
            masks = [buffer.by_step(buffer.mask), buffer.by_step(following)]
        self.masked = buffer.masked
        outcomes = x.action, x.reward, x.terminated, x.truncated, x.valid
        return [table.copy() for table in (*x.obs, *x.next_obs, *masks, *outcomes)]

    def _begin(self, buffer: RolloutBuffer) -> "_Recording":
        self._buffer, size = buffer, (buffer.steps, buffer.envs)
        action = np.empty((*size, *buffer.actions.shape), buffer.actions.dtype)
        self.drawn = action, np.zeros(size, np.float32)
        return self

    def natively(self) -> None:
        return None

    def step(self, t: int) -> NDArray[Any]:
        buffer, action, actions = self._buffer, self.drawn[0][t], self._buffer.actions
        obs = buffer.observations.join([table[t] for table in buffer.obs_by_step])
        for i, start in enumerate(buffer.starts(t)):
            if (given := self._collector.given(i)) is None:
                action[i] = self._last[i]
                continue
            mask, info = given
            if mask is not None and self._as_flags:
                mask = (masks := actions.mask_layout()).join(masks.conform(mask))
            chosen = self._act.choose(Situation(pick(obs, i), mask, info, i, start))
            action[i] = actions.conform("the action", chosen)
        self._last: NDArray[Any] = action
        copy: NDArray[Any] = action.astype(actions.env_dtype)
        return copy
