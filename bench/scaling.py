"""Shows that the kernels' time and memory grow linearly, from the benchmarks' sizes upwards."""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

import fastrl
from bench.contenders import with_fastrl
from bench.inputs import random_steps
from bench.trial import time_call
from bench.workloads import KERNELS

_GROWING = {"gae": "steps", "n_step": "steps", "cg": "systems"}  # and a buffer's rows
_FRAME = (84, 84)


def n_step(steps: int, envs: int) -> Callable[[], object]:
    """With n growing too, where a plain implementation would be quadratic."""
    reward, _, next_value, terminated, _ = random_steps(steps, envs)
    never = np.zeros_like(terminated)
    return lambda: fastrl.ops.n_step_returns(reward, next_value, never, gamma=1.0, n=steps // 4)


def frames(rows: int) -> Callable[[], object]:
    replay = fastrl.ReplayBuffer(rows, spaces.Box(0, 255, _FRAME, np.uint8), spaces.Discrete(4))
    for t in range(rows):
        obs, next_obs = (np.full(_FRAME, x % 256, np.uint8) for x in (t, t + 1))
        replay.add(obs, 0, 0.0, next_obs, False, t % 1000 == 999)
    return lambda: replay.sample(32)


def status_bytes(key: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(key))


def _measure_here(task: str, settings: dict[str, Any]) -> tuple[float, int]:
    """Seconds a call, and the peak memory of inputs and calls beyond that of the imports."""
    torch.set_num_threads(1)
    before = status_bytes("VmRSS")
    call = (globals().get(task) or getattr(with_fastrl, task))(**settings)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of making the inputs
    return median(time_call(call)["seconds"] for _ in range(5)), status_bytes("VmHWM") - before


def _measure(task: str, settings: dict[str, Any]) -> list[float]:
    command = [sys.executable, "-m", "bench.scaling", json.dumps([task, settings])]
    result: list[float] = json.loads(subprocess.check_output(command))
    return result


def main() -> None:
    print("| Workload | Grown | µs | Time grew | MB | Memory grew |\n" + "|---" * 6 + "|")
    cases = [(w.name, w.task, w.settings) for w in KERNELS]
    for name, task, settings in [
        *cases,
        ("n-step-100000x8", "n_step", {"steps": 100_000, "envs": 8}),
    ]:
        factor, key = 4 if name == "gae-1024x4096" else 10, _GROWING.get(task, "rows")
        (t0, m0), (t1, m1) = (
            _measure(task, settings | {key: settings[key] * k}) for k in (1, factor)
        )
        times, sizes = f"{t0 * 1e6:,.1f} → {t1 * 1e6:,.1f}", f"{m0 / 1e6:,.0f} → {m1 / 1e6:,.0f}"
        print(
            f"| {name} | {factor} × | {times} | {t1 / t0:.1f} × | {sizes} | {m1 / m0:.1f} × |",
            flush=True,
        )
    held = _measure("frames", {"rows": 100_000})[1] / (100_000 * np.prod(_FRAME))
    print(f"\n100,000 replayed frames of 84 × 84 take {held:.3f} × their size; the target is 1.1.")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(_measure_here(*json.loads(sys.argv[1]))))
    else:
        main()
