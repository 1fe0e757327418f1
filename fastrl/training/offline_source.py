"""An offline agent's dataset, which a checkpoint knows how to load again."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

from gymnasium import spaces

from fastrl._caller import first_level_outside
from fastrl.data.dataset import Dataset
from fastrl.data.loading import load_dataset
from fastrl.envs.sources import require_spaces
from fastrl.training.source import Source


class OfflineSource(Source):
    """A dataset. A checkpoint holds only where its rows were loaded from, and their fingerprint."""

    data: Dataset | None = None
    origin: Any = None
    fingerprint = ""
    categories: Mapping[str, list[str]] = MappingProxyType({})

    @classmethod
    def open(cls, source: Any, *_: Any) -> Self:
        if not isinstance(source, Dataset):
            hint = ": read it with fastrl.load_dataset" * isinstance(source, str)
            raise TypeError(f"the source must be a Dataset, got {type(source).__name__}{hint}")
        opened = cls(
            (source.observation_space, source.action_space),
            source._name if source._origin else None,
        )
        opened.data, opened.origin, opened.fingerprint = (
            source,
            source._origin,
            source._fingerprint(),
        )
        opened.inferred_actions, opened.categories = source._rows.inferred, source.categories
        return opened

    def require_like(self, saved: Any) -> None:
        """Raises unless the saved spaces fit. Bounds that were inferred from data may differ."""
        mine, theirs = self.spaces[1], saved.spaces[1]
        boxes = isinstance(mine, spaces.Box) and isinstance(theirs, spaces.Box)
        if (
            boxes
            and mine.shape == theirs.shape
            and (self.inferred_actions or saved.inferred_actions)
        ):
            theirs = mine
        require_spaces(self.spaces, (saved.spaces[0], theirs))
        if isinstance(saved, OfflineSource) and (doubt := saved.misnumbered(self.categories)):
            warnings.warn(doubt, stacklevel=first_level_outside())

    def misnumbered(self, others: Mapping[str, list[str]]) -> str | None:
        """Says how another dataset's categories give a number another meaning, if they do."""
        for column, own in self.categories.items():
            if any(x != y for x, y in zip(own, others.get(column, ()), strict=False)):
                return (
                    f"the agent knows the column {column!r} as {own}, and this dataset numbers it "
                    f"as {others[column]}: load it with categories= or --categories in that order"
                )
        return None

    def dataset(self) -> Dataset:
        if self.data is None:
            if self.origin is None:
                raise ValueError("this agent has no dataset: use fastrl.load(path, env=dataset)")
            if not Path(self.origin["source"]).exists():
                raise FileNotFoundError(
                    f"the dataset {self.origin['source']} doesn't exist; say where it is now, with "
                    "`fastrl resume DIR --env FILE` or fastrl.load(path, env=dataset)"
                )
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # as they were given when it was first read
                data = load_dataset(
                    self.origin["source"],
                    observation_space=self.spaces[0],
                    action_space=self.spaces[1],
                    **self.origin["arguments"],
                )
            if data._fingerprint() != self.fingerprint:
                raise ValueError(
                    f"{self.origin['source']} differs from the data that this agent learned from; "
                    "to go on with it, use fastrl.load(path, env=fastrl.load_dataset(...))"
                )
            self.data = data
        return self.data

    def state_dict(self) -> dict[str, Any]:
        own = {"origin": self.origin, "fingerprint": self.fingerprint}
        return super().state_dict() | own | {"categories": dict(self.categories)}

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> Self:
        source = super().from_state_dict(state)
        source.origin, source.fingerprint = state["origin"], state["fingerprint"]
        source.categories = {k: list(map(str, x)) for k, x in state.get("categories", {}).items()}
        return source

    def evaluation_source(self) -> Any:
        raise ValueError("eval_every needs eval_env: an offline agent has no environment")
