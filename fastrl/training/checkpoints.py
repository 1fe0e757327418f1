"""Checkpoint files: reading and writing them, and checking that one fits the agent it is for."""

import copy
import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor, nn

from fastrl.config.base import UNSTORABLE, Config, fixed_options
from fastrl.files.state_file import PathLike, read_state, reading, write_state
from fastrl.nets.budget import OverBudgetError, at_most
from fastrl.runs.folder import BEST, CHECKPOINT
from fastrl.spaces.observations import ObservationLayout
from fastrl.training.ranks import Ranks
from fastrl.training.source import Source


class Checkpoint(NamedTuple):
    """An agent's `_state_dict`, and the file that it came from."""

    path: PathLike  # as the user named it
    state: dict[str, Any]
    identity: tuple[int, ...] | None = None

    def require_networks(self, names: Iterable[str]) -> None:
        """Raises unless the user has handed back each network that was their own."""
        with reading(self.path):
            given, names = list(self.state["given"]), set(names)
        for name in given:
            if name not in names:
                what = name if name == "modules" else f"a {name}"
                raise ValueError(
                    f"{self.path} was saved with {what} of your own: pass {name}= again"
                )

    def resumed_config(self, config_type: type[Config], keywords: dict[str, Any]) -> Any:
        """The saved config, with the changes that it takes out of the keywords of `load`."""
        saved, config = self._options(), keywords.pop("config", None)
        config_type = config_type if config is None else type(config)
        names = {field.name for field in dataclasses.fields(config_type)}
        options = {name: keywords.pop(name) for name in names & keywords.keys()}
        if config is not None:
            config = config.replace(**options)
        elif own := sorted(saved.keys() - names):
            raise ValueError(
                f"{self.path} has options of your own, {own}: pass config= again, or load it "
                "through a class whose config_type has them"
            )
        else:
            config_type(**options)  # so that a mistake in these isn't blamed on the file
            try:
                config = config_type._from_plain(saved, options)
            except (TypeError, ValueError) as error:
                raise ValueError(f"{self.path}: {error}") from None
        self.require_same(fixed_options(config_type), config)
        return config

    def inherited_options(self, config_type: type[Config]) -> dict[str, Any]:
        """The options that give the weights their meaning, which `init_from` takes over."""
        saved = self._options()
        names = sorted(fixed_options(config_type) & saved.keys())
        with reading(self.path):
            theirs = config_type._from_plain({name: saved[name] for name in names}, {})
        return {name: getattr(theirs, name) for name in names}

    def changed_options(self, config: Config) -> set[str]:
        """The names of the options whose values in `config` differ from the saved ones."""
        saved = self.options_like(config)
        return {name for name, value in config._to_plain().items() if value != saved[name]}

    def as_configured_then(self, config: Config) -> Any:
        """The config with the saved options, but for those that were objects."""
        saved = self._options()
        names = {x for x in self.changed_options(config) if saved[x] != UNSTORABLE}
        kept = {name: value for name, value in vars(config).items() if name not in names}
        return config._from_plain({name: saved[name] for name in names}, kept)

    def options_like(self, config: Config) -> dict[str, Any]:
        """The saved options, plain. One that is newer than the file had its default."""
        return {**config._to_plain(), **_plain_defaults(type(config)), **self._options()}

    def require_same(self, names: Iterable[str], config: Config) -> None:
        """Raises if `config` changes one of these options, on which the weights depend."""
        changed = self.changed_options(config)
        for name in sorted(changed.intersection(names)):
            raise ValueError(
                f"{name} can't be changed: the weights in {self.path} were learned with "
                f"{name}={self.options_like(config)[name]!r}"
            )

    def _options(self) -> dict[str, Any]:
        with reading(self.path):
            return dict(self.state["config"])

    @contextmanager
    def within_its_tensors(self) -> Iterator[None]:
        """Limits the networks that are built to the file's weights, whatever sizes it declares."""
        groups = (x.values() for x in self.state.values() if isinstance(x, dict))
        weights = sum(x.numel() for group in groups for x in group if isinstance(x, Tensor))
        try:
            with at_most(weights):
                yield
        except OverBudgetError:
            raise ValueError(f"{self.path} holds fewer weights than its sizes call for") from None

    def load_weights(self, modules: Mapping[str, nn.Module], other_extras: bool = False) -> None:
        """Loads the saved weights into the modules.

        With `other_extras`, any of the user's `modules` may be on one side only.
        """
        for name, module in modules.items():
            try:
                saved = self.state.get(name, {})
                if other_extras:
                    own = module.state_dict()
                    extras = [x for x in {*own, *saved} if name == "modules" or x[:7] == "extras."]
                    kept = {key: x for key, x in saved.items() if key in own or key not in extras}
                    saved = {key: own[key] for key in extras if key in own} | kept
                module.load_state_dict(saved)
            except (RuntimeError, TypeError, AttributeError) as error:
                reason = " ".join(str(error).split())
                raise ValueError(
                    f"the {name} in {self.path} doesn't fit this one: {reason}"
                    if name != "modules"
                    else f"the modules in {self.path} don't fit these: {reason}"
                ) from None


def _plain_defaults(config_type: type[Config]) -> dict[str, Any]:
    builtin = next(x for x in config_type.__mro__ if x.__module__.startswith("fastrl."))
    return builtin()._to_plain()  # type: ignore[no-any-return]


def read(path: PathLike, best: bool, keywords: Mapping[str, Any]) -> Checkpoint:
    """Reads a file, or a run folder's checkpoint. Among ranks, only the first reads."""
    if keywords.get("distributed"):
        return Checkpoint(*Ranks().from_leader(lambda: (str(path), *read(path, best, {})[1:])))
    file = Path(path) / (BEST if best else CHECKPOINT) if Path(path).is_dir() else Path(path)
    if not file.exists() and (seed := next(Path(path).glob("seed-*"), None)):
        raise FileNotFoundError(f"{path} is a folder of seeds: name one of them, such as {seed}")
    if best and not (Path(path).is_dir() and file.exists()):
        raise FileNotFoundError(
            f"{path} is no run folder with a best checkpoint: none is written without evaluation"
        )
    # A replay buffer may be larger than memory, so its rows stay mapped until it copies them.
    state = read_state(file, "checkpoint", mapped=True)
    with reading(path):
        buffers = [state["experience"].get(name) for name in ("replay", "kept")]
        if "cnn" not in state["config"] and _has_boards(state):  # they had no convolutions then
            state["config"]["cnn"] = "images"
    return Checkpoint(path, copy.deepcopy(state, {id(x): x for x in buffers}), identity(file))


def _has_boards(state: Mapping[str, Any]) -> bool:
    leaves = ObservationLayout(Source.from_state_dict(state["source"]).spaces[0]).leaves
    return any(leaf.grid and leaf.kind != "image" for leaf in leaves)


def identity(file: Path) -> tuple[int, ...] | None:
    """A value that changes whenever the file is written again; None where there is no file."""
    if not file.exists():
        return None
    found = file.stat()
    return found.st_dev, found.st_ino, found.st_mtime_ns


class OwnFiles:
    """The checkpoints that one agent has read or written. It may go on in their folders."""

    def __init__(self) -> None:
        self._steps: dict[tuple[int, ...] | None, int] = {}

    def add(self, checkpoint: Checkpoint, steps: int) -> None:
        self._steps[checkpoint.identity] = steps

    def write(self, path: PathLike, state: Mapping[str, Any]) -> None:
        before = identity(Path(path))
        try:
            write_state(path, "checkpoint", state)
        finally:  # an interruption may come after the file has been replaced
            if identity(Path(path)) != before:
                self._steps[identity(Path(path))] = state["steps"]

    def steps_in(self, folder: PathLike) -> int | None:
        """The steps of a run folder's checkpoint, if that is one of these files."""
        found = identity(Path(folder) / CHECKPOINT)
        return None if found is None else self._steps.get(found)
