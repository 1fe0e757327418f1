"""Noticing that the user has stepped or reset an environment between two rollouts."""

import warnings
from typing import Any

from numpy.typing import NDArray

from fastrl.envs import fingerprints
from fastrl.envs.steppers import Acting

_WATCHED_STEPS = 8


class MeddlingWatch:
    """The first steps show which attributes stepping changes. Others are the user's to set."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._seen: list[fingerprints.Fingerprints] = []
        self._stepped: set[str] = set()
        self._left: fingerprints.Fingerprints | None = None

    def watching(self, acting: Acting) -> Acting:
        return _Watched(acting, self) if len(self._seen) < _WATCHED_STEPS else acting

    def look(self) -> None:
        if len(self._seen) < _WATCHED_STEPS:
            self._seen.append(now := fingerprints.of_all(self._env))
            self._stepped |= fingerprints.changed(self._seen[0], now)
            self._stepped |= {key for key in now if key.endswith("._np_random")}

    def leave(self) -> None:
        """Call before the user's code may run."""
        self._left = self._left or fingerprints.of_all(self._env)

    def forget(self) -> None:
        self._left = None

    def meddled(self) -> str | None:
        """Says what shows that the open episode was disturbed, if it was."""
        if self._left is None:
            return None
        moved = self._stepped & fingerprints.changed(self._left, fingerprints.of_all(self._env))
        names = fingerprints.named(moved)
        if 2 * len(moved) >= len(self._stepped) > 0 or any("._elapsed_steps" in x for x in moved):
            return f"the environment was stepped or reset outside the agent ({names} changed)"
        if moved:  # perhaps only a counter that a callback clears
            warnings.warn(
                f"{names} changed outside the agent, which goes on with its open episode; if "
                "that was a step or a reset, play on another environment",
                stacklevel=2,
            )
        return None


class _Watched:
    def __init__(self, acting: Acting, watch: MeddlingWatch) -> None:
        self.action, self.log_prob = acting.action, acting.log_prob
        self._acting, self._watch = acting, watch

    def step(self, t: int) -> NDArray[Any]:
        self._watch.look()
        return self._acting.step(t)

    def natively(self) -> None:
        return None
