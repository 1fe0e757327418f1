"""The functions of a batch that an agent with a policy and a critic hands to its engine."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn
from torch.func import functional_call

from fastrl.agent import examples
from fastrl.agent.batch import Batch
from fastrl.agent.networks import ActorCriticModel
from fastrl.agent.outcomes import example_outcomes, outcome
from fastrl.collect.checked_rollout import Table
from fastrl.compiler.require import require
from fastrl.engine.reporting import REPORTS
from fastrl.engine.routine import Kind, Routine
from fastrl.nets.distributions import kl, mode
from fastrl.nets.memory import Memory, copied, recalling
from fastrl.nets.views import unflattened

OfBatch: TypeAlias = Callable[[Batch], Mapping[str, Tensor]]

_MOST_PACKED = 1 << 22  # numbers of the old distributions; beyond, they are computed again
_UNMASKABLE = (
    "action masks can't be applied to the policy's distribution: return logits or a Categorical"
)


class Samples(NamedTuple):
    """The valid rows of a rollout as an engine's tables, from which each Batch is made."""

    obs: Table
    action_mask: Table | None
    action: Table
    old_parameters: Table | None  # of the old distribution, as the head packs them
    old_log_prob: Table = None
    old_value: Table = None
    advantage: Table = None
    value_target: Table = None


SAMPLES = len(Samples._fields)


class Routines:
    """The routines of an agent with a policy and a critic, each of which is made once.

    Attributes:
        acting, acting_alone: within a rollout, and for `act`. Without noise, they give the mode.
        remembering: gives the networks' next state.
        first_outcome: the number of the first input of a batch's outcomes. With memory, the Samples
            are followed by a state, the flags of episodes' starts, and `recur`'s `back`.
        packed_size: how many numbers describe a row's distribution; 0 if it is the user's own.
        old_policy: gives each action's log-probability, and then its distribution's parameters.
        info_shapes: each key of a rollout's info, with the shape of one step's entry.
        old_weights: the old policy, where its distributions aren't packed.
    """

    def __init__(
        self, model: ActorCriticModel, loss: OfBatch, may_draw: Callable[[], bool]
    ) -> None:
        """Makes the routines, given the function for a batch's "loss" and other results."""
        self.model, self._loss, self._may_draw = model, loss, may_draw
        self._made: dict[Hashable, Routine] = {}
        self.old_weights: dict[str, Tensor] = {}
        self.info_shapes: tuple[tuple[str, tuple[int, ...]], ...] = tuple(
            (key, ()) for key in model.config.step_info_keys
        )
        routine = partial(Routine, kind="rows", may_draw=may_draw)
        self.packed_size = 0 if model.policy.head is None else model.policy.head.packed_size
        self.first_outcome = SAMPLES + 3 * bool(model.memory)
        self.acting = routine(
            "the policy",
            function=self._act_in_rollout if model.memory else self._act,
            example=partial(examples.acting, model, model.memory, 3),
            unusual=() if model.actions.masks else (1,),
        )
        self.acting_alone = routine(
            "act",
            function=self._act_alone,
            example=partial(examples.acting, model, model.acting_memory, 1),
            trains=False,
        )
        of_obs = partial(routine, example=partial(examples.observations, model))
        self.values = of_obs("the critic", function=self._value)
        alone = partial(routine, example=lambda rows: [model.normalizer._example(rows)])
        self.values_alone = alone("value", function=self._value, trains=False)
        self.remembering = of_obs("the memory", function=self._remember)
        self.old_policy = routine(
            "the policy", function=self._old, example=partial(examples.actions, model), unusual=(1,)
        )
        self.divergence = self.of_batch("the KL divergence", "means", self._divergence)
        self.measure = self.of_batch("the loss", "means", self._loss_and_kl)
        self.gradient = self.of_batch("the loss", "gradient", loss)
        self.fisher = self.of_batch("the Fisher matrix", "curvature", self._divergence_from_itself)

    def __reduce__(self) -> tuple[Any, ...]:
        return Routines, (self.model, self._loss, self._may_draw), {"info_shapes": self.info_shapes}

    def expect_info(self, shapes: Mapping[str, Sequence[int]]) -> None:
        if (pairs := tuple((key, tuple(x)) for key, x in shapes.items())) != self.info_shapes:
            self.info_shapes = pairs

    def packs(self, rows: int) -> bool:
        """Whether the old distributions of so many rows are kept, and not computed again."""
        return 0 < rows * self.packed_size <= _MOST_PACKED

    def of_batch(
        self,
        name: str,
        kind: Kind,
        function: OfBatch,
        policy: bool = True,
        critic: bool = False,
    ) -> Routine:
        """A routine on Samples. `policy` and `critic` say which networks it trains or measures."""
        if (routine := self._made.get(key := (kind, function, policy, critic))) is None:
            routine = self._made[key] = Routine(
                name,
                kind,
                partial(self._on_batch, function, policy, critic),
                self._samples_example,
                (1,) if self.model.policy.head else (1, 3),
                partial(self.trained, policy, critic),
                self._may_draw,
            )
        return routine

    def descent(self, policy: bool, critic: bool, measures_kl: bool = False) -> Routine:
        """The routine that steps these networks on the agent's loss."""
        loss = self._loss_and_kl if measures_kl else self._loss
        return self.of_batch("the loss", "descent", loss, policy, critic)

    def batch(self, inputs: Sequence[Any], old_weights: dict[str, Tensor]) -> Batch:
        """The Batch of a routine's inputs: the Samples, any memory, and then the outcomes."""
        policy, (obs, mask, action, old_parameters, *numbers) = self.model.policy, inputs[:SAMPLES]
        remembered, outcomes = inputs[SAMPLES : self.first_outcome], inputs[self.first_outcome :]
        untouched = self._recalling(obs.clone(), remembered) if old_parameters is None else obs

        @torch.no_grad()
        def old_distribution() -> Any:
            if policy.head is not None and old_parameters is not None:
                return policy.head.unpack(old_parameters)
            return functional_call(policy, old_weights, (untouched, mask))

        def of_outcome(name: str) -> Any:
            found = outcome(outcomes, [key for key, _ in self.info_shapes], name)
            return self._as_seen(found) if name == "next_obs" else found

        return Batch(
            obs=self._recalling(self._as_seen(obs), remembered),
            action=action,
            action_mask=mask,
            **dict(zip(Samples._fields[4:], numbers, strict=True)),
            _old_distribution=old_distribution,
            _outcome=of_outcome,
        )

    def _recalling(self, obs: Any, remembered: Sequence[Tensor]) -> Any:
        return recalling(obs, self.model.memory.recall(*remembered)) if remembered else obs

    def _as_seen(self, features: Tensor) -> Any:
        model = self.model
        apart = not model.config.flatten_obs and model.observations.nested
        return unflattened(model.observations, features) if apart else features

    def policy_weights(self) -> dict[str, Tensor]:
        policy = self.model.policy
        named = (*policy.named_parameters(), *policy.named_buffers())
        return {name: tensor.detach() for name, tensor in named}

    def make_room_for_old_policy(self) -> None:
        """Gives `old_weights` the policy's shapes. Programs read them, so they stay if they can."""
        now, old = self.policy_weights(), self.old_weights
        forms = ([(k, x.shape, x.dtype) for k, x in each.items()] for each in (now, old))
        if next(forms) != next(forms):
            self.old_weights = {name: tensor.clone() for name, tensor in now.items()}

    def keep_old_policy(self) -> None:
        self.make_room_for_old_policy()
        for name, tensor in self.policy_weights().items():
            self.old_weights[name].copy_(tensor)

    def trained(self, policy: bool, critic: bool) -> list[nn.Parameter]:
        """The parameters of these networks that aren't frozen."""
        return [x for x in self.model.optimized(policy, critic) if x.requires_grad]

    def _divergence(self, batch: Batch) -> dict[str, Tensor]:
        return {"kl": batch.kl(self.model.policy(batch.obs, batch.action_mask))}

    def _loss_and_kl(self, batch: Batch) -> dict[str, Tensor]:
        results = self._loss(batch)
        assert batch._terms is not None
        with torch.no_grad():
            return {**results, "kl": batch.kl(batch._terms.distribution)}  # type: ignore[arg-type]

    def _divergence_from_itself(self, batch: Batch) -> dict[str, Tensor]:
        """A KL divergence of 0, whose Hessian is the Fisher matrix."""
        policy = self.model.policy
        with torch.no_grad():
            fixed = policy(copied(batch.obs), batch.action_mask)
        return {"loss": kl(fixed, policy(batch.obs, batch.action_mask), batch.action)}

    def _on_batch(self, function: OfBatch, policy: bool, critic: bool, *inputs: Any) -> Any:
        batch, reported = self.batch(inputs, self.old_weights), dict[str, Tensor]()
        batch._trains_policy, batch._trains_critic = policy, critic
        token = REPORTS.set(reported)
        try:
            return {**function(batch), **reported}
        finally:
            REPORTS.reset(token)

    def _act(
        self, obs: Tensor, mask: Tensor | None, noise: Tensor | None, packs: bool = True
    ) -> dict[str, Tensor]:
        model = self.model
        actions, head = model.actions, model.policy.head
        if mask is not None and not model.maskable:
            require(mask, _UNMASKABLE)
        distribution = model.policy(obs, mask if model.maskable else None)
        if noise is None:
            drawn = mode(distribution)
        else:
            drawn = distribution.sample() if head is None else head.draw(distribution, noise)
        action = drawn.reshape(len(obs), -1)
        if head is None and actions.masks and not model.maskable:
            counts = action.new_tensor(actions.components)
            within = (action >= 0) & (action < counts) & (action == action.floor())
            require(within | (counts == 0), f"the policy drew an action outside {actions.space}")
        if any(actions.offsets):
            offsets = torch.tensor(actions.offsets, device=action.device)
            action = (action if actions.nested else action.long()) + offsets
        packed = {"packed": head.pack(distribution)} if head is not None and packs else {}
        return {"action": action, "log_prob": distribution.log_prob(drawn), **packed}

    def _act_in_rollout(self, *inputs: Any) -> dict[str, Tensor]:
        """Acts with memory. The last three inputs are the flags of the step before."""
        *others, terminated, truncated, valid = inputs
        return self._act_on(self.model.memory, True, *others, terminated | truncated | ~valid)

    def _act_alone(self, *inputs: Any) -> dict[str, Tensor]:
        memory = self.model.acting_memory
        obs, mask, noise = inputs[:3]
        return (
            self._act_on(memory, False, *inputs) if memory else self._act(obs, mask, noise, False)
        )

    def _act_on(self, memory: Memory, packs: bool, *inputs: Any) -> dict[str, Tensor]:
        obs, mask, noise, state, start = inputs
        recall = memory.recall(state, start)
        results = self._act(recalling(obs.clone(), recall), mask, noise, packs)
        return {**results, "state": memory.after(obs, recall)}

    def _remember(self, obs: Tensor, state: Tensor, start: Tensor) -> dict[str, Tensor]:
        memory = self.model.memory
        return {"state": memory.after(obs, memory.recall(state, start))}

    def _old(
        self, obs: Tensor, mask: Tensor | None, action: Tensor, *remembered: Tensor
    ) -> dict[str, Tensor]:
        policy = self.model.policy
        distribution = policy(self._recalling(obs, remembered), mask)
        packed = {} if policy.head is None else {"packed": policy.head.pack(distribution)}
        return {"log_prob": distribution.log_prob(action), **packed}

    def _value(self, obs: Tensor, *remembered: Tensor) -> dict[str, Tensor]:
        return {"value": self.model.critic(self._recalling(obs, remembered))}

    def _samples_example(self, rows: int) -> list[Any]:
        model = self.model
        obs, mask, action, *remembered = examples.actions(model, rows)
        scores = self._old(obs.clone(), mask if model.maskable else None, action, *remembered)
        # The old policy is near the current one, with ratios on both sides of any clip range.
        log_prob, *packed = (x + 0.2 * torch.randn_like(x) for x in scores.values())
        numbers = torch.randn(3, rows, dtype=torch.float32)
        samples = obs, mask, action, packed[0] if packed else None, log_prob, *numbers
        outcomes = example_outcomes(model.normalizer._example(rows), dict(self.info_shapes))
        return [*samples, *examples.sequences(model.memory, rows), *outcomes]
