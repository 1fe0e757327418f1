"""An agent into a checkpoint, and out of one again: to go on, or to start a new run."""

import copy
import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor

from fastrl.agent.env_link import EnvLink
from fastrl.agent.ranks import Ranks
from fastrl.agent.stats import Unreported
from fastrl.files.state_file import PathLike, read_state, reading, write_state
from fastrl.nets.budget import OverBudgetError, at_most
from fastrl.runs.folder import BEST, CHECKPOINT

if TYPE_CHECKING:
    from fastrl.agent.base import Agent

_GIVE_WEIGHTS_MEANING = (
    *("hidden", "activation", "shared_trunk", "initial_std", "state_dependent_std"),
    *("normalize_obs", "obs_clip", "normalize_reward", "scale_actions", "action_bound"),
    *("reward_scale", "vae_hidden", "latent_dim", "act_candidates"),
)
_RATES = ("lr", "critic_lr", "vae_lr", "lr_schedule", "critic_lr_schedule")


class Saved(NamedTuple):
    path: PathLike  # as the user named it
    state: dict[str, Any]
    identity: tuple[int, ...] | None


def identity(file: Path) -> tuple[int, ...] | None:
    """Changes whenever the file is written again."""
    if not file.exists():
        return None
    found = file.stat()
    return found.st_dev, found.st_ino, found.st_mtime_ns


def save(agent: "Agent[Any, Any]", path: PathLike, experience: bool = True) -> None:
    if not agent._ranks or agent._ranks.leads:
        write(agent, path, state_of(agent, experience))


def write(agent: "Agent[Any, Any]", path: PathLike, state: Mapping[str, Any]) -> None:
    before = identity(Path(path))
    try:
        write_state(path, "checkpoint", state)
    finally:  # an interruption may come after the file has been replaced
        if identity(Path(path)) != before:
            agent._own_files[identity(Path(path))] = state["steps"]


def state_of(agent: "Agent[Any, Any]", experience: bool = True) -> dict[str, Any]:
    """All that a checkpoint holds. Its tensors are the agent's own, not copies."""
    builtin = type(agent).__module__.startswith("fastrl.")
    return {
        "algorithm": agent._name,
        "subclass": None if builtin else type(agent).__qualname__,
        "config": agent.config._to_plain(),
        "seed": agent.seed,
        "engine": agent._wanted_engine,
        "ranks": agent._ranks.count if agent._ranks else 1,
        "init_from": agent._init_from,
        "steps": agent.steps,
        "iteration": agent._iteration,
        "streams": agent._streams.state(),
        "source": agent._link.state(),
        "given": list(agent._model.given),
        **{name: module.state_dict() for name, module in agent._modules().items()},
        "normalizer_frozen": agent.normalizer.frozen,
        "optimizers": agent._optimizers.state(),
        "learned": agent._learned(),
        "experience": agent._experience() if experience else {},
    }


def return_to(agent: "Agent[Any, Any]", state: dict[str, Any]) -> None:
    """Takes the agent back to a copy of its own earlier state, which it then keeps."""
    _load_weights(agent, Saved("the snapshot", state, None))
    agent._link.return_to(state["source"])
    _restore(agent, state, reseeded=False)


def read(path: PathLike, best: bool, keywords: Mapping[str, Any]) -> Saved:
    """From a file, or a run folder. Among ranks, only the first reads."""
    if keywords.get("distributed"):
        return Saved(*Ranks().from_leader(lambda: (str(path), *read(path, best, {})[1:])))
    file = Path(path) / (BEST if best else CHECKPOINT) if Path(path).is_dir() else Path(path)
    if best and not (Path(path).is_dir() and file.exists()):
        raise FileNotFoundError(
            f"{path} is no run folder with a best checkpoint: none is written without evaluation"
        )
    # A replay buffer may be larger than memory, so its rows stay mapped until it copies them.
    state = read_state(file, "checkpoint", mapped=True)
    with reading(path):
        replay = state["experience"].get("replay")
    return Saved(path, copy.deepcopy(state, {id(replay): replay}), identity(file))


def rebuild(kind: Any, saved: Saved, env: Any, keywords: dict[str, Any]) -> Any:
    path, state, _ = saved
    with reading(path):
        if (algorithm := str(state["algorithm"])) == kind._name:
            plain, link = dict(state["config"]), kind._link_type.from_state(state["source"])
            given, seed, engine = list(state["given"]), int(state["seed"]), str(state["engine"])
    if algorithm != kind._name:
        raise ValueError(f"{path} holds a {algorithm} agent, not a {kind._name} one")
    if "init_from" in keywords:
        raise TypeError("init_from starts a new run, and load continues one: give one of them")
    _require_networks(path, given, keywords)
    config = _config(kind, path, plain, keywords)
    for name in _GIVE_WEIGHTS_MEANING:
        _require_same(name, config, plain, path)
    if env is not None:
        if isinstance(link, EnvLink) and not isinstance(env, str | Path) and not callable(env):
            config = config.replace(env_kwargs={})  # a finished environment takes no arguments
        link, earlier = kind._link_type.open(env, config, link), link
        link.require_like(earlier)
    reseeded = keywords.get("seed") is not None
    keywords["seed"] = keywords["seed"] if reseeded else seed
    keywords.setdefault("engine", "torch" if engine == "torch" else "auto")
    rates = {name: getattr(config, name) for name in _RATES[:2] if name in plain}
    with _within_its_tensors(saved):
        agent = kind(link, config, **rates, **keywords)
    _load_weights(agent, saved)
    with reading(path):
        kinds = [each["type"] for each in state["optimizers"]["each"]]
    agent._optimizers.check_fit(kinds)
    with reading(path):
        _restore(agent, state, reseeded)
    agent._own_files[saved.identity] = agent.steps
    return agent


def _config(kind: Any, path: PathLike, plain: Mapping[str, Any], keywords: dict[str, Any]) -> Any:
    config = keywords.pop("config", None)
    config_type = kind._config_type if config is None else type(config)
    names = {field.name for field in dataclasses.fields(config_type)}
    options = {name: keywords.pop(name) for name in names & keywords.keys()}
    if config is not None:
        return config.replace(**options)
    if own := sorted(plain.keys() - names):
        raise ValueError(f"{path} has options of your own, {own}: pass config= again")
    config_type(**options)  # so that a mistake in these isn't blamed on the file
    try:
        return config_type._from_plain(plain, options)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None


def _restore(agent: "Agent[Any, Any]", state: Mapping[str, Any], reseeded: bool) -> None:
    plain, link = agent.config._to_plain(), agent._link
    changed = {name for name in plain if plain[name] != state["config"].get(name, plain[name])}
    agent._steps, agent._iteration = int(state["steps"]), int(state["iteration"])
    agent._init_from, agent.normalizer.frozen = state["init_from"], bool(state["normalizer_frozen"])
    agent._optimizers.restore(state["optimizers"], keep_rates=not changed.isdisjoint(_RATES))
    agent._restore_learned(state["learned"])
    agent._restore_experience(state["experience"])
    if unreported := state.get("unreported"):
        agent._unreported = Unreported(agent._stats_type(**unreported[0]), bool(unreported[1]))
    if not reseeded:
        agent._streams.restore(state["streams"])
    if agent._ranks:
        agent._streams.branch(agent._ranks.rank)
    if isinstance(link, EnvLink) and link.pending is not None:
        if agent._ranks or state["ranks"] > 1:
            link.pending = "a checkpoint holds no other rank's environments"
        elif moved := sorted(changed & {"n_envs", "env_kwargs"}):
            link.pending = f"{moved[0]} has changed"
        link.pending = None if reseeded else link.pending


def _require_networks(path: PathLike, given: list[str], networks: Mapping[str, Any]) -> None:
    for name in given:
        if networks.get(name) is None:
            raise ValueError(f"{path} was saved with a {name} of your own: pass {name}= again")


def _require_same(name: str, config: Any, plain: Mapping[str, Any], path: PathLike) -> None:
    if name in plain and config._to_plain().get(name, plain[name]) != plain[name]:
        raise ValueError(
            f"{name} can't be changed: the weights in {path} were learned with "
            f"{name}={plain[name]!r}"
        )


@contextmanager
def _within_its_tensors(saved: Saved) -> Iterator[None]:
    """Networks are built from the sizes that a file declares, so first these must be believable."""
    groups = (x.values() for x in saved.state.values() if isinstance(x, dict))
    try:
        with at_most(sum(x.numel() for group in groups for x in group if isinstance(x, Tensor))):
            yield
    except OverBudgetError:
        raise ValueError(f"{saved.path} holds fewer weights than its sizes call for") from None


def _load_weights(agent: "Agent[Any, Any]", saved: Saved) -> None:
    for name, module in agent._modules().items():
        try:
            module.load_state_dict(saved.state.get(name, {}))
        except (RuntimeError, TypeError, AttributeError) as error:
            reason = " ".join(str(error).split())
            raise ValueError(f"the {name} in {saved.path} doesn't fit this one: {reason}") from None
    if hasattr(agent, "_engines"):
        agent._engines.forget()


class Start:
    """`init_from`. The agent takes over the options that give those weights their meaning."""

    def __init__(
        self,
        agent: "Agent[Any, Any]",
        path: PathLike,
        options: Mapping[str, Any],
        networks: Mapping[str, Any],
    ) -> None:
        self.agent, self.saved = agent, read(path, False, {"distributed": agent._ranks})
        config = agent.config
        with reading(path):
            plain, given = dict(self.saved.state["config"]), list(self.saved.state["given"])
            names = [
                name for name in _GIVE_WEIGHTS_MEANING if name in plain and hasattr(config, name)
            ]
            theirs = agent._config_type._from_plain({name: plain[name] for name in names}, {})
        _require_networks(path, given, networks)
        for name in options.keys() & names:
            _require_same(name, config, plain, path)
        agent._config = config.replace(**{name: getattr(theirs, name) for name in names})


@contextmanager
def starting(start: Start | None) -> Iterator[None]:
    """Around building the networks."""
    if start is None:
        yield
        return
    agent, (path, state, _) = start.agent, start.saved
    if ("policy" in state) != hasattr(type(agent), "collect") or (
        "policy" not in state and state["algorithm"] != agent._name
    ):
        raise ValueError(f"{path} holds a {state['algorithm']} agent, whose networks differ")
    with reading(path):
        link = agent._link_type.from_state(state["source"])
    try:
        agent._link.require_like(link)
    except ValueError as error:
        raise ValueError(f"can't start from {path}: {error}") from None
    with _within_its_tensors(start.saved):
        yield
    _load_weights(agent, start.saved)
    with reading(path):
        agent._restore_learned(state["learned"])
    agent._link.inherit(link)
