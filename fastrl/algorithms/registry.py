"""The algorithms by name: for checkpoints, presets and the command line."""

import tomllib
import warnings
from importlib.resources import files
from typing import Any

from fastrl._arguments import suggestion
from fastrl.agent.base import read_checkpoint
from fastrl.agent.on_policy import OnPolicyAgent
from fastrl.algorithms.a2c import A2C
from fastrl.algorithms.ppo import PPO
from fastrl.algorithms.trpo import TRPO
from fastrl.files.state_file import PathLike

ALGORITHMS: dict[str, type[OnPolicyAgent[Any, Any]]] = {
    each._name: each for each in (PPO, TRPO, A2C)
}


def algorithm_named(name: str) -> type[OnPolicyAgent[Any, Any]]:
    if name not in ALGORITHMS:
        raise ValueError(f"unknown algorithm {name!r}; {suggestion(name, ALGORITHMS)}")
    return ALGORITHMS[name]


def load(path: PathLike, *, env: Any = None, **keywords: Any) -> Any:
    """The agent in a checkpoint or a run folder, ready to act or to go on learning.

    Args:
        env: a source to learn on. A registered gymnasium id is remembered, and needs none.
        keywords: the constructor's. They hand back what a file can't hold (your modules and
            functions), or change the device, the engine or an option.
    """
    state = read_checkpoint(path)
    algorithm = algorithm_named(str(state.get("algorithm")))
    if subclass := state.get("subclass"):
        warnings.warn(
            f"{path} was saved by {subclass}, and is loaded as a plain {algorithm.__name__}; "
            f"{subclass}.load keeps its methods",
            stacklevel=2,
        )
    return algorithm._from_checkpoint(path, state, env, keywords)


def presets(algorithm: str) -> dict[str, dict[str, Any]]:
    """By environment id: the options, and the `steps` that they were tuned for."""
    algorithm_named(algorithm)
    return tomllib.loads((files("fastrl.algorithms") / "presets" / f"{algorithm}.toml").read_text())


def preset(algorithm: str, env_id: str) -> Any:
    """A config tuned for a gymnasium environment, such as `preset("ppo", "Pendulum-v1")`."""
    algorithm = str(algorithm).lower()
    known = presets(algorithm)
    if env_id not in known:
        raise ValueError(f"{algorithm} has no preset for {env_id!r}; {suggestion(env_id, known)}")
    options = {name: value for name, value in known[env_id].items() if name != "steps"}
    return ALGORITHMS[algorithm]._config_type._from_plain(options, {})
