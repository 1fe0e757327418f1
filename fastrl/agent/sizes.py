"""Refusing an agent that is too large, before anything is allocated for it.

The checks of memory count only what an iteration is sure to fill, so that nothing that could run is
refused.
"""

from typing import Any

from gymnasium import Space

from fastrl import _limits as limits
from fastrl._machine import require_memory
from fastrl.config.base import Config
from fastrl.config.on_policy import OnPolicyConfig
from fastrl.config.replay import ReplayConfig
from fastrl.config.shared import EnvOptions
from fastrl.spaces.actions import action_layout, action_leaves
from fastrl.spaces.observations import ObservationLayout

_PASSES = ("epochs", "critic_epochs", "policy_steps", "critic_steps")  # shuffled all at once
_NUMBER_BYTES, _INDEX_BYTES = 4, 8
_OUTCOME_BYTES = 20  # of a transition's reward, flags, log-probability and discounted return


def check_rollout(config: Config) -> None:
    if isinstance(config, EnvOptions):
        size = config.n_envs * config.rollout_steps
        limits.require_within(limits.ROLLOUT_TRANSITIONS, size, "n_envs × rollout_steps")


def check_spaces(observation_space: Space[Any], action_space: Space[Any]) -> None:
    """Raises if a space is beyond an agent's limits.

    Buffers and datasets take larger spaces, since they make nothing one-hot.
    """
    layout, parts = ObservationLayout(observation_space), action_leaves(action_space)
    size = "size, with one number for each discrete choice,"
    limits.require_within(limits.OBSERVATION_FEATURES, layout.features, f"an observation's {size}")
    features = sum(part.features for part in parts)
    limits.require_within(limits.ACTION_FEATURES, features, f"an action's {size}")
    axes = max(len(leaf.shape) for leaf in (*layout.leaves, *parts))
    limits.require_within(limits.AXES, axes, "a space's number of axes")


def check_rollout_memory(
    config: EnvOptions, layout: ObservationLayout, action_space: Space[Any], on_cpu: bool
) -> None:
    action, rows = action_layout(action_space), config.n_envs * config.rollout_steps
    obs_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in layout.leaves)
    row_bytes = 2 * obs_bytes + _NUMBER_BYTES * action.size + _OUTCOME_BYTES
    row_bytes += sum(action.components)  # the mask
    if isinstance(config, OnPolicyConfig) and on_cpu and not layout.pixels:
        row_bytes += _NUMBER_BYTES * layout.features  # as the networks see it
    if isinstance(config, OnPolicyConfig) and config.memory:
        row_bytes += _NUMBER_BYTES * config.memory_size
    require_memory(rows * row_bytes, f"a rollout of n_envs × rollout_steps = {rows:,} rows")
    for name in () if getattr(config, "recompute_advantage", False) else _PASSES:
        # An epoch takes every row, and a step only those of its batch.
        each = rows if "epochs" in name else min(getattr(config, "batch_size", 0) or rows, rows)
        size = getattr(config, name, 0) * each * _INDEX_BYTES
        require_memory(size, f"shuffling {each:,} rows for {name}")


def check_minibatch_memory(
    config: ReplayConfig, layout: ObservationLayout, action_space: Space[Any], hidden: bool
) -> None:
    """Checks an update on the CPU. `hidden` counts the default networks' hidden layers too."""
    action, rows = action_layout(action_space), config.batch_size
    numbers = 2 * layout.features + action.size
    if hidden:
        numbers += sum(config.hidden)
        if not action.choices:  # a target of BCQ's values that many actions at once
            candidates = getattr(config, "target_candidates", 1)
            numbers += (candidates - 1) * max(config.hidden, default=0)
    require_memory(rows * numbers * _NUMBER_BYTES, f"an update with batch_size={rows:,}")
