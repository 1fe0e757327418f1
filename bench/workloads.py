"""What is measured, against whom, and the ratio that fastrl aims for."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Workload:
    name: str
    task: str  # the function that each contender defines for it
    settings: dict[str, Any]
    peers: tuple[str, ...]
    target: float | None  # times as fast as `against`, or else as the best peer
    against: str | None = None
    ours: dict[str, Any] = field(default_factory=dict)  # settings that only fastrl has
    update_target: float | None = None  # adds a row for the updates alone


_PPO = {"n_envs": 1, "rollout_steps": 2048, "batch_size": 64, "epochs": 10, "steps": 20_480}
_TRPO = {
    "env": "HalfCheetah-v5",
    "n_envs": 1,
    "rollout_steps": 2048,
    "steps": 20_480,
    "cg_steps": 15,
    "critic_epochs": 10,
    "critic_batch_size": 128,
}

TRAINING = [
    Workload("ppo-gym", "ppo", {**_PPO, "env": "CartPole-v1"}, ("sb3",), 25),
    Workload("ppo-mujoco", "ppo", {**_PPO, "env": "HalfCheetah-v5"}, ("sb3",), 10),
    Workload(
        "ppo-torch",
        "ppo",
        {**_PPO, "env": "CartPole-v1", "n_envs": 8, "rollout_steps": 256},
        ("sb3",),
        1.5,
        ours={"engine": "torch"},
    ),
    Workload(
        "a2c",
        "a2c",
        {"env": "CartPole-v1", "n_envs": 8, "rollout_steps": 5, "steps": 100_000},
        ("sb3",),
        8,
    ),
    Workload("trpo", "trpo", _TRPO, ("sb3",), 7, update_target=5),
]


def _gae(steps: int, envs: int, target: float, against: str | None = None) -> Workload:
    # TorchRL's and SB3's cost grows fastest with the length: seconds, at a million steps.
    peers = (
        ("numba", "tianshou")
        + ("sb3",) * (steps <= 2048)
        + ("torchrl",) * (envs <= 8 < steps <= 2048)
    )
    settings = {"steps": steps, "envs": envs}
    return Workload(f"gae-{steps}x{envs}", "gae", settings, peers, target, against)


def _cg(systems: int, n: int, steps: int, target: float) -> Workload:
    settings = {"systems": systems, "n": n, "steps": steps}
    return Workload(f"cg-{systems}x{n}", "cg", settings, ("numpy", "torch"), target)


_ROWS = {"rows": 1_000_000}

KERNELS = [
    _gae(2048, 1, 2),
    _gae(128, 8, 1, against="tianshou"),
    _gae(128, 1024, 2.5),
    _gae(1024, 4096, 1.2),
    _gae(1_000_000, 1, 3),
    _cg(1, 64, 10, 10),
    _cg(4096, 8, 8, 5),
    _cg(256, 64, 10, 2.5),
    _cg(64, 256, 10, 2),
    Workload("ring-add", "ring_add", _ROWS, ("sb3", "cpprb"), 2),
    Workload("ring-sample", "ring_sample", _ROWS, ("sb3", "cpprb"), 8),
    Workload("replay-priority", "replay_priority", _ROWS, ("cpprb",), 8),
]
