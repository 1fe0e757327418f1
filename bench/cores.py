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


def collecting(workers: int, when_ready: Callable[[], object] = tuple) -> float:
    agent = fastrl.PPO("Hopper-v5", n_envs=8, rollout_steps=256, workers=workers or None, seed=0)
    agent.collect(), agent.collect()
    when_ready()
    return _rate(6 * 2048, lambda: [agent.collect() for _ in range(6)])


def training(ranks: int, when_ready: Callable[[], object] = tuple) -> float:
    """The same 2,048 transitions an iteration, shared out."""
    options = {"n_envs": 8 // ranks, "rollout_steps": 256, "distributed": ranks > 1}
    agent = fastrl.PPO("Hopper-v5", seed=0, **options).learn(1, progress=False)
    when_ready()
    return _rate(6 * 2048, lambda: agent.learn(6 * 2048, progress=False))


def _apart(copies: int, task: Callable[[int, Callable[[], object]], float], count: int) -> float:
    """The machine's own limit on workers and ranks: runs that share nothing, added up."""
    context = multiprocessing.get_context("fork")
    ready, rates = context.Barrier(copies), context.SimpleQueue()
    for _ in range(copies):
        context.Process(target=lambda: rates.put(task(count, ready.wait))).start()
    return sum(rates.get() for _ in range(copies))


def collecting_apart(copies: int) -> float:
    return _apart(copies, collecting, 0)


def training_apart(copies: int) -> float:
    return _apart(copies, training, 1)


def replaying(threads: int) -> float:
    """SAC's preset, whose updates a second thread can begin during the environment's steps."""
    torch.set_num_threads(threads)
    config = fastrl.preset("sac", "Hopper-v5")
    agent = fastrl.SAC("Hopper-v5", config, seed=0).learn(7000, progress=False)
    return _rate(5000, lambda: agent.learn(5000, progress=False))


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


_WORKERS, _RANKS, _APART = ("collecting", 2, 2), ("training", 2, 2), ("collecting_apart", 2, 2)
_ROWS = (  # a title, two measurements, and the target for the second over the first
    ("Collecting Hopper-v5: one process, two workers", ("collecting", 0, 1), _WORKERS, 0),
    ("The same: two separate runs, two workers", _APART, _WORKERS, 0.95),
    ("PPO on Hopper-v5: one rank, two ranks", ("training", 1, 1), _RANKS, 1.6),
    ("The same: one run, two separate runs", ("training", 1, 1), ("training_apart", 2, 2), 0),
    ("SAC on Hopper-v5: one thread, two", ("replaying", 1, 1), ("replaying", 2, 2), 0),
    (
        "ppo-record on two busy cores: one thread, two",
        ("crowded", 1, 2),
        ("crowded", 2, 2),
        1 / 1.3,
    ),
)


def main() -> None:
    print("| Steps a second | First | Second | Ratio | Target |\n" + "|---" * 5 + "|")
    for title, first, second, target in _ROWS:
        pairs = [(_measure(*first), _measure(*second)) for _ in range(7)]
        (a, b), ratio = map(median, zip(*pairs, strict=True)), median(y / x for x, y in pairs)
        aim = f"{target:.2g} ×" * bool(target) + " **missed**" * (ratio < target)
        print(f"| {title} | {a:,.0f} | {b:,.0f} | {ratio:.2f} × | {aim} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        rate = globals()[sys.argv[1]](int(sys.argv[2]))
        if os.environ.get("RANK", "0") == "0":
            print(rate)
    else:
        main()
