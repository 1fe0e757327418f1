"""Which columns of a file hold which field: by the usual names, or by the user's patterns."""

import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase, translate
from typing import Any, TypeAlias

from fastrl.data.log import Keys

Patterns: TypeAlias = str | Sequence[str]
Plan: TypeAlias = dict[tuple[str, Keys], list[str]]  # the columns of each field's leaves

_USUAL = {
    "action": "action actions act acts",
    "reward": "reward rewards rew rews",
    "terminated": "terminated terminal terminals terminations is_terminal",
    "truncated": "truncated truncations timeout timeouts",
    "ended": "done dones episode_terminals is_last",
    "started": "episode_start episode_starts is_first",
    "episode": "episode episode_id episode_index eps_id traj_id trajectory_id",
    "step": "step timestep time_step step_index transition_number frame_index",
    "next_obs": "next_obs next_observation next_observations next_state next_states obs_next "
    "new_obs",
    "obs": "obs observation observations state states",
    "action_mask": "action_mask action_masks infos_action_mask",
    "next_action_mask": "next_action_mask next_action_masks",
}
IN_PARTS, MASKS = ("obs", "next_obs", "action"), ("action_mask", "next_action_mask")
FIELDS = (
    "obs",
    "action",
    "reward",
    "next_obs",
    "terminated",
    "truncated",
    "episode",
    "step",
    *MASKS,
)
MAY_BE_TEXT = (*IN_PARTS, "step")  # categories, and dates
CATEGORIES, NUMBERS = "categories", "numbers"  # the keys of an observation that holds both
MOST_COLUMNS = 200_000


def plain(name: str, keep: str = "") -> str:
    """Returns a name without its letter case, spaces and punctuation, for comparing."""
    return re.sub(rf"(?:[^\w{keep}]|_)+", "_", name.casefold()).strip("_")


def natural(name: str) -> tuple[Any, ...]:
    """A key that puts x2 before x10."""
    parts = re.split(r"(\d+)", plain(name))
    return [int(part) if k % 2 else part for k, part in enumerate(parts)], name


class Planner:
    """Assigns columns to fields, in time that is linear in their number.

    `given` holds the user's patterns, or False for a reward that the log doesn't have. `leaves`
    and `actions` are the keys of the parts of the spaces, where those are known.

    Attributes:
        seeks_masks, found_masks: whether masks are looked for by their usual names, and found.
        seeks_reward: false once the user or the file has said that there is none.
    """

    def __init__(
        self, given: Mapping[str, Any], leaves: Sequence[Keys], actions: Sequence[Keys]
    ) -> None:
        self._given, self._leaves, self._actions = given, leaves, actions
        self._usual = {field: names.split() for field, names in _USUAL.items()}
        self.seeks_masks, self.found_masks = True, False
        self.seeks_reward = given.get("reward") is not False

    def expect(self, leaves: Sequence[Keys], actions: Sequence[Keys]) -> None:
        """Takes the keys of a file's own spaces, where the user has given none."""
        self._leaves, self._actions = self._leaves or leaves, self._actions or actions

    def also_usual(self, names: Mapping[str, str]) -> None:
        """Takes a name for some fields that is usual only in the file's format."""
        self._usual |= {field: [*_USUAL[field].split(), name] for field, name in names.items()}

    def finds_action(self, names: Sequence[str]) -> bool:
        """Tells quickly whether a row could be a header, since any header names the action."""
        usual = ["act*", *("_".join(keys) + "*" for keys in self._actions if keys)]
        given = self._given.get("action", usual)
        groups = given.values() if isinstance(given, Mapping) else [given]
        patterns = (x for group in groups for x in _each_pattern("action", group))
        wanted = re.compile("|".join(translate(plain(x, "*?")) for x in patterns))
        return any(wanted.match(plain(name)) for name in names)

    def plan(self, names: Sequence[str]) -> Plan:
        if len(names) > MOST_COLUMNS:
            raise ValueError(f"it has {len(names):,} columns; the limit is {MOST_COLUMNS:,}")
        given, plan = self._given, Plan()
        free = {name: plain(name) for name in sorted(names, key=natural) if plain(name)}
        reserved = _named_outright(free, given.get("obs"))
        # What the user named comes first, but observations, whose patterns may be wide, come last.
        # Masks that nobody named get only what is left after that.
        last = {"obs": 1} | {field: 2 for field in MASKS if field not in given}
        for field in sorted(_USUAL, key=lambda field: (last.get(field, 0), field not in given)):
            if field == "reward" and given.get(field, self.seeks_reward) is False:
                continue
            if field in given:
                found = _matching(field, given[field], free)
            elif field in MASKS and not self.seeks_masks:
                continue
            else:
                leaves = self._actions if field == "action" else self._leaves
                left = {x: free[x] for x in free if x not in reserved}
                found = _usual(field, self._usual[field], left, leaves)
                self.found_masks |= bool(found) and field in MASKS
            for path, columns in found.items():
                if len(columns) > 1 and field not in IN_PARTS + MASKS:
                    raise ValueError(
                        f"{field} matches several columns, {listed(columns)}: name one"
                    )
                plan[field, path] = columns
                for column in columns:
                    free.pop(column, None)
        for field in ("action", "obs"):
            if not columns_of(plan, field):
                raise ValueError(
                    f"no column for {field} among {listed(names)}: name it with {field}= or "
                    f"--{field}"
                )
        if "next_obs" not in given:
            _pair_successors(plan, names)
        alike = _by_plain_name(names)
        for column in columns_of(plan):
            if len(same := alike[plain(column)]) > 1:
                raise ValueError(f"the columns {listed(same)} can't be told apart")
        return plan


def columns_of(plan: Plan, *fields: str) -> list[str]:
    """The columns that those fields use, or that any field does."""
    chosen = (columns for (field, _), columns in plan.items() if field in fields or not fields)
    return list(dict.fromkeys(column for columns in chosen for column in columns))


def unused(names: Sequence[str], plan: Plan) -> list[str]:
    used = set(columns_of(plan))
    left = [name for name in names if plain(name) and name not in used]
    return [f"not used: {listed(left)}"] if left else []


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:20])
    return shown + f" and {len(names) - 20} more" * (len(names) > 20) or "no columns"


def _by_plain_name(names: Iterable[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(plain(name), []).append(name)
    return groups


def _named_outright(free: Mapping[str, str], patterns: Any) -> set[str]:
    groups = patterns.values() if isinstance(patterns, Mapping) else [patterns or ()]
    named = {plain(str(x)) for each in groups for x in _each_pattern("obs", each) if "*" not in x}
    return {name for name in free if free[name] in named}


def _each_pattern(field: str, patterns: Any) -> Sequence[str]:
    each = [patterns] if isinstance(patterns, str) else patterns
    if not isinstance(each, Sequence) or not all(isinstance(x, str) for x in each):
        raise TypeError(f"{field} must be a column's name, a pattern or a list, got {patterns!r}")
    return each


def _matching(field: str, given: Any, free: Mapping[str, str]) -> dict[Keys, list[str]]:
    exactly = _by_plain_name(free)

    def matches(label: str, pattern: str) -> list[str]:
        wanted = plain(pattern, "*?")
        found = exactly.get(wanted) or [name for name in free if fnmatchcase(free[name], wanted)]
        if not found:
            raise ValueError(f"{label}: {pattern!r} matches none of {listed(list(free))}")
        return found

    def columns(label: str, patterns: Patterns) -> list[str]:
        each = _each_pattern(label, patterns) or [""]
        return list(dict.fromkeys(name for pattern in each for name in matches(label, pattern)))

    if isinstance(given, Mapping) and field in IN_PARTS:
        return {(str(key),): columns(f"{field}[{key!r}]", x) for key, x in given.items()}
    return {(): columns(field, given)}


def _usual(
    field: str, stems: list[str], free: Mapping[str, str], leaves: Sequence[Keys]
) -> dict[Keys, list[str]]:
    def named(pattern: str) -> list[str]:
        matches = re.compile(pattern).fullmatch
        return [name for name, spelling in free.items() if matches(spelling)]

    if field in IN_PARTS and (field != "action" or not named("|".join(stems))):
        groups = [name.split("/") for name in free if "/" in name]
        nested = {tuple(x[1:]): ["/".join(x)] for x in groups if plain(x[0]) in stems}
        if nested and (
            field != "action" or any(leaves) or not all(x[0].isdecimal() for x in nested)
        ):
            # A space may leave keys out, and a key may hold a slash.
            known = {x: nested.get(tuple("/".join(x).split("/")), []) for x in leaves}
            return known if known and all(known.values()) else nested
    if field in IN_PARTS and any(leaves):
        usual = "|".join(stems)
        prefix = rf"({usual}|next)_" if field == "next_obs" else rf"(({usual})_)?"
        keyed = {x: named(rf"{prefix}{plain('_'.join(x))}(_?\d)*") for x in leaves}
        if all(keyed.values()):
            return keyed
        if set(leaves) != {(CATEGORIES,), (NUMBERS,)}:
            return {}
    prefixes = tuple(stems)
    free = {name: spelling for name, spelling in free.items() if spelling.startswith(prefixes)}
    numbered = r"(_feature|_dim)?(_?\d)+"
    endings = 3 if field in ("obs", "next_obs") else 2 if field in ("action", *MASKS) else 1
    for ending in ("", numbered, "_.+")[:endings]:
        found = [columns for stem in stems if (columns := named(stem + ending))]
        if len(found) > 1:
            raise ValueError(
                f"{field} could be {found[0][0]!r} or {found[1][0]!r}"
                + f": name it with {field}=" * (field not in ("ended", "started"))
            )
        if found:
            return {(): found[0]}
    return {}


def _pair_successors(plan: Plan, names: Sequence[str]) -> None:
    """Finds the column that holds each observation column's successor.

    Columns such as next_x or x_next hold the successor of x, even where a pattern took them.
    """
    by_name = {plain(name): name for name in names}

    def successor(column: str) -> str | None:
        return by_name.get(f"next_{plain(column)}") or by_name.get(f"{plain(column)}_next")

    leaves = {path: columns for (field, path), columns in plan.items() if field == "obs"}
    later = {successor(column) for columns in leaves.values() for column in columns}
    leaves = {path: [x for x in columns if x not in later] for path, columns in leaves.items()}
    pairs = {path: [y for x in columns if (y := successor(x))] for path, columns in leaves.items()}
    if all(0 < len(pairs[path]) == len(columns) for path, columns in leaves.items()):
        for key in [key for key in plan if key[0] == "next_obs"]:
            del plan[key]
        for path, columns in leaves.items():
            plan["obs", path], plan["next_obs", path] = columns, pairs[path]
