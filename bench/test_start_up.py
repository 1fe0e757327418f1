"""The time from starting the command line to its help."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize("command", ["--help", "train ppo --help"])
def test_start_up(benchmark, command):
    def start():
        words = [sys.executable, "-m", "fastrl", *command.split()]
        return subprocess.run(words, capture_output=True, text=True, check=True)

    benchmark.group = "start-up"
    result = benchmark.pedantic(start, rounds=10, warmup_rounds=1)
    assert result.stdout.startswith("usage: fastrl")
