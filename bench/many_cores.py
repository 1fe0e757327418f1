"""A model of the speed on 16 and 64 cores, by Amdahl's law, from the times on one core and on two.

The work that a second core halves is taken to divide evenly among the threads that it can use, and
the rest to stay as it is. Memory bandwidth and the cost of a larger barrier are left out.
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from gymnasium.spaces import Box

import fastrl
from bench.inputs import ACTION, OBS, random_rows

_CORES, _REPEATS = (16, 64), 15


def _ppo(hidden: tuple[int, ...], batch: int) -> Callable[[], object]:
    size = max(batch, 4096)
    rows, never = random_rows(size), np.zeros((size, 1), np.bool_)
    steps = {name: x[:, None] for name, x in rows.items() if name != "terminated"}
    rollout = fastrl.Rollout(**steps, terminated=never, truncated=never)
    spaces = Box(0, 1, (OBS,)), Box(-1, 1, (ACTION,))
    agent = fastrl.PPO(spaces, hidden=hidden, batch_size=batch, epochs=2, seed=0)
    return partial(agent.update, rollout)


def _sac(batch: int) -> Callable[[], object]:
    options = {"batch_size": batch, "rollout_steps": 8192 // batch, "warmup_steps": 1}
    agent = fastrl.SAC("Pendulum-v1", hidden=(256, 256), seed=0, **options)
    return partial(agent.learn, 1, progress=False)


# With the threads that csrc/machine/split.cpp gives a gradient step: its shards, times its strands.
_WORK = (
    ("PPO, 64 × 64, batch 256", partial(_ppo, (64, 64), 256), 8),
    ("PPO, 256 × 256, batch 4,096", partial(_ppo, (256, 256), 4096), 32),
    ("PPO, 512-256-128, batch 24,576", partial(_ppo, (512, 256, 128), 24_576), 192),
    ("SAC, 256 × 256, batch 256", partial(_sac, 256), 4),
    ("SAC, 256 × 256, batch 4,096", partial(_sac, 4096), 16),
)


def _seconds(work: Callable[[], object], threads: int) -> float:
    torch.set_num_threads(threads)
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main() -> None:
    modelled = " | ".join(f"{cores} cores, modelled" for cores in _CORES)
    print(f"| Updates | Usable threads | Two cores, measured | {modelled} |\n" + "|---" * 5 + "|")
    for title, make, usable in _WORK:
        (work := make())()
        one, two = np.min([(_seconds(work, 1), _seconds(work, 2)) for _ in range(_REPEATS)], 0)
        shared = min(2 * (1 - two / one), 1)
        gains = (1 / (1 - shared + shared * -(-usable // cores) / usable) for cores in _CORES)
        cells = " | ".join(f"{x:.1f} ×" for x in gains)
        print(f"| {title} | {usable} | {one / two:.2f} × | {cells} |", flush=True)


if __name__ == "__main__":
    main()
