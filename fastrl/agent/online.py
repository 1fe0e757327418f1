"""What agents that learn in environments share."""

import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from gymnasium.spaces import Dict

from fastrl._caller import first_level_outside
from fastrl.agent.base import Agent
from fastrl.agent.parts import StatsT
from fastrl.agent.sizes import check_rollout_memory
from fastrl.collect.checked_rollout import CheckedRollout
from fastrl.collect.collector import Collector
from fastrl.collect.device_collector import DeviceCollector
from fastrl.collect.steppers import Reading
from fastrl.engine.reporting import PREFIX
from fastrl.envs.simulator import Simulator, default_views
from fastrl.envs.statistics import are_lent
from fastrl.envs.tensor_steps import gives_tensors, needs_the_host
from fastrl.spaces.actions import ActionLayout
from fastrl.training.online_source import OnlineSource
from fastrl.training.ranks import Ranks, summing
from fastrl.training.stats import episode_stats

ConfigT = TypeVar("ConfigT", bound=Any)

_WORRYING_SHARE = 0.01
_LOGS = "logs of "  # in the totals: how many ranks' simulators have logged a name


class OnlineAgent(Agent[ConfigT, StatsT]):
    _source_type = OnlineSource
    _source: OnlineSource

    @property
    def env_backend(self) -> str:
        """The implementation of the environment that is in use: "compiled" or "gymnasium"."""
        return self._source.backend

    def _warn_of_wrappers(self, what: str) -> None:
        if self._source.gathered and what not in self._told and not are_lent.get():
            self._told |= {what}
            names = " and ".join(entry["name"] for entry in self._source.gathered)
            warnings.warn(
                f"{what} takes observations as {names} gave them in training, and doesn't hold "
                "that wrapper's statistics, which only `evaluate` and its like carry over; "
                "normalize_obs keeps such statistics in the agent itself",
                stacklevel=3,
            )

    def unused_options(self) -> Iterator[tuple[str, str]]:
        yield from super().unused_options()
        if (envs := self._source.envs) and not envs.from_id:
            yield "preprocessing", "it is for an id, and the source is your own environment"

    def _defaults_for_source(self) -> dict[str, Any]:
        envs, space = self._source.envs, self.observation_space
        simulated = envs and isinstance(envs.live, Simulator) and self._init_from is None
        return default_views(space.spaces) if simulated and isinstance(space, Dict) else {}

    def _adapt_config(self, options: Mapping[str, Any]) -> None:
        envs, wanted = self._source.envs, self._config.n_envs
        if envs is None or len(envs) == wanted:
            return
        if "n_envs" in options:
            raise ValueError(
                f"n_envs={wanted}, but the source brings {len(envs)} of its own; give an id or a "
                "factory to have more made"
            )
        if wanted != type(self._config)().n_envs:
            warnings.warn(f"n_envs has no effect: the source brings {len(envs)}", stacklevel=4)
        self._options.take(self._config.replace(n_envs=len(envs)))

    def _check_memory(self) -> None:
        super()._check_memory()
        if self._source.collector is None:  # or it has its rollout already
            layout, on_cpu = self._model.observations, self._device.type == "cpu"
            check_rollout_memory(self._config, layout, self.action_space, on_cpu)

    def _collector_for(self, layout: ActionLayout, reading: Reading, obstacle: str | None) -> Any:
        """Makes a collector, which keeps its tensors on the device wherever it can.

        `obstacle` is the agent's own.
        """
        envs, device = self._source.environments(self._config), self._device
        off_the_host = device.type != "cpu" or self._wanted_engine == "graph"
        if off_the_host and gives_tensors(envs.parts[0]):
            if not (obstacle := obstacle or needs_the_host(envs.parts[0], device, reading.masks)):
                return DeviceCollector(envs, self._model.observations, reading, device)
            warnings.warn(
                f"the environment's tensors go through the host at each step, because {obstacle}",
                stacklevel=first_level_outside(),
            )
        return Collector(envs, self._model.observations, layout, reading)

    def _totals(self, rollout: CheckedRollout, episodes: Any) -> dict[str, Any]:
        """The sums over a rollout that `_count` needs, once the engine has read them."""
        totals: dict[str, Any] = episodes.totals()
        totals["steps"] = rollout.size
        if self._init_from is not None:
            totals["clipped"] = self.normalizer._clipped_rows(rollout.obs, rollout.valid)
        for name, mean in self._source.take_log().items():
            totals[PREFIX + name], totals[_LOGS + name] = mean, 1
        return totals

    def _count(
        self,
        rollout: CheckedRollout,
        totals: dict[str, Any],
        absorb: bool,
        peers: Ranks | None = None,
    ) -> dict[str, Any]:
        """Books a rollout that has been learned from, and returns its part of the stats.

        The `peers` have each learned from one of their own.
        """
        totals = _joined(peers.everyones(totals)) if peers else totals
        clipped = totals.get("clipped", math.nan) / totals["steps"]
        if self._iteration == 0 and clipped > _WORRYING_SHARE:
            warnings.warn(
                f"the normaliser from {self._init_from} clips {clipped:.1%} of the "
                "observations here, so the policy can't tell those apart",
                stacklevel=2,
            )
        if absorb:  # only now: the update must see the normaliser that acting saw
            self.normalizer._absorb(rollout.obs, rollout.valid, summing(peers))
        self._source.longest_episode = max(self._source.longest_episode, totals["longest"])
        self._learned_with_masks |= rollout.action_mask is not None
        self._steps += totals["steps"]
        self._iteration += 1
        logged = [name.removeprefix(_LOGS) for name in totals if name.startswith(_LOGS)]
        return {
            **{PREFIX + name: totals[PREFIX + name] / totals[_LOGS + name] for name in logged},
            "steps": self._steps,
            "iteration": self._iteration,
            "obs_clipped": clipped,
            **episode_stats(totals, self._config.info_keys),
        }


def _joined(each: list[dict[str, Any]]) -> dict[str, Any]:
    names = dict.fromkeys(name for totals in each for name in totals)
    sums = {name: sum(totals.get(name, 0) for totals in each) for name in names}
    return sums | {"longest": max(totals["longest"] for totals in each)}
