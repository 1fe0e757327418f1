"""The pictures in the docs."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from bench.workloads import Workload
from fastrl.runs import plots

_ALGORITHMS = {"recurrent": "PPO with an LSTM"}
_TASKS = {"BreakoutBoard": "MinAtar Breakout", "BreakoutFrames": "Atari Breakout"}
_CONTENDERS = {"sb3": "Stable-Baselines3", "rltools": "RLtools"}


def workload_label(workload: Workload) -> str:
    """A workload in words that need no knowledge of the benchmarks, such as "PPO on CartPole"."""
    algorithm = _ALGORITHMS.get(workload.task, workload.task.partition("_")[0].upper())
    task = workload.settings["env"].rpartition(":")[2].partition("-v")[0]
    note = "\n(fastrl's compiler off)" if workload.ours.get("engine") == "torch" else ""
    return f"{algorithm} on {_TASKS.get(task, task)}{note}"


def contender_label(name: str, workload: Workload) -> str:
    """A library's own name, with what a reader must know to compare it with fastrl."""
    label = _CONTENDERS.get(name, name)
    if name == "sb3" and workload.task in ("recurrent", "trpo"):
        return f"{label} Contrib"
    return f"{label} (on Gymnasium's)" if name == "sb3" and workload.compiled else label


def draw_curves(rows: list[tuple[str, str, Any]], folder: Path, out: Path) -> None:
    """A panel for each task, from (task, algorithm, target) and the runs under `folder`."""
    tasks, names = (list(dict.fromkeys(row[k] for row in rows)) for k in (0, 1))
    figure = Figure(figsize=(10, 3.2 * -(-len(tasks) // 2)), dpi=100, layout="constrained")
    panels = {
        task: figure.add_subplot(-(-len(tasks) // 2), 2, k + 1) for k, task in enumerate(tasks)
    }
    for task, name, _ in rows:
        (runs,) = plots.read_runs([folder / task / name]).values()
        plots.draw(panels[task], runs, "steps", "episode_return", name.upper(), names.index(name))
    for task, axes in panels.items():
        plots.dress(axes, f"{task}: return in training", "steps")
        axes.legend(frameon=False, fontsize=9)
    figure.savefig(out)


def draw_speeds(groups: dict[str, dict[str, dict[str, float]]], out: Path) -> None:
    """From each kind of environment's workloads, and each contender's steps a second on them.

    Each workload has a scale of its own, since their speeds differ by thousands of times.
    """
    heights = [sum(map(len, workloads.values())) + len(workloads) for workloads in groups.values()]
    figure = Figure(figsize=(9.5, 1.2 + 0.2 * sum(heights)), dpi=110, layout="constrained")
    panels = figure.subplots(len(groups), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, workloads) in zip(panels, groups.items(), strict=True):
        at, ticks = 0, []
        for rates in workloads.values():
            ticks.append(at + (len(rates) - 1) / 2)
            for name, rate in rates.items():
                color = "#0072B2" if name == "fastrl" else "#BBBBBB"
                bars = axes.barh(at, rate / max(rates.values()), 0.9, color=color)
                axes.bar_label(bars, [f"{name}: {rate:,.0f}"], padding=4, fontsize=8.5)
                at += 1
            at += 0.8
        axes.set_yticks(ticks, workloads)
        axes.invert_yaxis()
        axes.margins(x=0.32, y=0.02)
        axes.set_xticks([])
        axes.set_title(title, loc="left", fontsize=11)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle(
        "Training steps a second on one core (longer is faster, and each pair has its own scale)",
        x=0.01,
        ha="left",
        fontweight="bold",
    )
    figure.savefig(out)
