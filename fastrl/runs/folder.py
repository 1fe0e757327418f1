"""The run folder: config.toml, metrics.csv, and the latest and the best checkpoint."""

import csv
import fcntl
import math
import os
import time
import warnings
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, TextIO

import tomli_w

from fastrl.files.atomic import remove_drafts, replacing
from fastrl.files.state_file import PathLike, read_state
from fastrl.runs.board import Board
from fastrl.runs.metrics import Metrics, Row

CONFIG, METRICS = "config.toml", "metrics.csv"
CHECKPOINT, BEST = "agent.safetensors", "best.safetensors"
LEAST_SUPPORT = 0.8  # of an estimate that is trusted


def holds_a_run(path: PathLike) -> bool:
    """Whether a folder has a run's files. A run that failed before its first step doesn't count."""
    metrics, checkpoint = Path(path, METRICS), Path(path, CHECKPOINT)
    if checkpoint.exists() and not (metrics.exists() and metrics.stat().st_size):
        with suppress(ValueError, KeyError):
            return bool(read_state(checkpoint, "checkpoint", mapped=True)["steps"])
    return any(Path(path, name).exists() for name in (CONFIG, METRICS, CHECKPOINT))


def score_column(best_by: str) -> tuple[str, int]:
    """Returns the metric that `best_by` names, and -1 if lower is better or else 1."""
    key, sign = best_by.removeprefix("-"), -1 if best_by.startswith("-") else 1
    return "eval_return" if key == "return" else f"eval_info/{key}", sign


class RunFolder:
    """A run folder that is open for writing, by this process alone."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self.checkpoint, self.best = self._path / CHECKPOINT, self._path / BEST
        self._path.mkdir(parents=True, exist_ok=True)
        self._stack = ExitStack()
        self._file: TextIO | None = None
        self._board: Board | None = None
        descriptor = os.open(self._path, os.O_RDONLY)
        self._stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # forks share the lock
        except BlockingIOError:
            self.close()
            raise FileExistsError(f"another process is writing to {path}") from None
        except OSError:
            pass  # some network file systems have no locks
        remove_drafts(self._path)

    def read_back(self, steps: int, best_by: str, estimates: bool, again: bool) -> None:
        """Takes the metrics back to a run that has reached `steps`, and will log that row `again`.

        A run that was killed has logged rows past its checkpoint.
        """
        self._best_column, self._sign = score_column(best_by)
        self._best_column = "estimate" if estimates else self._best_column
        self._best, self._steps, self._gamma = (False, -math.inf), steps - again, ""
        last = {"steps": 0.0, "seconds": 0.0}
        earlier = Metrics(self._path / METRICS)
        for last in (row for row in earlier if row["steps"] <= self._steps):
            self._improves(last)
        self._rewrite(earlier, [])
        self._started = time.perf_counter() - (
            0 if math.isnan(last["seconds"]) else last["seconds"]
        )
        if last["steps"] < steps and not again and self.checkpoint.exists():
            warnings.warn(
                f"{self._path / METRICS} has no rows from step {last['steps']:,.0f} to {steps:,}",
                stacklevel=2,
            )

    def describe(self, description: Mapping[str, Any]) -> None:
        with replacing(self._path / CONFIG) as draft:
            draft.write_text(tomli_w.dumps(description), encoding="utf-8")

    def open_board(self, options: Mapping[str, Any]) -> None:
        self._board = self._stack.enter_context(
            closing(Board(self._path, self._steps + 1, options))
        )

    def _rewrite(self, earlier: Metrics, columns: Iterable[str]) -> None:
        """Writes the rows up to the run's steps again, with any new columns."""
        path, self._columns = (
            self._path / METRICS,
            list(dict.fromkeys([*earlier.columns, *columns])),
        )
        if not self._columns and not path.exists():
            return
        with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            if self._columns:
                writer.writerow(self._columns)
            writer.writerows(self._cells(row) for row in earlier if row["steps"] <= self._steps)
        if self._file:
            self._file.close()
        self._file = path.open("a", newline="", encoding="utf-8", buffering=1)
        self._writer = csv.writer(self._file, lineterminator="\n")

    def _cells(self, row: Row) -> list[str]:
        return [_cell(row.get(name, math.nan)) for name in self._columns]

    def _improves(self, row: Row) -> bool:
        """Returns whether a row holds the best score so far, and notes it if so.

        The later of two equal scores wins: it has learned for longer.

        An estimate of a policy that leaves the data loses to any other, since it tends to be high.
        Estimates by another discount can't be compared, so a change of gamma begins anew.
        """
        gamma = _cell(row.get("options/gamma", math.nan))
        if self._best_column == "estimate" and gamma != self._gamma:
            self._best, self._gamma = (False, -math.inf), gamma
        score, support = (
            float(_cell(row.get(name, math.nan)) or "nan")
            for name in (self._best_column, "support")
        )
        trusted = self._best_column != "estimate" or support >= LEAST_SUPPORT
        if better := not math.isnan(score) and (trusted, self._sign * score) >= self._best:
            self._best = trusted, self._sign * score
        return better

    def log(self, stats: Mapping[str, Any]) -> bool:
        """Writes an iteration's row, and returns whether it holds the best evaluation so far."""
        row = {"steps": stats["steps"], "seconds": time.perf_counter() - self._started}
        for name, value in stats.items():
            if isinstance(value, dict):  # after the prefix, no spreadsheet sees a formula in a key
                row.update({f"{name}/{key}": x for key, x in value.items()})
            else:
                row[name] = value
        if row.keys() - self._columns:
            self._rewrite(Metrics(self._path / METRICS), row)
        self._steps = stats["steps"]
        self._writer.writerow(self._cells(row))
        if self._board:
            self._board.log(row)
        return self._improves(row)

    def sync(self) -> None:
        if self._file:
            self._file.flush()
            os.fsync(self._file.fileno())

    def close(self) -> None:
        with self._stack:
            if self._file:
                self._file.close()


def _cell(value: float) -> str:
    """Writes a whole number in full, and any other to the seven digits that float32 has."""
    text = f"{value:.7g}"
    if "e+" in text and abs(value) < 2**53:
        return str(int(value if value % 1 == 0 else float(text)))
    return "" if text == "nan" else text
