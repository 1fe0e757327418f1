"""Two real ranks on loopback."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import fastrl

TESTS = Path(__file__).parents[1]
TRAIN = "-m fastrl train ppo CartPole-v1 --rollout-steps 16 --eval-episodes 0 --save-every 256"


def environment(**more):
    paths = [str(TESTS), str(TESTS.parent), os.environ.get("PYTHONPATH", "")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths), "GLOO_SOCKET_IFNAME": "lo"} | more


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def torchrun(*arguments):
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = [sys.executable, "-m", "torch.distributed.run", *launch, *arguments]
    return subprocess.Popen(
        command, env=environment(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def test_ranks_learn_as_one_process_would():
    output = torchrun(TESTS / "agent" / "ranks_script.py").communicate(timeout=200)[0]
    assert output.count("done") == 2, output
    assert sorted(path.name for path in Path().iterdir()) == ["a2c-0", "ppo-0", "trpo-0"]


def wait_for_rows(process, file):
    while not (file.exists() and file.read_text().count("\n") > 4):
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)


def test_a_restart_goes_on_from_the_last_checkpoint():
    launcher = torchrun("--max-restarts=1", *TRAIN.split(), "--steps=25600")
    wait_for_rows(launcher, metrics := Path("runs/ppo-CartPole-v1/metrics.csv"))
    psutil.Process(launcher.pid).children()[-1].kill()
    output = launcher.communicate(timeout=200)[0]
    assert (launcher.returncode, output.count("going on from step")) == (0, 1), output
    steps = [int(line.split(",")[0]) for line in metrics.read_text().splitlines()[1:]]
    assert steps == list(range(256, 25601, 256))


def test_a_rank_that_falls_silent_fails_the_others_within_the_timeout():
    code = """
import time, fastrl
agent = fastrl.PPO("CartPole-v1", rollout_steps=8, distributed=True)
fastrl.agent.ranks._group().set_timeout(__import__("datetime").timedelta(seconds=1))
agent.learn(10**9, callback=lambda _: time.sleep(600 * agent._ranks.rank))
"""
    common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2"}
    first, second = (
        subprocess.Popen(
            [sys.executable, "-c", code],
            env=environment(RANK=rank, **common),
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    )
    try:
        assert "another rank has failed, or didn't answer" in first.communicate(timeout=100)[1]
    finally:
        for process in (first, second):
            process.kill()
            process.communicate()


def test_what_cannot_be_distributed_is_named():
    with pytest.raises(ValueError, match="needs a launch by torchrun"):
        fastrl.PPO("CartPole-v1", distributed=True)
    with pytest.raises(ValueError, match="serves PPO, A2C and TRPO"):
        fastrl.DQN("CartPole-v1", distributed=True)
