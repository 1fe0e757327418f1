"""Where a log's episodes end, and why. Each function changes the log in place."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl.data.checks import FLAGS
from fastrl.data.log import Log
from fastrl.data.times import runs_on_one_clock


def sort_rows(log: Log) -> None:
    """Sorts the rows by episode id, and then by step. Rows otherwise keep their order."""
    episode, step = log.episode, log.step
    if episode is None:
        if not runs_on_one_clock(log):
            return
        episode = np.zeros(log.count, np.int8)
    later = episode[1:] > episode[:-1]
    if (later | (episode[1:] == episode[:-1]) & (step is None or step[1:] > step[:-1])).all():
        return
    order = np.lexsort((episode,) if step is None else (step, episode))
    for parts in (log.obs, log.next_obs or {}, log.action):
        for path in parts:
            parts[path] = parts[path][order]
    for name in (
        "action_mask",
        "next_action_mask",
        "reward",
        *FLAGS,
        "episode",
        "step",
        "state_only",
    ):
        if (array := getattr(log, name)) is not None:
            setattr(log, name, array[order])
    unsorted, place = log.row_numbers, log.place
    log.row_numbers = lambda rows: unsorted(order[rows])
    log.place = place and (lambda row: place(int(order[row])))
    keys = ["episode"] * (log.episode is not None) + ["step"] * (step is not None)
    log.notes.append(f"the rows were sorted by {' and '.join(keys)}")
    if step is not None and (same := ~_changes(episode[order]) & ~_changes(step[order])).any():
        row = same.argmax()
        raise ValueError(f"{log.where(row)} and {log.where(row + 1)} are one episode's same step")


def _changes(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Returns a flag for each row whose next row differs, and for the last."""
    return np.append(values[1:] != values[:-1], True)


def marked_ends(log: Log) -> NDArray[np.bool_] | None:
    """Flags each episode's last row, by ids, starts or steps. Without those, it returns None."""
    if log.episode is not None:
        return _changes(log.episode)
    if log.started is not None:
        return np.append(log.started[1:], True)
    if log.step is not None and (restarts := log.step[1:] <= log.step[:-1]).any():
        if restarts.mean() > 0.5 or len(np.unique(log.step[1:][restarts])) > 1:
            raise ValueError(
                f"{log.label('step')} goes back in {log.where(restarts.argmax() + 1)}: are "
                "episodes interleaved? Name the column of their ids with episode= or --episode"
            )
        return np.append(restarts, True)
    return None


def fold_final_states(log: Log, marked: NDArray[np.bool_] | None) -> NDArray[np.int64]:
    """Lets each row with only a state close the episode before it, and returns those rows."""
    rows = np.zeros(0, np.int64) if log.state_only is None else np.flatnonzero(log.state_only)
    closes = rows == log.count - 1 if marked is None else marked[rows]
    for flag in (log.terminated, log.truncated, log.ended):
        if flag is not None:
            flag[rows - 1] |= flag[rows]
            flag[rows] = False
            closes |= flag[rows - 1]
    alone = (rows == 0) | np.isin(rows - 1, rows) | (marked is not None and marked[rows - 1])
    if (wrong := alone | ~closes).any():
        also, verb = ("", "is") if log.reward is None else (f" and {log.label('reward')}", "are")
        raise ValueError(
            f"{log.label('action')}{also} in {log.where(rows[wrong.argmax()])} {verb} empty or "
            "NaN, which only an episode's final state may be"
        )
    if marked is not None:
        marked[rows] = False
        marked[rows - 1] = True
    return rows


def settle_flags(
    log: Log, marked: NDArray[np.bool_] | None, states: NDArray[np.int64], limit: int | None
) -> NDArray[np.int64]:
    """Gives the log both flags, and returns each episode's last row. `states` are in none."""
    size = log.count
    knows_why = log.terminated is not None or log.truncated is not None
    terminated, truncated = (
        np.zeros(size, np.bool_) if x is None else x for x in (log.terminated, log.truncated)
    )
    ends = np.zeros(size, np.bool_)
    for flag in (marked, log.ended, *(() if log.ended_decides else (terminated, truncated))):
        ends |= False if flag is None else flag
    ends[states - 1] = True
    unfinished = not ends[-1] and size - 1 not in states
    ends[-1] |= unfinished
    last = np.flatnonzero(ends)
    lengths = episode_lengths(last, states)

    if limit is not None and (long := np.flatnonzero(lengths > limit)).size:
        if marked is not None or log.truncated is not None or log.ended is not None:
            raise ValueError(
                f"the episode that ends in {log.where(last[long[0]])} has {lengths[long[0]]} "
                f"steps, more than the time limit of {limit}: give the right max_episode_steps"
            )
        cuts = [np.arange(last[k] - lengths[k] + limit, last[k], limit) for k in long]
        last = np.sort(np.concatenate([last, *cuts]))
        lengths = episode_lengths(last, states)
        log.notes.append(f"no timeouts are logged, so episodes were cut after {limit} steps")

    closed = last[: len(last) - unfinished]
    short = True if limit is None else lengths[: len(closed)] < limit
    if log.ended_decides:
        terminated &= ends | (log.finals is not None)
    elif log.terminated is None and log.ended is not None:
        terminated[closed] = log.ended[closed] & ~truncated[closed] & (knows_why or short)
        if not knows_why and limit is None:
            log.notes.append(
                f"warning: {log.label('ended')} doesn't tell a time limit from a termination, so "
                "each end counts as a termination; give max_episode_steps or env to correct that"
            )
    elif log.terminated is None and knows_why:
        terminated[closed] = ~truncated[closed] & (limit is not None) & short
    elif not knows_why and limit is not None:
        terminated[closed] = short
        log.notes.append(
            f"no end flags are logged, so the {terminated.sum():,} episodes shorter than {limit} "
            "steps count as terminated"
        )
    elif not knows_why:
        log.notes.append(
            "warning: no end flags are logged, so each episode's end counts as a truncation; with "
            "max_episode_steps or env, shorter episodes count as terminated"
        )
    truncated[closed] |= ~terminated[closed]
    log.terminated, log.truncated = terminated, truncated
    return last


def episode_lengths(last: NDArray[np.int64], states: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.diff(last - np.searchsorted(states, last), prepend=-1)


def gaps(log: Log, last: NDArray[np.int64], states: NDArray[np.int64]) -> NDArray[np.int64]:
    """The rows after which steps are missing, where steps count up within each episode."""
    if log.step is None or log.timed or log.step[0] not in (0, 1):
        return np.zeros(0, np.int64)
    change = np.diff(log.step)
    change[states - 1] = 1
    counts = (change == 1).mean() > 0.5 if len(change) else False
    if not counts or (change[last[last < len(change)]] > 1).any():  # a clock, or a global count
        return np.zeros(0, np.int64)
    return np.setdiff1d(np.flatnonzero(change > 1), last)
