"""`--seeds`: one run for each, side by side."""

import io
import math
import multiprocessing
import signal
from collections.abc import Mapping
from contextlib import redirect_stdout
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, cast

import tomli_w
import torch

from fastrl._machine import usable_cores
from fastrl.algorithms.registry import ALGORITHMS
from fastrl.cli.run import run
from fastrl.cli.terminal import show
from fastrl.files.atomic import replacing
from fastrl.runs.folder import holds_a_run
from fastrl.runs.summary import interquartile_mean, interval

SEEDS = "seeds.toml"


def run_seeds(settings: Mapping[str, Any], resuming: bool) -> None:
    out, seeds = Path(settings["out"]), settings["seeds"]
    if not resuming and (holds_a_run(out) or (out / SEEDS).exists()):
        raise FileExistsError(f"{out} already holds a run: choose another folder, or resume it")
    plain = ALGORITHMS[settings["algorithm"]]._config_type(**settings["options"])._to_plain()
    stored = {name: x for name, x in settings.items() if name not in ("out", "moved")}
    with replacing(out / SEEDS) as draft:
        options = {name: plain[name] for name in settings["options"]}
        draft.write_text(tomli_w.dumps({**stored, "options": options}), encoding="utf-8")
    at_once = min(max(usable_cores() // (settings["options"].get("workers") or 1), 1), len(seeds))
    show(
        f"{len(seeds)} seeds of {settings['algorithm']} on {settings['source']}, "
        f"{at_once} at a time, in {out}"
    )
    if returns := [x for x in _side_by_side(settings, resuming, at_once) if x is not None]:
        for name, statistic in (("Mean", None), ("Interquartile mean", interquartile_mean)):
            middle, low, high = interval(returns, statistic)
            spread = "" if math.isnan(low) else f" (95% bootstrap interval {low:.1f} to {high:.1f})"
            show(f"{name} return over {len(returns)} seeds: {middle:.1f}{spread}")


def _side_by_side(settings: Mapping[str, Any], resuming: bool, at_once: int) -> list[float | None]:
    context, waiting = multiprocessing.get_context("fork"), list(settings["seeds"])
    running: dict[Any, tuple[int, Any]] = {}
    results: dict[int, float | None] = {}
    usual = signal.signal(signal.SIGTERM, _exit)
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                seed, (ours, theirs) = waiting.pop(0), context.Pipe(duplex=False)
                process = context.Process(target=_one, args=(settings, seed, resuming, theirs))
                process.start()
                theirs.close()
                running[ours] = seed, process
            for pipe in cast(list[Connection], wait(list(running))):
                seed, process = running[pipe]
                try:
                    result = pipe.recv()
                except EOFError:
                    result = "its process died"
                if isinstance(result, str):
                    raise ValueError(f"seed {seed}: {result}")
                running.pop(pipe)[1].join()
                results[seed] = result
                show(f"Seed {seed}: " + ("done" if result is None else f"mean return {result:.1f}"))
    finally:
        for _, process in running.values():
            process.terminate()  # on which each saves its run
        for _, process in running.values():
            process.join()
        signal.signal(signal.SIGTERM, usual)
    return [results[seed] for seed in sorted(results)]


def _exit(number: int, _: Any) -> None:
    raise SystemExit(128 + number)


def _one(settings: Mapping[str, Any], seed: int, resuming: bool, pipe: Connection) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent passes it on
    torch.set_num_threads(1)
    out = Path(settings["out"]) / f"seed-{seed}"
    own = {**settings, "seed": seed, "out": str(out), "progress": False}
    try:
        with redirect_stdout(io.StringIO()):
            pipe.send(run(own, resuming and holds_a_run(out)))
    except Exception as error:
        pipe.send(str(error) or repr(error))
