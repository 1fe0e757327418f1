"""The scans on a CUDA device."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from fastrl.ops import cuda
from fastrl.ops import scan_definitions as definitions

_LONGEST_WINDOW = 32  # beyond it, n-step returns are built from scans, to stay linear


def scan(kind: int, x: Mapping[str, Tensor], numbers: tuple[Any, ...], n: int, axis: int) -> Any:
    """Runs a scan's kernel, or returns None where that can't run.

    `numbers` are gamma, gae_lambda, rho_max and c_max.
    """
    reward = x["reward"]
    if (
        not cuda.plain(*x.values())
        or n > _LONGEST_WINDOW
        or not cuda.supports("scans", reward.device, _trial)
    ):
        return None
    shape, paired = reward.shape, kind in (definitions.GAE, definitions.VTRACE)
    result = torch.empty(shape, dtype=reward.dtype, device=reward.device)
    target = torch.empty_like(result) if paired else None
    following = x.get("next_value")
    whole = following is not None and following.shape == shape
    arrays = (
        *(reward, x.get("value"), following if whole else None, None if whole else following),
        *map(x.get, ("log_ratio", "gamma", "terminated", "truncated")),
        *(result, target),
    )
    sizes = (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]), n)
    calls = cuda.calls(reward.device)
    run = calls.scan64 if reward.dtype == torch.float64 else calls.scan32
    run(kind, sizes, (0.0 if "gamma" in x else numbers[0], *numbers[1:]), arrays)
    return (result, target) if paired else result


def _trial(device: torch.device) -> bool:
    """Returns whether the kernels agree with the definitions on the CPU.

    The trial spans several tiles, in both layouts and both precisions.
    """
    random = torch.Generator().manual_seed(0)
    for dtype, axis, shape in ((torch.float32, 0, (300, 19)), (torch.float64, 1, (2, 2100))):
        floats = torch.randn(4, *shape, generator=random, dtype=dtype, device="cpu")
        flags = torch.rand(2, *shape, generator=random, device="cpu") < 0.02
        names = ("reward", "value", "next_value", "log_ratio", "terminated", "truncated")
        host = dict(zip(names, (*floats, *flags), strict=True))
        x = {name: tensor.to(device) for name, tensor in host.items()}
        for kind in (definitions.RETURNS, definitions.GAE, definitions.VTRACE, definitions.N_STEP):
            expected = definitions.scan(kind, host, (0.99, 0.95, 1.0, 0.9), 5, axis)
            if not cuda.agree(scan(kind, x, (0.99, 0.95, 1.0, 0.9), 5, axis), expected):
                return False
        slope = host["value"].sigmoid()
        ours = scan(
            definitions.LINEAR,
            {"reward": x["reward"], "gamma": slope.to(device)},
            (0, 1, 1, 1),
            1,
            0,
        )
        if not cuda.agree(ours, definitions.by_halving(host["reward"], slope)):
            return False
    return True


def _reverse_scan(offset: Tensor, slope: Tensor) -> Tensor | None:
    result: Tensor | None = scan(
        definitions.LINEAR, {"reward": offset, "gamma": slope}, (0, 1, 1, 1), 1, 0
    )
    return result


definitions.KERNELS.append(_reverse_scan)
