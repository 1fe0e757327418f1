"""From a log to whole transitions."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrl.data import checks, episodes
from fastrl.data.log import Log, Place, chunks
from fastrl.spaces.actions import ActionLayout
from fastrl.spaces.observations import ObservationLayout


class MaskTables(NamedTuple):
    """The masks of a dataset's rows, and those of its final observations."""

    rows: NDArray[np.bool_]
    finals: NDArray[np.bool_]


@dataclass(kw_only=True)
class Rows:
    """The checked transitions of a dataset, as arrays.

    Each observation is stored once: a row's successor is the next row's, except at `breaks`.
    """

    layout: ObservationLayout
    actions: ActionLayout
    obs: list[NDArray[Any]]  # one table a leaf
    action: NDArray[Any]  # with any parts side by side
    masks: MaskTables | None
    reward: NDArray[np.float32]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    breaks: NDArray[np.int64]
    finals: list[NDArray[Any]]  # the successors of the rows in `breaks`
    ends: NDArray[np.int64]  # each episode's last row
    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]
    dropped: NDArray[np.int64]
    inferred: bool  # the action space is only what the data shows of it
    categories: dict[str, list[str]]  # the names of each column that held text
    places: dict[str, Place] = field(default_factory=dict)  # of those columns, where known
    # Where some episodes lost all their rows: the index in `returns` of each one in `ends`.
    logged: NDArray[np.int64] | None = None
    rewarded: bool = True  # without rewards, `reward` and `returns` hold zeros

    def next_obs(self, rows: NDArray[np.int64]) -> list[NDArray[Any]]:
        return [self.successors(*x, rows) for x in zip(self.obs, self.finals, strict=True)]

    def successors(
        self, table: NDArray[Any], finals: NDArray[Any], rows: NDArray[np.int64]
    ) -> NDArray[Any]:
        place = np.searchsorted(self.breaks, rows)
        broken, following = self.breaks[place] == rows, table.take(rows + 1, 0, mode="clip")
        following[broken] = finals[place[broken]]
        return following


def assemble(log: Log, limit: int | None) -> Rows:
    inferred = log.action_space is None
    checks.check_lengths(log)
    _fill_final_states(log)
    checks.check_scalars(log)
    layout = checks.check_observations(log)
    actions = checks.check_actions(log)
    checks.check_masks(log, actions)
    episodes.sort_rows(log)
    marked = episodes.marked_ends(log)
    states = episodes.fold_final_states(log, marked)
    last = episodes.settle_flags(log, marked, states, limit)
    assert log.terminated is not None and log.truncated is not None  # noqa: PT018
    returns = np.zeros(len(last)) if log.reward is None else returns_of(log.reward, last)
    lengths = episodes.episode_lengths(last, states)

    obs, dropped = list(log.obs.values()), np.zeros(0, np.int64)
    mask, final_masks = log.action_mask, log.next_action_mask
    if log.finals is not None:
        breaks, finals = log.finals[0], list(log.finals[1].values())
    elif log.next_obs is not None:
        next_obs, log.next_obs = list(log.next_obs.values()), None
        breaks = np.setdiff1d(np.union1d(last, _discontinuities(obs, next_obs)), states)
        finals = [_kept(table, np.isin(np.arange(len(table)), breaks)) for table in next_obs]
        finals = [x.copy() if 2 * len(x) < log.count else x for x in finals]  # frees the rest
        final_masks = final_masks if final_masks is None else final_masks[breaks]
        del next_obs
    else:
        open_ends = np.setdiff1d(np.union1d(last, episodes.gaps(log, last, states)), states - 1)
        dropped = open_ends[~log.terminated[open_ends]]
        before = np.setdiff1d(dropped - 1, np.concatenate([open_ends, states, [-1]]))
        log.truncated[before] = True
        breaks = np.union1d(np.setdiff1d(open_ends, dropped), np.union1d(before, states - 1))
        own = np.isin(breaks, open_ends)  # after a termination, no successor is needed
        finals = [table[breaks + ~own] for table in obs]
        final_masks = mask if mask is None else mask[breaks + ~own]
    if mask is not None and final_masks is None:
        final_masks = np.ones((len(breaks), mask.shape[1]), np.bool_)
    if len(states):
        log.notes.append(f"{len(states):,} rows hold only the final state of an episode")

    removed = np.union1d(dropped, states)
    keep = np.ones(log.count, np.bool_)
    keep[removed] = False
    if not keep.any():
        raise ValueError("no row has a successor or a termination, so there is no transition")
    if len(numbers := np.sort(log.row_numbers(dropped))):
        shown = ", ".join(map(str, numbers[:8])) + ", …" * (len(numbers) > 8)
        log.notes.append(
            f"warning: dropped {len(numbers):,} of the rows, since their successor isn't logged "
            f"and they are no termination: {shown}"
        )
    ends = last - np.searchsorted(removed, last, "right")
    logged = np.flatnonzero(np.diff(ends, prepend=-1))
    return Rows(
        layout=layout,
        actions=actions,
        obs=[_kept(table, keep) for table in obs],
        action=_kept(log.action[()], keep),
        masks=None if mask is None else MaskTables(_kept(mask, keep), final_masks),
        reward=np.zeros(keep.sum(), np.float32) if log.reward is None else _kept(log.reward, keep),
        terminated=_kept(log.terminated, keep),
        truncated=_kept(log.truncated, keep),
        breaks=breaks - np.searchsorted(removed, breaks),
        finals=finals,
        ends=ends[logged],
        logged=logged if len(logged) < len(last) else None,
        returns=returns,
        lengths=lengths,
        dropped=numbers,
        inferred=inferred,
        categories=log.categories,
        places=log.places,
        rewarded=log.reward is not None,
    )


def _fill_final_states(log: Log) -> None:
    """Fills the rows that hold only a final state with harmless values, for the checks to pass."""
    if (rows := log.state_only) is None or rows.all():
        return
    if log.reward is not None:
        log.reward[rows] = 0
    for table in (*log.action.values(), *(log.next_obs or {}).values()):
        table[rows] = table[rows.argmin()]
    if log.step is not None:
        log.step[np.isnan(log.step) & rows[:, None]] = np.nan_to_num(log.step).max() + 1
    for name in checks.FLAGS:
        if (flag := getattr(log, name)) is not None:
            flag[rows] = np.nan_to_num(flag[rows])


def returns_of(reward: NDArray[Any], last: NDArray[np.int64]) -> NDArray[np.float64]:
    """Sums the rewards of the episodes that end in the rows `last`."""
    totals = np.zeros(len(last) + 1)
    for rows in chunks(len(reward), 16):
        episode = np.searchsorted(last, np.arange(rows.start, rows.stop))
        totals[episode[0] : episode[-1] + 1] += np.bincount(episode - episode[0], reward[rows])
    return totals[:-1]


def _discontinuities(obs: list[NDArray[Any]], next_obs: list[NDArray[Any]]) -> NDArray[np.int64]:
    differs = np.zeros(len(obs[0]) - 1, np.bool_)
    for now, then in zip(obs, next_obs, strict=True):
        for rows in chunks(len(differs), now[0].nbytes):
            unequal = now[1:][rows] != then[rows]
            differs[rows] |= unequal.reshape(len(unequal), -1).any(1)
    return np.flatnonzero(differs)


def _kept(table: NDArray[Any], keep: NDArray[np.bool_]) -> NDArray[Any]:
    """Returns table[keep], in the table's own memory."""
    if keep.all():
        return table
    count = 0
    for rows in chunks(len(table), table[0].nbytes):
        part = table[rows][keep[rows]]
        table[count : (count := count + len(part))] = part
    return table[:count]
