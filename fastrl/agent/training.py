"""`learn`: iterations, with evaluation, logs, checkpoints and a progress bar around them."""

import dataclasses
import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
import torch

from fastrl._arguments import integer, suggestion
from fastrl._extension import __version__
from fastrl.agent import checkpoints
from fastrl.agent.config import UNSTORABLE
from fastrl.agent.env_link import EnvLink
from fastrl.agent.options import FLAG
from fastrl.agent.stopping import StopSignals
from fastrl.envs.sources import open_environments, require_spaces
from fastrl.files.state_file import PathLike
from fastrl.runs.evaluation import evaluate
from fastrl.runs.folder import CHECKPOINT, RunFolder, holds_a_run
from fastrl.runs.progress import interactive, progress_bar

if TYPE_CHECKING:
    from fastrl.agent.base import Agent

_SECONDS_BETWEEN_SAVES = 60
_SLOW_ITERATION = 0.05  # seconds; one that long may not end within a signal's grace


@dataclass
class Plan:
    """The arguments of `learn` that a run folder remembers."""

    steps: int  # in all
    out: PathLike | None
    eval_env: Any
    eval_every: int | None
    eval_episodes: int
    save_every: int | None
    best_by: str
    tensorboard: bool

    def __post_init__(self) -> None:
        for name in ("eval_every", "eval_episodes", "save_every"):
            if (value := getattr(self, name)) is not None or name == "eval_episodes":
                whole = isinstance(value, float) and value % 1 == 0
                setattr(self, name, integer(name, int(value) if whole else value, 1))
        for name, given in (
            ("save_every", self.save_every),
            ("tensorboard", FLAG.check("tensorboard", self.tensorboard)),
            ("best_by", self.best_by != "return"),
        ):
            if given and self.out is None:
                raise ValueError(f"{name} needs a run folder: give out=")
        if not self.evaluates and (self.best_by != "return" or self.eval_episodes != 10):
            raise ValueError(
                "best_by and eval_episodes need evaluation: give eval_env or eval_every"
            )

    @property
    def evaluates(self) -> bool:
        return self.eval_env is not None or self.eval_every is not None


class Training:
    def __init__(
        self, agent: "Agent[Any, Any]", plan: Plan, callback: Any, progress: bool | None
    ) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function, got {type(callback).__name__}")
        self._agent, self._plan, self._callback = agent, plan, callback
        self._leads = agent._ranks is None or agent._ranks.leads
        self._shows = self._leads and (interactive() if progress is None else progress)
        self._info_keys = getattr(agent.config, "info_keys", ())
        self._folder: RunFolder | None = None
        self._signals = StopSignals()
        self._saved_steps, self._saved_at, self._saving_took = -1, 0.0, 0.0
        if plan.evaluates and plan.eval_every is None:
            plan.eval_every = max((plan.steps - agent.steps) // 10, 1)
        measures = ("return", *self._info_keys)
        if not isinstance(plan.best_by, str) or plan.best_by.removeprefix("-") not in measures:
            hint = suggestion(str(plan.best_by), measures)
            raise ValueError(f"best_by must be 'return' or one of info_keys; {hint}")

    def run(self) -> None:
        agent, plan = self._agent, self._plan
        if agent._ranks:
            agent._ranks.require_same({"steps": plan.steps, "eval_every": plan.eval_every})
        with ExitStack() as stack:
            score = self._evaluation(stack) if plan.evaluates and self._leads else None
            if plan.out is not None and self._leads:
                self._require_own_folder(plan.out)
            if plan.steps > agent.steps:
                agent._begin_learning(plan.steps)
            if plan.out is not None:
                stack.enter_context(self._signals)
            if plan.out is not None and self._leads:
                self._folder = stack.enter_context(closing(RunFolder(Path(plan.out), agent.steps)))
                self._save()
                self._folder.begin(self._description(), plan.best_by, plan.tensorboard)
                # Also after Ctrl-C or an error, since neither leaves an update half done.
                stack.callback(self._save)
            bar = None
            if self._shows:
                bar = stack.enter_context(
                    progress_bar(type(agent).__name__, agent.steps, plan.steps)
                )
            self._loop(score, bar)

    def _loop(self, score: Callable[[], dict[str, Any]] | None, bar: Any) -> None:
        agent, plan, ranks = self._agent, self._plan, self._agent._ranks
        iterate = self._guarded_iteration if self._folder else agent._iterate
        self._slow = True
        while (before := agent.steps) < plan.steps:
            if (stats := iterate()) is None:
                continue
            if plan.eval_every and (
                _crosses(before, stats.steps, plan.eval_every) or stats.steps >= plan.steps
            ):
                measure = score or dict
                stats = dataclasses.replace(
                    stats, **(ranks.from_leader(measure) if ranks else measure())
                )
            if self._folder:
                self._record(self._folder, stats, before)
            if bar:
                bar.advance(vars(stats))
            go_on = self._callback(stats) if self._callback else None
            stop = (go_on is not None and not go_on) or self._signals.received is not None
            if ranks.any(stop) if ranks else stop:
                break

    def _guarded_iteration(self) -> Any:
        """Cut short, it leaves the agent as if it had never begun, wherever that can be done."""
        agent, link = self._agent, self._agent._link
        undoable = self._slow and hasattr(agent, "collect")  # a replay buffer can't be taken back
        before = (agent._streams.state(), link.position()) if undoable else None
        steps, started = agent.steps, time.perf_counter()
        try:
            self._signals.interruptible = True
            return agent._iterate()
        except (KeyboardInterrupt, SystemExit):
            self._signals.interruptible = False
            if before and isinstance(before[1], dict) and agent.steps == steps:
                agent._streams.restore(before[0])
                link.pending = before[1]
            raise
        finally:
            self._signals.interruptible = False
            self._slow = time.perf_counter() - started > _SLOW_ITERATION

    def _record(self, folder: RunFolder, stats: Any, before: int) -> None:
        unmeasured = dict.fromkeys(self._info_keys, math.nan)
        if folder.log({**vars(stats), "eval_info": stats.eval_info or unmeasured}):
            checkpoints.save(self._agent, folder.best, experience=False)
        if self._plan.save_every:
            due = _crosses(before, stats.steps, self._plan.save_every)
        else:
            due = time.monotonic() - self._saved_at > max(
                _SECONDS_BETWEEN_SAVES, 20 * self._saving_took
            )
        if due:
            self._save()

    def _save(self) -> None:
        assert self._folder is not None
        if self._saved_steps != self._agent.steps or self._callback:  # which may change the agent
            started = time.monotonic()
            self._folder.sync()  # first, so that the metrics never lag behind the checkpoint
            self._agent.save(self._folder.checkpoint)
            self._saved_steps, self._saved_at = self._agent.steps, time.monotonic()
            self._saving_took = self._saved_at - started

    def _evaluation(self, stack: ExitStack) -> Callable[[], dict[str, Any]]:
        """On an environment of its own, and the same episodes each time."""
        agent, plan, link = self._agent, self._plan, self._agent._link
        source = link.evaluation_source() if plan.eval_env is None else plan.eval_env
        own = isinstance(link, EnvLink) and (source is link.maker or source == link.name)
        envs = stack.enter_context(
            closing(open_environments(source, 1, agent.config.env_kwargs if own else {}))
        )
        require_spaces(envs.spaces, link.spaces, link.inferred_actions)
        if isinstance(link, EnvLink) and link.envs and link.envs.overlap(envs):
            raise ValueError("eval_env is the environment that the agent learns in: give another")
        live = envs.parts[0]

        def score() -> dict[str, Any]:
            result = evaluate(
                agent, live, episodes=plan.eval_episodes, seed=agent.seed, info_keys=self._info_keys
            )
            info = {key: float(values.mean()) for key, values in result.info.items()}
            return {"eval_return": result.mean, "eval_info": info}

        return score

    def _require_own_folder(self, out: PathLike) -> None:
        known = self._agent._own_files - {None}
        if holds_a_run(out) and checkpoints.identity(Path(out) / CHECKPOINT) not in known:
            raise FileExistsError(
                f"{out} already holds a run: choose another folder, or continue that one with "
                "fastrl.load or `fastrl resume`"
            )

    def _description(self) -> dict[str, Any]:
        agent, link = self._agent, self._agent._link
        plan = {name: value for name, value in vars(self._plan).items() if name != "out"}
        if not isinstance(plan["eval_env"], str | None):
            plan["eval_env"] = None if plan["eval_env"] is getattr(link, "maker", 0) else UNSTORABLE
        plan["eval_episodes"] *= self._plan.evaluates
        origin = getattr(link, "origin", None)
        described = {
            "algorithm": agent._name,
            "source": link.name,
            "seed": agent.seed,
            "engine": agent._wanted_engine,
            "device": str(agent.device),
            "init_from": agent._init_from,
            **plan,
            "dataset": origin and {k: x for k, x in origin["arguments"].items() if x is not None},
            "options": agent.config._to_plain(),
            "record": {
                "engine": agent.engine,
                **({"env_backend": link.backend} if isinstance(link, EnvLink) else {}),
                **(
                    {"ranks": agent._ranks.count, "launch": agent._ranks.launch}
                    if agent._ranks
                    else {}
                ),
                "fastrl": __version__,
                "torch": str(torch.__version__),
                "numpy": np.__version__,
                "gymnasium": gym.__version__,
            },
        }
        return {name: value for name, value in described.items() if value is not None}


def _crosses(before: int, after: int, every: int) -> bool:
    return before // every < after // every
