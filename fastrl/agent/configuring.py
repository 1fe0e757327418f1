"""An agent's options as they change: by `configure`, and by their schedules."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

from fastrl.config.base import fixed_options, options_of
from fastrl.config.schedules import factor_at
from fastrl.config.shared import NetworkOptions

_KEPT_CHANGES = 100


def refuse_unchangeable(config: NetworkOptions, names: set[str]) -> None:
    for name in sorted(names & fixed_options(type(config))):
        raise ValueError(
            f"{name} can't be changed: the weights were learned with "
            f"{name}={getattr(config, name)!r}"
        )
    if "optimizer" in names:
        raise ValueError(
            "optimizer can't be changed: start a new agent from this one, by init_from"
        )
    for name in sorted(names & config._set_at_the_start):
        raise ValueError(
            f"{name} can't be changed in a live agent: save it, and give {name}= to fastrl.load"
        )


class Options:
    """Keeps the config that the user gave, and a copy with the values that apply now.

    The copy is changed in place, so that a compiled program takes its numbers as inputs.

    Attributes:
        count, latest: how many changes there have been, and a record of the last ones.
        changed: the names of all options that have been changed.
    """

    def __init__(self, config: Any) -> None:
        self.as_given, self.in_force = config, copy.copy(config)
        self._kinds = options_of(type(config))
        self.count, self.changed = 0, set[str]()
        self.latest: list[dict[str, Any]] = []

    def take(self, config: Any) -> None:
        """Goes on with another config, whose scheduled options are at their starting values."""
        self.as_given = config
        for field in dataclasses.fields(config):
            if differs(value := getattr(config, field.name), getattr(self.in_force, field.name)):
                object.__setattr__(self.in_force, field.name, value)

    def follow(self, progress: float) -> list[str]:
        """Gives each scheduled option its value at this point of the run.

        It returns those that have ended at zero, though they can't be given as zero.
        """
        config, ended = self.as_given, []
        for name, schedule in config.schedules.items():
            value = getattr(config, name) * factor_at(schedule, progress)
            try:
                if known := self._kinds.get(name):
                    known[0].check(f"{name}, at progress {progress:g} of its schedule,", value)
            except ValueError:
                if value:  # any may fade to zero
                    raise
                ended += [name] * (progress == 1)
            object.__setattr__(self.in_force, name, value)
        return ended

    def note(self, steps: int, before: Mapping[str, Any], names: set[str]) -> None:
        """Records which options have changed, given their plain values from before."""
        after = self.as_given._to_plain()
        for name in sorted(names):
            self.count += 1
            self.latest.append(
                {"steps": steps, "option": name, "from": before[name], "to": after[name]}
            )
        self.changed |= names
        del self.latest[:-_KEPT_CHANGES]

    def numbers(self) -> dict[str, float]:
        """The present value of each numeric option that is scheduled or has been changed."""
        if not (self.changed or self.as_given.schedules):
            return {}
        names = sorted({*self.changed, *self.as_given.schedules})
        values = ((name, getattr(self.in_force, name, None)) for name in names)
        return {name: float(x) for name, x in values if isinstance(x, int | float)}

    def state_dict(self) -> dict[str, Any]:
        return {"count": self.count, "changed": sorted(self.changed), "latest": list(self.latest)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.count, self.changed = (
            int(state.get("count", 0)),
            set(map(str, state.get("changed", ()))),
        )
        self.latest = [dict(change) for change in state.get("latest", ())]


def differs(x: object, y: object) -> bool:
    """Whether two values of an option differ. Of arrays and the like, any two objects do."""
    try:
        return x is not y and (type(x) is not type(y) or (x == y) is not True)
    except (ValueError, RuntimeError):
        return True
