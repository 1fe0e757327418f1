"""The keywords that say how to read a log, and the way from any reader's log to checked rows."""

import zipfile
import zlib
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

from gymnasium import Space, spaces

from fastrl._arguments import integer
from fastrl.data.assembly import Rows, assemble
from fastrl.data.categories import checked_categories, encode_categories
from fastrl.data.columns import FIELDS, Planner
from fastrl.data.log import Log, keys_of
from fastrl.data.time_limits import time_limit_of
from fastrl.data.times import parse_times
from fastrl.envs.sources import open_environments
from fastrl.spaces.actions import action_layout
from fastrl.spaces.observations import ObservationLayout

NAME_THE_REWARD = "name their column with reward= or --reward"
_DAMAGE = (
    *(OSError, LookupError, TypeError, AttributeError, RuntimeError, ArithmeticError, EOFError),
    *(AssertionError, SyntaxError, SystemError, zipfile.BadZipFile, zlib.error),
)


class Reading:
    """The checked keywords of `load_dataset` or `Dataset.from_table`.

    Attributes:
        patterns, spelling: those that were given, of the columns and of how cells are written.
    """

    def __init__(self, keywords: Mapping[str, Any]) -> None:
        self.spelling = _checked_spelling(keywords)
        self.patterns = {name: keywords[name] for name in FIELDS if keywords[name] is not None}
        self.observation_space, self.action_space = (
            checked_space(name, keywords[name]) for name in ("observation_space", "action_space")
        )
        self.limit = keywords["max_episode_steps"]
        if keywords["env"] is not None:
            with closing(open_environments(keywords["env"], 1, keywords["env_kwargs"] or {})) as x:
                if self.observation_space is None:
                    self.observation_space = x.spaces[0]
                if self.action_space is None:
                    self.action_space = x.spaces[1]
                if self.limit is None:
                    self.limit = time_limit_of(x.parts[0])
        elif keywords["env_kwargs"]:
            raise ValueError("env_kwargs need an env")

    def rows(self, name: str, read: Callable[[Planner], Log]) -> tuple[Rows, Log]:
        """Reads and assembles a log. Whatever goes wrong is blamed on `name`."""
        try:
            seen, chosen = self.observation_space, self.action_space
            leaves = [] if seen is None else ObservationLayout(seen).leaves
            parts = [] if chosen is None else action_layout(chosen).parts
            planner = Planner(self.patterns, *(list(map(keys_of, x)) for x in (leaves, parts)))
            try:
                return self._assembled(read(planner), planner)
            except ValueError as error:
                if not planner.found_masks:
                    raise
                planner.seeks_masks = False  # the file may mean something else by that name
                rows, log = self._assembled(read(planner), planner)
                log.notes.append(f"warning: the action masks are left out: {error}")
                return rows, log
        except (ValueError, MemoryError, PermissionError) as e:
            kind = next(x for x in (MemoryError, PermissionError, ValueError) if isinstance(e, x))
            raise kind(str(e) if str(e).startswith(name) else f"{name}: {e}") from None
        except _DAMAGE as error:
            detail = f"{error} is missing" if type(error) is KeyError else str(error)
            raise ValueError(f"{name} can't be read: {detail or type(error).__name__}") from None

    def _assembled(self, log: Log, planner: Planner) -> tuple[Rows, Log]:
        if self.observation_space is not None:
            log.observation_space = self.observation_space
        if self.action_space is not None:
            log.action_space, log.kept["inferred"] = self.action_space, False
        if log.reward is None and planner.seeks_reward:
            log.notes.append(
                f"warning: no rewards were found: {NAME_THE_REWARD}, or say that there are none "
                "with reward=False or --reward none"
            )
        parse_times(log, self.spelling.get("date_format"))
        encode_categories(log, self.spelling.get("categories", {}))
        limit = None if self.limit is None else integer("max_episode_steps", self.limit, 1)
        rows = assemble(log, limit)
        vars(rows).update(log.kept)
        return rows, log


def checked_space(name: str, space: Any) -> Space[Any] | None:
    if space is not None and not isinstance(space, spaces.Space):
        raise TypeError(f"{name} must be a gymnasium space, got {space!r}")
    return space


def _checked_spelling(keywords: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: keywords.get(name) for name in ("decimal", "encoding", "date_format")}
    if given["decimal"] not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ",", got {given["decimal"]!r}')
    for name, value in given.items():
        if not isinstance(value, str | None):
            raise TypeError(f"{name} must be text, got {value!r}")
    try:
        "".encode((encoding := given["encoding"]) or "utf-8")
    except LookupError:
        raise ValueError(f"encoding must name one, such as cp1251, got {encoding!r}") from None
    if keywords["categories"] is not None:
        given["categories"] = checked_categories(keywords["categories"])
    return {name: value for name, value in given.items() if value}
