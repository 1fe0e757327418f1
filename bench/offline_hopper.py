"""BCQ and BC on Hopper-v5 data of medium quality, recorded from a partly trained PPO agent."""

import argparse
from collections import deque
from statistics import mean

import torch

import fastrl

_TASK, _MEDIUM = "Hopper-v5", 1200  # about a third of a trained agent's return


def _medium_agent() -> fastrl.PPO:
    recent: deque[float] = deque([0.0], maxlen=5)

    def below_medium(stats: fastrl.PPOStats) -> bool:
        recent.extend([stats.episode_return] * bool(stats.episodes))
        return mean(recent) < _MEDIUM

    agent = fastrl.PPO(_TASK, fastrl.preset("ppo", _TASK), seed=0)
    return agent.learn(1_000_000, callback=below_medium)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.offline_hopper", description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--updates", type=int, default=30_000)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    teacher = _medium_agent()
    data = fastrl.record_dataset(teacher, _TASK, arguments.rows, seed=0, deterministic=False)
    print(f"PPO stopped after {teacher.steps:,} steps.\n\n| | Each seed | Mean |\n|---|---|---|")
    print(f"| The data's {len(data.returns)} episodes | | {data.returns.mean():,.0f} |")
    for algorithm in (fastrl.BC, fastrl.BCQ):
        agents = (
            algorithm(data, hidden=(64, 64), seed=seed).learn(arguments.updates)
            for seed in range(arguments.seeds)
        )
        returns = [fastrl.evaluate(x, _TASK, episodes=30, seed=10_000).mean for x in agents]
        each = "; ".join(f"{x:,.0f}" for x in returns)
        print(f"| {algorithm.__name__} | {each} | {mean(returns):,.0f} |", flush=True)


if __name__ == "__main__":
    main()
