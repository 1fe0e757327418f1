"""What a second core brings, to workers and to ranks, and what too many threads cost."""

import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable
from statistics import median

import torch

import fastrl
from bench.contenders import with_fastrl
from bench.workloads import TRAINING


def _rate(steps: int, call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return steps / (time.perf_counter() - started)


def collecting(workers: int) -> float:
    agent = fastrl.PPO("Hopper-v5", n_envs=8, rollout_steps=256, workers=workers or None, seed=0)
    agent.collect()
    return _rate(6 * 2048, lambda: [agent.collect() for _ in range(6)])


def training(ranks: int, when_ready: Callable[[], object] = tuple) -> float:
    """The same 2,048 transitions an iteration, shared out."""
    options = {"n_envs": 8 // ranks, "rollout_steps": 256, "distributed": ranks > 1}
    agent = fastrl.PPO("Hopper-v5", seed=0, **options).learn(1, progress=False)
    when_ready()
    return _rate(6 * 2048, lambda: agent.learn(6 * 2048, progress=False))


def apart(copies: int) -> float:
    """The machine's own limit on workers and ranks: runs that share nothing, added up."""
    context = multiprocessing.get_context("fork")
    ready, rates = context.Barrier(copies), context.SimpleQueue()
    for _ in range(copies):
        context.Process(target=lambda: rates.put(training(1, ready.wait))).start()
    return sum(rates.get() for _ in range(copies))


def crowded(threads: int) -> float:
    """Beside as many busy processes as there are cores."""
    torch.set_num_threads(threads)
    settings = next(w.settings for w in TRAINING if w.name == "ppo-record")
    busy = [
        subprocess.Popen([sys.executable, "-c", "while True: pass"])
        for _ in os.sched_getaffinity(0)
    ]
    try:
        return _rate(settings["steps"], with_fastrl.ppo_record(**settings, seed=0).learn)
    finally:
        for process in busy:
            process.kill()


def _measure(task: str, count: int, cores: int) -> float:
    launcher = [
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
        "-m",
    ]
    command = [
        sys.executable,
        "-m",
        *launcher * ((task, count) == ("training", 2)),
        "bench.cores",
        task,
        str(count),
    ]
    pinned = ",".join(map(str, sorted(os.sched_getaffinity(0))[-cores:]))
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    return float(subprocess.check_output(["taskset", "-c", pinned, *command], env=environment))


def main() -> None:
    print("| Steps a second | One | Two | Ratio | Target |\n" + "|---" * 5 + "|")
    for title, task, one, many, target in (
        ("Collecting Hopper-v5: one process, two workers", "collecting", (0, 1), 2, 1.7),
        ("The same with four workers", "collecting", (0, 1), 4, 0),
        ("PPO on Hopper-v5: one rank, two ranks", "training", (1, 1), 2, 1.6),
        ("The same as separate runs: one, two", "apart", (1, 1), 2, 0),
        ("ppo-record on two busy cores: one thread, two threads", "crowded", (1, 2), 2, 1 / 1.3),
    ):
        pairs = [(_measure(task, *one), _measure(task, many, 2)) for _ in range(7)]
        a, b = map(median, zip(*pairs, strict=True))
        aim = f"{target:.2g} ×" * bool(target) + " **missed**" * (b / a < target)
        print(f"| {title} | {a:,.0f} | {b:,.0f} | {b / a:.2f} × | {aim} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        rate = globals()[sys.argv[1]](int(sys.argv[2]))
        if os.environ.get("RANK", "0") == "0":
            print(rate)
    else:
        main()
