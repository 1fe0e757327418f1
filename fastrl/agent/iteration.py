"""One rollout on its way through an update: what an algorithm's `improve` works with."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fastrl._extension import core
from fastrl.agent.advantages import estimated, standardized, standardized_batches, value_rows
from fastrl.agent.networks import ActorCriticModel
from fastrl.agent.outcomes import NAMES, Outcomes
from fastrl.agent.routines import Routines, Samples
from fastrl.collect.checked_rollout import CheckedRollout, Table
from fastrl.engine.routine import AdaptiveRate, Descent, Order, Rows, Steering
from fastrl.engine.torch_engine import Engine
from fastrl.nets.seeding import seeded_torch
from fastrl.ops.moments import Moments, at_least, moments


class Iteration:
    """One rollout with its advantages, on which `improve` takes its steps, on any engine.

    The policy as it is at the start is the old policy. An `order` is a [passes, rows] table of the
    numbers of samples, or None for one pass over all of them.

    On the graph engine, its numbers and flags are tensors with no axes. They serve as numbers do,
    but an `if` on one waits for the device, which `knows` and `require` don't.

    Attributes:
        size: The number of samples, which are the rollout's valid rows.
        update_policy: Whether the caller of `update` wants the policy trained.
        update_critic: Whether the caller of `update` wants the critic trained.
        stopped: Whether `stop_kl` ended the last call of `descend`.
    """

    def __init__(
        self,
        engine: Engine,
        rollout: CheckedRollout,
        routines: Routines,
        reward_divisor: Any,
        random: np.random.Generator,
        key: int,
        update_policy: bool = True,
        update_critic: bool = True,
    ) -> None:
        self._engine, self._routines, self._config = engine, routines, routines.model.config
        self._random, self._keys = random, itertools.count(key >> 1)
        self.size = self._rows = rollout.size  # the second counts those of this rank alone
        self.update_policy, self.update_critic = update_policy, update_critic
        self._descents: list[Descent] = []
        self.stopped, self._on_device = False, rollout.on_device
        table, truncated, reward = engine.table, rollout.truncated, rollout.reward
        if rollout.rows is not None:  # no trace runs into a row that is no transition
            truncated = truncated.copy()
            truncated[:-1] |= ~rollout.valid[1:]
        reward = reward / reward_divisor if self._on_device or reward_divisor != 1 else reward
        self._outcomes = table(reward), table(rollout.terminated), table(truncated)
        self._valid_rows = None if rollout.rows is None else table(rollout.rows)
        places, others = value_rows(rollout, truncated)
        self._places = table(places)
        self._valued = self._rows + (self._rows if others is None else len(others))
        self._obs = engine.features((rollout.obs, rollout.rows), (rollout.next_obs, others))
        self._memory = self._read_memory(rollout)
        self._for_values = self._value_inputs(rollout, others)
        outcomes = Outcomes(engine, rollout, routines.first_outcome)
        self._later = (outcomes,) * (len(NAMES) + len(rollout.info or ()))
        self._samples = Samples._make(self._of_the_old_policy(rollout) + self._estimate())

    def _read_memory(self, rollout: CheckedRollout) -> tuple[Table, ...]:
        """What each sample remembers, if the networks have memory."""
        return ()

    def _value_inputs(self, rollout: CheckedRollout, others: Table) -> list[tuple[slice, Any]]:
        """The critic's inputs, by spans of the samples and of these rows' next observations."""
        return [(slice(0, self._valued), (self._obs,))]

    def _of_the_old_policy(self, rollout: CheckedRollout) -> tuple[Table, ...]:
        engine, routines, size = self._engine, self._routines, self._rows
        table, samples, obs = engine.table, rollout.samples, self._obs[:size]
        mask = None if rollout.action_mask is None else table(samples(rollout.action_mask))
        action = table(_as_scored(routines.model, samples(rollout.action)))
        log_prob = None if rollout.log_prob is None else table(samples(rollout.log_prob))
        if rollout.distribution is not None:
            return obs, mask, action, table(samples(rollout.distribution)), log_prob
        current, packed = engine.zeros(size), None
        if routines.packs(size):
            packed = engine.zeros(size, routines.packed_size)
        else:
            routines.keep_old_policy()
        rows = Rows((obs, mask, action, *self._memory), size, next(self._keys))
        engine.rows(routines.old_policy, rows, (current, packed)[: 1 + bool(routines.packed_size)])
        if not routines.packed_size:
            finite = abs(current) < math.inf
            engine.check(finite.all(), partial(_refuse_unscored, action, finite))
        return obs, mask, action, packed, current if log_prob is None else log_prob

    def _estimate(self) -> tuple[Table, Table, Table]:
        """Each sample's value, advantage and value target, by the critic as it is now."""
        config, engine = self._config, self._engine
        values = engine.zeros(self._valued + 1)  # the last is for none
        for span, tables in self._for_values:
            rows = Rows(tables, span.stop - span.start, next(self._keys))
            engine.rows(self._routines.values, rows, (values[span],))
        tables = values, self._places, self._outcomes, self._valid_rows
        advantage, target = engine.compute(estimated, *tables, config.gamma, config.gae_lambda)
        count, mean, variance = self._moments(advantage)
        engine.require(variance < math.inf, "the critic's values, or the returns, are not finite")
        self._variances = {"advantage": variance, "target": self._moments(target)[2]}
        if config.normalize_advantage == "rollout":
            advantage = standardized(advantage, count, mean, variance)
        return values[: self._rows], advantage, target

    def _moments(self, numbers: Table) -> Moments:
        if self._engine.defers:
            return self._engine.compute(moments, numbers)  # type: ignore[no-any-return]
        return core.moments(_on_host(numbers), None, 0, 0, 0)

    def recompute_advantage(self) -> None:
        """Estimates the advantages with the critic as it is now. The old values stay."""
        variances = self._variances
        _, advantage, target = self._estimate()
        self._samples = self._samples._replace(advantage=advantage, value_target=target)
        self._variances = variances

    def knows(self, flag: Any) -> bool:
        """Returns whether a flag is known to be true. It is false where asking would wait."""
        return not (self._engine.defers and isinstance(flag, Tensor)) and bool(flag)

    def require(self, flag: Any, message: str) -> None:
        """Undoes the update with a FloatingPointError unless a flag is true, now or at its end."""
        self._engine.require(flag, message)

    def shuffled(self, epochs: int) -> Any:
        """Returns an order of shape [epochs, size], with every sample once in each epoch.

        With memory, it is whole sequences that are shuffled.
        """
        return self._permutations(epochs, self.size)

    def _permutations(self, count: int, size: int) -> Any:
        key = self._random.bit_generator.random_raw()
        if not self._on_device:
            return core.permutations(key, count, size)
        with seeded_torch(key, device := self._engine.model.device):
            return torch.stack([torch.randperm(size, device=device) for _ in range(count)])

    def subsets(self, count: int, size: int | None) -> Order:
        """Returns a [count, size] order of random subsets. A size of None is all samples."""
        return self._subsets(count, size, self.size)

    def _subsets(self, count: int, size: int | None, among: int) -> Order:
        if (whole := size is None or size >= among) and count == 1:
            return None
        if self._on_device:
            return self._permutations(count, among)[:, :size]
        if whole:
            return np.tile(np.arange(among), (count, 1))
        return np.stack([self._random.choice(among, size, False) for _ in range(count)])

    def _scaled(self, batch: Order) -> Samples:
        """Returns all samples, standardised by `batch` where normalize_advantage is "batch"."""
        samples = self._samples
        if self._config.normalize_advantage != "batch":
            return samples
        within = samples.advantage if batch is None else samples.advantage[self._within(batch)]
        return samples._replace(advantage=standardized(samples.advantage, *self._moments(within)))

    def _within(self, subset: Any) -> Any:
        return subset[0]

    def _by_position(self, order: Order, batch_size: int) -> Table:
        """The advantage at each position of an order, standardised within its minibatch."""
        engine, advantage = self._engine, self._samples.advantage
        if not (engine.defers or self._on_device):
            return engine.table(core.standardized_batches(_on_host(advantage), order, batch_size))
        if order is None:
            return standardized(advantage, *self._moments(advantage))
        return engine.compute(standardized_batches, advantage, engine.table(order), batch_size)

    def _whole(self, order: Order) -> Order:
        """Returns the order, which a subclass may spell out where it is None."""
        return order

    def _on(self, samples: Samples, order: Order) -> Rows:
        """The inputs of a routine on a Batch."""
        return Rows(samples + self._later, self._rows, next(self._keys), order)

    def _in_rollout_order(self) -> Rows:
        return self._on(self._scaled(None), None)

    def descend(
        self,
        order: Order,
        batch_size: int | None = None,
        *,
        policy: bool = True,
        critic: bool = True,
        stop_kl: float | None = None,
    ) -> Any:
        """Takes a gradient step on the agent's loss for each minibatch of each pass of the order.

        Args:
            order: The [passes, rows] numbers of samples, from `shuffled` or `subsets`.
            batch_size: The rows in a minibatch. None is a whole pass.
            policy: Whether the policy takes the steps.
            critic: Whether the critic takes the steps.
            stop_kl: The descent stops before the first minibatch whose KL divergence from the old
                policy is above this.

        Returns:
            The number of steps that were taken.
        """
        policy, critic = policy and self.update_policy, critic and self.update_critic
        if not (policy or critic):
            return 0
        steering = self._steering(stop_kl) if policy else Steering()
        routine = self._routines.descent(policy, critic, any(steering))
        samples, batch_size = self._samples, batch_size or self.size
        if self._config.normalize_advantage == "batch":
            order = self._whole(order)
            samples = samples._replace(advantage=(self._by_position(order, batch_size),))
        descent = self._engine.descend(routine, self._on(samples, order), batch_size, steering)
        self.require(
            abs(descent.means["loss"]) < math.inf, "the loss or the weights are not finite"
        )
        self._descents.append(descent)
        self.stopped = descent.stopped
        return descent.steps

    def _steering(self, stop_kl: float | None) -> Steering:
        if not self._routines.model.adaptive:
            return Steering(stop_kl or None)
        target = self._config.kl_target
        return Steering(stop_kl or None, AdaptiveRate(target / 2, 2 * target))

    def policy_weights(self) -> list[nn.Parameter]:
        """Returns the policy's trained parameters, in the order of `gradient` and `fisher`."""
        return self._routines.gradient.parameters()

    def measure(self, subset: Order = None) -> tuple[Any, Any]:
        """Returns the policy's loss and its KL divergence from the old policy, over all samples.

        Under normalize_advantage="batch", the advantages are standardised by those of the `subset`.
        """
        means = self._engine.means(self._routines.measure, self._on(self._scaled(subset), None))
        if not self._descents:  # the stats are from before any step
            self._descents.append(Descent(means, self.size, 0, False))
        return means["loss"], means["kl"]

    def gradient(self, subset: Order = None) -> Tensor:
        """Returns the gradient of the policy's loss on these samples, as one flat vector."""
        return self._engine.gradient(
            self._routines.gradient, self._on(self._scaled(subset), subset)
        )

    def fisher(self, subset: Order = None) -> Callable[[Tensor], Tensor]:
        """Returns a function that multiplies a flat vector by the policy's Fisher matrix."""
        return self._engine.curvature(self._routines.fisher, self._on(self._scaled(subset), subset))

    def _means(self) -> dict[str, Any]:
        """The mean of each result over the minibatches that gave it."""
        if len(self._descents) == 1:
            means = self._descents[0].means
        else:
            means, rows = {}, dict[str, Any]()
            for each, size, _, _ in self._descents:
                for name, mean in each.items():
                    rows[name] = rows.get(name, 0) + size
                    before = means.get(name, 0)
                    means[name] = before + (mean - before) * size / rows[name]
        return {name: mean for name, mean in means.items() if name not in ("loss", "kl")}

    def kl(self) -> Any:
        """Returns the mean KL(old ‖ current) over the rollout."""
        if not self.update_policy:
            return 0.0
        kl = self._engine.means(self._routines.divergence, self._on(self._samples, None))["kl"]
        self.require(abs(kl) < math.inf, "the updated policy's KL divergence is not finite")
        return at_least(kl, 0.0)


def _as_scored(model: ActorCriticModel, action: Table) -> Table:
    """Returns stored actions in the form that the policy's distribution scores."""
    actions, on_device = model.actions, isinstance(action, Tensor)
    if any(actions.offsets):
        like = action.new_tensor if on_device else partial(np.array, dtype=action.dtype)
        action = action.reshape(len(action), -1) - like(actions.offsets)
    if actions.family == "bernoulli":
        action = action.float() if on_device else action.astype(np.float32)
    return action.reshape(len(action), *model.event_shape)


def _refuse_unscored(action: Table, finite: Table) -> None:
    raise FloatingPointError(
        f"the policy's distribution gives the action {action[~finite][0].tolist()} no finite "
        "log-probability; in place of a tanh transform, return the means and use "
        'action_bound="tanh"'
    )


def _on_host(numbers: Table) -> Table:
    return numbers.cpu() if type(numbers) is Tensor else numbers
