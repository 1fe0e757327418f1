"""Evening out the speeds of busy processes, by having them take turns on each other's cores.

A rollout waits for its slowest worker. Cores differ in speed where some are efficiency cores, or
share their hardware with other work, and the system moves no process while each has a core to
itself. An environment can't move to another process, so the processes move instead.
"""

import os
from collections.abc import Sequence
from contextlib import suppress

import psutil


def rotate(processes: Sequence[int]) -> None:
    """Moves each process to the next one's core, and leaves it as free to move as it was."""
    if not hasattr(os, "sched_setaffinity"):
        return
    with suppress(OSError, psutil.Error):  # one has ended, which its pipe will tell
        cores = [psutil.Process(pid).cpu_num() for pid in processes]
        allowed = list(map(os.sched_getaffinity, processes))
        if len(set(cores)) < len(cores) or not all(x.issuperset(cores) for x in allowed):
            return
        try:
            for pid, core in zip(processes, [*cores[1:], cores[0]], strict=True):
                os.sched_setaffinity(pid, {core})
        finally:
            for pid, own in zip(processes, allowed, strict=True):
                os.sched_setaffinity(pid, own)
