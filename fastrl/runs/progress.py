"""The progress of `learn` and `evaluate`: a bar, or without a terminal a line now and then."""

import math
import sys
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

_REFRESH_SECONDS, _PATIENCE_SECONDS = 0.1, 1.0
_FIRST_LINE_SECONDS, _MOST_SECONDS_BETWEEN_LINES = 2.0, 60.0
_RECENT_EPISODES = 20
_SHOWN_ONLINE = (("eval_return", "eval"),)
_SHOWN_OFFLINE = (
    ("mean_q", "Q"),
    ("action_error", "action error"),
    ("estimate", "estimate"),
    *_SHOWN_ONLINE,
)


def interactive() -> bool:
    """Whether a person is likely to be watching: on a terminal, or in a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def bar_display(transient: bool = False) -> Any:
    from rich import progress  # here, since it takes 50 ms to import
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", style="bold", markup=False),
        progress.BarColumn(bar_width=16),
        progress.TextColumn("{task.fields[status]}", markup=False),
        progress.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=transient,
        redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),
    )


def _playing(played: int, episodes: int, step: int) -> str:
    return f"episode {played + 1} of {episodes}, step {step:,}"


class Progress(ABC):
    """Sums up the iterations of one call of `learn`."""

    def __init__(self, first: int, pause: float) -> None:
        self._pause = pause
        self._first = self._steps = first
        self._recent: deque[tuple[int, float]] = deque(maxlen=_RECENT_EPISODES)
        self._latest: dict[str, float] = {}
        self._started = self._shown = time.perf_counter()

    def advance(self, stats: Mapping[str, Any]) -> None:
        self._steps = stats["steps"]
        if stats.get("episodes"):
            self._recent.append((stats["episodes"], stats["episode_return"]))
        for name, label in _SHOWN_ONLINE if "episodes" in stats else _SHOWN_OFFLINE:
            if not math.isnan(value := stats.get(name, math.nan)):
                self._latest[label] = value
        if time.perf_counter() - self._shown >= self._pause:
            self.refresh()

    def evaluating(self, played: int, episodes: int, step: int) -> None:
        if (now := time.perf_counter()) - self._shown >= self._pause:
            self._shown = now
            self._show(f"evaluating {_playing(played, episodes, step)}")

    @abstractmethod
    def _show(self, status: str) -> None: ...

    def refresh(self) -> None:
        self._shown = time.perf_counter()
        done = self._steps - self._first
        status = f"{self._steps:,} steps  {done / (self._shown - self._started):,.0f}/s"
        episodes, total = 0, 0.0
        for count, mean in reversed(self._recent):
            if episodes < _RECENT_EPISODES:
                episodes, total = episodes + count, total + count * mean
        if episodes:
            status += f"  return {total / episodes:,.1f}"
        status += "".join(f"  {label} {value:.4g}" for label, value in self._latest.items())
        self._show(status)


class _Bar(Progress):
    def __init__(self, title: str, first: int, last: int) -> None:
        super().__init__(first, _REFRESH_SECONDS)
        self.display = bar_display()
        self._task = self.display.add_task(title, total=max(last - first, 1), status="")

    def _show(self, status: str) -> None:
        done = self._steps - self._first
        self.display.update(self._task, completed=done, status=status, refresh=True)


class _Lines(Progress):
    """Progress as lines of text, after pauses that double up to a minute."""

    def __init__(self, title: str, first: int, last: int, wanted: bool) -> None:
        super().__init__(first, 0 if wanted else _FIRST_LINE_SECONDS)
        self._title, self._total, self.shown_at = title, max(last - first, 1), -1

    def _show(self, status: str) -> None:
        share = min((self._steps - self._first) / self._total, 1)
        print(f"{self._title} {share:4.0%}  {status}", file=sys.stderr, flush=True)
        self.shown_at = self._steps
        self._pause = min(2 * self._pause or _FIRST_LINE_SECONDS, _MOST_SECONDS_BETWEEN_LINES)

    def finish(self) -> None:
        if self.shown_at not in (-1, self._steps):
            self.refresh()


@contextmanager
def shown_progress(title: str, first: int, last: int, wanted: bool) -> Iterator[Progress]:
    """Yields the display of a run's progress.

    Unless it is `wanted`, a run with no terminal shows nothing until it has lasted.
    """
    with ExitStack() as stack:
        if interactive():
            stack.enter_context((bar := _Bar(title, first, last)).display)
            stack.callback(bar.refresh)
            yield bar
        else:
            stack.callback((lines := _Lines(title, first, last, wanted)).finish)
            yield lines


@contextmanager
def evaluation_bar(wanted: bool | None) -> Iterator[Callable[[int, int, int], None] | None]:
    """Yields what to call at each step. Unasked, it shows only once the evaluation has lasted."""
    if not (interactive() if wanted is None else wanted):
        yield None
        return
    due, shown = time.perf_counter() + (0 if wanted else _PATIENCE_SECONDS), None

    def on_step(played: int, episodes: int, step: int) -> None:
        nonlocal due, shown
        if (now := time.perf_counter()) >= due:
            if shown is None:
                display = stack.enter_context(bar_display(transient=not wanted))
                shown = display, display.add_task("Evaluating", total=episodes, status="")
            due, status = now + _REFRESH_SECONDS, _playing(played, episodes, step)
            shown[0].update(shown[1], completed=played, status=status, refresh=True)

    with ExitStack() as stack:
        yield on_step
