"""The CUDA kernels beside plain torch and the card's copy bandwidth. It needs a GPU."""

from collections.abc import Callable

import torch
from torch.utils.benchmark import Timer

import fastrl
from bench.contenders.with_numpy import cg_loop
from bench.inputs import BATCH, GAE_LAMBDA, GAMMA, random_rows, random_steps, random_systems
from fastrl import ops

Pair = tuple[Callable[[], object], Callable[[], object], int]  # fastrl, torch, the bytes moved


def _gae(steps: int, envs: int, device: str) -> Pair:
    arrays = [torch.from_numpy(x).to(device) for x in random_steps(steps, envs)]
    reward, value, next_value, terminated, truncated = arrays
    out = torch.empty_like(reward), torch.empty_like(reward)

    def loop() -> object:
        advantage = reward + GAMMA * next_value * ~terminated - value
        trace = GAMMA * GAE_LAMBDA * ~(terminated | truncated)
        for t in reversed(range(steps - 1)):
            advantage[t].addcmul_(trace[t], advantage[t + 1])
        return advantage + value

    return (
        lambda: ops.gae(*arrays, gamma=GAMMA, gae_lambda=GAE_LAMBDA, out=out),
        loop,
        steps * envs * 22,
    )


def _cg(systems: int, n: int, device: str) -> Pair:
    A, b = (torch.from_numpy(x).to(device) for x in random_systems(systems, n))
    return (
        lambda: ops.conjugate_gradient(A, b, steps=10, tolerance=0.0),
        lambda: cg_loop(A, b, 10, torch.linalg.vecdot),
        A.nbytes,
    )


def _ring(rows: int, device: str) -> Pair:
    fields = {name: torch.from_numpy(x).to(device) for name, x in random_rows(rows).items()}
    ring = fastrl.RingBuffer(rows, seed=0, device=device)
    ring.extend(**fields)

    def gather() -> object:
        index = torch.randint(rows, (BATCH,), device=device)
        return {name: x[index] for name, x in fields.items()}

    return lambda: ring.sample(BATCH), gather, 2 * BATCH * 42 * 4


def _microseconds(call: Callable[[], object]) -> float:
    call()
    return 1e6 * Timer("call()", globals={"call": call}).blocked_autorange(min_run_time=0.5).median


def report(device: str) -> None:
    print("| Kernel | fastrl, µs | torch | Copying the bytes | Share of that bandwidth | Target |")
    print("|---" * 6 + "|")
    for name, (ours, theirs, size), target in (
        ("gae-128x4096", _gae(128, 4096, device), ""),
        ("gae-2048x4096", _gae(2048, 4096, device), "70%"),
        ("cg-256x64", _cg(256, 64, device), ""),
        ("cg-64x256", _cg(64, 256, device), ""),
        ("ring-sample", _ring(1_000_000, device), ""),
    ):
        source, copy = torch.ones(2, size // 2, dtype=torch.uint8, device=device)
        a, b, c = map(_microseconds, (ours, theirs, lambda x=source, y=copy: y.copy_(x)))
        print(f"| {name} | {a:,.1f} | {b:,.1f} | {c:,.1f} | {c / a:.0%} | {target} |", flush=True)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("torch finds no GPU")
    print(torch.cuda.get_device_name(), "\n")
    report("cuda")
