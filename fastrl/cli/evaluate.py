"""`fastrl eval DIR`"""

import argparse
from typing import Any

from fastrl.agent.on_policy import OnPolicyAgent
from fastrl.agent.options import count
from fastrl.algorithms.registry import load
from fastrl.cli.flags import parsed
from fastrl.runs.evaluation import evaluate


def add_command(commands: Any) -> None:
    parser = commands.add_parser("eval", help="score a saved agent")
    add, whole = parser.add_argument, parsed(count(0))
    add("path", metavar="DIR", help="a run folder or a checkpoint")
    add("--env", metavar="SOURCE", help="a gymnasium id, or module:factory [the run's id]")
    add("--episodes", type=whole, default=20, metavar="N", help="[20]")
    add("--seed", type=whole, default=10_000, metavar="S", help="[10000]")
    parser.set_defaults(run=_evaluate)


def _evaluate(arguments: argparse.Namespace) -> None:
    agent = load(arguments.path)
    name = agent._link.name
    # A module is imported only when the command line names it, never on a file's word.
    if arguments.env is None and (name is None or ":" in name):
        command = f"fastrl eval {arguments.path} --env {name or 'SOURCE'}"
        raise ValueError(f"name the environment to evaluate on: {command}")
    report(agent, arguments.env or name, arguments.episodes, arguments.seed)


def report(agent: OnPolicyAgent[Any, Any], source: str, episodes: int, seed: int) -> None:
    # The run's arguments were for its own environment.
    env_kwargs = agent.config.env_kwargs if source == agent._link.name else None
    result = evaluate(agent, source, episodes=episodes, seed=seed, env_kwargs=env_kwargs)
    print(
        f"Mean return {result.mean:.1f} ± {result.std:.1f} over {episodes} episodes "
        f"of {result.lengths.mean():.0f} steps on average"
    )
