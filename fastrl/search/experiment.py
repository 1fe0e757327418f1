"""What a search varies the options of: an algorithm, a source, a length, and a way to score."""

import copy
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from fastrl.algorithms.registry import ALGORITHMS
from fastrl.data.dataset import Dataset
from fastrl.runs.evaluation import EVALUATION_SEED, Evaluator
from fastrl.runs.folder import LEAST_SUPPORT
from fastrl.search.saved_runs import EPISODES
from fastrl.training.class_names import import_name
from fastrl.training.plan import LIMIT_NAME

PRUNED, LEAVES_DATA = "pruned", "leaves the data"


class Probe(NamedTuple):
    """The facts about an experiment that only a built agent knows."""

    unused_options: set[str]
    n_envs: int | None
    spaces: str


@dataclass(frozen=True)
class Experiment:
    """An algorithm, a source, a length and a way to score, for any options.

    Its methods train agents, and so belong in a worker.

    Attributes:
        keywords: for the constructor of every agent.
    """

    algorithm: Any
    source: Any
    config: Any
    keywords: Mapping[str, Any]
    steps: int
    eval_env: Any
    eval_episodes: int
    eval_max_episode_steps: int | None
    estimate_steps: int | None

    @property
    def estimates(self) -> bool:
        return isinstance(self.source, Dataset) and self.eval_env is None

    def _agent(self, options: Mapping[str, Any], seed: int) -> Any:
        """Builds an agent with these options, and with its own copy of the user's networks."""
        names = self.keywords.keys() & {*self.algorithm.network_names, "modules"}
        keywords = {**self.keywords, **copy.deepcopy({x: self.keywords[x] for x in names})}
        agent = self.algorithm(self.source, self.config, seed=seed, **keywords, **options)
        if self.algorithm not in ALGORITHMS.values():  # so that its config trains no other class
            agent._launched_as = import_name(self.algorithm)
        return agent

    def _returns(self, agent: Any, episodes: int, seed: int) -> list[float]:
        own = self.eval_env is None or self.eval_env == self.source
        source, kwargs = (self.source, agent.config.env_kwargs) if own else (self.eval_env, None)
        evaluator = Evaluator(episodes, seed, self.eval_max_episode_steps, LIMIT_NAME)
        return list(evaluator.run(agent, source, kwargs, None).returns)

    def probe(self) -> Probe:
        """Builds one agent, and so raises whatever would fail every trial at its start."""
        with closing(self._agent({}, 0)) as agent:
            if self.estimates:
                agent._require_estimable()
            elif self.eval_env is not None:
                self._returns(agent, 1, 0)
            unused, n_envs = (
                set(dict(agent.unused_options())),
                getattr(agent.config, "n_envs", None),
            )
            return Probe(unused, n_envs, f"{agent.observation_space} and {agent.action_space}")

    def trial(
        self,
        options: Mapping[str, Any],
        seeds: Sequence[int],
        goes_on: Callable[[int, float], bool] | None,
    ) -> float | str:
        """Returns the mean score of the seeds' runs, or the reason why they were cut short.

        `goes_on` hears the mean so far at each stage: halfway through a seed's run, and at its end.
        An estimate takes as long as a short run, so offline there is none halfway.
        """
        halfway, final = list[float](), list[float]()

        def stops_halfway(agent: Any) -> bool:
            due = len(halfway) == len(final) and 2 * agent.steps >= self.steps
            if not (goes_on and due) or self.estimates:
                return False
            halfway.append(fmean(self._returns(agent, self.eval_episodes, agent.seed)))
            return not goes_on(2 * len(halfway) - 1, fmean(halfway))

        for seed in seeds:
            with closing(self._agent(options, seed)) as agent:
                agent.learn(
                    self.steps, callback=lambda _, x=agent: not stops_halfway(x), progress=False
                )
                if agent.steps < self.steps:
                    return PRUNED
                if not self.estimates:
                    final.append(fmean(self._returns(agent, self.eval_episodes, seed)))
                elif (found := agent._estimate(self.estimate_steps))["support"] < LEAST_SUPPORT:
                    return LEAVES_DATA
                else:
                    final.append(found["estimate"])
            if not math.isfinite(final[-1]):
                raise FloatingPointError(f"the score of seed {seed} is {final[-1]}")
            stage = len(final) * (1 if self.estimates else 2)
            if goes_on and len(final) < len(seeds) and not goes_on(stage, fmean(final)):
                return PRUNED
        return fmean(final)

    def confirmation(self, options: Mapping[str, Any], seed: int, out: Path | None) -> list[float]:
        """Returns a run's returns on the episodes of `compare`, or else its estimate."""
        plan, last = self._logging() if out else {}, dict[str, Any]()
        with closing(self._agent(options, seed)) as agent:
            try:
                agent.learn(
                    self.steps,
                    out=out,
                    callback=lambda x: last.update(vars(x)),
                    progress=False,
                    **plan,
                )
            except FloatingPointError as error:
                message = f"seed {seed} diverged, and is scored as it was before that: {error}"
                warnings.warn(message, stacklevel=1)
                plan = {}
            if not self.estimates:
                return self._returns(agent, max(self.eval_episodes, EPISODES), EVALUATION_SEED)
            found = last if plan else agent._estimate(self.estimate_steps)
        if found["support"] < LEAST_SUPPORT:
            who = "the winner" if options else "the defaults"
            warnings.warn(
                f"a run of {who} leaves the data, so its estimate is a guess", stacklevel=1
            )
        return [found["estimate"]]

    def _logging(self) -> dict[str, Any]:
        """The arguments with which `learn` scores a run once, at its end."""
        if self.estimates:
            names = {"best_by": "estimate", "estimate_steps": self.estimate_steps}
        else:
            names = {k: x for k, x in vars(self).items() if k.startswith("eval_")}
        return {"eval_every": self.steps, **names}
