"""The graph engine's choice: a graph for each routine that can have one, and torch for the rest."""

import warnings

from fastrl._caller import first_level_outside
from fastrl.engine.choice import EngineChoice, Owner
from fastrl.engine.eligibility import refusal_of_modules, refusal_of_optimizers, watch_structure
from fastrl.engine.graph_engine import GraphEngine
from fastrl.engine.graphs import Graphs
from fastrl.engine.programs import Refusal
from fastrl.engine.routine import Routine
from fastrl.engine.torch_engine import Engine


def choice_for(owner: Owner, wanted: str) -> EngineChoice:
    graphed = wanted == "graph" or (wanted == "auto" and owner._model.device.type == "cuda")
    return (GraphChoice if graphed else EngineChoice)(owner, wanted)


class GraphChoice(EngineChoice):
    """Chooses the graph engine, and learns of a refusal only at a routine's first use."""

    def forget(self) -> None:
        self._graphs = Graphs(self._model, self._owner, self._report)
        self._engine, self._structure = GraphEngine(self._graphs), None

    def current(self) -> Engine:
        """Returns the torch engine, since `act` gets batches of too many sizes for a graph."""
        self._model.set_eval_mode()
        return self.torch

    def for_training(self) -> Engine:
        model = self._model
        if self._structure is None or self._structure.changed():
            model.set_eval_mode()
            self._standing = (
                refusal_of_modules(model)
                or self._owner._refusal_of_graphs()
                or refusal_of_optimizers(model)
            )
            self._graphs.forget()
            self._engine = self.torch if self._standing else GraphEngine(self._graphs)
            self._structure = watch_structure(model)
            self._structure.entries(vars(self._owner), list(self._owner._overridable))
            if self._standing:
                self._report(self._standing)
        return self._engine

    def confirm(self) -> None:
        pass

    def after_rollout(self, acting: Routine) -> None:
        """Does nothing, since a graph's state is checked at each step."""

    def refusals(self) -> list[Refusal]:
        self.for_training()
        return [self._standing] if self._standing else list(self._graphs.refusals.values())

    @property
    def reason(self) -> str:
        if refusals := self.refusals():
            return f"torch runs {refusals[0].part}, because {refusals[0].cause}"
        return "its training is captured as graphs"

    def _report(self, refusal: Refusal) -> None:
        if not self._warned:
            self._warned, advice = True, f"; {refusal.advice}" if refusal.advice else ""
            warnings.warn(
                f"this agent runs on torch in {refusal.part}, with no graph, because "
                f"{refusal.cause}{advice}. fastrl.explain(agent) tells more, and "
                'engine="torch" silences this',
                stacklevel=first_level_outside(),
            )
