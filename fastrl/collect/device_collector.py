"""Rollouts from a simulator, which never leave its device."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from fastrl.collect.checked_rollout import CheckedRollout
from fastrl.collect.collector import Collected, Collector
from fastrl.collect.device_episodes import DeviceEpisodes, running_sums
from fastrl.collect.episodes import follow
from fastrl.collect.steppers import Reading
from fastrl.envs.env_state import EnvState, NotRestorableError, offers_state
from fastrl.envs.sources import Environments
from fastrl.envs.statistics import Statistics, give, statistics_of
from fastrl.envs.tensor_steps import TensorStep, TensorSteps
from fastrl.spaces.observations import ObservationLayout


class DeviceActing(Protocol):
    def act(self, t: int, obs: list[Tensor]) -> Any:
        """Returns the environment's actions."""

    def observe(self, obs: list[Tensor], step: TensorStep) -> None:
        """Takes note of the step that those actions led to."""

    def drawn(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Returns the rollout's actions, their log-probabilities and the packed distributions."""


class _Position(NamedTuple):
    obs: list[Tensor]
    progress: Tensor


class DeviceCollector:
    """Stands in for a Collector. It checks no value: its caller does, when the host next reads."""

    alive = True

    def __init__(
        self, envs: Environments, layout: ObservationLayout, reading: Reading, device: torch.device
    ) -> None:
        self.envs, self._layout, self._reading, self._device = envs, layout, reading, device
        self._steps = TensorSteps(envs.parts[0], layout, reading.masks, device)
        self._position: _Position | None = None
        Collector._all.add(self)

    @property
    def fresh(self) -> bool:
        return self._position is None

    def restart(self) -> None:
        self._position = None

    def leave(self) -> None:
        """Does nothing, since looking for signs of the user's steps would wait for the device."""

    def meddled(self) -> None:
        return None

    def statistics(self) -> Statistics:
        return statistics_of(self.envs.parts)

    def give_statistics(self, statistics: Statistics) -> None:
        give(self.envs.parts, statistics)

    def _table(self, dtype: torch.dtype, steps: int, *shape: int) -> Tensor:
        return torch.empty(steps, len(self.envs), *shape, dtype=dtype, device=self._device)

    def collect(self, steps: int, gamma: float, acting: DeviceActing, seed: Any) -> Collected:
        """Collects a rollout. `seed` is for a fresh collector."""
        (position, self._position), source = (self._position, None), self._steps
        source.faults = {}
        if position is None:
            Collector.take_over(self.envs)
            position = _Position(source.reset(seed), self._table(torch.float64, 1, 3)[0].zero_())
        obs, next_obs = (
            [self._table(x.torch_dtype, size, *x.shape) for x in self._layout.leaves]
            for size in (steps + 1, steps)
        )
        reward, *flags = (self._table(x, steps) for x in (torch.float32, torch.bool, torch.bool))
        keys = [(x, True) for x in self._reading.step_info_keys]
        keys += [(x, False) for x in self._reading.info_keys]
        entries: list[list[Tensor]] = []
        _write(obs, 0, position.obs)
        for t in range(steps):
            now = [x[t] for x in obs]
            step = source.step(acting.act(t, now))
            outcomes = *step.next_obs, step.reward, step.terminated, step.truncated
            _write(obs, t + 1, step.obs)
            _write([*next_obs, reward, *flags], t, outcomes)
            entries.append([source.entry(step, *key) for key in keys])
            acting.observe(now, step)
        info = [torch.stack(x) for x in zip(*entries, strict=True)]
        of_steps = dict(zip(self._reading.step_info_keys, info, strict=False))
        action, log_prob, distribution = acting.drawn()
        rollout = CheckedRollout(
            obs=tuple(x[:steps] for x in obs),
            next_obs=tuple(next_obs),
            action=action,
            reward=reward,
            terminated=flags[0],
            truncated=flags[1],
            valid=torch.ones_like(flags[0]),
            action_mask=None,
            log_prob=log_prob,
            rows=None,
            distribution=distribution,
            info=of_steps or None,
        )
        running, ended = running_sums(rollout, gamma, position.progress), flags[0] | flags[1]
        episodes = DeviceEpisodes(running, ended, info[len(of_steps) :], source.faults)
        self._position = _Position([x[steps] for x in obs], episodes.progress)
        return Collected(rollout, episodes, position.progress)

    def state_dict(self) -> dict[str, Any]:
        """Where the simulator stands, in a form that a Collector reads too."""
        if self._position is None:
            raise NotRestorableError("the last rollout was cut short")
        if not offers_state(env := self.envs.parts[0]):
            raise NotRestorableError("the environment has no state_dict and load_state_dict")
        resetting = np.zeros(len(self.envs), np.bool_)
        return {
            "obs": [x.numpy(force=True).copy() for x in self._position.obs],
            "mask": None,
            "progress": self._position.progress.numpy(force=True).copy(),
            "envs": {"present": [EnvState(env).take()], "resetting": resetting, "tensors": True},
        }

    def load_state_dict(self, state: Mapping[str, Any], steps: int) -> None:
        """Puts the simulator back, or else raises NotRestorableError, and is then fresh."""
        self.restart()
        Collector.take_over(self.envs)
        try:
            if np.shape(state["progress"]) != (len(self.envs), 3):
                raise NotRestorableError("the number of environments has changed")
            obs = [x.clone() for x in self._steps.reset(0)]
            _write(obs, slice(None), map(torch.tensor, map(np.array, state["obs"])))
            EnvState(self.envs.parts[0]).put(state["envs"]["present"][0])
        except (LookupError, TypeError, ValueError, RuntimeError) as error:
            raise NotRestorableError(f"the saved state doesn't fit ({error!r})") from None
        progress = torch.tensor(np.array(state["progress"], np.float64), device=self._device)
        self._position = _Position(obs, progress)


def _write(tables: list[Tensor], at: int | slice, values: Any) -> None:
    for table, value in zip(tables, values, strict=True):
        table[at].copy_(value)


def on_host(collected: Collected, gamma: float, check: Callable[..., None]) -> Collected:
    """Returns a rollout from a device as a Collector would have given it, once it is checked."""
    rollout, episodes, progress = collected
    if not isinstance(episodes, DeviceEpisodes):
        return collected
    check(rollout, episodes)
    rollout, progress = rollout.on_host(), progress.numpy(force=True)
    info = list(zip(*(x[episodes.ended].tolist() for x in episodes.info), strict=True))
    return Collected(rollout, follow(rollout, gamma, progress, info), progress)
