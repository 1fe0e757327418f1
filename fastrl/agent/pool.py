"""`workers=k`: each process collects whole rollouts from its share of the environments.

A rollout costs one round trip, and is bit for bit the one that a single process would collect.
"""

from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from typing import Any

from torch import nn

from fastrl.agent.acting import Actor
from fastrl.agent.networks import ActorCriticModel
from fastrl.agent.routines import Routines
from fastrl.collect.collector import Collected, Collector, joined
from fastrl.collect.steppers import Reading
from fastrl.collect.workers import Workers
from fastrl.config.on_policy import OnPolicyConfig
from fastrl.engine.choice import EngineChoice
from fastrl.envs.env_state import NotRestorableError
from fastrl.envs.statistics import Statistics, pooled
from fastrl.nets.weights import packed, unpack
from fastrl.training.online_source import OnlineSource


def _acting(model: ActorCriticModel) -> list[nn.Module]:
    """The modules that run during a rollout. A critic's memory follows the steps too."""
    return [model.policy, model.normalizer, *model.memory.modules]


class _Share:
    """One worker's share of the environments, with the copy of the networks that it inherited."""

    def __init__(
        self,
        source: OnlineSource,
        engines: EngineChoice,
        routines: Routines,
        config: OnPolicyConfig,
        reading: Reading,
        count: int,
    ) -> None:
        self._engines, self._routines, model = engines, routines, routines.model
        envs = source.make(config, count)
        self._collector = Collector(envs, model.observations, model.actions, reading)
        self.close = envs.close

    def __getattr__(self, name: str) -> Any:
        return getattr(self._collector, name)

    def collect(
        self, steps: int, gamma: float, weights: Any, engine: str, drawing: Any, seed: int | None
    ) -> Collected:
        engines, routines = self._engines, self._routines
        unpack(weights, _acting(routines.model))
        if seed is not None:
            self._collector.restart()
        current = engines.current()
        actor = Actor(current if engine == current.name else engines.torch, routines, *drawing)
        return self._collector.collect(steps, gamma, actor, seed)


class Pool:
    """Worker processes that together stand in for a Collector."""

    def __init__(
        self,
        source: OnlineSource,
        engines: EngineChoice,
        routines: Routines,
        config: OnPolicyConfig,
        reading: Reading,
    ) -> None:
        assert config.workers is not None
        bounds = [config.n_envs * k // config.workers for k in range(config.workers + 1)]
        self._shares = [slice(*pair) for pair in pairwise(bounds)]
        self._model, self.fresh = routines.model, True
        self._workers = Workers(
            [
                partial(_Share, source, engines, routines, config, reading, x.stop - x.start)
                for x in self._shares
            ]
        )
        self.close = self._workers.close

    @property
    def alive(self) -> bool:
        return self._workers.alive

    def restart(self) -> None:
        self.fresh = True

    def leave(self) -> None:
        """Does nothing, since the user's code can't reach a worker's environments."""

    def meddled(self) -> None:
        return None

    def _ask_each(self, method: str, *arguments: Any) -> list[Any]:
        return self._workers.call(method, [arguments] * len(self._shares))

    def statistics(self) -> Statistics:
        return list(map(pooled, zip(*self._ask_each("statistics"), strict=True)))

    def give_statistics(self, statistics: Statistics) -> None:
        self._ask_each("give_statistics", statistics)

    def collect(self, steps: int, gamma: float, actor: Actor, seed: int | None) -> Collected:
        assert actor.noise is not None
        weights, self.fresh = packed(_acting(self._model)), True
        requests = [
            (
                steps,
                gamma,
                weights,
                actor.engine.name,
                (actor.noise[:, x].copy(), actor.packs),
                seed if seed is None else seed + x.start,
            )
            for x in self._shares
        ]
        shares = self._workers.call("collect", requests)
        self.fresh = False
        return joined(shares)

    def state_dict(self) -> dict[str, Any]:
        if self.fresh or not self.alive:
            raise NotRestorableError("the last rollout was cut short")
        try:
            return {"workers": self._ask_each("state_dict")}
        except RuntimeError as error:
            raise NotRestorableError(str(error).partition("\n")[0]) from None

    def load_state_dict(self, state: Mapping[str, Any], steps: int) -> str | None:
        if len(state.get("workers", ())) != len(self._shares):
            raise NotRestorableError("workers has changed")
        doubts = self._workers.call("load_state_dict", [(own, steps) for own in state["workers"]])
        self.fresh = False
        return next(filter(None, doubts), None)
