"""`learn`: iterations, with evaluation, logs, checkpoints and a progress bar around them."""

import dataclasses
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from fastrl._arguments import suggestion
from fastrl.runs.folder import RunFolder
from fastrl.runs.progress import Progress, shown_progress
from fastrl.training.keeping import Keeper, require_own_folder
from fastrl.training.plan import Plan
from fastrl.training.scoring import Scoring
from fastrl.training.stats import Stats, Unreported
from fastrl.training.stopping import StopSignals
from fastrl.training.trainable import Trainable


class Training:
    """One call of `learn`."""

    def __init__(self, agent: Trainable, plan: Plan, callback: Any, progress: bool | None) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function, got {type(callback).__name__}")
        self._agent, self._plan, self._callback = agent, plan, callback
        self._leads = agent._ranks is None or agent._ranks.leads
        self._shows, self._wants_progress = (
            self._leads and (progress is None or progress),
            bool(progress),
        )
        self._signals = StopSignals()
        self._keeper: Keeper | None = None
        self._bar: Progress | None = None
        self._scoring: Scoring | None = None
        self._half_done = self._snapshot_is_current = False
        if plan.evaluates and plan.eval_every is None:
            plan.eval_every = max((plan.steps - agent.steps) // 10, 1)
        measures = ("return", *getattr(agent.config, "info_keys", ()))
        known = isinstance(plan.best_by, str) and plan.best_by.removeprefix("-") in measures
        if not known and not plan.estimates:
            hint = suggestion(str(plan.best_by), (*measures, *["estimate"] * agent._estimates))
            raise ValueError(
                f"best_by must be 'return' or one of info_keys, or offline 'estimate'; {hint}"
            )

    def run(self) -> None:
        agent, plan = self._agent, self._plan
        if agent._ranks:
            agent._ranks.require_same({"steps": plan.steps, "eval_every": plan.eval_every})
        with ExitStack() as stack:
            if plan.estimates:
                agent._require_estimable()
            if plan.plays and self._leads:
                self._scoring = Scoring(agent, plan, stack)
            if plan.out is not None and self._leads:
                require_own_folder(agent, Path(plan.out))
            if plan.steps > agent.steps:
                agent._begin_learning(plan.steps)
            if plan.out is None:
                agent._unreported = None  # which only a run folder is owed
            else:
                agent._source.enter_run()
                stack.enter_context(self._signals)
            if plan.out is not None and self._leads:
                folder = stack.enter_context(closing(RunFolder(Path(plan.out))))
                self._keeper = Keeper(agent, plan, folder)
                self._keeper.begin()
            stack.push(self._finish)
            if self._shows:
                title = type(agent).__name__
                shown = shown_progress(title, agent.steps, plan.steps, self._wants_progress)
                self._bar = stack.enter_context(shown)
            self._loop()

    def _loop(self) -> None:
        agent, ranks = self._agent, self._agent._ranks
        unwatched, first = not (self._callback or self._keeper or ranks), agent.steps
        while agent._unreported or agent.steps < self._plan.steps:
            if unwatched and agent.steps > first:
                self._iterate_unseen()
            if agent._unreported is None:
                self._iterate()
            go_on = self._report(*agent._unreported) if agent._unreported else None
            stop = (go_on is not None and not go_on) or self._signals.received is not None
            if ranks.any(stop) if ranks else stop:
                break

    def _iterate_unseen(self) -> None:
        """Runs iterations with no stats, short of the next that is evaluated or is the last."""
        agent, last, every = self._agent, self._plan.steps, self._plan.eval_every
        last = min(last, (agent.steps // every + 1) * every) if every else last
        self._half_done = True
        if (shown := agent._iterate_unseen(last)) and self._bar:
            self._bar.advance(shown)
        self._half_done = False

    def _iterate(self) -> None:
        agent, every, before = self._agent, self._plan.eval_every, self._agent.steps
        self._snapshot_is_current = self._keeper is not None and self._keeper.take_snapshot()
        self._half_done = True
        if (stats := self._signals.interruptibly(agent._iterate)) is not None:
            crosses = every and before // every < stats.steps // every
            agent._unreported = Unreported(
                stats, bool(every and (crosses or stats.steps >= self._plan.steps))
            )
        self._half_done = False

    def _report(self, stats: Stats, awaits_evaluation: bool) -> Any:
        """Evaluates, logs and calls back. If that is cut short, the next `learn` does it again."""
        agent, keeper = self._agent, self._keeper
        if awaits_evaluation and self._plan.evaluates:
            stats = self._evaluated(stats)
            agent._unreported = Unreported(stats)
        if keeper:
            keeper.log(stats)
            # A callback may change the agent, so a checkpoint from before it must call it again.
            agent._unreported = agent._unreported if self._callback else None
            keeper.save_if_due()
        if self._bar:
            self._bar.advance(vars(stats))
        if not self._callback:
            agent._unreported = None
            return None
        agent._source.leave()
        try:
            return self._signals.interruptibly(self._call_back, stats)
        except (KeyboardInterrupt, SystemExit):
            # Cut short by a signal, it may have done half of what it does to the agent.
            self._half_done = self._signals.cut_something_short
            raise

    def _call_back(self, stats: Stats) -> Any:
        self._agent._unreported = None
        return self._callback(stats)

    def _evaluated(self, stats: Stats) -> Stats:
        def score() -> dict[str, Any]:
            played = self._scoring.score(self._bar) if self._scoring else {}
            plan = self._plan
            return played | (self._agent._estimate(plan.estimate_steps) if plan.estimates else {})

        ranks = self._agent._ranks
        try:
            scores = self._signals.interruptibly(
                lambda: ranks.from_leader(score) if ranks else score()
            )
        except BaseException:
            if self._keeper:
                self._keeper.log(stats)
            raise
        return dataclasses.replace(stats, **scores)

    def _finish(self, failure: type[BaseException] | None, *_: Any) -> None:
        agent, keeper = self._agent, self._keeper
        if not self._half_done:
            agent._source.leave()
            if keeper:
                keeper.save(if_changed=not self._callback)
            return
        agent._unreported = None
        agent._source.cut_short()
        if keeper:
            # After an error it stays where it is: going back would only meet the error again.
            interrupted = failure is not None and not issubclass(failure, Exception)
            keeper.save_snapshot(interrupted and self._snapshot_is_current and not agent._ranks)
