"""Reinforcement learning for PyTorch with a compiled core.

The names in `__all__`, here and in `fastrl.ops`, `fastrl.authoring` and `fastrl.conformance`, are
public. Everything else is private.

The `fastrl` command imports them only when the first is used, since its help must not wait for
torch.
"""

import sys
from importlib import import_module
from pathlib import Path
from pkgutil import extend_path

# In a checkout this folder shadows the installed package, which alone holds the extension.
__path__ = extend_path(__path__, __name__)

__all__ = [
    "A2C",
    "BC",
    "BCQ",
    "CQL",
    "DQN",
    "IQL",
    "PPO",
    "SAC",
    "TD3",
    "TD3BC",
    "TRPO",
    "A2CConfig",
    "A2CStats",
    "Agent",
    "BCConfig",
    "BCQConfig",
    "BCQStats",
    "BCStats",
    "Batch",
    "CQLConfig",
    "CQLStats",
    "Comparison",
    "CompiledEnv",
    "DQNConfig",
    "DQNStats",
    "Dataset",
    "Estimate",
    "Evaluation",
    "IQLConfig",
    "IQLStats",
    "PPOConfig",
    "PPOStats",
    "ReBRAC",
    "ReBRACConfig",
    "ReBRACStats",
    "ReplayBatch",
    "ReplayBuffer",
    "RingBuffer",
    "Rollout",
    "SACConfig",
    "SACStats",
    "Sample",
    "Stats",
    "TD3BCConfig",
    "TD3BCStats",
    "TD3Config",
    "TD3Stats",
    "TRPOConfig",
    "TRPOStats",
    "Tuning",
    "__version__",
    "authoring",
    "compare",
    "conformance",
    "estimate",
    "evaluate",
    "explain",
    "get_include",
    "load",
    "load_dataset",
    "ops",
    "preset",
    "record_dataset",
    "tune",
]


def _public_names() -> dict[str, object]:
    from fastrl import authoring, conformance, ops
    from fastrl._extension import __version__
    from fastrl.agent.acting import Sample
    from fastrl.agent.base import Agent
    from fastrl.agent.batch import Batch
    from fastrl.agent.estimation import Estimate, estimate
    from fastrl.agent.explanation import explain
    from fastrl.algorithms.a2c import A2C, A2CConfig, A2CStats
    from fastrl.algorithms.bc import BC, BCConfig, BCStats
    from fastrl.algorithms.bcq import BCQ, BCQConfig, BCQStats
    from fastrl.algorithms.cql import CQL, CQLConfig, CQLStats
    from fastrl.algorithms.dqn import DQN, DQNConfig, DQNStats
    from fastrl.algorithms.iql import IQL, IQLConfig, IQLStats
    from fastrl.algorithms.ppo import PPO, PPOConfig, PPOStats
    from fastrl.algorithms.rebrac import ReBRAC, ReBRACConfig, ReBRACStats
    from fastrl.algorithms.registry import load, preset
    from fastrl.algorithms.sac import SAC, SACConfig, SACStats
    from fastrl.algorithms.td3 import TD3, TD3Config, TD3Stats
    from fastrl.algorithms.td3bc import TD3BC, TD3BCConfig, TD3BCStats
    from fastrl.algorithms.trpo import TRPO, TRPOConfig, TRPOStats
    from fastrl.buffers.replay import ReplayBuffer
    from fastrl.buffers.replay_batch import ReplayBatch
    from fastrl.buffers.ring import RingBuffer
    from fastrl.collect.rollout import Rollout
    from fastrl.data.dataset import Dataset
    from fastrl.data.loading import load_dataset
    from fastrl.data.recording import record_dataset
    from fastrl.envs.compiled import CompiledEnv, get_include
    from fastrl.runs.comparison import Comparison
    from fastrl.runs.evaluation import Evaluation, evaluate
    from fastrl.search.comparing import compare
    from fastrl.search.tuning import Tuning, tune
    from fastrl.training.stats import Stats

    return locals()


def __getattr__(name: str) -> object:
    # The package's own files ask for these while it is half imported, so each comes alone.
    if name in ("authoring", "conformance", "ops"):
        return import_module(f"fastrl.{name}")
    if name == "_core":
        return import_module("fastrl._extension").core
    if name not in __all__:
        raise AttributeError(f"module 'fastrl' has no attribute {name!r}")
    globals().update(_public_names() | globals())  # a name that a test has patched stays so
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def _is_the_command() -> bool:
    script, *arguments = sys.argv or [""]
    if script == "-m":  # as it is while Python looks for the module
        script = sys.orig_argv[-len(arguments) - 1].removeprefix("-m")
    return Path(script).name == "fastrl"


# A program can rely on the import itself: it registers torch's operators, and sets its threads.
if not _is_the_command():
    globals().update(_public_names())
