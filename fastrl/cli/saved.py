"""The commands that use a saved agent: `eval`, `record` and `export`."""

import argparse
import os
import warnings
from pathlib import Path
from typing import Any

from fastrl._arguments import integer
from fastrl.algorithms.registry import load
from fastrl.cli import algorithms
from fastrl.cli.terminal import show
from fastrl.runs.evaluation import Evaluation, Evaluator
from fastrl.runs.progress import evaluation_bar
from fastrl.runs.seed_folders import leading_seed, runs_in, warn_of_uneven
from fastrl.runs.summary import filled, interquartile_mean, mean, score_interval
from fastrl.runs.video import record_video
from fastrl.search.saved_runs import arguments_for, environment_of


def loaded(path: Path, best: bool) -> Any:
    own = algorithms.named()
    return (algorithms.known()[own].load if own else load)(path, best=best)


def _played_in(agent: Any, run: Path, arguments: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    command = f"fastrl {arguments.command} {arguments.path} --env "
    return environment_of(agent, run, arguments.env, arguments.env_kwargs, command)


def _one_run(arguments: argparse.Namespace) -> Path:
    """The path itself, or the leading one in a folder of seeds."""
    if (runs := runs_in(arguments.path)) == [arguments.path]:
        return runs[0]
    run, metric = leading_seed(runs, arguments.best)
    reason = f"it leads in {metric}" if metric else "none has a score"
    show(f"Taking {run} of {len(runs)} seeds, since {reason}")
    return run


def report(
    agent: Any,
    source: str,
    evaluator: Evaluator,
    env_kwargs: Any = None,
    progress: bool | None = None,
    label: str = "",
) -> Evaluation:
    with evaluation_bar(progress) as on_step:
        result = evaluator.run(agent, source, arguments_for(agent, source, env_kwargs), on_step)
    show(
        f"{label}Mean return {result.mean:.1f} ± {result.std:.1f} over {len(result.returns)} "
        f"episodes of {result.lengths.mean():.0f} steps on average"
    )
    for key, values in result.info.items():
        show(f"{label}Mean {key} {values.mean():.4g} ± {values.std():.2g}")
    return result


def sum_up(returns: list[list[float]]) -> None:
    """Shows what the seeds' returns on the same episodes come to."""
    episodes = max(map(len, returns))
    if short := sum(len(each) < episodes for each in returns):
        show(f"{short} seeds stopped at an endless episode, and count with their means until then")
    table = filled(returns, episodes)
    for name, statistic in (("Mean", mean), ("Interquartile mean", interquartile_mean)):
        middle, low, high = score_interval(table, statistic)
        spread = "" if len(table) == 1 else f" (95% bootstrap interval {low:.1f} to {high:.1f})"
        show(f"{name} return over {len(table)} seeds: {middle:.1f}{spread}")
    if episodes == 1 and len(table) > 1:
        warnings.warn(
            "one episode can't show its own luck, so the interval is too narrow", stacklevel=2
        )


def eval_command(arguments: argparse.Namespace) -> None:
    steps, returns = [], []
    for run in runs_in(arguments.path):
        agent, label = loaded(run, arguments.best), f"{run.name}: " * (run != arguments.path)
        steps.append(agent.steps)
        returns.append(list(_score(agent, run, arguments, label).returns))
    if label:
        sum_up(returns)
    if not arguments.best:
        warn_of_uneven(arguments.path, steps)


def _score(agent: Any, run: Path, arguments: argparse.Namespace, label: str) -> Evaluation:
    limit, keys = arguments.max_episode_steps, arguments.info_keys
    evaluator = Evaluator(
        arguments.episodes,
        arguments.seed,
        limit if limit is None else integer("--max-episode-steps", limit, 1),
        "--max-episode-steps",
        info_keys=getattr(agent.config, "info_keys", ()) if keys is None else keys,
    )
    source, kwargs = _played_in(agent, run, arguments)
    return report(agent, source, evaluator, kwargs, label=label)


def record_command(arguments: argparse.Namespace) -> None:
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # or pygame looks for a screen, and complains
    agent, path = loaded(run := _one_run(arguments), arguments.best), arguments.path
    out = arguments.out or (path if path.is_dir() else Path()) / "episode.gif"
    returns = record_video(
        agent,
        *_played_in(agent, run, arguments),
        out,
        integer("--episodes", arguments.episodes, 1),
        arguments.seed,
        integer("--max-steps", arguments.max_steps, 1),
    )
    show(f"Wrote {out}, with returns of {', '.join(f'{x:.1f}' for x in returns)}")


def export_command(arguments: argparse.Namespace) -> None:
    loaded(_one_run(arguments), arguments.best).export(
        arguments.file, action_mask=arguments.action_mask
    )
    show(f"Wrote {arguments.file}")
