"""What would make an evaluation mislead, found by watching it. Nothing here resets or steps."""

import re
from collections.abc import Iterator
from typing import Any

from gymnasium import ActionWrapper, RewardWrapper

from fastrl.envs import fingerprints
from fastrl.envs.env_state import generator_state
from fastrl.envs.layers import bases, is_gymnasiums_wrapper, layers
from fastrl.envs.statistics import is_carried

# Only names tell a wrapper's running statistics from its frames or its counts.
_NORMALISER = re.compile(r"(?i)norm|standardi|whiten|cent(re|er)|scal|minmax")
_STATISTIC = re.compile(r"(?i)(\b|_)(mean|var|std|rms|min|max|low?|hi|high|mu|sigma|stats)(\b|_)")
_OF_OTHER_THINGS = re.compile(r"(?i)rew|ret|score|act")


class EvaluationWatch:
    """Watches one evaluation: make it before the first episode, and ask it after the last."""

    def __init__(self, env: Any) -> None:
        self._base = bases(env)[0]
        own = (x for x in layers(env) if hasattr(x, "env") and not is_gymnasiums_wrapper(type(x)))
        others = ActionWrapper | RewardWrapper
        self._wrappers = [x for x in own if not is_carried(x) and not isinstance(x, others)]
        self._attributes, self._generator = fingerprints.of_layers(self._wrappers), self._drawn()

    def _drawn(self) -> Any:
        return generator_state(vars(self._base).get("_np_random"))

    def findings(self, last_seed: int, has_learned: bool) -> Iterator[str]:
        # gymnasium's seed is -1 or None for a generator that the environment has made itself.
        unseeded = vars(self._base).get("_np_random_seed") not in (last_seed, -1, None)
        envpool = hasattr(self._base, "is_async")  # which is seeded only when it is made
        if envpool or (unseeded and self._drawn() != self._generator):
            yield (
                f"{type(self._base).__name__} ignores the seed of reset, so this evaluation "
                "can't be repeated, and other actors get other episodes"
            )
        changed = fingerprints.changed(self._attributes, fingerprints.of_layers(self._wrappers))
        if has_learned and (statistics := list(filter(_is_a_statistic, changed))):
            yield (
                f"{fingerprints.named(statistics)} seems to gather statistics, and those of "
                "training aren't carried over, so the policy may see other observations than it "
                "learned from; make it an ObservationWrapper with state_dict and load_state_dict"
            )


def _is_a_statistic(attribute: fingerprints.Attribute) -> bool:
    _, layer, name = attribute
    likely = _NORMALISER.search(layer) or _STATISTIC.search(name)
    return bool(likely) and not _OF_OTHER_THINGS.search(f"{layer} {name}")
