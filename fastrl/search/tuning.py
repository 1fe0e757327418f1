"""`fastrl.tune`: from its arguments to a search, and what that found."""

import importlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fastrl._arguments import integer, step_count
from fastrl.agent.base import Agent
from fastrl.agent.offline import OfflineAgent
from fastrl.algorithms.registry import algorithm_named
from fastrl.config.base import fixed_options
from fastrl.config.options import FLAG
from fastrl.data.dataset import Dataset
from fastrl.files.state_file import PathLike
from fastrl.runs.comparison import Comparison
from fastrl.runs.tables import figure
from fastrl.search.confirmation import BEST
from fastrl.search.experiment import Experiment, Probe
from fastrl.search.facts import claim_folder, facts_of
from fastrl.search.searching import Search
from fastrl.search.space import Space, checked_space, default_space, options_in
from fastrl.search.studies import Study, quiet_optuna
from fastrl.search.trial_log import TRIALS, row_of, spelled, write_table
from fastrl.search.workers import Workers, job_count

_JOURNAL = "study.log"
_EPISODES = 10


@dataclass(frozen=True, eq=False)
class Tuning:
    """The result of `tune`. Printing it gives the winner, and the verdict of the fresh seeds.

    Attributes:
        options: The winner's values of the searched options.
        config: The whole config with those values, for the algorithm's constructor.
        comparison: The Comparison of the runs "best" and "defaults" on fresh seeds.
        winner: The winner's entry of `trials`. Its score includes the search's luck.
        trials: A dict for each trial, with its `trial` number, `outcome`, `score`, `seconds`,
            `options` and `error`.
        study: Optuna's own study, as for its plots.
    """

    options: dict[str, Any]
    config: Any = field(repr=False)
    comparison: Comparison = field(repr=False)
    winner: dict[str, Any] = field(repr=False)
    trials: list[dict[str, Any]] = field(repr=False)
    study: Any = field(repr=False)

    @property
    def improved(self) -> bool:
        """Whether the fresh seeds show that the winner beats the defaults."""
        return self.comparison.pairs[0].winner == BEST

    def __str__(self) -> str:
        number, score, options = (self.winner[x] for x in ("trial", "score", "options"))
        return (
            f"Trial {number} won with {figure(score)}: {spelled(options)}\n\n"
            f"On fresh seeds:\n{self.comparison}"
        )


def tune(
    algorithm: str | type[Agent[Any, Any]],
    source: Any,
    config: Any = None,
    *,
    trials: int,
    steps: int,
    seeds: Iterable[int] = (0, 1, 2),
    space: Mapping[str, Any] | PathLike | None = None,
    out: PathLike | None = None,
    jobs: int | None = None,
    prune: bool = True,
    fresh_seeds: int = 10,
    eval_env: Any = None,
    eval_episodes: int = _EPISODES,
    eval_max_episode_steps: int | None = None,
    estimate_steps: int | None = None,
    storage: Any = None,
    study: str = "fastrl",
    progress: bool | None = None,
    **options: Any,
) -> Tuning:
    """Searches for an algorithm's best options, and confirms them on fresh seeds.

    Args:
        algorithm: A class, which may be your own, or a name such as "ppo".
        source: A gymnasium id or a function that makes an environment; offline, a Dataset.
        config: The defaults, such as a preset, on top of which the options are searched.
        trials: The number of trials in all. A search that is run again goes on until it has so
            many.
        steps: The length of each run, as for `learn`.
        seeds: The seeds of each trial's runs, whose mean is its score.
        space: A dict or a TOML file that gives each option a list of choices, or a dict of `low`,
            `high` and `log`. None is the `search_space` of the algorithm's config.
        out: A folder for the study, the confirming runs and `best.toml`.
        jobs: The number of trials that run at once. None is one for each usable core.
        prune: Whether a trial stops early where it trails half of the others.
        fresh_seeds: The number of new seeds that the winner and the defaults each get at the end.
        eval_env: The environment that scores runs. None is the source, or offline
            `fastrl.estimate`.
        eval_episodes: The number of episodes that score a run.
        eval_max_episode_steps: The step at which such an episode is cut, as for `learn`.
        estimate_steps: The number of updates of each estimate, as for `learn`.
        storage: A storage of Optuna's, its URL or a journal's path. All processes that give the
            same `storage` and `study` share the search.
        study: The search's name within the storage.
        progress: Whether to show the progress. Only False hides it.
        **options: Keywords for the constructor, which are fixed for all runs and not searched.
    """
    kind = algorithm_named(algorithm.lower()) if isinstance(algorithm, str) else algorithm
    config = _base_config(kind, config, options)
    trials, fresh_seeds = integer("trials", trials, 1), integer("fresh_seeds", fresh_seeds, 1)
    steps = step_count("steps", steps, 1)
    if not isinstance(seeds, Iterable) or not (seeds := list(seeds)):
        raise TypeError(f"seeds must be a list of seeds, such as range(3), got {seeds!r}")
    seeds = sorted({integer("each of seeds", x, 0) for x in seeds})
    scoring = eval_env, integer("eval_episodes", eval_episodes, 1), eval_max_episode_steps
    experiment = Experiment(kind, source, config, options, steps, *scoring, estimate_steps)
    _require_sound(experiment)
    given = None if space is None else _given_space(experiment, space)
    folder = None if out is None else Path(out).resolve()
    jobs, prune = job_count(jobs, vars(config).get("workers")), FLAG.check("prune", prune)

    with quiet_optuna():
        probe = _probed(experiment)
        searched = _default_space(experiment, probe) if given is None else given
        described = {name: x.plain() for name, x in searched.items()}
        facts = facts_of(experiment, spaces=probe.spaces, seeds=seeds, space=described)
        if folder:
            claim_folder(folder, facts)
        storage = folder and folder / _JOURNAL if storage is None else storage
        opened = Study(storage, study, facts, searched)
        search = Search(experiment, searched, seeds, prune, progress)
        with Workers(jobs, search.work) as workers:
            try:
                winner = search.run_trials(opened, workers, trials, seeds[0])
            finally:
                rows = [row_of(x, searched) for x in opened.trials()]
                if folder:
                    write_table(rows, searched, folder / TRIALS)
            comparison = search.confirm(winner, workers, fresh_seeds, folder)
    best = options_in(searched, winner.params)
    row = row_of(winner, searched)
    return Tuning(best, config.replace(**best), comparison, row, rows, opened.study)


def _base_config(kind: Any, config: Any, options: Mapping[str, Any]) -> Any:
    if not (isinstance(kind, type) and issubclass(kind, Agent)):
        raise TypeError(f"algorithm must be a class such as fastrl.PPO, or its name, got {kind!r}")
    if not isinstance(config := config or kind.config_type(), kind.config_type):
        raise TypeError(
            f"config must be a {kind.config_type.__name__}, got {type(config).__name__}"
        )
    for name in options.keys() & {"seed", "distributed"}:
        raise TypeError(f"tune has no {name}=: it runs each of `seeds` in a process of its own")
    return config.replace(**{k: x for k, x in options.items() if k in vars(config)})


def _require_sound(experiment: Experiment) -> None:
    offline = issubclass(experiment.algorithm, OfflineAgent)
    if offline != isinstance(experiment.source, Dataset):
        wanted = "a Dataset, as from fastrl.load_dataset" if offline else "an environment"
        raise TypeError(f"{experiment.algorithm.__name__} is tuned on {wanted}")
    for name in ("eval_env",) if offline else ("source", "eval_env"):
        given = getattr(experiment, name)
        if not (isinstance(given, str | Path | None) or callable(given)):
            raise TypeError(
                f"each run needs an environment of its own, so {name} must be an id or a function "
                f"that makes one, got {type(given).__name__}"
            )
    plays = experiment.eval_episodes != _EPISODES or experiment.eval_max_episode_steps is not None
    if experiment.estimates and plays:
        raise ValueError("offline, eval_episodes and eval_max_episode_steps need eval_env")
    if experiment.estimate_steps is not None and not experiment.estimates:
        raise ValueError("estimate_steps needs an offline algorithm, and no eval_env")
    for name in ("eval_max_episode_steps", "estimate_steps"):
        integer(name, 1 if (value := getattr(experiment, name)) is None else value, 1)


def _given_space(experiment: Experiment, given: Any) -> Space:
    space = checked_space(given, experiment.config)
    for name in space.keys() & experiment.keywords.keys():
        raise ValueError(f"{name} is both fixed and in the space")
    if experiment.estimates and "gamma" in space:
        raise ValueError("estimates by different discounts can't be compared: fix gamma")
    return space


def _probed(experiment: Experiment) -> Probe:
    """Probes the experiment in a worker, since a process that has used a GPU can't fork."""
    importlib.import_module("torch._dynamo")  # which each worker's first optimizer would wait for
    with Workers(1, lambda *_: experiment.probe()) as workers:
        probe: Probe = dict(workers.each([("", None)]))[""]
    return probe


def _default_space(experiment: Experiment, probe: Probe) -> Space:
    """Returns the config's search space, without options that are fixed or have no effect."""
    config, left_out = experiment.config, {*experiment.keywords, *probe.unused_options}
    if experiment.keywords.get("init_from"):
        left_out |= fixed_options(type(config))
    usual = default_space(config, experiment.steps // (probe.n_envs or 1))
    if not (free := {name: x for name, x in usual.items() if name not in left_out}):
        raise ValueError("every option of the default space is fixed: give a space")
    return checked_space(free, config)
