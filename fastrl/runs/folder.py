"""The run folder: config.toml, metrics.csv, and the latest and the best checkpoint."""

import csv
import fcntl
import io
import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import tomli_w

from fastrl._extras import needed
from fastrl.files.atomic import remove_drafts, replacing
from fastrl.files.state_file import PathLike

CONFIG, METRICS = "config.toml", "metrics.csv"
CHECKPOINT, BEST = "agent.safetensors", "best.safetensors"


def holds_a_run(path: PathLike) -> bool:
    return any((Path(path) / name).exists() for name in (CONFIG, METRICS, CHECKPOINT))


def read_metrics(path: Path) -> Iterator[list[str]]:
    """The header, and then each whole row: a kill may have cut the last one short."""
    if path.exists():
        with path.open(newline="", encoding="utf-8") as file:
            yield from csv.reader(line for line in file if line.endswith("\n"))


class RunFolder:
    """Open for writing, by this process alone. The run in it is taken to have reached `steps`."""

    def __init__(self, path: Path, steps: int) -> None:
        self._path, self._steps = path.resolve(), steps
        self.checkpoint, self.best = self._path / CHECKPOINT, self._path / BEST
        self._path.mkdir(parents=True, exist_ok=True)
        self._stack = ExitStack()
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
        self._file: io.TextIOWrapper | None = None
        self._board: Any = None

    def begin(self, description: Mapping[str, Any], best_by: str, tensorboard: bool) -> None:
        with replacing(self._path / CONFIG) as draft:
            draft.write_text(tomli_w.dumps(description), encoding="utf-8")
        key, self._sign = best_by.removeprefix("-"), -1 if best_by.startswith("-") else 1
        self._best_column = "eval_return" if key == "return" else f"eval_info/{key}"
        self._columns: list[str] = []
        self._rewrite([])
        self._started = time.perf_counter() - self._seconds
        if tensorboard:
            needed("tensorboard", "tensorboard=True")
            writer = needed("torch.utils.tensorboard", "tensorboard=True").SummaryWriter
            self._board = self._stack.enter_context(writer(self._path, purge_step=self._steps + 1))

    def _rewrite(self, columns: list[str]) -> None:
        """Adds any new columns, and drops the rows that a killed run logged past its checkpoint."""
        path = self._path / METRICS
        if self._file:
            self._file.close()
        rows = read_metrics(path)
        earlier = next(rows, [])
        self._columns = list(dict.fromkeys(earlier + columns))
        self._best, self._seconds = -math.inf, 0.0
        with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, self._columns, lineterminator="\n")
            if self._columns:
                writer.writeheader()
            try:
                for row in (dict(zip(earlier, cells, strict=True)) for cells in rows):
                    if int(row["steps"]) <= self._steps:
                        self._seconds = float(row["seconds"])
                        self._improves(row)
                        writer.writerow(row)
            except (ValueError, KeyError):
                raise ValueError(f"{path} was edited: a row doesn't fit its header") from None
        self._file = path.open("a", newline="", encoding="utf-8", buffering=1)

    def _improves(self, row: Mapping[str, str]) -> bool:
        """The later of two equal scores wins: it has learned for longer."""
        if better := self._sign * float(row.get(self._best_column) or "nan") >= self._best:
            self._best = self._sign * float(row[self._best_column])
        return better

    def log(self, stats: Mapping[str, Any]) -> bool:
        """Returns whether the row holds the best evaluation so far."""
        numbers = {"steps": stats["steps"], "seconds": time.perf_counter() - self._started}
        for name, value in stats.items():
            if isinstance(
                value, dict
            ):  # after the prefix, no spreadsheet takes a key for a formula
                numbers.update((f"{name}/{key}", x) for key, x in value.items())
            else:
                numbers[name] = value
        if numbers.keys() - self._columns:
            self._rewrite(list(numbers))
        self._steps, row = stats["steps"], {name: _cell(x) for name, x in numbers.items()}
        assert self._file is not None
        self._file.write(",".join([row.get(name, "") for name in self._columns]) + "\n")
        for name, value in numbers.items() if self._board else ():
            if name != "steps" and not math.isnan(value):
                self._board.add_scalar(name, value, self._steps)
        return self._improves(row)

    def sync(self) -> None:
        if self._file:
            self._file.flush()
            os.fsync(self._file.fileno())

    def close(self) -> None:
        with self._stack:
            if getattr(self, "_file", None):
                self._file.close()  # type: ignore[union-attr]


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.7g}"
    return str(int(value))
