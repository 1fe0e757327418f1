"""Noticing what the user's code has done to an environment between two rollouts."""

import warnings
from typing import Any

from numpy.typing import NDArray

from fastrl.collect.steppers import Acting
from fastrl.envs import fingerprints
from fastrl.envs.env_state import offers_state
from fastrl.envs.layers import layers

_WATCHED_STEPS = 8


class MeddlingWatch:
    """Watches an environment's attributes for steps and resets outside the agent.

    The first steps show which attributes stepping changes. Others are the user's to set.
    """

    def __init__(self, env: Any) -> None:
        self._layers = list(layers(env))
        self._seen: list[fingerprints.Fingerprints] = []
        self._stepped: set[fingerprints.Attribute] = set()
        self._left: fingerprints.Fingerprints | None = None
        self._was_changed = False
        # A change of any other attribute matters only where a `state_dict` may hold it.
        self._only = None if offers_state(env) else {"_np_random"}

    def watching(self, acting: Acting) -> Acting:
        return _Watched(acting, self) if len(self._seen) < _WATCHED_STEPS else acting

    def look(self) -> None:
        if len(self._seen) < _WATCHED_STEPS:
            self._seen.append(now := fingerprints.of_all(self._layers))
            self._stepped |= fingerprints.changed(self._seen[0], now)
            if self._only:
                self._only |= {name for _, _, name in self._stepped}

    def leave(self) -> None:
        """Notes the attributes as they are, before the user's code may run."""
        self._left = self._left or fingerprints.of_all(self._layers, self._only)

    def come_back(self) -> bool:
        """Returns whether `meddled` has found any attribute changed since `leave`."""
        was_changed, self._was_changed, self._left = self._was_changed, False, None
        return was_changed

    def meddled(self) -> str | None:
        """Says what shows that the environment was stepped or reset, if it surely was."""
        if self._left is None:
            return None
        changed = fingerprints.changed(
            self._left, now := fingerprints.of_all(self._layers, self._only)
        )
        self._was_changed = bool(changed)
        if not changed:
            return None
        stepped = {x for x in self._stepped if x[2] != "_np_random"}
        moved = {x for x in changed & stepped if now.get(x) != fingerprints.EMPTY}  # not a log
        if not moved:
            return None
        names, drew = fingerprints.named(moved), any(x[2] == "_np_random" for x in changed)
        if drew or moved == stepped or any(x[2] == "_elapsed_steps" for x in moved):
            return f"the environment was stepped or reset outside the agent ({names} changed)"
        warnings.warn(  # it may be only a count that a callback clears
            f"{names} changed outside the agent, which goes on with its open episode; if that was "
            "a step or a reset, play on another environment",
            stacklevel=2,
        )
        return None


class _Watched:
    def __init__(self, acting: Acting, watch: MeddlingWatch) -> None:
        self.drawn, self._acting, self._watch = acting.drawn, acting, watch

    def step(self, t: int) -> NDArray[Any]:
        self._watch.look()
        return self._acting.step(t)

    def natively(self) -> None:
        return None
