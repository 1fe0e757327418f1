"""Acting on observations that the caller brings."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from fastrl.agent.networks import ActorCriticModel
from fastrl.agent.routines import Routines
from fastrl.collect.rollout_buffer import RolloutBuffer
from fastrl.collect.steppers import Acting
from fastrl.engine.acting import ActingTables
from fastrl.engine.routine import Routine
from fastrl.engine.torch_engine import Engine
from fastrl.nets.distributions import mode
from fastrl.nets.memory import Memory, recalling
from fastrl.spaces.actions import ActionLayout
from fastrl.spaces.leaves import as_array
from fastrl.spaces.nesting import join


@dataclass(frozen=True)
class Sample:
    """A draw from the policy, as NumPy values, which `agent.sample` returns.

    Attributes:
        env_action: The action after bounding and scaling, for `env.step`.
        action: The action as it was drawn, for the rollout.
        log_prob: The log-probability of `action`, for the rollout.
        state: The state of a policy with memory after this step, for the next call.
    """

    env_action: Any
    action: Any
    log_prob: Any
    state: Any = None


def draw_noise(
    actions: ActionLayout, random: np.random.Generator, steps: int, envs: int
) -> NDArray[np.float32]:
    if actions.nested:
        return np.concatenate([draw_noise(x, random, steps, envs) for x in actions.parts], -1)
    draw = random.standard_normal if actions.family == "gaussian" else random.random
    return draw((steps, envs, actions.size), dtype=np.float32)


@dataclass
class Actor:
    """A policy on an engine, with the noise of shape [T, N, components] that it draws by.

    Without noise, it acts deterministically.
    """

    engine: Engine
    routines: Routines
    noise: NDArray[np.float32] | None
    packs: bool = False  # it keeps each distribution's parameters

    def on(
        self,
        routine: Routine,
        obs: tuple[NDArray[Any], ...],
        mask: NDArray[np.bool_] | None,
        state: NDArray[np.float32] | None = None,
        *flags: NDArray[np.bool_],
    ) -> Acting:
        """Binds the policy to tables of shape [T, N, ...].

        Each step writes the next one's `state`.
        """
        actions, noise, size = self.routines.model.actions, self.noise, obs[0].shape[:2]
        outputs: Any = np.empty(size + actions.shape, actions.dtype), np.empty(size, np.float32)
        if routine.trains and (width := self.routines.packed_size):
            outputs += (np.empty((*size, width), np.float32) if self.packs else None,)
        # A user's own distribution draws by a key, which the noise gives.
        key = 0 if noise is None else int.from_bytes(noise.ravel()[:2].tobytes())
        inputs, carried = ((), ()) if state is None else ((state[:-1], *flags), (state[1:],))
        tables = ActingTables(actions, obs, (mask, noise, *inputs), outputs, carried, key)
        return self.engine.acting(routine, tables)

    def __call__(self, buffer: RolloutBuffer) -> Acting:
        size = self.routines.model.memory.size
        remembered = (buffer.states(size), *buffer.flags_before) if size else ()
        return self.on(self.routines.acting, buffer.obs_by_step, buffer.mask_by_step, *remembered)


def act_on(
    engine: Engine,
    routines: Routines,
    obs: Any,
    action_mask: Any,
    random: np.random.Generator | None,
    state: Any = None,
    episode_start: Any = None,
) -> Sample:
    """Acts on one observation or a batch. Without `random`, it does so deterministically."""
    actions, memory = routines.model.actions, routines.model.acting_memory
    tables, batch = routines.model.observations.one_or_many(obs, routines.model.acting_layout)
    mask = None if action_mask is None else actions.mask_layout().sound(action_mask, batch)[None]
    remembered = _remembered(memory, state, episode_start, batch) if memory else ()
    noise = None if random is None else draw_noise(actions, random, 1, len(tables[0]))
    obs = tuple([table[None] for table in tables])
    acting = Actor(engine, routines, noise).on(routines.acting_alone, obs, mask, *remembered)
    env_action, shape = acting.step(0), batch + actions.shape
    # [()] gives a NumPy scalar where there is no axis left, as a Discrete space wants.
    return Sample(
        actions.join(env_action.reshape(shape)) if actions.map else env_action.reshape(shape)[()],
        actions.join(acting.drawn[0].reshape(shape)[()], drawn=True),
        acting.drawn[1].reshape(batch)[()],
        tree_map(Tensor.numpy, memory.for_user(remembered[0][1])) if memory else None,
    )


def _remembered(
    memory: Memory, state: Any, episode_start: Any, batch: tuple[int, ...]
) -> tuple[Any, ...]:
    """The states before and after one step, and the flags of the rows that begin an episode."""
    rows = math.prod(batch)
    table, start = np.zeros((2, rows, memory.size), np.float32), np.full((1, rows), state is None)
    if state is not None:
        table[0] = memory.from_user(state, rows).numpy(force=True)
    if episode_start is not None:
        flags = as_array("episode_start", episode_start)
        if flags.size not in (1, rows) or flags.dtype.kind not in "biuf":
            raise ValueError(
                f"episode_start must be a flag for each of the {rows} observations, got "
                f"{episode_start!r:.60}"
            )
        start |= flags.ravel() != 0
    if not np.isfinite(table[0, ~start[0]]).all():
        raise ValueError("the state is not finite")
    return table, start


class ActingModule(nn.Module):
    """Deterministic acting in torch alone, on copies of the networks: what an export holds."""

    def __init__(self, model: ActorCriticModel) -> None:
        super().__init__()
        self.normalizer = copy.deepcopy(model.normalizer).cpu()
        self.policy = copy.deepcopy(model.policy).cpu()
        self._actions, self._memory = model.actions, Memory([self.policy])

    def example_state(self, rows: int) -> Any:
        """Returns a state of the form that `forward` takes, or None without memory."""
        memory = self._memory
        return (
            memory.for_user(torch.zeros(rows, memory.size, dtype=torch.float32)) if memory else None
        )

    def forward(self, leaves: list[Tensor], action_mask: Tensor | None, state: Any = None) -> Any:
        """Returns the action, and with memory the next state too."""
        features, memory = self.normalizer._encode(leaves), self._memory
        if not memory:
            return self._act(features, action_mask)
        recall = memory.recall(memory.from_user(state, features.shape[0]), None)
        action = self._act(recalling(features, recall), action_mask)
        return action, memory.for_user(memory.after(features, recall))

    def _act(self, features: Tensor, action_mask: Tensor | None) -> Any:
        actions = self._actions
        if self.policy.head is None:
            action = mode(self.policy(features, action_mask))
        else:
            action = self.policy.head.best(self.policy._output(features), action_mask)
        return env_actions(actions, action, counted_from_0=True)


def env_actions(actions: ActionLayout, action: Tensor, counted_from_0: bool) -> Any:
    """Returns a batch of drawn actions as the environment takes them, in torch operations alone."""
    parts = action.reshape(-1, actions.size).split([x.size for x in actions.parts], 1)
    pairs = zip(actions.parts, parts, strict=True)
    return join(actions.space, [_for_env(*pair, counted_from_0) for pair in pairs])


def _for_env(actions: ActionLayout, action: Tensor, counted_from_0: bool) -> Tensor:
    if actions.map:
        affine = torch.tensor(actions.affine.tolist(), dtype=torch.float64, device=action.device)
        center, half_range, low, high = affine
        action = center + half_range * (action.tanh() if actions.squashed else action).double()
        action = action.maximum(low).minimum(high)
        action = action if actions.env_dtype.kind == "f" else action.round()
    elif actions.start and counted_from_0:
        action = action.long() + torch.tensor(actions.start, device=action.device)
    return action.reshape(-1, *actions.shape).to(getattr(torch, actions.env_dtype.name))
