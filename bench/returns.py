"""Trains each preset on several seeds, and prints the final returns beside their targets."""

import argparse
import time
from fnmatch import fnmatch
from statistics import mean
from typing import Any

import torch

import fastrl

# By name: the algorithm, what differs from its preset, and each task's steps and target return.
_CLASSIC = {
    "CartPole-v1": (100_000, 475),
    "Pendulum-v1": (300_000, -200),
    "Acrobot-v1": (300_000, -90),
}
_TABLE: dict[str, tuple[str, dict[str, Any], dict[str, tuple[int, int]]]] = {
    "ppo": ("PPO", {}, _CLASSIC),
    "ppo-kl": ("PPO", {"objective": "kl"}, _CLASSIC),
    "trpo": ("TRPO", {}, _CLASSIC),
    "a2c": (
        "A2C",
        {},
        {
            "CartPole-v1": (500_000, 475),
            "Pendulum-v1": (1_000_000, -250),
            "Acrobot-v1": (500_000, -100),
        },
    ),
}


def _row(name: str, env: str, engine: str, seeds: int) -> str:
    algorithm, options, tasks = _TABLE[name]
    steps, target = tasks[env]
    returns, seconds = [], []
    for seed in range(seeds):
        config = fastrl.preset(algorithm, env)
        agent = getattr(fastrl, algorithm)(env, config, seed=seed, engine=engine, **options)
        started = time.perf_counter()
        agent.learn(steps, progress=False)
        seconds.append(time.perf_counter() - started)
        returns.append(fastrl.evaluate(agent, env, episodes=100, seed=10_000).mean)
    each = ", ".join(f"{x:.0f}" for x in returns)
    missed = " **missed**" * (mean(returns) < target)
    cells = (name, env, engine, f"{steps:,}", each, f"{mean(returns):.0f}", f"{target}{missed}")
    return f"| {' | '.join(cells)} | {mean(seconds):.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.returns", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'ppo/Pendulum*'")
    parser.add_argument("--engine", default="native", choices=("native", "torch"))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print("| Algorithm | Task | Engine | Steps | Seeds' returns | Mean | Target | Seconds a run |")
    print("|---" * 8 + "|")
    for name, (_, _, tasks) in _TABLE.items():
        for env in tasks:
            if any(fnmatch(f"{name}/{env}", pattern) for pattern in arguments.patterns):
                print(_row(name, env, arguments.engine, arguments.seeds), flush=True)


if __name__ == "__main__":
    main()
