"""A short trial of an environment under random actions, to find what would hurt learning."""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Env, Wrapper, spaces
from gymnasium.utils.env_checker import check_env, data_equivalence
from numpy.typing import NDArray

from fastrl.envs.masks import Masks
from fastrl.envs.vector_steps import VectorSteps, pick
from fastrl.spaces.actions import ActionLayout, action_layout
from fastrl.spaces.leaves import UNBOUNDED
from fastrl.spaces.masks import KEY
from fastrl.spaces.nesting import join, parts_of, split, stacked
from fastrl.spaces.observations import ObservationLayout

_MOST_SECONDS = 10
_EXTREME = 1e4


class Trial(NamedTuple):
    obs: list[Any]
    rewards: list[float]
    lengths: list[int]  # of the episodes that ended
    terminated: int
    seconds_a_step: float
    masks: list[NDArray[np.bool_]]  # of the steps that had one
    mask_source: str
    mask_faults: list[str]


def trial(env: Any, steps: int, seed: int) -> Trial:
    """Steps an environment with random actions. Of a VectorEnv, it watches only the first."""
    single = isinstance(env, Env) and not hasattr(env, "num_envs")
    vector = None if single else VectorSteps(env, (), "all")
    source = vector.masks if vector else Masks([env], "all")
    space = env.action_space if single else env.single_action_space
    space.seed(0)
    if vector:
        obs, given = vector.reset(seed)
        obs, info = pick(obs, 0), vector.info_now(0)
    else:
        obs, info = env.reset(seed=seed)
    actions, rewards, masks = action_layout(space), list[float](), list[NDArray[np.bool_]]()
    seen, lengths, length, terminations, spent = [deepcopy(obs)], [], 0, 0, 0.0
    origin, faults = "", list[str]()
    while len(rewards) < steps and spent < _MOST_SECONDS:
        chosen = []
        for i in range(env.num_envs if vector else 1):
            flags = None
            try:
                if (mask := given.get(i) if vector else source.find(0, obs, info)) is not None:
                    origin = f"info[{KEY!r}]" if KEY in info else str(source.source)
                    masks.append(flags := actions.mask_layout().sound(mask)[0])
            except (TypeError, ValueError) as error:
                faults.append(f"at step {len(rewards)}, {error}, which stops training")
            chosen.append(_allowed_action(actions, flags))
        started = time.perf_counter()
        if vector:
            step = vector.step(stacked(space, chosen))
            obs, given = pick(step.obs, 0), step.masks
            reward, terminated, truncated = step.reward[0], step.terminated[0], step.truncated[0]
        else:
            obs, reward, terminated, truncated, info = env.step(chosen[0])
        spent += (time.perf_counter() - started) / len(chosen)
        seen.append(deepcopy(obs))
        rewards.append(float(reward))
        length += 1
        if terminated or truncated:
            lengths.append(length)
            length, terminations = 0, terminations + bool(terminated)
            obs, info = (obs, info) if vector else env.reset()
    faults += [source.ignored] if source.ignored else []
    return Trial(seen, rewards, lengths, terminations, spent / len(rewards), masks, origin, faults)


def _allowed_action(actions: ActionLayout, flags: NDArray[np.bool_] | None) -> Any:
    action = actions.space.sample()
    if flags is None:
        return action
    parts, random = list(split(actions.space, action, "action")), actions.space.np_random
    each = iter(np.split(flags, np.cumsum(actions.mask_layout().choices)))
    for k, part in enumerate(actions.parts):
        if part.masks:
            drawn = [random.choice(np.flatnonzero(next(each))) + first for first in part.offsets]
            parts[k] = np.array(drawn, part.env_dtype).reshape(part.shape)[()]
    return join(actions.space, parts)


class _WithinMasks(Wrapper[Any, Any, Any, Any]):
    """An environment that takes an allowed action wherever it has a mask, whichever it is given."""

    def __init__(self, env: Env[Any, Any]) -> None:
        super().__init__(env.unwrapped)
        self._masks, self._actions = Masks([env], "all"), action_layout(self.action_space)
        self._mask, self.masked = None, False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._noted(self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        if self._mask is not None:
            flags, self.masked = self._actions.mask_layout().sound(self._mask)[0], True
            self.action_space.seed(0)  # the checker compares repeats
            action = _allowed_action(self._actions, flags)
        return self._noted(self.env.step(action))

    def _noted(self, result: Any) -> Any:
        self._mask = self._masks.find(0, result[0], result[-1])
        return result


def gymnasium_findings(make: Callable[[], Any]) -> list[str]:
    """Returns what gymnasium's checker finds wrong with an environment.

    Its advice on bounds and wrappers is left out: fastrl scales actions and observations.
    """
    env = make()
    if hasattr(env, "num_envs"):
        return []
    failure, found = _checked(env.unwrapped)
    if failure:  # the checker knows nothing of masks, so its action may have been refused
        with suppress(ValueError):
            again = _checked(obeying := _WithinMasks(make()))
            failure, found = again if obeying.masked else (failure, found)
    idle = "symmetric and normalized", "infinity", "values are equal", "the unwrapped version"
    kept = (x for x in dict.fromkeys(failure + found) if not any(part in x for part in idle))
    return [f"gymnasium's checker: {' '.join(x.split())[:300]}" for x in kept]


def _checked(env: Env[Any, Any]) -> tuple[list[str], list[str]]:
    """Returns the checker's error, if there is one, and its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            check_env(env, skip_render_check=True, skip_close_check=True)
            failure = []
        except Exception as error:
            failure = [str(error) or repr(error)]
    texts = (str(x.message) for x in caught)
    return failure, [x.partition("WARN: ")[2].removesuffix("\x1b[0m") or x for x in texts]


def findings(make: Callable[[], Any], both: tuple[Any, Any], run: Trial) -> Iterator[str]:
    observation_space, action_space = both
    layout = ObservationLayout(observation_space)
    rows = [layout.conform("obs", obs) for obs in run.obs]
    for k, leaf in enumerate(layout.leaves):
        space = observation_space
        for key in leaf.path:
            space = space[key]
        table = np.array([row[k] for row in rows], np.float64).reshape(len(rows), -1)
        yield from _observation_findings(f"obs{leaf.label}", space, table)
    yield from run.mask_faults[:1]
    boxes = [x for _, x in parts_of(action_space, "action") if isinstance(x, spaces.Box)]
    if any(np.abs([box.low, box.high]).max() >= UNBOUNDED for box in boxes):
        yield "the actions are unbounded, so exploration stays near ±1: give the Box finite bounds"
    if not np.isfinite(run.rewards).all():
        yield "a reward is not finite, which stops training"
    elif not 1 / _EXTREME < (size := np.abs(run.rewards).max()) < _EXTREME and size:
        yield f"rewards reach {size:.3g}, an extreme scale: SAC, TD3, DQN and BCQ need reward_scale"
    elif not np.ptp(run.rewards) and not run.terminated:
        yield f"the reward was always {run.rewards[0]:g}: random actions find nothing to learn from"
    if not run.lengths:
        yield f"no episode ended in {len(run.rewards):,} steps: add a time limit"
    first, second = (trial(make(), 20, 1) for _ in range(2))
    if not data_equivalence(first[:2], second[:2], exact=True) and np.isfinite(first.rewards).all():
        yield (
            "the seed is ignored, so no run can be repeated: draw from self.np_random, after "
            "super().reset(seed=seed)"
        )


def _observation_findings(name: str, space: Any, table: NDArray[Any]) -> Iterator[str]:
    if not np.isfinite(table).all():
        yield f"{name} is not always finite, which stops training"
        return
    if isinstance(space, spaces.Box):
        outside = ((table < space.low.ravel()) | (table > space.high.ravel())).any(1)
    else:
        outside = np.array(
            [not space.contains(x.reshape(space.shape).astype(space.dtype)) for x in table]
        )
    if outside.any():
        yield (
            f"{name} was outside its space in {outside.mean():.0%} of the steps, "
            f"and ran from {table.min():.4g} to {table.max():.4g}"
        )
    spread = table.std(0)
    if (size := abs(table).max()) > _EXTREME:
        yield f"{name} reaches {size:.3g}, an extreme scale: keep normalize_obs on"
    if ((spread > 0) & (spread < 1e-5)).any():
        yield (
            f"{name} has a part that varies by only {spread[spread > 0].min():.1g}, an extreme "
            "scale that normalize_obs won't undo"
        )
