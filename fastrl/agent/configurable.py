"""How an agent's options are adapted at the start, changed later, and found to be unused."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Self

from fastrl._caller import first_level_outside
from fastrl.agent import sizes
from fastrl.agent.configuring import differs, refuse_unchangeable
from fastrl.agent.parts import AgentParts, ConfigT, StatsT
from fastrl.engine.reporting import REPORTS
from fastrl.nets.images import LARGE_SIDE, layers_for


class Configurable(AgentParts[ConfigT, StatsT]):
    """The methods of an agent that concern its options."""

    def configure(self, **options: Any) -> Self:
        """Changes options between two iterations, as from a callback, and returns the agent.

        An option that can't change, such as `hidden`, raises a ValueError, and then none changes.
        """
        if REPORTS.get() is not None and REPORTS.get() is not self._reported:
            raise RuntimeError("configure can't be called in a loss: call it from a callback")
        before = self._config_as_given()
        config = before.replace(**options)
        names = {x for x in options if differs(getattr(config, x), getattr(before, x))}
        refuse_unchangeable(before, names)
        self._require_changeable(config)
        self._options.take(config)
        try:
            self._optimizers.configure(before, set(options))
            self._reconfigure(names)
        except Exception:
            self._options.take(before)
            self._optimizers.configure(config, set(options) - {"weight_decay"})
            raise
        self._options.note(self._steps, before._to_plain(), names)
        self.options_changed(set(options))
        if not all(type(getattr(x, name)) is float for x in (before, config) for name in names):
            self._engines.forget()
        self._warn_of_unused(names)
        return self

    def unused_options(self) -> Iterator[tuple[str, str]]:
        """Yields each option that has no effect on this agent, with the reason."""
        yield from self._config.unused_options()
        if not self._action_layout.masks:
            yield "use_masks", "the actions are continuous"
        if self._config.precision == "tf32" and self._device.type != "cuda":
            yield "precision", "only CUDA has TF32"
        leaves, cnn = self._model.observations.leaves, self._config.cnn
        if all(layers_for(leaf, cnn) == layers_for(leaf, "auto") for leaf in leaves):
            large = f"no image is {LARGE_SIDE} pixels wide and high, and uint8 or between 0 and 1"
            yield "cnn", large if cnn == "nature" else "the observation holds no board"
        if not self._model.observations.nested:
            yield "flatten_obs", "the observation is no Dict or Tuple"
        elif not self._model.custom:
            yield "flatten_obs", "the default networks take a flat observation"

    def adapted_options(self) -> dict[str, Any]:
        """Returns defaults that suit the source or `init_from`. Options that are set stay so.

        It is called once, before the networks are built.
        """
        return {}

    def options_changed(self, names: set[str]) -> None:
        """Lets a subclass react when `configure` or `load` has set these options."""

    def _rate_was_given(self, name: str, options: Mapping[str, Any]) -> bool:
        return name in options or getattr(self._config, name) != getattr(type(self._config)(), name)

    def _warn_of_unused(self, names: set[str]) -> None:
        scheduled = self._config.schedules.keys() if "schedules" in names else ()
        for name, reason in dict(self.unused_options()).items():
            if name in names or name in scheduled:
                warnings.warn(f"{name} has no effect: {reason}", stacklevel=first_level_outside())

    def _require_changeable(self, config: ConfigT) -> None:
        """Raises unless the agent can go on with this config."""
        sizes.check_rollout(config)

    def _reconfigure(self, names: set[str]) -> None:
        """Makes again whatever was made from these options."""

    def _take_adapted_options(self, options: Mapping[str, Any]) -> set[str]:
        config, defaults = self._config_as_given(), type(self._config)()
        unset = (x for x in vars(defaults) if not differs(getattr(config, x), getattr(defaults, x)))
        free = {name for name in unset if options.get(name) is None}
        suited = self._defaults_for_source() | self.adapted_options()
        adapted = {name: x for name, x in suited.items() if name in free}
        self._options.take(config.replace(**adapted))
        return set(adapted)

    def _defaults_for_source(self) -> dict[str, Any]:
        """Returns defaults as `adapted_options` does, for a whole family of algorithms."""
        return {}

    def _adapt_config(self, options: Mapping[str, Any]) -> None:
        """Adapts the config to what the source turned out to be."""
