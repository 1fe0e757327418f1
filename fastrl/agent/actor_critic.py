"""An agent that holds a policy and a critic: how it is built, and how it acts."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from fastrl._arguments import integer
from fastrl.agent.acting import ActingModule, Sample, act_on
from fastrl.agent.batch import Batch
from fastrl.agent.networks import ActorCriticModel, build_model, inactive_layers, unused_options
from fastrl.agent.online import OnlineAgent
from fastrl.agent.optimizers import Optimizers
from fastrl.agent.parts import StatsT
from fastrl.agent.reward_scale import RewardScale
from fastrl.agent.routines import Routines
from fastrl.config.on_policy import OnPolicyConfig
from fastrl.engine.programs import Refusal
from fastrl.engine.routine import Rows
from fastrl.envs.masks import MaskUse
from fastrl.nets.memory import Memory
from fastrl.nets.policy import Policy
from fastrl.spaces.actions import LARGEST_EXACT, action_layout
from fastrl.spaces.observations import ObservationLayout

ConfigT = TypeVar("ConfigT", bound=OnPolicyConfig)


class ActorCritic(OnlineAgent[ConfigT, StatsT]):
    """An agent with a policy and a critic.

    `policy=` maps a batch of normalised observations to a Distribution, or to its parameters
    (logits, or Gaussian means). `critic=` maps the same to [B] or [B, 1] values. Either has
    memory if it has `initial_state(batch_size)`, and maps (obs, state) to (output, state).
    """

    network_names = ("policy", "critic")
    policy_has_optimizer: ClassVar[bool] = True
    _overridable = ("policy_loss", "value_loss", "loss", "measure_policy")
    _model: ActorCriticModel

    def _build(self, networks: dict[str, Any], options: Mapping[str, Any]) -> None:
        config, (observation_space, action_space) = self._config, self._source.spaces
        if config.workers and self._device.type != "cpu":
            raise ValueError(f"workers act on the CPU, and the device is {self._device}")
        if callable(config.optimizer) and not self._rate_was_given("critic_lr", options):
            self._options.take(config.replace(critic_lr=None))  # the function's own rate stands
        self._model = model = build_model(
            ObservationLayout(observation_space),
            action_layout(action_space, config.scale_actions, config.action_bound),
            config,
            networks,
            self._streams,
            self._device,
            self.policy_has_optimizer,
        )
        stepped = self.policy_has_optimizer
        groups = [("lr", model.optimized(stepped, True))]
        if config.critic_lr is not None:
            groups = [
                ("lr", model.optimized(stepped, False)),
                ("critic_lr", model.optimized(False, True)),
            ]
        self._optimizers = Optimizers(
            self._options, groups, 1e-5, self._rate_was_given("lr", options)
        )
        model.optimizers, model.adaptive = self._optimizers.all, self._optimizers.adaptive
        self._routines = Routines(model, self._measured_loss, self._may_draw)
        self._reward_scale = RewardScale()
        self._progress = np.zeros((0, 3))  # of the episodes in the user's own rollouts
        self._open_state = np.zeros((0, model.memory.size), np.float32)  # of those episodes
        self._remembers = bool(model.acting_memory)
        if layers := inactive_layers(model):
            warnings.warn(
                f"the networks run in eval mode, where {' and '.join(layers)} layers neither drop "
                "units nor gather statistics; LayerNorm works in either mode",
                stacklevel=3,
            )

    @abstractmethod
    def _measured_loss(self, batch: Batch) -> dict[str, Tensor]:
        """Returns the "loss" of a batch, with the other results whose means reach the stats."""

    def unused_options(self) -> Iterator[tuple[str, str]]:
        yield from super().unused_options()
        yield from unused_options(self._model)

    def _require_changeable(self, config: ConfigT) -> None:
        super()._require_changeable(config)
        if (config.critic_lr is None) != (self._config.critic_lr is None):
            raise ValueError(
                "whether critic_lr is set can't be changed, since it makes an optimizer"
            )

    @property
    def _mask_use(self) -> MaskUse:
        unfit = self._config.use_masks and not self._model.maskable
        return "info" if unfit else super()._mask_use

    def _refusal(self) -> Refusal | None:
        actions = self._model.actions
        if any(
            max(-x, x + n) > LARGEST_EXACT
            for x, n in zip(actions.start, actions.choices, strict=True)
        ):
            cause = f"an action's number is beyond {LARGEST_EXACT:,}"
            return Refusal("the policy", cause, "let the space start nearer to 0")
        return None

    def _refusal_of_graphs(self) -> Refusal | None:
        if not self._model.memory:
            return None
        return Refusal("the networks", "they have memory, whose loops differ with each minibatch")

    def _may_draw(self) -> bool:
        """Whether any of the user's code runs in a routine."""
        if self._model.given or callable(self._config.value_loss):
            return True
        # A function's globals tell where it was written, whatever it has been wrapped or named as.
        spaces = (getattr(getattr(self, name), "__globals__", {}) for name in self._overridable)
        return not all(x.get("__name__", "").startswith("fastrl.") for x in spaces)

    @property
    def policy(self) -> Policy:
        """The policy: a module from normalised observations, and any mask, to a Distribution."""
        return self._model.policy

    @property
    def critic(self) -> nn.Module:
        """The critic: a module from normalised observations to [B] or [B, 1] values."""
        return self._model.critic

    def act(self, obs: Any, *, deterministic: bool = True, action_mask: Any = None) -> Any:
        if self._remembers:
            raise ValueError(
                "this policy has memory, which act would forget at each step: use "
                "`action, state = agent.predict(obs, state, episode_start)`"
            )
        self._warn_of_wrappers("act")
        action_mask = self._mask_for("act", obs, action_mask)
        random = None if deterministic else self._streams.acting
        return act_on(self._engines.current(), self._routines, obs, action_mask, random).env_action

    def predict(
        self,
        obs: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        *,
        action_mask: Any = None,
    ) -> tuple[Any, Any]:
        if not self._remembers:
            return super().predict(
                obs, state, episode_start, deterministic, action_mask=action_mask
            )
        self._warn_of_wrappers("predict")
        action_mask = self._mask_for("predict", obs, action_mask)
        engine, random = self._engines.current(), None if deterministic else self._streams.acting
        sample = act_on(engine, self._routines, obs, action_mask, random, state, episode_start)
        return sample.env_action, sample.state

    def initial_state(self, batch_size: int = 1) -> Any:
        if not (memory := self._model.acting_memory):
            return None
        table = memory.initial(integer("batch_size", batch_size, 1))
        return tree_map(Tensor.numpy, memory.for_user(table.cpu()))

    def sample(
        self, obs: Any, *, action_mask: Any = None, state: Any = ..., episode_start: Any = None
    ) -> Sample:
        """Draws an action with its log-probability, for one raw observation or a batch.

        Use it to collect rollouts in your own loop.

        A policy with memory needs `state` and `episode_start`, as in `predict`.
        """
        if self._remembers and state is ...:
            raise ValueError(
                "this policy has memory: pass state=None at first, and then each Sample's state"
            )
        if not self._remembers and state is not ... and state is not None:
            raise ValueError("a state was given, but this agent's policy has no memory")
        engine, random = self._engines.for_training(), self._streams.acting
        action_mask = self._mask_for("sample", obs, action_mask)
        return act_on(engine, self._routines, obs, action_mask, random, state, episode_start)

    def value(self, obs: Any) -> Any:
        """Returns the critic's value of one raw observation or a batch, in the reward's units."""
        if self._model.memory and Memory([self.critic]):
            raise ValueError(
                "this critic has memory, so its values depend on the past: "
                "agent.batch(rollout).old_value has those of a rollout"
            )
        layout = self._model.observations
        tables, batch = layout.one_or_many(obs, layout.subset(self._config.critic_obs))
        engine, values = self._engines.current(), np.empty(len(tables[0]), np.float32)
        if len(values):
            rows = Rows((engine.features((tuple(tables), None)),), len(values))
            engine.rows(self._routines.values_alone, rows, (values,))
        return (values * self._reward_scale.divisor).reshape(batch)[()]

    def _modules(self) -> dict[str, nn.Module]:
        extras = {"modules": self._model.extras} if len(self._model.extras) else {}
        return {
            "policy": self.policy,
            "critic": self.critic,
            "normalizer": self.normalizer,
            **extras,
        }

    def _acting_module(self) -> ActingModule:
        return ActingModule(self._model)

    def _learned(self) -> dict[str, Any]:
        return {**super()._learned(), "reward_scale": self._reward_scale._asdict()}

    def _restore_learned(self, state: Mapping[str, Any]) -> None:
        super()._restore_learned(state)
        self._reward_scale = RewardScale(**{k: float(x) for k, x in state["reward_scale"].items()})

    def _experience(self) -> dict[str, Any]:
        remembered = {"open_state": self._open_state} if self._model.memory else {}
        shapes = self._routines.info_shapes
        return {"open_episodes": self._progress, "info_shapes": shapes, **remembered}

    def _restore_experience(self, state: Mapping[str, Any]) -> None:
        self._progress = np.array(state.get("open_episodes", ()), np.float64).reshape(-1, 3)
        if size := self._model.memory.size:
            self._open_state = np.array(state.get("open_state", ()), np.float32).reshape(-1, size)
        shapes = dict(state.get("info_shapes", ()))
        self._routines.expect_info(
            {key: shapes.get(key, ()) for key in self._config.step_info_keys}
        )
