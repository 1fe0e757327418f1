"""The algorithms by name: for checkpoints, presets and the command line."""

import tomllib
import warnings
from fnmatch import fnmatchcase
from importlib.resources import files
from typing import Any

from fastrl._arguments import suggestion
from fastrl.agent.base import Agent
from fastrl.algorithms.a2c import A2C
from fastrl.algorithms.bc import BC
from fastrl.algorithms.bcq import BCQ
from fastrl.algorithms.cql import CQL
from fastrl.algorithms.dqn import DQN
from fastrl.algorithms.iql import IQL
from fastrl.algorithms.ppo import PPO
from fastrl.algorithms.rebrac import ReBRAC
from fastrl.algorithms.sac import SAC
from fastrl.algorithms.td3 import TD3
from fastrl.algorithms.td3bc import TD3BC
from fastrl.algorithms.trpo import TRPO
from fastrl.files.state_file import PathLike, reading
from fastrl.training import checkpoints

ALGORITHMS: dict[str, type[Agent[Any, Any]]] = {
    each._name: each for each in (PPO, TRPO, A2C, SAC, TD3, DQN, BCQ, BC, IQL, TD3BC, CQL, ReBRAC)
}


def algorithm_named(name: str) -> type[Agent[Any, Any]]:
    if name not in ALGORITHMS:
        raise ValueError(f"unknown algorithm {name!r}; {suggestion(name, ALGORITHMS)}")
    return ALGORITHMS[name]


def load(path: PathLike, *, best: bool = False, env: Any = None, **keywords: Any) -> Any:
    """Loads an agent from a checkpoint or a run folder, ready to act or to go on learning.

    Args:
        path: A checkpoint file or a run folder.
        best: Whether to take a run folder's best checkpoint, not its latest.
        env: A source to learn from. A registered gymnasium id or a dataset's file is remembered.
        **keywords: Keywords of the algorithm's constructor. They hand back what a file can't hold
            (your modules and functions), or change the device, the engine or an option.
    """
    return rebuilt(checkpoints.read(path, best, keywords), env, keywords)


def rebuilt(saved: checkpoints.Checkpoint, env: Any, keywords: dict[str, Any]) -> Any:
    """Builds the agent of whichever algorithm a checkpoint names."""
    path, state, _ = saved
    with reading(path):
        name, subclass, own = str(state["algorithm"]), state["subclass"], state.get("class")
        algorithm = None if own and name not in ALGORITHMS else algorithm_named(name)
    advice = f"import it and call {subclass}.load, or give the command line --algorithm {own}"
    if algorithm is None:
        raise ValueError(
            f"{path} needs the class {own}, and fastrl never imports what a file names: {advice}"
        )
    try:
        agent = algorithm._from_checkpoint(saved, env, keywords)
    except ValueError as error:
        if own is None:
            raise
        raise ValueError(f"{error}. It was saved by the class {own}: {advice}") from None
    if isinstance(subclass, str):
        warnings.warn(
            f"{path} was saved by {subclass}, and is loaded as a plain {algorithm.__name__}; "
            f"{subclass}.load keeps its methods",
            stacklevel=3,
        )
    return agent


def presets(algorithm: str) -> dict[str, dict[str, Any]]:
    """Returns an algorithm's presets by environment id, each with the `steps` it is tuned for."""
    algorithm_named(algorithm)
    file = files("fastrl.algorithms") / "presets" / f"{algorithm}.toml"
    return tomllib.loads(file.read_text()) if file.is_file() else {}


def tuned_for(algorithm: str, env_id: str) -> dict[str, Any] | None:
    """The preset of that id, or else of a pattern such as "ALE/*-v5" that matches it."""
    known = presets(algorithm)
    return known.get(env_id) or next((x for k, x in known.items() if fnmatchcase(env_id, k)), None)


def preset(algorithm: str, env_id: str) -> Any:
    """Returns a config tuned for a gymnasium id, such as `preset("ppo", "Pendulum-v1")`."""
    algorithm = str(algorithm).lower()
    if (tuned := tuned_for(algorithm, str(env_id))) is None:
        hint = suggestion(env_id, presets(algorithm))
        raise ValueError(f"{algorithm} has no preset for {env_id!r}; {hint}")
    options = {name: value for name, value in tuned.items() if name != "steps"}
    return ALGORITHMS[algorithm].config_type._from_plain(options, {})
