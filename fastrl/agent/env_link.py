"""An agent's link to its environments, which a checkpoint may or may not be able to remake."""

from collections.abc import Mapping
from typing import Any

from gymnasium import Space

from fastrl.agent.on_policy_config import OnPolicyConfig
from fastrl.envs.sources import Environments, Spaces, open_environments, require_spaces
from fastrl.spaces.stored import space_from_state, space_to_state


class EnvLink:
    """`name` is the id or "module:name" that the environments came from, if they did."""

    def __init__(self, spaces: Spaces, name: str | None, envs: Environments | None) -> None:
        self.spaces, self.name, self._envs = spaces, name, envs

    @classmethod
    def open(cls, source: object, config: OnPolicyConfig) -> "EnvLink":
        if config.env_backend == "compiled":
            raise ValueError(f'env_backend="compiled": fastrl has no compiled twin of {source!r}')
        if isinstance(source, EnvLink):
            return source
        if (
            isinstance(source, tuple)
            and len(source) == 2
            and all(isinstance(x, Space) for x in source)
        ):
            if config.env_kwargs:
                raise ValueError("env_kwargs go to an id or a factory, not to a pair of spaces")
            return cls(source, None, None)
        envs = open_environments(source, config.n_envs, config.env_kwargs)
        return cls(envs.spaces, source if isinstance(source, str) else None, envs)

    @property
    def count(self) -> int | None:
        return None if self._envs is None else len(self._envs)

    def environments(self, config: OnPolicyConfig) -> Environments:
        """Opens them where a checkpoint named a registered id, but imports no module for it."""
        if self._envs is None:
            if self.name is None or ":" in self.name:
                hint = "..." if self.name is None else repr(self.name)
                raise ValueError(
                    "this agent has no environment: give update() your own rollouts, or load it "
                    f"with fastrl.load(path, env={hint})"
                )
            envs = open_environments(self.name, config.n_envs, config.env_kwargs)
            require_spaces(envs.spaces, self.spaces)
            self._envs = envs
        return self._envs

    def close(self) -> None:
        if self._envs is not None and self._envs.owned:
            self._envs.close()
            self._envs = None

    def state(self) -> dict[str, Any]:
        observation_space, action_space = map(space_to_state, self.spaces)
        return {
            "name": self.name,
            "backend": "gymnasium",
            "observation_space": observation_space,
            "action_space": action_space,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "EnvLink":
        spaces = (
            space_from_state(state["observation_space"]),
            space_from_state(state["action_space"]),
        )
        return cls(spaces, None if state["name"] is None else str(state["name"]), None)
