"""The cores and the memory that this process may use, within the limits of its control groups.

A container, a batch job or a systemd unit is a control group, and the limit of every group above it
applies too. Neither the processor affinity nor the machine's free memory shows those limits.
"""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil
import torch

_PROCESS = Path("/proc/self")
WORTH_CHECKING = 2**26  # bytes; reading the limits takes longer than filling a small array
_THREADS_AT_IMPORT = torch.get_num_threads()


def usable_cores() -> int:
    """The number of cores that this process may keep busy. A fractional quota is rounded up."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    counts = [cores or 1]
    for group in _control_groups("cpu"):
        match _words(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota.isdigit():  # else "max", or -1 in version 1
                counts.append(math.ceil(int(quota) / int(period)))
    return min(counts)


def available_memory() -> int:
    """The number of bytes that this process can still fill without being killed."""
    sizes = [psutil.virtual_memory().available]
    for group in _control_groups("memory"):
        match _words(group, "memory.max", "memory.limit_in_bytes"):
            case [limit] if limit.isdigit():
                words = _words(group, "memory.stat")
                usage = dict(zip(words[::2], words[1::2], strict=True))
                # The group's whole usage would count cached files, which the kernel can drop.
                kept = ("total_rss", "total_shmem") if "total_rss" in usage else ("anon", "shmem")
                sizes.append(max(int(limit) - sum(int(usage.get(x, 0)) for x in kept), 0))
    return min(sizes)


def require_memory(size: int, what: str) -> None:
    """Raises a MemoryError unless `size` bytes are free.

    The system hands out memory that it doesn't have, and kills the process once it is used.
    """
    if size > WORTH_CHECKING and size > (room := available_memory()):
        raise MemoryError(
            f"{what} needs at least {size / 1e9:,.1f} GB, and the limit is the "
            f"{room / 1e9:,.1f} GB of memory that is free"
        )


@cache
def fit_threads_to_cores() -> None:
    """Lowers torch's number of threads to the usable cores, unless the user has chosen a number.

    Torch counts the machine's cores, and threads beyond a quota only wait for each other.
    """
    chosen = os.environ.keys() & {"OMP_NUM_THREADS", "MKL_NUM_THREADS"}
    if not chosen and torch.get_num_threads() == _THREADS_AT_IMPORT > (cores := usable_cores()):
        torch.set_num_threads(cores)


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it, in cgroup versions 1 and 2."""
    own = {}
    for line in _lines(_PROCESS / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in _lines(_PROCESS / "mountinfo"):
        _, _, _, root, mount_point, *_, kind, _, options = line.split(" ")
        if kind in own and (kind == "cgroup2" or controller in options.split(",")):
            # A container mounts only its own part of the tree, which begins at `root`.
            inner = own[kind].relative_to(root) if own[kind].is_relative_to(root) else Path()
            yield from (mount_point / folder for folder in (inner, *inner.parents))


def _words(group: Path, *names: str) -> list[str]:
    return [word for name in names for line in _lines(group / name) for word in line.split()]


def _lines(path: Path) -> list[str]:
    """The lines of one of the kernel's files. Which of them exist depends on the system."""
    return os.fsdecode(path.read_bytes()).splitlines() if os.access(path, os.R_OK) else []
