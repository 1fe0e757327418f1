"""An agent's state, as a checkpoint holds it."""

from collections.abc import Mapping
from typing import Any

from fastrl.agent.configurable import Configurable
from fastrl.agent.parts import ConfigT, StatsT
from fastrl.files.state_file import PathLike, reading
from fastrl.training.checkpoints import Checkpoint
from fastrl.training.class_names import import_name
from fastrl.training.stats import Unreported


class Saving(Configurable[ConfigT, StatsT]):
    """The methods of an agent that give its state, and take it back."""

    def save(self, path: PathLike) -> None:
        """Writes a checkpoint. An earlier file at the path is replaced only by a complete one."""
        if not self._ranks or self._ranks.leads:
            self._own_files.write(path, self._state_dict())

    def get_extra_state(self) -> dict[str, Any]:
        """Returns a subclass's own numbers, arrays and tensors, which checkpoints then hold."""
        return {}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Takes back what `get_extra_state` gave. By default, each key becomes an attribute."""
        for name, value in state.items():
            setattr(self, name, value)

    def _state_dict(self, experience: bool = True) -> dict[str, Any]:
        """Returns all that a checkpoint holds. Its tensors are the agent's own, not copies."""
        builtin = type(self).__module__.startswith("fastrl.")
        return {
            **self._weights_state(),
            "subclass": None if builtin else type(self).__qualname__,
            "class": None if builtin else import_name(type(self)),
            "changes": self._options.state_dict(),
            "seed": self.seed,
            "engine": self._wanted_engine,
            "ranks": self._ranks.count if self._ranks else 1,
            "init_from": self._init_from,
            "steps": self.steps,
            "masked": self._learned_with_masks,
            "iteration": self._iteration,
            "streams": self._streams.state_dict(),
            "source": self._source.state_dict(),
            "given": list(self._model.given),
            "normalizer_frozen": self.normalizer.frozen,
            "optimizers": self._optimizers.state_dict(),
            "learned": self._learned(),
            "experience": self._experience() if experience else {},
        }

    def _load_state_dict(self, saved: Checkpoint, reseeded: bool = False) -> None:
        """Takes on a `_state_dict`, into an agent that has its config and its source already."""
        path, state, _ = saved
        saved.load_weights(self._modules())
        self._engines.forget()
        with reading(path):
            kinds = [each["type"] for each in state["optimizers"]["each"]]
        self._optimizers.check_fit(kinds)
        changed = saved.changed_options(config := self._config_as_given())
        with reading(path):
            self._steps, self._iteration = int(state["steps"]), int(state["iteration"])
            self._init_from = state["init_from"]
            self._learned_with_masks = bool(state.get("masked", False))
            self.normalizer.frozen = bool(state["normalizer_frozen"])
            self._options.load_state_dict(state.get("changes", {}))
            self._optimizers.load_state_dict(state["optimizers"], changed)
            self._restore_learned(state["learned"])
            self._restore_experience(state["experience"])
            if unreported := state.get("unreported"):
                self._unreported = Unreported.from_state_dict(unreported, self.stats_type)
            if not reseeded:
                self._streams.load_state_dict(state["streams"])
            if self._ranks:
                self._streams.branch(self._ranks.rank)
            if reseeded:
                self._source.drop_position(None)
            elif self._ranks or state["ranks"] > 1:
                self._source.drop_position("a checkpoint holds no other rank's environments")
            elif moved := sorted(changed & {"n_envs", "env_kwargs"}):
                self._source.drop_position(f"{moved[0]} has changed")
        if changed:
            self._options.note(self._steps, saved.options_like(config), changed)
            self.options_changed(changed)

    def _rewind(self, state: dict[str, Any]) -> None:
        """Goes back to a copy of its own earlier `_state_dict`, which it then keeps."""
        self._source.load_state_dict(state["source"])
        snapshot, now = Checkpoint("the snapshot", state), self._config_as_given()
        self._options.take(snapshot.as_configured_then(now))
        self._optimizers.configure(now, names := snapshot.changed_options(now))
        self._reconfigure(names)
        self._load_state_dict(snapshot)

    def _weights_state(self) -> dict[str, Any]:
        """The part of `_state_dict` that holds the weights, and says what they mean."""
        return {
            "algorithm": self._name,
            "config": self._options.as_given._to_plain(),
            **{name: module.state_dict() for name, module in self._modules().items()},
        }

    def _learned(self) -> dict[str, Any]:
        """Returns what learning changes, beside the modules."""
        return {"extra": self.get_extra_state()}

    def _restore_learned(self, state: Mapping[str, Any]) -> None:
        """Takes back `_learned`, whose keys may be another algorithm's, or an older release's."""
        saved = state.get("extra", state)
        if saved.keys() - {"reward_scale"} and (own := self.get_extra_state()):
            self.set_extra_state({name: saved.get(name, value) for name, value in own.items()})

    def _experience(self) -> dict[str, Any]:
        """The state that the agent keeps of its transitions, such as a replay buffer."""
        return {}

    def _restore_experience(self, state: Mapping[str, Any]) -> None:
        pass
