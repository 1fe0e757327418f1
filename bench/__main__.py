"""Runs fastrl beside its peers, interleaved on one pinned core, and prints the medians."""

import argparse
import os
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatch
from statistics import median
from typing import Any

from bench.peers import Worker
from bench.workloads import KERNELS, TRAINING, Workload


class Contest:
    def __init__(self, core: int) -> None:
        self.workers: dict[str, Worker] = {}
        self._core = core

    def measure(
        self, name: str, task: str, settings: dict[str, Any], seed: int | None = None
    ) -> dict[str, float]:
        if name not in self.workers:
            self.workers[name] = Worker(name, self._core)
        return self.workers[name].measure(task, settings, seed)

    def run(self, workload: Workload, repeats: int) -> dict[str, dict[str, float]]:
        """Each contender's medians, and those of the limit."""
        trains = workload in TRAINING
        settings = dict.fromkeys(workload.peers, workload.settings)
        settings["fastrl"] = {**workload.settings, **workload.ours}
        for name in settings if trains else ():  # start-up is excluded for everyone
            self.measure(name, workload.task, {**settings[name], "steps": 1}, 0)
        samples: dict[str, list[dict[str, float]]] = {name: [] for name in (*settings, "limit")}
        for repeat in range(repeats):
            for name, own in settings.items():
                samples[name].append(
                    self.measure(name, workload.task, own, repeat if trains else None)
                )
            samples["limit"].append(self._limit(workload))
        return {
            name: {key: median(row[key] for row in rows) for key in rows[0]}
            for name, rows in samples.items()
        }

    def _limit(self, workload: Workload) -> dict[str, float]:
        if workload not in TRAINING:
            return self.measure("limit", workload.task, workload.settings)
        from bench.contenders.with_limit import arithmetic_seconds

        step = self.measure("limit", "env_step", {"env": workload.settings["env"]})["seconds"]
        arithmetic = arithmetic_seconds(workload.task, **workload.settings)
        steps = workload.settings["steps"]
        return {"seconds": (step + arithmetic) * steps, "updating": arithmetic * steps}


def _rows(workload: Workload, results: dict[str, dict[str, float]]) -> Iterator[str]:
    yield _row(workload, results)
    if workload.update_target:
        alone = replace(workload, name=f"{workload.name}-update", target=workload.update_target)
        yield _row(alone, {name: {"seconds": x["updating"]} for name, x in results.items()})


def _row(workload: Workload, results: dict[str, dict[str, float]]) -> str:
    def shown(name: str) -> str:
        result = results[name]
        if "env" not in workload.settings:
            microseconds = result["seconds"] * 1e6
            return f"{microseconds:,.0f}" if microseconds >= 100 else f"{microseconds:.3g}"
        rate = f"{workload.settings['steps'] / result['seconds']:,.0f}"
        return rate + (f" (return {result['return']:,.0f})" if "return" in result else "")

    rival = workload.against or min(workload.peers, key=lambda name: results[name]["seconds"])
    ratio = results[rival]["seconds"] / results["fastrl"]["seconds"]
    target = "" if workload.target is None else f"{workload.target:g} ×"
    missed = " **missed**" * (ratio < (workload.target or 0))
    peers = ", ".join(f"{name} {shown(name)}" for name in workload.peers)
    cells = (workload.name, shown("fastrl"), peers, shown("limit"), f"{ratio:.1f} × {rival}")
    return f"| {' | '.join(cells)} | {target}{missed} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="workloads, such as 'gae-*'")
    parser.add_argument("--repeats", type=int, help="[3 for training, 7 for kernels]")
    last = max(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    parser.add_argument("--core", type=int, default=last, help="the core to pin to")
    arguments = parser.parse_args()
    names = [workload.name for workload in TRAINING + KERNELS]
    for pattern in arguments.patterns:
        if not any(fnmatch(name, pattern) for name in names):
            parser.error(f"no workload matches {pattern!r}; there are {', '.join(names)}")

    contest = Contest(arguments.core)
    try:
        for unit, workloads, repeats in (("steps/s", TRAINING, 3), ("µs", KERNELS, 7)):
            chosen = [w for w in workloads if any(fnmatch(w.name, p) for p in arguments.patterns)]
            if chosen:
                print(f"\n| Workload | fastrl, {unit} | Peers | Limit | Ratio | Target |")
                print("|---" * 6 + "|")
            for workload in chosen:
                results = contest.run(workload, arguments.repeats or repeats)
                print(*_rows(workload, results), sep="\n", flush=True)
    finally:
        for worker in contest.workers.values():
            worker.close()
    start_ups = {name: w.start_up for name, w in contest.workers.items() if name != "limit"}
    imports = (f"{name} {x['version']} {x['import']:.1f} s" for name, x in start_ups.items())
    print(f"\nImports, excluded above: {', '.join(imports)}.")


if __name__ == "__main__":
    main()
