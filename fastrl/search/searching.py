"""The course of a search: trials on the workers until there are enough, and then fresh seeds."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from math import inf
from pathlib import Path
from statistics import fmean
from typing import Any

from fastrl.runs.comparison import Comparison, compared
from fastrl.runs.tables import figure
from fastrl.search.confirmation import BEST, DEFAULTS, alone_in, confirmed, publish
from fastrl.search.experiment import Experiment
from fastrl.search.space import Space, labels_of, options_in
from fastrl.search.studies import Study, outcome_of
from fastrl.search.trial_log import line_of, row_of, shown
from fastrl.search.workers import Ask, Workers

_POLL_SECONDS = 1.0


class Search:
    """Runs a search's trials, and then confirms the winner.

    A search's workers are forked from it, so a task need only hold a trial's parameters.
    """

    def __init__(
        self,
        experiment: Experiment,
        space: Space,
        seeds: Sequence[int],
        prune: bool,
        progress: bool | None,
    ) -> None:
        self._experiment, self._space, self._seeds = experiment, space, seeds
        self._prune, self._progress = prune, progress

    def work(self, task: tuple[Any, ...], ask: Ask) -> Any:
        """Runs in a worker: a trial, or with a seed and a folder one run of the confirmation."""
        drawn, *run = task
        options = options_in(self._space, drawn)
        if run:
            return confirmed(self._experiment, options, labels_of(self._space, drawn), *run)
        goes_on = (lambda *progress: ask(progress)) if self._prune else None
        return self._experiment.trial(options, self._seeds, goes_on)

    def run_trials(self, study: Study, workers: Workers, count: int, seed: int) -> Any:
        """Returns the best trial once so many have ended, whichever processes ran them."""
        if {outcome_of(x) for x in study.trials()} == {"failed"}:  # the cause may have been mended
            count += len(study.trials())
        with shown("Trials", count, self._progress) as show:

            def end(number: int, result: Any) -> None:
                study.end(number, result)
                for trial in (x for x in study.trials() if x.number == number):
                    show(*_standing(study.trials()), line_of(row_of(trial, self._space)))

            try:
                while True:
                    study.look_after_claims()
                    while workers.has_room and len(trials := study.trials()) < count:
                        number, drawn = study.begin(seed)
                        if twin := next((x for x in _complete(trials) if x.params == drawn), None):
                            end(number, twin.value)  # the same seeds would give the same runs
                        else:
                            workers.start(number, (drawn,))
                    show(*_standing(trials := study.trials()))
                    if study.running:
                        for finished in workers.wait(study.goes_on, _POLL_SECONDS):
                            end(*finished)
                    elif any(outcome_of(x) == "running" for x in trials):  # in another process
                        time.sleep(_POLL_SECONDS)
                    elif len(trials) >= count:
                        return _winner(trials)
            finally:
                study.give_up()

    def confirm(self, winner: Any, workers: Workers, count: int, out: Path | None) -> Comparison:
        """Runs the winner and the defaults on `count` seeds that no trial has had."""
        seeds = range(max(self._seeds) + 1, max(self._seeds) + 1 + count)
        groups = {BEST: (winner.params, f"trial-{winner.number}"), DEFAULTS: ({}, DEFAULTS)}
        tasks = {
            f"{name}/seed-{seed}": (drawn, seed, out and out / folder / f"seed-{seed}")
            for name, (drawn, folder) in groups.items()
            for seed in seeds
        }
        found: dict[str, list[float]] = {}
        lock = alone_in(out) if out else nullcontext()
        with lock, shown("Fresh seeds", len(tasks), self._progress) as show:
            for name, scores in workers.each(tasks.items()):
                found[name] = scores
                show(len(found), "", f"{name}: {figure(fmean(scores))}")
                if name == next(iter(tasks)) and (run := tasks[name][2]):  # before any can fail
                    publish(self._experiment, winner.params, run)
        returns = {name: [found[f"{name}/seed-{seed}"] for seed in seeds] for name in groups}
        return compared(returns, "estimate" if self._experiment.estimates else "return")


def _complete(trials: list[Any]) -> list[Any]:
    return [x for x in trials if outcome_of(x) == "complete"]


def _standing(trials: list[Any]) -> tuple[int, str]:
    scores = [x.value for x in _complete(trials)]
    ended = sum(outcome_of(x) != "running" for x in trials)
    return ended, f"best {figure(max(scores))}" if scores else ""


def _winner(trials: list[Any]) -> Any:
    """Returns the best trial; of equal ones, as at a task's maximum, the highest on its way."""
    if complete := _complete(trials):
        return max(
            complete, key=lambda x: (x.value, fmean(x.intermediate_values.values() or [-inf]))
        )
    ends = Counter(x.user_attrs.get("error") or outcome_of(x) for x in trials)
    ((cause, count),) = ends.most_common(1)
    raise ValueError(f"no trial was completed. {count} of {len(trials)} ended with: {cause}")
