"""Runs fastrl beside its peers, interleaved on one pinned core, and prints the medians."""

import argparse
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatch
from itertools import count, groupby, takewhile
from pathlib import Path
from statistics import mean, median
from typing import Any

from bench.charts import contender_label, draw_speeds, workload_label
from bench.contenders.with_limit import arithmetic_seconds, peak_flops
from bench.peers import Worker
from bench.workloads import KERNELS, TRAINING, Workload

Results = dict[str, dict[str, float]]  # each contender's medians, and those of the limit

_SAMPLE_SECONDS, _TRAINING_SECONDS = 1.5, 45


class Contest:
    def __init__(self, cores: list[int]) -> None:
        self.workers: dict[tuple[str, int], Worker] = {}
        self._cores = cores

    def measure(
        self,
        name: str,
        task: str,
        settings: dict[str, Any],
        seed: int | None = None,
        cores: int = 1,
    ) -> dict[str, float]:
        if (name, cores) not in self.workers:
            self.workers[name, cores] = Worker(name, set(self._cores[-cores:]))
        return self.workers[name, cores].measure(task, settings, seed)

    def run(self, variants: list[Workload], repeats: int | None) -> Iterator[Results]:
        """For workloads that are all the same to the peers."""
        first, trains = variants[0], variants[0] in TRAINING
        entries = {name: (name, first.settings, 1) for name in first.peers}
        entries |= {w.name: ("fastrl", w.settings | w.ours, w.cores) for w in variants}
        for name, settings, cores in entries.values() if trains else ():  # excludes start-up
            self.measure(name, first.task, {**settings, "steps": 1}, 0, cores)
        samples: dict[str, list[dict[str, float]]] = {key: [] for key in entries}
        limits: dict[str, list[dict[str, float]]] = {w.name: [] for w in variants}
        until = time.monotonic() + (_TRAINING_SECONDS if trains and repeats is None else 0)
        repeats = repeats or (3 if trains else 7)
        for repeat in takewhile(lambda k: k < repeats or time.monotonic() < until, count()):
            for key, (name, settings, cores) in entries.items():
                seed = repeat if trains else None
                samples[key].append(self._sample(name, first.task, settings, seed, cores))
            for workload in variants:
                limits[workload.name].append(self._limit(workload))
        medians = {key: _medians(each) for key, each in samples.items()}
        for workload in variants:
            limit = _medians(limits[workload.name])
            yield {"fastrl": medians[workload.name], **medians, "limit": limit}

    def _sample(
        self, name: str, task: str, settings: dict[str, Any], seed: int | None, cores: int
    ) -> dict[str, float]:
        """A short training run is repeated, to average the host's noise as a long one does."""
        runs = [self.measure(name, task, settings, seed, cores)]
        while seed is not None and sum(run["seconds"] for run in runs) < _SAMPLE_SECONDS:
            runs.append(self.measure(name, task, settings, seed, cores))
        return {key: mean(run[key] for run in runs) for key in runs[0]}

    def _limit(self, workload: Workload) -> dict[str, float]:
        settings = workload.settings
        if workload not in TRAINING:
            return self.measure("limit", workload.task, settings)
        step = 0.0  # a compiled step is next to nothing
        if "env" in settings and not workload.compiled:
            step = self.measure("limit", "env_step", {"env": settings["env"]})["seconds"]
        arithmetic = arithmetic_seconds(workload.task, **settings) / workload.cores
        steps = settings["steps"]
        return {"seconds": (step + arithmetic) * steps, "updating": arithmetic * steps}


def _medians(rows: list[dict[str, float]]) -> dict[str, float]:
    """A return is that of the first three seeds, however many the machine had time for."""
    return {
        key: median(row[key] for row in rows[: 3 if key == "return" else None]) for key in rows[0]
    }


def _rows(workload: Workload, results: Results) -> Iterator[str]:
    steps = workload.settings["steps"] if workload in TRAINING else None
    yield _row(workload, results, steps)
    if workload.update_target:
        alone = replace(workload, name=f"{workload.name}-update", target=workload.update_target)
        yield _row(alone, {name: {"seconds": x["updating"]} for name, x in results.items()}, steps)


def _row(workload: Workload, results: Results, steps: int | None) -> str:
    def shown(name: str) -> str:
        result = results[name]
        if steps is None:
            microseconds = result["seconds"] * 1e6
            return f"{microseconds:,.0f}" if microseconds >= 100 else f"{microseconds:.3g}"
        rate = steps / result["seconds"]
        score = f" (return {result['return']:,.0f})" if "return" in result else ""
        return f"{rate:,.{int(rate < 100)}f}{score}"

    rival = workload.against or min(workload.peers, key=lambda name: results[name]["seconds"])
    ratio = results[rival]["seconds"] / results["fastrl"]["seconds"]
    target = "" if workload.target is None else f"{workload.target:g} ×"
    missed = " **missed**" * (ratio < (workload.target or 0))
    peers = ", ".join(f"{name} {shown(name)}" for name in workload.peers)
    cells = (
        workload.name,
        shown("fastrl"),
        peers,
        shown("limit"),
        f"{results['limit']['seconds'] / results['fastrl']['seconds']:.0%}",
        f"{ratio:.{1 + (ratio < 3)}f} × {rival}",
    )
    return f"| {' | '.join(cells)} | {target}{missed} |"


def _chart(measured: list[tuple[Workload, Results]], out: Path) -> None:
    groups: dict[str, dict[str, dict[str, float]]] = {}
    for workload, results in measured:
        if "env" in workload.settings and workload.target and workload.cores == 1:
            title = (
                "On compiled environments" if workload.compiled else "On Gymnasium's environments"
            )
            steps = workload.settings["steps"]
            groups.setdefault(title, {})[workload_label(workload)] = {
                contender_label(name, workload): steps / results[name]["seconds"]
                for name in ("fastrl", *workload.peers)
            }
    draw_speeds(groups, out)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="workloads, such as 'gae-*'")
    parser.add_argument(
        "--repeats", type=int, help="[7 for kernels; for training 3, or more if they are short]"
    )
    parser.add_argument("--chart", type=Path, help="also draws the training speeds")
    arguments = parser.parse_args()
    names = [workload.name for workload in TRAINING + KERNELS]
    for pattern in arguments.patterns:
        if not any(fnmatch(name, pattern) for name in names):
            parser.error(f"no workload matches {pattern!r}; there are {', '.join(names)}")

    wanted = {w.against for w in TRAINING if any(fnmatch(w.name, p) for p in arguments.patterns)}
    arguments.patterns += wanted & set(names)
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [0, 1]
    contest, measured = Contest(cores), []
    try:
        for unit, workloads in (("steps/s", TRAINING), ("µs", KERNELS)):
            chosen = [w for w in workloads if any(fnmatch(w.name, p) for p in arguments.patterns)]
            if chosen:
                print(f"\n| Workload | fastrl, {unit} | Peers | Limit | Share | Ratio | Target |")
                print("|---" * 7 + "|")
            for _, group in groupby(chosen, lambda w: (w.task, w.settings, w.peers)):
                variants = list(group)
                outcomes = contest.run(variants, arguments.repeats)
                for workload, results in zip(variants, outcomes, strict=True):
                    print(*_rows(workload, results), sep="\n", flush=True)
                    measured.append((workload, results))
    finally:
        for worker in contest.workers.values():
            worker.close()
    start_ups = {name: w.start_up for (name, _), w in contest.workers.items() if name != "limit"}
    imports = (f"{name} {x['version']} {x['import']:.1f} s" for name, x in start_ups.items())
    print(f"\nImports, excluded above: {', '.join(imports)}.")
    print(f"A core's peak is {peak_flops() / 1e9:.0f} GFLOP/s.")
    if arguments.chart:
        _chart(measured, arguments.chart)


if __name__ == "__main__":
    main()
