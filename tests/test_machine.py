"""The kernel's files are laid out in a folder here, as each kind of system has them."""

import os
from pathlib import Path

import pytest
import torch

import fastrl
from fastrl import _machine
from tasks import box, tiny

V2 = ["/ {}/unified rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"]
V1 = [
    "{root} {{}}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct",
    "{root} {{}}/cpuset rw - cgroup cgroup rw,cpuset",
    "{root} {{}}/memory rw - cgroup cgroup rw,memory",
]
V1_GROUPS = "3:cpuset:/other\n2:memory:/job/step\n1:cpu,cpuacct:/job/step\n0::/"


def version_1(root):
    return [mount.format(root=root) for mount in V1]


@pytest.fixture
def system(tmp_path, monkeypatch):
    """A machine of 64 cores, with these groups, mounts and files."""

    def lay_out(groups, mounts, files):
        mounts = ["/ / rw - ext4 /dev/vda rw", *(x.format(tmp_path) for x in mounts)]
        table = "".join(f"{k} 1 0:{k} {mount}\n" for k, mount in enumerate(mounts))
        for name, text in {"cgroup": groups, "mountinfo": table, **files}.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)

    monkeypatch.setattr(_machine, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    return lay_out


def quota(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "mounts", "files", "cores"),
    [
        ("0::/", V2, {"unified/cpu.max": "max 100000"}, 64),
        ("0::/", V2, {"unified/cpu.max": "150000 100000"}, 2),
        ("0::/", V2, {"unified/cpu.max": "1000 100000"}, 1),
        ("0::/", V2, {"unified/cpu.max": "9900000 100000"}, 64),
        ("0::/a/b:c", V2, {"unified/a/cpu.max": "30 10", "unified/a/b:c/cpu.max": "80 10"}, 3),
        ("0::/a/b", V2, {"unified/a/b/cpu.max": "50 10", "unified/c/cpu.max": "10 10"}, 5),
        (V1_GROUPS, version_1("/"), quota("cpu,cpuacct/job/step", "-1"), 64),
        (V1_GROUPS, version_1("/"), quota("cpu,cpuacct/job", "400000"), 4),
        (V1_GROUPS, version_1("/job/step"), quota("cpu,cpuacct", "200000"), 2),
        (V1_GROUPS, version_1("/job"), quota("cpu,cpuacct/step", "200000"), 2),
        ("", [], {}, 64),
    ],
)
def test_the_tightest_quota_above_the_process_counts(system, groups, mounts, files, cores):
    system(groups, mounts, files)
    assert _machine.usable_cores() == cores


def test_a_nested_memory_limit_counts_less_what_its_group_holds(system):
    files = {
        "unified/job/step/memory.max": "max",
        "unified/job/memory.max": "900000000",
        "unified/job/memory.stat": "anon 500000000\nfile 390000000\nshmem 100000000\n",
    }
    system("0::/job/step", V2, files)
    assert _machine.available_memory() == 300_000_000
    with pytest.raises(MemoryError, match=r"0\.3 GB is free"):
        fastrl.ReplayBuffer(10**6, box(200), box(1))


def test_a_nested_memory_limit_counts_in_version_1(system):
    files = {
        "memory/memory.limit_in_bytes": "9223372036854771712",
        "memory/job/memory.limit_in_bytes": "9000",
        "memory/job/memory.stat": "rss 1\nshmem 1\ntotal_rss 2000\ntotal_shmem 500\n",
    }
    system(V1_GROUPS, version_1("/"), files)
    assert _machine.available_memory() == 6500


def test_seeds_run_side_by_side_within_the_quota(system, run):
    system("0::/", V2, {"unified/cpu.max": "100000 100000"})
    _, out, _ = run("train a2c CartPole-v1 --seeds 0-1 --steps 8 --eval-episodes 0")
    assert "1 at a time" in out


@pytest.mark.parametrize(
    ("threads", "variable", "expected"), [(4, None, 2), (3, None, 3), (4, "OMP_NUM_THREADS", 4)]
)
def test_threads_fit_the_quota_unless_the_user_chose_them(
    system, monkeypatch, set_threads, threads, variable, expected
):
    system("0::/", V2, {"unified/cpu.max": "200000 100000"})
    monkeypatch.setattr(_machine, "_THREADS_AT_IMPORT", 4)
    monkeypatch.setattr(os, "environ", {variable: "4"} if variable else {})
    set_threads(threads)
    _machine.fit_threads_to_cores.cache_clear()
    tiny("ppo")
    assert torch.get_num_threads() == expected
