"""Where a buffer's rows live: on a CUDA device only if its kernels pass a trial there."""

from typing import Any

import numpy as np
import torch

from fastrl._arguments import usable_device
from fastrl._extension import core
from fastrl.buffers.on_device import DeviceReplay, DeviceRing
from fastrl.ops import cuda


def place(device: torch.device | str, mmap_dir: object) -> tuple[torch.device, bool]:
    """The device of the samples, and whether the rows are there too, rather than on the host."""
    device = usable_device(device)
    if device.type != "cpu" and mmap_dir is not None:
        raise ValueError(
            f"mmap_dir keeps the rows on disk, and device={str(device)!r} on that device"
        )
    return device, mmap_dir is None and cuda.supports("buffers", device, _trial)


def _trial(device: torch.device) -> bool:
    """Returns whether the device's kernels agree with the CPU's.

    The trial has a wrap, n-step windows, ends of both kinds and priorities.
    """
    random, envs, capacity = np.random.default_rng(0), 3, 70
    layout: Any = [((37,), torch.uint8, 0), ((), torch.float32, 37)]
    settings = {"n_envs": envs, "n_step": 3, "gamma": 0.5, "priority_alpha": 1.0}
    ours = DeviceReplay(device, capacity, layout, settings, 1)
    theirs = core.Replay(
        np.zeros((capacity, core.replay_header_bytes + 41), np.uint8),
        layout,
        1,
        (0, 0, 0, 0),
        envs,
        3,
        0.5,
        1.0,
        1,
    )
    theirs.use_finals(np.zeros((capacity + envs, 37), np.uint8))
    rows = np.zeros((capacity, 41), np.uint8)
    rings: Any = (
        DeviceRing(torch.tensor(rows, device=device), ["x", "y"], layout, 1),
        core.Ring(rows, ["x", "y"], layout, 1),
    )
    obs = torch.from_numpy(random.integers(256, size=(31, envs, 37), dtype=np.uint8))
    for t in range(30):
        action, reward = torch.from_numpy(random.random((2, envs), np.float32))
        outcomes = (reward, *torch.from_numpy(random.random((2, envs)) < 0.1))
        tables = [x.to(device) for x in (obs[t], action, obs[t + 1])]
        ours.add(tables, [x.to(device) for x in outcomes], None)
        theirs.add([obs[t], action], [obs[t + 1]], *outcomes, None)  # type: ignore[call-arg]
        rings[0].extend(tables[:2], envs)
        rings[1].extend([obs[t], action], envs)
    ids, priorities = random.integers(90, size=50), random.integers(9, size=50).astype(np.float64)
    for replay in (ours, theirs):
        replay.update_priorities(ids, priorities)
    return cuda.agree(
        [ours.sample(100, 0.5), rings[0].sample(9)], [theirs.sample(100, 0.5), rings[1].sample(9)]
    )
