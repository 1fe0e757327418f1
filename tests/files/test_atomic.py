import errno
import os
import stat
from pathlib import Path

import pytest
import torch

import fastrl
from tasks import tiny, weights


def fail_to_sync(monkeypatch, is_kind, code):
    real = os.fsync

    def fsync(descriptor):
        if is_kind(os.fstat(descriptor).st_mode):
            raise OSError(code, os.strerror(code))
        real(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize("code", [errno.EINVAL, errno.EBADF, errno.ENOTSUP])
def test_a_run_is_saved_where_a_folder_cannot_be_synced(monkeypatch, code):
    fail_to_sync(monkeypatch, stat.S_ISDIR, code)
    agent = tiny("ppo").learn(1, out="run")
    assert torch.equal(weights(fastrl.load("run")), weights(agent))


@pytest.mark.parametrize("is_kind", [stat.S_ISDIR, stat.S_ISREG])
def test_a_disk_that_fails_is_still_an_error(monkeypatch, is_kind):
    fail_to_sync(monkeypatch, is_kind, errno.EIO)
    with pytest.raises(OSError, match="Input/output error"):
        tiny("ppo").save("agent.safetensors")
    assert not list(Path().glob(".*"))
