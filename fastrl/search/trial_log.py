"""A search's trials for people to read: as they end, and as a table."""

import csv
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from fastrl.files.atomic import replacing
from fastrl.runs.progress import bar_display, interactive
from fastrl.runs.tables import figure
from fastrl.search.space import Space, labels_of
from fastrl.search.studies import outcome_of

TRIALS = "trials.csv"


def row_of(trial: Any, space: Space) -> dict[str, Any]:
    """Returns a trial's facts. The score of one that was cut short is its last."""
    return {
        "trial": trial.number,
        "outcome": outcome_of(trial),
        "score": trial.value,
        "seconds": trial.duration and round(trial.duration.total_seconds(), 2),
        "options": labels_of(space, trial.params),
        "error": trial.user_attrs.get("error"),
    }


def write_table(rows: Sequence[dict[str, Any]], space: Space, path: Path) -> None:
    with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        names = ["trial", "outcome", "score", "seconds", *(f"options/{x}" for x in space), "error"]
        writer = csv.DictWriter(file, names, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        for row in rows:
            writer.writerow(row | {f"options/{k}": _text(x) for k, x in row["options"].items()})


def _text(label: Any) -> str:
    """Returns a label as text, quoted if a spreadsheet might take it for a formula."""
    plain = not isinstance(label, str) or label[:1].isalnum() or label[:1] in "[{"
    return "none" if label is None else str(label) if plain else json.dumps(label)


def spelled(options: dict[str, Any]) -> str:
    return ", ".join(f"{name}={_text(x)}" for name, x in options.items())


def line_of(row: dict[str, Any]) -> str:
    ending = figure(row["score"]) if row["outcome"] == "complete" else row["outcome"]
    cause = f" ({row['error']})" if row["error"] else ""
    return repr(f"Trial {row['trial']}: {ending}{cause}  {spelled(row['options'])}")[1:-1]


@contextmanager
def shown(title: str, total: int, wanted: bool | None) -> Iterator[Callable[..., None]]:
    """Yields what to call with the count so far, a status, and any line that should stay."""
    with ExitStack() as stack:
        bar = wanted is not False and interactive() and stack.enter_context(bar_display())
        task = bar and bar.add_task(title, total=total, status="")

        def show(done: int, status: str, line: str | None = None) -> None:
            if bar:
                if line:
                    bar.console.out(line, highlight=False)
                bar.update(
                    task, completed=done, status=f"{done} of {total}  {status}", refresh=True
                )
            elif line and wanted is not False:
                print(f"[{done}/{total}] {line}", file=sys.stderr, flush=True)

        yield show
