"""`fastrl.compare`: playing saved runs on the same episodes."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from pprint import pformat
from typing import Any

from fastrl._arguments import integer
from fastrl.files.state_file import PathLike
from fastrl.files.toml import read_toml
from fastrl.runs.comparison import Comparison, compared
from fastrl.runs.evaluation import EVALUATION_SEED, Evaluator
from fastrl.runs.folder import CONFIG
from fastrl.runs.seed_folders import runs_in, warn_of_uneven
from fastrl.search.confirmation import BEST, BEST_CONFIG, DEFAULTS
from fastrl.search.saved_runs import EPISODES, environment_of, loaded, require_named
from fastrl.search.workers import Ask, Workers, job_count


def compare(
    *runs: PathLike | Sequence[PathLike],
    env: Any = None,
    env_kwargs: Mapping[str, Any] | None = None,
    episodes: int = EPISODES,
    seed: int = EVALUATION_SEED,
    max_episode_steps: int | None = None,
    best: bool = False,
    algorithm: type | None = None,
    jobs: int | None = None,
) -> Comparison:
    """Plays saved runs on the same episodes, and tells whether one is better than another.

    Args:
        *runs: Folders of seeds, run folders or checkpoints, one by one or in a list. A search's
            folder stands for its `best` and its `defaults`.
        env: A gymnasium id, or a function that makes an environment. None is where the runs were
            evaluated.
        env_kwargs: Keyword arguments for the environment, on top of the runs' own.
        episodes: The number of episodes that each seed plays.
        seed: The seed that chooses the episodes.
        max_episode_steps: The step at which an episode is cut. None is as in the runs' evaluations.
        best: Whether to take each run's best checkpoint, not its latest.
        algorithm: Your own class, for the runs that it saved.
        jobs: The number of processes that play at once. None is one for each usable core.
    """
    given = [x for each in runs for x in ([each] if isinstance(each, str | os.PathLike) else each)]
    given = [x for each in given for x in _within_search(each)]
    groups = {str(x): runs_in(Path(x)) for x in given}
    if not given or len(groups) < len(given):
        raise ValueError("compare needs runs, and each of them once")
    agents = {path: loaded(path, best, algorithm) for seeds in groups.values() for path in seeds}
    for name, seeds in groups.items() if not best else ():
        warn_of_uneven(name, [agents[path].steps for path in seeds])
    tasks = {path: _task(x, path, env, env_kwargs, max_episode_steps) for path, x in agents.items()}
    (first, task), *others = tasks.items()
    for path, other in others:
        for name in (x for x in task if pformat(task[x]) != pformat(other[x])):
            raise ValueError(
                f"the runs differ in {name}: {first} has {task[name]}, and {path} {other[name]}. "
                f"Give one for all, by {name}= or --{name.replace('_', '-')}"
            )
    evaluator = Evaluator(episodes, seed, task["max_episode_steps"], "max_episode_steps")

    def play(path: Path, _: Ask) -> list[float]:
        return list(evaluator.run(agents[path], task["env"], task["env_kwargs"], None).returns)

    with Workers(job_count(jobs), play) as workers:
        found = dict(workers.each((path, path) for path in agents))
    return compared({name: [found[path] for path in seeds] for name, seeds in groups.items()})


def _within_search(path: Any) -> list[Any]:
    searched = Path(path, BEST_CONFIG).is_file() and Path(path, DEFAULTS).is_dir()
    return [Path(path, BEST), Path(path, DEFAULTS)] if searched else [path]


def _task(agent: Any, path: Path, env: Any, env_kwargs: Any, limit: int | None) -> dict[str, Any]:
    """Returns the environment to play a run in: the one given, or else that of its evaluations."""
    stored, advice = (
        read_toml(path / CONFIG) if (path / CONFIG).is_file() else {},
        "env=, or --env ",
    )
    if env is None and "eval_env" in stored:
        env = require_named(stored["eval_env"], advice)
    env, env_kwargs = environment_of(agent, path, env, env_kwargs, advice)
    limit = stored.get("eval_max_episode_steps") if limit is None else limit
    limit = limit if limit is None else integer("max_episode_steps", limit, 1)
    return {"env": env, "env_kwargs": env_kwargs, "max_episode_steps": limit}
