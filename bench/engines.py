"""Both engines by network size: the native one's share of this core's peak, and its lead."""

import time
from collections.abc import Callable
from statistics import median

import numpy as np
import torch
from gymnasium.spaces import Box

import fastrl
from bench.contenders import with_fastrl
from bench.contenders.with_limit import peak_flops
from bench.inputs import ACTION, OBS

_WIDTHS, _BATCHES, _ROWS = (32, 64, 128, 256, 512, 1024, 1536), (64, 256, 1024, 4096), 4096
_ENGINES = ("native", "torch")


def _seconds(*calls: Callable[[], object]) -> list[float]:
    """The medians of three interleaved runs."""
    taken = np.zeros((3, len(calls)))
    for repeat, k in np.ndindex(taken.shape):
        started = time.perf_counter()
        calls[k]()
        taken[repeat, k] = time.perf_counter() - started
    return [median(column) for column in taken.T]


def _ppo_cell(width: int, batch: int, peak: float) -> str:
    """A whole update: its epochs, and the three passes for old values, old policy and the KL."""
    random, epochs = np.random.default_rng(0), max(1, min(10, 1024 // width))
    obs, action = (random.standard_normal((_ROWS, 1, n), np.float32) for n in (OBS, ACTION))
    never = np.zeros((_ROWS, 1), np.bool_)
    rollout = fastrl.Rollout(
        obs=obs,
        action=action,
        reward=obs[..., 0],
        next_obs=np.roll(obs, -1, 0),
        terminated=never,
        truncated=never,
    )
    spaces = Box(-9, 9, (OBS,)), Box(-1, 1, (ACTION,))
    options = {
        "hidden": (width, width),
        "activation": "relu",
        "batch_size": batch,
        "epochs": epochs,
    }
    agents = [fastrl.PPO(spaces, engine=engine, seed=0, **options) for engine in _ENGINES]
    native, reference = _seconds(*(lambda x=x: x.update(rollout) for x in agents))
    forward = 2 * width * (2 * OBS + 2 * width + ACTION + 1)
    flop = _ROWS * (epochs * (3 * forward - 4 * OBS * width) + 1.5 * forward)
    return f"{flop / native / peak:.0%}, {reference / native:.1f} ×"


def _bcq_cell(width: int) -> str:
    sizes = {"hidden": (width, width), "vae_hidden": (width, width), "steps": max(2, 2048 // width)}
    native, reference = _seconds(
        *(with_fastrl.bcq(**sizes, engine=x, seed=0).learn for x in _ENGINES)
    )
    return f"{reference / native:.2f} ×"


def main() -> None:
    torch.set_num_threads(1)
    peak = peak_flops()
    print(f"The peak is {peak / 1e9:.0f} GFLOP/s.\n")
    print("| Width |", *(f"PPO, batch {batch:,} |" for batch in _BATCHES), "BCQ |")
    print("|---" * (2 + len(_BATCHES)) + "|")
    for width in _WIDTHS:
        cells = [_ppo_cell(width, batch, peak) for batch in _BATCHES]
        print(f"| {width:,} | {' | '.join(cells)} | {_bcq_cell(width)} |", flush=True)


if __name__ == "__main__":
    main()
