"""How the processes that torchrun starts find each other, and tell a restart from a new launch.

Torchrun's own numbers can't say either. Its run id is "none" under static rendezvous, and each node
counts only the restarts that its own workers caused. Its store outlives a restart, and still holds
the addresses of the dead ranks.
"""

import os
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from torch import distributed
from torch._C._distributed_c10d import PrefixStore, Store
from torch.distributed.rendezvous import rendezvous

_POLL_SECONDS = 0.02


@contextmanager
def starting_patient_threads() -> Iterator[None]:
    """Makes the threads that start in the block never interrupt a running one when they wake.

    Gloo's spin on a lock that the sender holds. Where each core has a rank, one that interrupts the
    sender wastes its whole time slice, and a message takes six times as long.
    """
    usual = sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER

    def schedule(policy: str) -> None:
        with suppress(OSError):  # a sandbox may forbid it
            if usual:
                os.sched_setscheduler(0, getattr(os, policy), os.sched_param(0))

    schedule("SCHED_BATCH")
    try:
        yield
    finally:
        schedule("SCHED_OTHER")


def join_launch(timeout: timedelta) -> str:
    """Starts torch's process group, and returns a name for the launch that lasts through restarts.

    Only rank 0's name counts: other nodes have other names.
    """
    store, rank, count = next(rendezvous("env://", timeout=timeout))
    store = PrefixStore("fastrl", store)
    attempt = _ask_for_attempt(store, rank) if rank else _announce_attempt(store, count, timeout)
    with starting_patient_threads():
        distributed.init_process_group(
            "gloo", store=PrefixStore(attempt, store), rank=rank, world_size=count, timeout=timeout
        )
    if error_file := os.environ.get("TORCHELASTIC_ERROR_FILE"):
        # Each launch logs to <run id>_<random letters>/attempt_<count>/<local rank>/error.json.
        return Path(error_file).parent.parent.parent.name
    return store.compare_set("launch", "", secrets.token_hex(8)).decode()


def _ask_for_attempt(store: Store, rank: int) -> str:
    """Asks rank 0 for this attempt's name, under a new key that only a living one can answer."""
    question = secrets.token_hex(8)
    store.set(f"question/{rank}", question)
    try:
        attempt = store.get(f"answer/{question}").decode()
    except RuntimeError:
        raise ConnectionError("rank 0 has failed, or didn't start in time") from None
    store.set(f"{attempt}/arrived/{rank}", "")
    return attempt


def _announce_attempt(store: Store, count: int, timeout: timedelta) -> str:
    """Answers each rank's latest question, until all have heard the name of this attempt."""
    attempt, deadline = secrets.token_hex(8), time.monotonic() + timeout.total_seconds()
    missing = list(range(1, count))
    while missing := [x for x in missing if not store.check([f"{attempt}/arrived/{x}"])]:
        if time.monotonic() > deadline:
            raise ConnectionError(f"ranks {missing} have failed, or didn't start in time")
        for key in (f"question/{rank}" for rank in missing):
            if store.check([key]):
                store.set(f"answer/{store.get(key).decode()}", attempt)
        time.sleep(_POLL_SECONDS)
    return attempt
