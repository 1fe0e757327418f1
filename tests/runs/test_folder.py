import csv
import shutil
import tomllib
from pathlib import Path

import pytest

import fastrl


def agent():
    return fastrl.PPO("CartPole-v1", rollout_steps=32, epochs=1, seed=4)


def logged_steps():
    return [
        int(row["steps"])
        for row in csv.DictReader(Path("run/metrics.csv").read_text().splitlines())
    ]


def test_a_run_folder_holds_config_metrics_and_checkpoint():
    trained = agent().learn(64, out="run")
    assert sorted(p.name for p in Path("run").iterdir()) == [
        "agent.safetensors",
        "config.toml",
        "metrics.csv",
    ]
    config = tomllib.loads(Path("run/config.toml").read_text())
    assert (config["source"], config["seed"], config["record"]["env_backend"]) == (
        "CartPole-v1",
        4,
        "compiled",
    )
    assert config["options"] == tomllib.loads(trained.config.to_toml())
    assert logged_steps() == [32, 64]
    assert fastrl.load("run").steps == 64


def test_only_its_own_agent_writes_on_in_a_folder():
    agent().learn(32, out="run").learn(32, out="run")
    fastrl.load("run").learn(32, out="run")
    with pytest.raises(FileExistsError, match="already holds a run"):
        agent().learn(32, out="run")
    assert logged_steps() == [32, 64, 96]


def test_an_earlier_state_does_not_replace_a_later_one():
    first = agent().learn(32, out="run")
    stale = fastrl.load("run")
    first.learn(64, out="run")
    with pytest.raises(FileExistsError, match="already holds a run"):
        stale.learn(32, out="run")


def test_rows_past_the_checkpoint_are_not_repeated():
    first = agent().learn(32, out="run")
    shutil.copy("run/agent.safetensors", "earlier")
    first.learn(64, out="run")
    shutil.copy("earlier", "run/agent.safetensors")
    fastrl.load("run").learn(32, out="run")
    assert logged_steps() == [32, 64]
