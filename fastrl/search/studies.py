"""An Optuna study that several processes may share, any of which may be killed."""

import socket
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from fastrl._extension import core
from fastrl._extras import needed
from fastrl.search.experiment import PRUNED
from fastrl.search.facts import require_same
from fastrl.search.space import Space
from fastrl.search.workers import Failure

# A process renews its claim on a trial so often, and loses it after so long without that.
RENEWAL_SECONDS, _LAPSE_SECONDS = 5.0, 60.0
_ENTRY = b'{"op_code"'  # how each line of a journal begins
_OURS = "fastrl"  # the attribute of a study that holds its facts


@contextmanager
def quiet_optuna() -> Iterator[None]:
    optuna = needed("optuna", "tuning")
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(before)


def _opened(storage: Any) -> Any:
    """Opens Optuna's storage. A path means a journal, which works on a shared file system."""
    if not isinstance(storage, str | Path) or "://" in str(storage):
        return storage
    journal = needed("optuna.storages.journal", "tuning")
    (path := Path(storage).resolve()).parent.mkdir(parents=True, exist_ok=True)
    lock = journal.JournalFileOpenLock(str(path), grace_period=5)  # a kill may leave it
    lock.acquire()
    try:
        with path.open("a+b") as file:
            file.seek(0)
            if not _ENTRY.startswith((lines := file.read())[: len(_ENTRY)]):
                raise FileExistsError(f"{storage} is no journal of Optuna's")
            file.truncate(lines.rfind(b"\n") + 1)  # a full disk may have cut the last one short
    finally:
        lock.release()
    try:
        return journal.JournalStorage(journal.JournalFileBackend(str(path), lock))
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"the journal {storage} is damaged") from None


class Study:
    """Hands out trials, and records their ends.

    Attributes:
        study: Optuna's own.
    """

    def __init__(self, storage: Any, name: str, facts: Mapping[str, Any], space: Space) -> None:
        self._optuna = optuna = needed("optuna", "tuning")
        self._states, self._space = optuna.trial.TrialState, space
        self.study = optuna.create_study(
            storage=_opened(storage),
            study_name=name,
            direction="maximize",
            pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=2),
            load_if_exists=True,
        )
        if not self.study.user_attrs.get(_OURS) and self.study.trials:
            raise ValueError(f"the study {name!r} is none of fastrl's: choose another study")
        if _OURS not in self.study.user_attrs:
            self.study.set_user_attr(_OURS, facts)
        require_same(self.study.user_attrs[_OURS], facts)
        self._owner = [socket.gethostname(), (own := psutil.Process()).pid, own.create_time()]
        self._running: dict[int, Any] = {}
        self._claims: dict[int, tuple[Any, float]] = {}  # of others: the last seen, and since when
        self._renewed = time.monotonic()

    def trials(self) -> list[Any]:
        """Returns the trials that have ended or are running, without interrupted ones."""
        return [x for x in self.study.get_trials(deepcopy=False) if outcome_of(x)]

    def begin(self, seed: int) -> tuple[int, dict[str, Any]]:
        """Returns a new trial's number and parameters."""
        trial = self.study.ask()
        trial.set_user_attr("claim", [*self._owner, 0])
        self._running[trial.number] = trial
        # Seeded by the number, so that no process repeats another's draws, or its own earlier ones.
        self.study.sampler = self._optuna.samplers.TPESampler(
            seed=core.subkey(seed, trial.number) % 2**32, multivariate=True, constant_liar=True
        )
        return trial.number, {name: x.suggest(trial, name) for name, x in self._space.items()}

    def goes_on(self, number: int, progress: tuple[int, float]) -> bool:
        """Records a trial's score at a stage, and returns whether it is worth going on."""
        with self._unless_lapsed():
            self._running[number].report(progress[1], progress[0])
            return not self._running[number].should_prune()
        return False

    def end(self, number: int, result: float | str | Failure) -> None:
        """Records how a trial has ended.

        A pruned trial, unlike a failed one, teaches the sampler to avoid its parameters.
        """
        trial, states = self._running.pop(number), self._states
        with self._unless_lapsed():
            if isinstance(result, float):
                self.study.tell(trial, result)
                return
            outcome = result
            if isinstance(result, Failure):
                trial.set_user_attr("error", f"{result.kind}: {result.message}"[:500])
                outcome = "diverged" if result.kind == "FloatingPointError" else "failed"
            trial.set_user_attr("outcome", outcome)
            self.study.tell(trial, state=states.FAIL if outcome == "failed" else states.PRUNED)

    @property
    def running(self) -> bool:
        """Whether this process has a trial running."""
        return bool(self._running)

    def look_after_claims(self) -> None:
        """Renews this process's claims, and puts each trial back whose process has gone."""
        now, running = time.monotonic(), (self._states.RUNNING,)
        if now - self._renewed > RENEWAL_SECONDS:
            self._renewed = now
            for trial in self._running.values():
                with self._unless_lapsed():
                    trial.set_user_attr("claim", [*self._owner, now])
        for trial in self.study.get_trials(deepcopy=False, states=running):
            if trial.number not in self._running and self._abandoned(trial, now):
                self._put_back(trial)

    def give_up(self) -> None:
        """Puts this process's trials back, for another to run."""
        while self._running:
            self._put_back(self._running.popitem()[1])

    def _abandoned(self, trial: Any, now: float) -> bool:
        """Whether a trial's process has gone. No two machines' clocks are compared."""
        claim = trial.user_attrs.get("claim")
        if claim and claim[0] == self._owner[0] and not _lives(*claim[1:3]):
            return True
        if trial.number not in self._claims or self._claims[trial.number][0] != claim:
            self._claims[trial.number] = claim, now
        return now - self._claims[trial.number][1] > (_LAPSE_SECONDS if claim else RENEWAL_SECONDS)

    def _put_back(self, trial: Any) -> None:
        with self._unless_lapsed(), suppress(ValueError):  # another process may have been first
            self.study.tell(trial.number, state=self._states.FAIL)
            self.study.enqueue_trial(trial.params)

    def _unless_lapsed(self) -> suppress:
        """Suppresses the error of writing to a trial that has been put back.

        Another process puts a trial back if this one has been stopped for long.
        """
        return suppress(self._optuna.exceptions.UpdateFinishedTrialError)


def outcome_of(trial: Any) -> str | None:
    """Returns how a trial has ended, or "running". None is for one that waits or was put back."""
    usual = {"COMPLETE": "complete", "RUNNING": "running", "PRUNED": PRUNED}.get(trial.state.name)
    return usual if usual == "running" else trial.user_attrs.get("outcome", usual)


def _lives(pid: int, created: float) -> bool:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return abs(process.create_time() - created) < 2 and process.status() != psutil.STATUS_ZOMBIE
    return False
