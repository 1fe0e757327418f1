"""Learning curves from run folders, and the scores of finished runs."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrl._arguments import suggestion
from fastrl._extras import needed
from fastrl.files.toml import read_toml
from fastrl.runs.folder import CONFIG, METRICS
from fastrl.runs.metrics import Metrics
from fastrl.runs.summary import interval

_POINTS = 80
_DEFAULTS = ("episode_return", "eval_return", "estimate", "action_error", "policy_loss")
_TITLES = {"episode_return": "Return in training", "eval_return": "Return in evaluation"}
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")


class Run(NamedTuple):
    path: Path
    config: dict[str, Any]
    columns: dict[str, NDArray[np.float64]]

    def measured(self, metric: str) -> bool:
        return metric in self.columns and bool(np.isfinite(self.columns[metric]).any())


def read_runs(folders: Sequence[Path]) -> dict[str, list[Run]]:
    """Reads the runs in some folders, by label. Runs that differ only in their seed share one."""
    groups: dict[str, list[Run]] = {}
    for folder in folders:
        own = (
            [folder]
            if (folder / METRICS).exists()
            else sorted(x.parent for x in folder.glob(f"*/{METRICS}"))
        )
        if not own:
            raise FileNotFoundError(f"{folder} holds no run: it has no {METRICS}")
        for run in map(_read, own):
            same = [
                run.config.get(x) for x in ("algorithm", "source", "options", "init_from", "engine")
            ]
            groups.setdefault(json.dumps(same, default=str), []).append(run)
    labelled: dict[str, list[Run]] = {}
    for runs in groups.values():
        first = runs[0].path.resolve()
        label = first.parent.name if first.name.startswith("seed-") else first.name
        label = str(runs[0].path) if label in labelled else label
        labelled[label] = runs
    return labelled


def _read(path: Path) -> Run:
    try:
        config = read_toml(path / CONFIG)
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    metrics = Metrics(path / METRICS)
    names = metrics.columns or ["steps"]
    cells = (value for row in metrics for value in row.values())
    table = np.fromiter(cells, np.float64).reshape(-1, len(names))
    return Run(path, config, dict(zip(names, table.T, strict=True)))


def _smoothed(run: Run, x: str, metric: str) -> tuple[NDArray[Any], ...]:
    """The mean position, value and deviation within each of some equal spans of x."""
    kept = np.isfinite(run.columns[metric])
    xs, ys = run.columns[x][kept], run.columns[metric][kept]
    per_episode = metric.startswith(("episode_", "info/"))
    weights = run.columns["episodes"][kept] if per_episode else np.ones(len(xs))
    points = _POINTS if len(xs) > _POINTS or not per_episode else max(len(xs), 1)
    span = np.unique(np.ceil(xs / max(xs.max(), 1e-9) * points), return_inverse=True)[1]
    at, mean, square = (
        np.bincount(span, weights * v) / np.bincount(span, weights) for v in (xs, ys, ys**2)
    )
    return at, mean, np.sqrt(np.maximum(square - mean**2, 0))


def draw(axes: Any, runs: Sequence[Run], x: str, metric: str, label: str, number: int) -> Any:
    """Draws the mean learning curve of some runs, with a band around it.

    The band is the mean's 95% bootstrap interval, or for one run the deviation along it.
    """
    curves = [_smoothed(run, x, metric) for run in runs]
    at, middle, deviation = min(curves, key=lambda curve: curve[0][-1])
    low, high = middle - deviation, middle + deviation
    if len(curves) > 1:
        middle, low, high = interval(
            np.stack([np.interp(at, curve[0], curve[1]) for curve in curves], -1)
        )
        label += f" ({len(curves)} seeds)"
    colour, marker = _COLOURS[number % len(_COLOURS)], "o" if len(at) < 15 else None
    axes.fill_between(at, low, high, color=colour, alpha=0.18, linewidth=0)
    style = ("-", "--", ":")[number // len(_COLOURS) % 3]
    return axes.plot(
        at, middle, style, color=colour, linewidth=1.8, marker=marker, markersize=3, label=label
    )[0]


def dress(axes: Any, title: str, x: str) -> None:
    axes.set_title(title, loc="left", fontsize=11, parse_math=False)
    axes.set_xlabel("Steps" if x == "steps" else "Wall time, seconds")
    if x == "steps":
        axes.xaxis.set_major_formatter(needed("matplotlib.ticker", "a plot").EngFormatter(sep=""))
    axes.set_xlim(left=0)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def plot(folders: Sequence[Path], out: Path, x: str, metrics: Sequence[str]) -> None:
    groups = read_runs(folders)
    runs = [run for each in groups.values() for run in each]
    known = list(dict.fromkeys(name for run in runs for name in run.columns if run.measured(name)))
    for metric in set(metrics) - set(known):
        raise ValueError(f"no run has measured {metric!r}; {suggestion(metric, known)}")
    usual = [name for name in _DEFAULTS if name in known]
    usual = [name for name in usual if name.endswith("_return")] or usual[:1]
    metrics = metrics or usual + [name for name in known if name.startswith("info/")]
    if not metrics:
        raise ValueError("these runs have logged nothing yet")

    columns = min(len(metrics), 3)
    rows = -(-len(metrics) // columns)
    size = (max(5 * columns, 7), 3.6 * rows + 0.3 * -(-len(groups) // 3) + 0.2)
    figure = needed("matplotlib.figure", "a plot").Figure(
        figsize=size, dpi=130, layout="constrained"
    )
    lines = {}
    for k, metric in enumerate(metrics):
        axes = figure.add_subplot(rows, columns, k + 1)
        for number, (label, each) in enumerate(groups.items()):
            if measured := [run for run in each if run.measured(metric)]:
                lines[label] = draw(axes, measured, x, metric, label, number)
        dress(axes, _TITLES.get(metric, metric), x)
    labels = [f" {line.get_label()}" for line in lines.values()]  # a leading _ would hide one
    legend = figure.legend(
        lines.values(),
        labels,
        loc="outside lower center",
        ncols=min(len(lines), columns + 1),
        frameon=False,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(out)


def plot_scores(runs: Sequence[Any], measure: str, out: Path) -> None:
    """Draws a row for each of a comparison's runs."""
    figure = needed("matplotlib.figure", "a plot").Figure(
        figsize=(7, 1.2 + 0.55 * len(runs)), dpi=130, layout="constrained"
    )
    axes = figure.add_subplot()
    for row, run in enumerate(runs):
        colour, seeds = _COLOURS[row % len(_COLOURS)], run.returns.mean(1)
        axes.barh(row, run.high - run.low, 0.5, run.low, color=colour, alpha=0.2)
        axes.plot([run.mean] * 2, [row - 0.25, row + 0.25], color=colour, linewidth=2)
        axes.plot(seeds, row + np.linspace(-0.15, 0.15, len(seeds) + 2)[1:-1], ".", color=colour)
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(runs)), [x.name for x in runs], parse_math=False)
    axes.set_ylim(len(runs) - 0.5, -0.5)
    axes.set_title("Each seed, and the mean with its 95% interval", loc="left", fontsize=11)
    axes.set_xlabel(measure.capitalize())
    axes.grid(axis="x", alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(out)
