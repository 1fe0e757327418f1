"""Refusing an agent that is too large, before anything is allocated for it."""

from typing import TYPE_CHECKING, Any

from gymnasium import Space

from fastrl import _limits as limits
from fastrl._machine import require_memory
from fastrl.agent.config import Config
from fastrl.agent.on_policy_config import OnPolicyConfig
from fastrl.agent.replay_config import ReplayConfig
from fastrl.agent.shared_options import EnvOptions
from fastrl.spaces.leaves import Leaf
from fastrl.spaces.observations import ObservationLayout

if TYPE_CHECKING:
    from fastrl.agent.base import Agent

_PASSES = ("epochs", "critic_epochs", "policy_steps", "critic_steps")  # shuffled all at once
_NUMBER_BYTES, _INDEX_BYTES = 4, 8
_OUTCOME_BYTES = 20  # of a transition's reward, flags, log-probability and discounted return


def check_rollout(config: Config) -> None:
    if isinstance(config, EnvOptions):
        size = config.n_envs * config.rollout_steps
        limits.require_within(limits.ROLLOUT_TRANSITIONS, size, "n_envs × rollout_steps")


def check_spaces(observation_space: Space[Any], action_space: Space[Any]) -> None:
    """Buffers and datasets take larger spaces, since they make nothing one-hot."""
    layout, action = ObservationLayout(observation_space), Leaf(action_space, "action")
    size = "size, with one number for each discrete choice,"
    limits.require_within(limits.OBSERVATION_FEATURES, layout.features, f"an observation's {size}")
    limits.require_within(limits.ACTION_FEATURES, action.features, f"an action's {size}")
    axes = max(len(leaf.shape) for leaf in (*layout.leaves, action))
    limits.require_within(limits.AXES, axes, "a space's number of axes")


def check_memory(agent: "Agent[Any, Any]") -> None:
    """Counts only what an iteration is sure to fill, so that nothing that could run is refused."""
    config, layout = agent.config, agent._model.observations
    action, on_cpu = Leaf(agent.action_space, "action"), agent.device.type == "cpu"
    if isinstance(config, EnvOptions) and agent._link.collector is None:  # or it has its rollout
        rows = config.n_envs * config.rollout_steps
        obs_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in layout.leaves)
        row_bytes = 2 * obs_bytes + _NUMBER_BYTES * action.size + _OUTCOME_BYTES
        row_bytes += sum(action.choices)  # the mask
        if isinstance(config, OnPolicyConfig) and on_cpu and not layout.has_images:
            row_bytes += _NUMBER_BYTES * layout.features  # as the networks see it
        require_memory(rows * row_bytes, f"a rollout of n_envs × rollout_steps = {rows:,} rows")
        for name in () if getattr(config, "recompute_advantage", False) else _PASSES:
            # An epoch takes every row, and a step only those of its batch.
            each = rows if "epochs" in name else min(getattr(config, "batch_size", 0) or rows, rows)
            size = getattr(config, name, 0) * each * _INDEX_BYTES
            require_memory(size, f"shuffling {each:,} rows for {name}")
    if isinstance(config, ReplayConfig) and on_cpu:
        numbers = 2 * layout.features + action.size
        # The native engine passes a few rows at a time through the layers.
        if agent.engine == "torch" and not agent._model.given:
            numbers += sum(config.hidden)
            if not action.choices:  # a target of BCQ's values that many actions at once
                numbers += (getattr(config, "target_candidates", 1) - 1) * max(
                    config.hidden, default=0
                )
        rows = config.batch_size
        require_memory(rows * numbers * _NUMBER_BYTES, f"an update with batch_size={rows:,}")
