"""An agent that holds a policy and a critic: how it is built, acts, and is saved."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal, Self, TypeVar

import numpy as np
import torch
from gymnasium import Space
from torch import nn

from fastrl.agent.acting import Sample, act_on
from fastrl.agent.base import Agent, StatsT
from fastrl.agent.env_link import EnvLink
from fastrl.agent.networks import build_model, idle_options, inactive_layers
from fastrl.agent.on_policy_config import OnPolicyConfig
from fastrl.agent.optimizers import Optimizers
from fastrl.agent.options import choice
from fastrl.agent.reward_scale import RewardScale
from fastrl.engine.choice import ENGINES, EngineChoice
from fastrl.engine.seam import critic_only
from fastrl.engine.torch_samples import values_of
from fastrl.envs.collector import Collector
from fastrl.envs.sources import Source, require_spaces
from fastrl.files.state_file import PathLike, reading
from fastrl.nets.normalizer import ObservationNormalizer
from fastrl.nets.policy import Policy
from fastrl.spaces.actions import ActionLayout
from fastrl.spaces.observations import ObservationLayout

ConfigT = TypeVar("ConfigT", bound=OnPolicyConfig)

_GIVE_WEIGHTS_MEANING = (
    *("hidden", "activation", "shared_trunk", "initial_std", "state_dependent_std"),
    *("normalize_obs", "obs_clip", "normalize_reward", "scale_actions", "action_bound"),
)
_LOSSES = ("policy_loss", "value_loss", "loss")


class ActorCritic(Agent[ConfigT, StatsT]):
    _policy_has_optimizer: ClassVar[bool] = True

    def __init__(
        self,
        source: Source,
        config: ConfigT | None = None,
        *,
        seed: int | None = None,
        device: torch.device | str = "cpu",
        engine: Literal["auto", "native", "torch"] = "auto",
        policy: nn.Module | None = None,
        critic: nn.Module | None = None,
        **options: Any,
    ) -> None:
        """
        Args:
            source: a gymnasium id, "module:factory", an Env, a function that makes one, a
                VectorEnv, or (observation_space, action_space) if you collect your own data.
            config: the options; `options` override its fields.
            engine: "auto" is the native engine wherever that can serve.
            policy: from a batch of normalised observations to a Distribution, or to its
                parameters (logits, or Gaussian means).
            critic: from the same to [B] or [B, 1] values.
        """
        super().__init__(config, seed, device, options)
        choice(*ENGINES).check("engine", engine)
        defaults = type(self._config)()
        self._link = EnvLink.open(source, self._config)
        try:
            if self._link.count not in (None, self._config.n_envs):
                if "n_envs" in options:
                    raise ValueError(
                        f"n_envs={options['n_envs']}, but the source brings {self._link.count} of "
                        "its own; give an id or a factory to have more made"
                    )
                if self._config.n_envs != defaults.n_envs:
                    message = f"n_envs has no effect: the source brings {self._link.count}"
                    warnings.warn(message, stacklevel=2)
                self._config = self._config.replace(n_envs=self._link.count)
            given = {"policy": policy, "critic": critic}
            networks = {name: network for name, network in given.items() if network is not None}
            # An optimizer function's own rate stands, unless the user gave one too.
            chosen = {
                x
                for x in ("lr", "critic_lr")
                if x in options or getattr(self._config, x) != getattr(defaults, x)
            }
            if callable(self._config.optimizer) and "critic_lr" not in chosen:
                self._config = self._config.replace(critic_lr=None)
            self._build(networks, lr_given="lr" in chosen)
            watched: list[tuple[object, str]] = [(self, name) for name in _LOSSES]
            self._engines = EngineChoice(self._model, engine, self._objection, watched)
        except BaseException:
            self._link.close()
            raise
        for name, reason in self._idle():
            if getattr(self._config, name) != getattr(defaults, name):
                warnings.warn(f"{name} has no effect: {reason}", stacklevel=2)
        if layers := inactive_layers(self._model):
            warnings.warn(
                f"the networks run in eval mode, where {' and '.join(layers)} layers neither drop "
                "units nor gather statistics; LayerNorm works in either mode",
                stacklevel=2,
            )
        self._collector: Collector | None = None
        self._reward_scale = RewardScale()
        self._progress = np.zeros((0, 3))  # of the episodes in the user's own rollouts

    def _build(self, networks: dict[str, nn.Module], lr_given: bool) -> None:
        config, (observation_space, action_space) = self._config, self._link.spaces
        self._model = model = build_model(
            ObservationLayout(observation_space),
            ActionLayout(action_space, config.scale_actions, config.action_bound),
            config,
            networks,
            self._streams,
            self._device,
            self._policy_has_optimizer,
        )
        critic = critic_only(model.policy, model.critic)
        policy = list(model.policy.parameters()) if self._policy_has_optimizer else []
        self._optimizers = Optimizers(config, policy, critic, lr_given)
        model.optimizers = self._optimizers.all
        self._config = config.replace(lr=self._optimizers.lr)

    def _idle(self) -> Iterator[tuple[str, str]]:
        yield from self._config._idle()
        yield from idle_options(self._model)

    def _objection(self) -> str | None:
        """Why the native engine wouldn't compute this agent's loss, if it wouldn't."""
        for name in _LOSSES:
            function = getattr(getattr(self, name), "__func__", None)
            ours = getattr(function, "__globals__", {}).get("__package__", "") or ""
            if not ours.startswith("fastrl."):
                return f"{name} is overridden"
        for name in ("optimizer", "value_loss"):
            if callable(getattr(self._config, name)):
                return f"the {name} option is a function"
        return None

    @property
    def policy(self) -> Policy:
        """A module from normalised observations, and optionally a mask, to a Distribution."""
        return self._model.policy

    @property
    def critic(self) -> nn.Module:
        return self._model.critic

    @property
    def normalizer(self) -> ObservationNormalizer:
        """A module from raw observations to normalised ones."""
        return self._model.normalizer

    @property
    def optimizers(self) -> tuple[torch.optim.Optimizer, ...]:
        """One for both networks or, with `critic_lr`, the policy's and then the critic's."""
        return tuple(self._model.optimizers)

    @property
    def observation_space(self) -> Space[Any]:
        return self._link.spaces[0]

    @property
    def action_space(self) -> Space[Any]:
        return self._link.spaces[1]

    @property
    def env_backend(self) -> str:
        """Whose environment serves."""
        return "gymnasium"

    @property
    def engine(self) -> str:
        return self._engines.current().name

    @property
    def engine_reason(self) -> str:
        return self._engines.reason

    def act(self, obs: Any, *, deterministic: bool = True, action_mask: Any = None) -> Any:
        random = None if deterministic else self._streams.acting
        return act_on(self._engines.current(), self._model, obs, action_mask, random).env_action

    def sample(self, obs: Any, *, action_mask: Any = None) -> Sample:
        """A draw for your own loop, on one raw observation or a batch."""
        return act_on(self._engines.current(), self._model, obs, action_mask, self._streams.acting)

    def value(self, obs: Any) -> Any:
        """The critic's value of one raw observation or a batch, in the environment's reward."""
        tables, batch = self._model.observations.one_or_many(obs)
        values = values_of(self._model, [torch.from_numpy(x).to(self._device) for x in tables])
        return (values * self._reward_scale.divisor).cpu().numpy().reshape(batch)[()]

    def close(self) -> None:
        """Closes the environments that the agent made."""
        self._link.close()

    def __repr__(self) -> str:
        source = self._link.name or f"({self.observation_space}, {self.action_space})"
        return f"<{type(self).__name__} on {source}, {self.steps:,} steps>"

    def _describe_source(self) -> dict[str, Any]:
        name = {} if self._link.name is None else {"source": self._link.name}
        return {**name, "env_backend": self.env_backend}

    def _state(self) -> dict[str, Any]:
        return {
            "env": self._link.state(),
            "given": list(self._model.given),
            "policy": self.policy.state_dict(),
            "critic": self.critic.state_dict(),
            "normalizer": self.normalizer.state_dict(),
            "normalizer_frozen": self.normalizer.frozen,
            "reward_scale": self._reward_scale._asdict(),
            "open_episodes": torch.from_numpy(self._progress),
            "optimizers": self._optimizers.state(),
        }

    def _restore(self, state: Mapping[str, Any]) -> None:
        """All of the state but the networks, whose misfit isn't the file's fault."""
        self.normalizer.frozen = bool(state["normalizer_frozen"])
        self._progress = state["open_episodes"].double().reshape(-1, 3).numpy().copy()
        self._reward_scale = RewardScale(**state["reward_scale"])
        same_rates = all(
            self._config._to_plain()[name] == state["config"][name]
            for name in ("lr", "critic_lr", "lr_schedule", "critic_lr_schedule")
        )
        self._optimizers.restore(state["optimizers"], keep_rates=not same_rates)

    @classmethod
    def _rebuild(
        cls,
        path: PathLike,
        state: Mapping[str, Any],
        env: Any,
        config: Any,
        keywords: dict[str, Any],
    ) -> Self:
        with reading(path):
            saved, given = EnvLink.from_state(state["env"]), list(state["given"])
        for name in given:
            if keywords.get(name) is None:
                raise ValueError(f"{path} was saved with a {name} of your own: pass {name}= again")
        plain = config._to_plain()
        for name in _GIVE_WEIGHTS_MEANING:
            if name in plain and plain[name] != state["config"].get(name, plain[name]):
                raise ValueError(
                    f"{name} can't be changed: the weights in {path} were learned with "
                    f"{name}={state['config'][name]!r}"
                )
        link = saved
        if env is not None:
            if not isinstance(env, str) and not callable(env):  # finished, so it takes no arguments
                config = config.replace(env_kwargs={})
            link = EnvLink.open(env, config)
            require_spaces(link.spaces, saved.spaces)
        agent = cls(link, config, lr=config.lr, critic_lr=config.critic_lr, **keywords)  # type: ignore[arg-type]
        for name in ("policy", "critic", "normalizer"):
            try:
                getattr(agent, name).load_state_dict(state.get(name, {}))
            except RuntimeError as error:
                reason = " ".join(str(error).split())
                raise ValueError(f"the {name} in {path} doesn't fit this one: {reason}") from None
        agent._optimizers.check_fit(state["optimizers"])
        with reading(path):
            agent._restore(state)
        return agent
