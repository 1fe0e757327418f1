"""Which engine serves a model, kept true as the user changes the model."""

from collections.abc import Callable
from typing import Any

from fastrl._extension import core
from fastrl.engine.eligibility import IneligibleError, watch
from fastrl.engine.native import NativeEngine
from fastrl.engine.seam import Engine, Model
from fastrl.engine.torch_engine import TorchEngine

ENGINES = ("auto", "native", "torch")


class EngineChoice:
    """`objection` gives the agent's own reason against the native engine, or None.

    It is asked again when one of the `watched` attributes changes.
    """

    def __init__(
        self,
        model: Model,
        wanted: str,
        objection: Callable[[], str | None],
        watched: list[tuple[object, str]],
    ) -> None:
        self._model, self._wanted, self._objection, self._watched = (
            model,
            wanted,
            objection,
            watched,
        )
        self._engine: Engine | None = None
        self._watch: core.Watch | None = None
        self._choose()

    def current(self) -> Engine:
        if self._engine is None or (self._watch is not None and self._watch.changed()):
            return self._choose()
        return self._engine

    def __getstate__(self) -> dict[str, Any]:
        """A copy chooses anew, for its own tensors."""
        return {**vars(self), "_engine": None, "_watch": None}

    @property
    def reason(self) -> str:
        self.current()
        return self._reason

    def _choose(self) -> Engine:
        if self._wanted == "torch":
            self._engine, self._reason = TorchEngine(self._model), 'engine="torch" was asked for'
            return self._engine
        try:
            if objection := self._objection():
                raise IneligibleError(objection)
            self._engine = NativeEngine(self._model)
            self._reason = "the networks are plain MLPs on the CPU"
        except IneligibleError as reason:
            if self._wanted == "native":
                raise ValueError(f'engine="native" can\'t serve this agent: {reason}') from None
            self._engine, self._reason = TorchEngine(self._model), str(reason)
        self._watch = watch(self._model, self._watched)
        return self._engine
