"""The run folder: config.toml, metrics.csv and the latest checkpoint."""

import csv
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from fastrl.files.atomic import replacing
from fastrl.files.state_file import PathLike

CONFIG, METRICS, CHECKPOINT = "config.toml", "metrics.csv", "agent.safetensors"


def holds_a_run(path: PathLike) -> bool:
    return any((Path(path) / name).exists() for name in (CONFIG, METRICS, CHECKPOINT))


class RunFolder:
    """Open for writing. Metrics are appended to those of the run up to `steps`."""

    def __init__(self, path: Path, description: Mapping[str, Any], steps: int) -> None:
        self.checkpoint = path / CHECKPOINT
        with replacing(path / CONFIG) as draft:
            draft.write_text(tomli_w.dumps(description), encoding="utf-8")
        self._columns = _drop_rows_after(path / METRICS, steps)
        self._file = (path / METRICS).open("a", newline="", encoding="utf-8", buffering=1)
        self._writer = csv.writer(self._file, lineterminator="\n")

    def log(self, metrics: Mapping[str, Any]) -> None:
        if not self._columns:
            self._columns = list(metrics)
            self._writer.writerow(self._columns)
        self._writer.writerow(_cell(metrics.get(name, math.nan)) for name in self._columns)

    def close(self) -> None:
        self._file.close()


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.7g}"
    return str(int(value))


def _drop_rows_after(path: Path, steps: int) -> list[str]:
    """A run that was killed has logged past its checkpoint. Returns the file's columns."""
    lines = path.read_text(encoding="utf-8").splitlines(keepends=True) if path.exists() else []
    whole = [line for line in lines if line.endswith("\n")]
    try:
        kept = whole[:1] + [line for line in whole[1:] if int(line.partition(",")[0]) <= steps]
    except ValueError:
        raise ValueError(f"{path} was edited: each row must begin with its steps") from None
    if kept != lines:
        with replacing(path) as draft:
            draft.write_text("".join(kept), encoding="utf-8")
    return kept[0].strip().split(",") if kept else []
