"""What is measured, against whom, and the ratio that fastrl aims for."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Workload:
    name: str
    task: str  # the function that each contender defines for it
    settings: dict[str, Any]
    peers: tuple[str, ...]
    target: (
        float | None
    )  # times as fast as `against`, a peer or a neighbour, or else as the best peer
    against: str | None = None
    ours: dict[str, Any] = field(default_factory=dict)  # settings that only fastrl has
    update_target: float | None = None  # adds a row for the updates alone
    cores: int = 1  # fastrl's; a peer has one

    @property
    def compiled(self) -> bool:
        return {**self.settings, **self.ours}.get("env_backend") == "compiled"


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

_CARTPOLE = {**_PPO, "env": "CartPole-v1"}
_A2C = {"env": "CartPole-v1", "n_envs": 8, "rollout_steps": 5, "steps": 100_000}
_RECURRENT = {
    "env": "CartPole-v1",
    "n_envs": 8,
    "rollout_steps": 128,
    "batch_size": 256,
    "epochs": 4,
    "steps": 20_480,
}
_COMPILED = {"env_backend": "compiled"}
_RECORD = {
    "env": "Pendulum-v1",
    "steps": 303_104,
    "n_envs": 4,
    "rollout_steps": 1024,
    "batch_size": 256,
    "epochs": 2,
    "gamma": 0.9,
    "lr": 1e-3,
}
_REPLAY = {"env": "Pendulum-v1", "steps": 2000, "batch_size": 100, "warmup_steps": 100, "lr": 1e-3}
_BOARDS = {**_RECURRENT, "env": "bench.tasks:BreakoutBoard-v0", "n_envs": 16}
_FRAMES = {
    "env": "bench.tasks:BreakoutFrames-v0",
    "steps": 1200,
    "batch_size": 32,
    "warmup_steps": 100,
    "update_every": 4,
    "lr": 1e-4,
}
_SMALL = {"steps": 400, "hidden": [64, 64], "vae_hidden": [64, 64]}
_PAPER = {"steps": 50, "hidden": [400, 300], "vae_hidden": [750, 750]}
_NARROW = {"hidden": [64, 64], "batch_size": 100}
_WIDE = {"hidden": [256, 256], "batch_size": 256}
_AS_SB3 = {**_WIDE, "env": "HalfCheetah-v5", "steps": 600, "warmup_steps": 100, "lr": 3e-4}

# Neighbours that differ only for fastrl share their peers' runs.
TRAINING = [
    Workload("ppo-gym", "ppo", _CARTPOLE, ("sb3",), 25),
    Workload("ppo-compiled", "ppo", _CARTPOLE, ("sb3",), 70, ours=_COMPILED),
    Workload("ppo-mujoco", "ppo", {**_PPO, "env": "HalfCheetah-v5"}, ("sb3",), 10),
    Workload(
        "ppo-torch",
        "ppo",
        {**_CARTPOLE, "n_envs": 8, "rollout_steps": 256},
        ("sb3",),
        1.5,
        ours={"engine": "torch"},
    ),
    Workload("ppo-record", "ppo_record", _RECORD | _COMPILED, ("rltools",), 1.75),
    Workload("ppo-record-2-cores", "ppo_record", _RECORD | _COMPILED, ("rltools",), 2.7, cores=2),
    Workload("ppo-record-gym", "ppo_record", _RECORD, ("rltools",), 1.25),
    Workload("recurrent", "recurrent", _RECURRENT, ("sb3",), 40),
    Workload(
        "recurrent-128", "recurrent", _RECURRENT, ("sb3",), None, ours={"sequence_steps": 128}
    ),
    Workload("small-images", "ppo_boards", _BOARDS, ("sb3",), 3),
    Workload("a2c-gym", "a2c", _A2C, ("sb3",), 13),
    Workload("a2c-compiled", "a2c", _A2C, ("sb3",), 90, ours=_COMPILED),
    Workload("trpo", "trpo", _TRPO, ("sb3",), 7, update_target=5),
    Workload("sac", "sac", {**_REPLAY, **_COMPILED, "steps": 10_000}, ("rltools",), 1.2),
    Workload("sac-gym", "sac", _REPLAY, ("sb3",), None),
    Workload("sac-wide", "sac", _AS_SB3, ("sb3",), 4.5),
    Workload("sac-wide-2-cores", "sac", _AS_SB3, ("sb3",), 1.7, against="sac-wide", cores=2),
    Workload("td3-gym", "td3", _REPLAY, ("sb3",), None),
    Workload("dqn-gym", "dqn", {**_REPLAY, "env": "CartPole-v1"}, ("sb3",), None),
    Workload("dqn-frames", "dqn_frames", _FRAMES, ("sb3",), 1.3),
    Workload("bcq-small", "bcq", _SMALL, ("d3rlpy",), 6),
    Workload("bcq-paper", "bcq", _PAPER, ("d3rlpy",), 1.6),
    Workload("iql-small", "iql", {**_NARROW, "steps": 1000}, ("d3rlpy",), 15),
    Workload("iql-wide", "iql", {**_WIDE, "steps": 300}, ("d3rlpy",), 1.8),
    Workload("td3bc-small", "td3bc", {**_NARROW, "steps": 1000}, ("d3rlpy",), 15),
    Workload("td3bc-wide", "td3bc", {**_WIDE, "steps": 300}, ("d3rlpy",), 1.8),
    Workload("cql-small", "cql", {**_NARROW, "steps": 300}, ("d3rlpy",), 6),
    Workload("cql-wide", "cql", {**_WIDE, "steps": 30}, ("d3rlpy",), 1.8),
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
    _gae(128, 1024, 3),
    _gae(1024, 4096, 1.2),
    _gae(1_000_000, 1, 3),
    _cg(1, 64, 10, 10),
    _cg(4096, 8, 8, 12),
    _cg(256, 64, 10, 4),
    _cg(64, 256, 10, 2),
    Workload("ring-add", "ring_add", _ROWS, ("sb3", "cpprb"), 2),
    Workload("ring-sample", "ring_sample", _ROWS, ("sb3", "cpprb"), 9),
    Workload("replay-priority", "replay_priority", _ROWS, ("cpprb",), 8),
]
