"""`fastrl train ALGO SOURCE`"""

import argparse
import re
import time
from itertools import count as counting
from pathlib import Path
from typing import Any

from fastrl._arguments import integer, suggestion
from fastrl.agent.config import options_of
from fastrl.agent.options import count
from fastrl.algorithms.registry import ALGORITHMS, preset, presets
from fastrl.cli.evaluate import report
from fastrl.cli.flags import add_options, given_options, parsed
from fastrl.engine.choice import ENGINES

_STEPS = 100_000
_EVALUATION_SEED = 10_000
_FLAGS = ("steps", "seed", "out", "engine", "device", "eval_episodes", "no_preset")


def add_command(commands: Any) -> None:
    train = commands.add_parser("train", help="train an agent, and write a run folder")
    algorithms = train.add_subparsers(required=True, metavar="ALGO", dest="algorithm")
    whole = parsed(count(0))
    for name, algorithm in ALGORITHMS.items():
        summary = (algorithm.__doc__ or "").partition("\n")[0]
        parser = algorithms.add_parser(
            name, help=summary, description=summary, usage="%(prog)s SOURCE [flags]"
        )
        add = parser.add_argument
        add("source", metavar="SOURCE", help="a gymnasium id, or module:factory")
        add("--steps", type=whole, metavar="N", help=f"[the preset's, or {_STEPS}]")
        add("--seed", type=whole, default=0, metavar="S", help="[0]")
        add("--out", type=Path, metavar="DIR", help="the run folder [a new one under runs/]")
        add("--engine", choices=ENGINES, default="auto", help="[auto]")
        add("--device", default="cpu", help="[cpu]")
        add("--eval-episodes", type=whole, default=20, metavar="N", help="at the end [20]")
        add("--no-preset", action="store_true", help="start from the defaults")
        add_options(parser, algorithm._config_type)
        parser.set_defaults(run=_train)


def explain_unknown(argument: str, options: argparse.Namespace) -> str:
    if not argument.startswith("--") or not hasattr(options, "algorithm"):
        return f"unrecognised argument {argument}"
    names = [*_FLAGS, *options_of(ALGORITHMS[options.algorithm]._config_type)]
    flags = ["--" + name.replace("_", "-") for name in names]
    return f"unknown flag {argument}; {suggestion(argument.partition('=')[0], flags)}"


def _train(arguments: argparse.Namespace) -> None:
    name, source = arguments.algorithm, arguments.source
    algorithm = ALGORITHMS[name]
    tuned = None if arguments.no_preset else presets(name).get(source)
    steps = arguments.steps
    steps = (tuned or {}).get("steps", _STEPS) if steps is None else integer("--steps", steps, 0)
    episodes = integer("--eval-episodes", arguments.eval_episodes, 0)
    out = arguments.out or _new_folder(name, source)
    agent = algorithm(
        source,
        None if tuned is None else preset(name, source),
        seed=arguments.seed,
        device=arguments.device,
        engine=arguments.engine,
        **given_options(arguments, algorithm._config_type),
    )
    try:
        settings = "the defaults" if tuned is None else "its preset"
        print(
            f"{algorithm.__name__} on {source} from {agent.env_backend}, starting from {settings}"
        )
        print(f"Engine: {agent.engine} ({agent.engine_reason})", flush=True)
        started = time.perf_counter()
        agent.learn(steps, out=out)
        seconds = time.perf_counter() - started
    finally:
        agent.close()
    print(f"Trained for {agent.steps:,} steps in {seconds:.1f} s, and saved to {out}", flush=True)
    if episodes:
        report(agent, source, episodes, _EVALUATION_SEED)


def _new_folder(algorithm: str, source: str) -> Path:
    stem = f"{algorithm}-{re.sub(r'[^A-Za-z0-9_.-]+', '-', source)}"
    folders = (Path("runs") / (f"{stem}-{n}" if n > 1 else stem) for n in counting(1))
    return next(folder for folder in folders if not folder.exists())
