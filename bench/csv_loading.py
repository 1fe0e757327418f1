"""The time to load a CSV file, beside pyarrow's own reader, and by the number of columns."""

import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import fastrl

_REPEATS = 5


def _table(rows: int, features: int) -> pa.Table:
    numbers = np.random.default_rng(0).random((features + 3, rows), np.float32)
    steps = np.arange(rows)
    ends = (steps % 1000 == 999) | (steps == rows - 1)
    names = [*(f"obs_{k}" for k in range(features)), "action_0", "action_1", "reward"]
    return pa.table([steps // 1000, *numbers, ends], ["episode", *names, "terminated"])


def _medians(contenders: Mapping[str, Callable[[], object]]) -> dict[str, tuple[float, float]]:
    """Each one's seconds on the clock and of processor time, from interleaved runs."""
    samples: dict[str, list[tuple[float, float]]] = {name: [] for name in contenders}
    for _ in range(_REPEATS):
        for name, run in contenders.items():
            clock, processor = time.perf_counter(), time.process_time()
            run()
            samples[name].append((time.perf_counter() - clock, time.process_time() - processor))
    return {
        name: (median(x for x, _ in each), median(x for _, x in each))
        for name, each in samples.items()
    }


def by_rows(path: Path) -> None:
    pa.csv.write_csv(_table(10**6, 8), path)
    serial = pa.csv.ReadOptions(use_threads=False)
    times = _medians(
        {
            "fastrl": partial(fastrl.load_dataset, path),
            f"pyarrow, {pa.cpu_count()} threads": partial(pa.csv.read_csv, path),
            "pyarrow, one thread": partial(pa.csv.read_csv, path, serial),
        }
    )
    print(f"1,000,000 rows of 13 columns, {path.stat().st_size / 1e6:.0f} MB\n")
    print("| Reader | Seconds | Processor seconds | fastrl's seconds over these |")
    print("|---" * 4 + "|")
    for name, (clock, processor) in times.items():
        print(f"| {name} | {clock:.2f} | {processor:.2f} | {times['fastrl'][0] / clock:.2f} × |")


def by_columns(folder: Path) -> None:
    print("\n| Columns, of 20 rows | CSV, seconds | µs a column | Parquet, seconds | µs a column |")
    print("|---" * 5 + "|")
    for features in (1000, 3000, 10_000, 30_000):
        table, paths = _table(20, features), (folder / "wide.csv", folder / "wide.parquet")
        pa.csv.write_csv(table, paths[0])
        pa.parquet.write_table(table, paths[1])
        times = _medians({x.name: partial(fastrl.load_dataset, x) for x in paths})
        cells = (f"{clock:.2f} | {1e6 * clock / features:.0f}" for clock, _ in times.values())
        print(f"| {features:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        by_rows(Path(scratch) / "long.csv")
        by_columns(Path(scratch))
