"""What an on-policy loss sees."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from torch import Tensor
from torch.distributions import Distribution

from fastrl.nets.distributions import kl


class Terms(NamedTuple):
    """The parts of a loss. Those of a network that isn't being trained are None."""

    distribution: Distribution | None
    policy_loss: Tensor | None
    entropy: Tensor | None
    value_loss: Tensor | None


@dataclass(eq=False, kw_only=True)
class Batch:
    """The B transitions that an on-policy loss sees, as tensors with no gradient.

    Values and advantages are in the critic's units, which are those of the scaled reward under
    `normalize_reward`.

    Attributes:
        obs: The normalised observations, ready for `agent.policy` and `agent.critic`. With
            `flatten_obs=False`, they are a dict or a tuple as the space is.
        action: The [B, ...] actions as the policy's distribution scores them. Discrete choices
            count from 0.
        action_mask: The [B, choices] flags that are true at allowed choices; None without masks.
        old_log_prob: The [B] log-probabilities that the actions had when they were drawn.
        old_value: The critic's [B] values at the start of the update.
        advantage: The [B] advantages by GAE, standardised as `normalize_advantage` says.
        value_target: The [B] returns that the critic regresses on.
    """

    obs: Any
    action: Tensor
    action_mask: Tensor | None
    old_log_prob: Tensor
    old_value: Tensor
    advantage: Tensor
    value_target: Tensor
    _old_distribution: Callable[[], Distribution] = field(repr=False)
    _outcome: Callable[[str], Any] = field(repr=False)
    _trains_policy: bool = field(default=True, repr=False)
    _trains_critic: bool = field(default=True, repr=False)
    _terms: Terms | None = field(default=None, repr=False)  # as last computed, for the stats

    @cached_property
    def old_distribution(self) -> Distribution:
        """The policy's distribution for these rows at the start of the update."""
        return self._old_distribution()

    @cached_property
    def reward(self) -> Tensor:
        """The [B] rewards as the rollout has them, before any `normalize_reward`."""
        return self._outcome("reward")  # type: ignore[no-any-return]

    @cached_property
    def next_obs(self) -> Any:
        """The next observations, in the form of `obs`. At an episode's end, it is the final one."""
        return self._outcome("next_obs")

    @cached_property
    def terminated(self) -> Tensor:
        """The [B] flags that are true where the step ended its episode for good."""
        return self._outcome("terminated")  # type: ignore[no-any-return]

    @cached_property
    def truncated(self) -> Tensor:
        """The [B] flags that are true where the episode was cut off after the step."""
        return self._outcome("truncated")  # type: ignore[no-any-return]

    @cached_property
    def info(self) -> dict[str, Tensor]:
        """The entries of each step's info that `step_info_keys` names, as float32 [B, ...]."""
        return _Info(self._outcome("info"))

    def kl(self, distribution: Distribution) -> Tensor:
        """Returns KL(old ‖ distribution) for each row: an estimate where torch has no formula."""
        return kl(self.old_distribution, distribution, self.action)


class _Info(dict[str, Tensor]):
    def __missing__(self, key: str) -> Tensor:
        raise KeyError(f"batch.info has no {key!r}: name it in step_info_keys")
