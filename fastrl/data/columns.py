"""Which columns of a file hold which field: by the usual names, or by the user's patterns."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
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
}
_VECTORS = ("obs", "next_obs", "action")


def plain(name: str, keep: str = "") -> str:
    """Letter case, spaces and punctuation don't count."""
    return re.sub(rf"(?:[^\w{keep}]|_)+", "_", name.casefold()).strip("_")


def natural(name: str) -> tuple[Any, ...]:
    """A key that puts x2 before x10."""
    parts = re.split(r"(\d+)", plain(name))
    return [int(part) if k % 2 else part for k, part in enumerate(parts)], name


def plan_for(names: Sequence[str], given: Mapping[str, Any], leaves: Sequence[Keys]) -> Plan:
    """`leaves` are those of the observation space, if that is known."""
    free = sorted((name for name in names if plain(name)), key=natural)
    plan: Plan = {}
    # What the user named comes first, but observations, whose patterns may be wide, come last.
    for field in sorted(_USUAL, key=lambda field: (field == "obs", given.get(field) is None)):
        patterns = given.get(field)
        if patterns is None:
            reserved = _named_outright(free, given.get("obs"))
            found = _usual(field, [name for name in free if name not in reserved], leaves)
        elif isinstance(patterns, Mapping) and field in ("obs", "next_obs"):
            found = {(str(k),): _matching(f"{field}[{k!r}]", p, free) for k, p in patterns.items()}
        else:
            found = {(): _matching(field, patterns, free)}
        for path, columns in found.items():
            if len(columns) > 1 and field not in _VECTORS:
                raise ValueError(f"{field} matches several columns, {columns}: name one")
            plan[field, path] = columns
            free = [name for name in free if name not in columns]
    for field in ("action", "reward", "obs"):
        if not any(name == field for name, _ in plan):
            raise ValueError(
                f"no column for {field} among {_listed(names)}: name it with {field}= or --{field}"
            )
    if given.get("next_obs") is None:
        _pair_successors(plan, names)
    used = [plain(column) for columns in plan.values() for column in columns]
    for name in used:
        if len(same := [x for x in names if plain(x) == name]) > 1:
            raise ValueError(f"the columns {same} can't be told apart")
    return plan


def unused(names: Sequence[str], plan: Plan) -> list[str]:
    used = {column for columns in plan.values() for column in columns}
    left = [name for name in names if plain(name) and name not in used]
    return [f"not used: {_listed(left)}"] if left else []


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:20])
    return shown + f" and {len(names) - 20} more" * (len(names) > 20) or "no columns"


def _named_outright(free: list[str], patterns: Any) -> set[str]:
    groups = patterns.values() if isinstance(patterns, Mapping) else [patterns or ()]
    named = {plain(str(x)) for each in groups for x in _each_pattern("obs", each) if "*" not in x}
    return {name for name in free if plain(name) in named}


def _each_pattern(field: str, patterns: Any) -> Sequence[str]:
    each = [patterns] if isinstance(patterns, str) else patterns
    if not isinstance(each, Sequence) or not all(isinstance(x, str) for x in each):
        raise TypeError(f"{field} must be a column's name, a pattern or a list, got {patterns!r}")
    return each


def _matching(field: str, patterns: Patterns, free: list[str]) -> list[str]:
    columns: list[str] = []
    for pattern in _each_pattern(field, patterns) or [""]:
        found = [name for name in free if fnmatchcase(plain(name), plain(pattern, "*?"))]
        if not found:
            raise ValueError(f"{field}: {pattern!r} matches none of {_listed(free)}")
        columns += [name for name in found if name not in columns]
    return columns


def _usual(field: str, free: list[str], leaves: Sequence[Keys]) -> dict[Keys, list[str]]:
    stems = _USUAL[field].split()

    def named(pattern: str) -> list[str]:
        return [name for name in free if re.fullmatch(pattern, plain(name))]

    if field in ("obs", "next_obs"):
        groups = [name.split("/") for name in free if "/" in name]
        if nested := {tuple(x[1:]): ["/".join(x)] for x in groups if plain(x[0]) in stems}:
            return nested
    if field in ("obs", "next_obs") and any(leaves):
        prefix = rf"(({'|'.join(stems)})_)?" if field == "obs" else rf"({'|'.join(stems)}|next)_"
        keyed = {x: named(rf"{prefix}{plain('_'.join(x))}(_?\d+)*") for x in leaves}
        return keyed if all(keyed.values()) else {}
    numbered = r"(_feature|_dim)?(_?\d+)+"
    for ending in ("", numbered, "_.+")[: {"action": 2, "obs": 3, "next_obs": 3}.get(field, 1)]:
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
    """Columns such as next_x or x_next hold the successor of x, even where a pattern took them."""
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
