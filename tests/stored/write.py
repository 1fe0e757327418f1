"""Writes the folder of a new format version, or adds to one the features that it lacks.

Run it as `PYTHONPATH=.:tests python tests/stored/write.py FOLDER`. No file is ever written again.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.wrappers import FrameStackObservation
from stored.features import AGENTS, observed, search

import fastrl
from bench.tasks import BitFlip, Purchasing
from fastrl.algorithms.registry import ALGORITHMS
from fastrl.cli.main import main
from fastrl.files import state_file
from tasks import Guess, behaviour, box, random_dataset, shake, tiny


def on_other_spaces():
    board = Guess(box(5, 5, 2, low=0, high=1, dtype=np.bool_), Discrete(3))
    frame = Guess(box(8, 8, low=0, high=255, dtype=np.uint8), Discrete(3), masked=True)
    small = {"n_envs": 1, "capacity": 20}
    return {
        "ppo-board": tiny("ppo", board, n_envs=1),
        "ppo-mixed": tiny("ppo", Purchasing),
        "dqn-frames": tiny("dqn", FrameStackObservation(frame, 2), **small),
        "dqn-hindsight": tiny("dqn", BitFlip(3), hindsight=2, **small),
    }


def fine_tuned():
    obs, action = np.linspace(-1, 1, 60).reshape(20, 3), np.linspace(-1, 1.5, 20)[:, None]
    ends = np.arange(20) % 10 == 9
    data = fastrl.Dataset.from_arrays(obs=obs, action=action, reward=obs[:, 0], terminated=ends)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        fastrl.BC(data, hidden=(8,), seed=0).save("bc")
        agent = tiny("sac", init_from="bc", dataset_share=0.5)
    agent.add_dataset(data)
    return agent


def write_first_files(folder):
    expected = {}
    for name in ALGORITHMS:
        agent = shake(tiny(name).learn(1))
        agent.save(folder / f"{name}.safetensors")
        obs = np.random.default_rng(0).uniform(-1, 1, (6, *agent.observation_space.shape)).round(2)
        expected[name] = {
            "obs": obs.tolist(),
            "action": agent.act(obs).tolist(),
            "steps": agent.steps,
        }
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")

    schedules = {"schedules": {"tau": [[0, 1], [1, 0.5]]}, "schedule_steps": 128}
    later = {
        "ppo-memory": tiny("ppo", memory="lstm", memory_size=4, state_dependent_std=True),
        "sac-changed": tiny("sac", n_critics=3, layer_norm=True, **schedules).configure(lr=0.01),
    }
    for name, agent in later.items():
        shake(agent.learn(1), size=1).save(folder / f"{name}.safetensors")
        obs = np.random.default_rng(0).uniform(-1, 1, (6, 3)).round(2)
        found = {
            "obs": obs.tolist(),
            "action": agent.predict(obs, agent.predict(obs)[1])[0].tolist(),
        }
        found |= {"log_prob": agent.collect().log_prob[0].tolist()} if "ppo" in name else {}
        agent.learn(1, callback=lambda stats, found=found: found.update(options=stats.options))
        (folder / f"{name}.json").write_text(json.dumps(found) + "\n")

    for name, agent in (on_other_spaces() | {"sac-kept": fine_tuned()}).items():
        shake(agent.learn(64), size=1).save(folder / f"{name}.safetensors")
        (folder / f"{name}.json").write_text(json.dumps(behaviour(agent)) + "\n")
    fastrl.record_dataset(tiny("ppo", Purchasing), Purchasing, 6).save(folder / "mixed.safetensors")

    tiny("ppo").learn(64, out=folder / "run", eval_every=64, eval_episodes=1)

    ring, replay = (
        fastrl.RingBuffer(3),
        fastrl.ReplayBuffer(3, box(1), Discrete(2), priority_alpha=1.0),
    )
    for t in range(4):
        ring.add(t=t)
        replay.add([t], t % 2, t, [t + 1], False, t == 2)
    ring.save(folder / "ring.safetensors")
    replay.save(folder / "replay.safetensors")
    rows = {"obs": [[0.0], [1.0]], "next_obs": [[1.0], [2.0]], "action": [0, 1], "reward": [3, 4]}
    fastrl.Dataset.from_arrays(**rows, terminated=[False, True]).save(
        folder / "dataset.safetensors"
    )


def write_agent(name):
    kind, env, given, options = AGENTS[name]
    small = {"hidden": (4,), "n_envs": 2, "rollout_steps": 8, "batch_size": 8, "seed": 0}
    with contextlib.closing(kind(env, **small, **given(), **options)) as agent:
        shake(agent.learn(32), size=1).save(f"{name}.safetensors")
        return observed(agent)


def write_seeds(name):
    small = "--hidden 4 --n-envs 2 --rollout-steps 8 --eval-episodes 1"
    command = f"train a2c Pendulum-v1 {small} --steps 32 --seeds 0-1 --jobs 1 --out {name}"
    assert main(command.split()) == 0
    return fastrl.compare(name, episodes=1, max_episode_steps=5, jobs=1).runs[0].mean


def write_tuning(name):
    with mock.patch("socket.gethostname", return_value="host"):  # which the journal holds
        found = search(trials=2, out=name)
    return [{key: x[key] for key in ("trial", "score", "options")} for x in found.trials]


def write_estimated(name):
    random_dataset(box(2), box(1), rows=40).save("run-estimated-log.npz")
    best = "--best-by estimate --estimate-steps 200 --eval-every 100"
    command = f"train bc run-estimated-log.npz --hidden 4 --batch-size 8 --seed 0 {best}"
    assert main(f"{command} --steps 200 --out {name}".split()) == 0
    for file in Path(name).glob("*.safetensors"):  # which know the data by its absolute path
        state = state_file.read_state(file, "checkpoint")
        state["source"]["origin"]["source"] = "run-estimated-log.npz"
        state_file.write_state(file, "checkpoint", state)
    best = fastrl.load(name, best=True)
    return {"steps": best.steps, "action": best.act([0.5, -0.5]).tolist()}


def add_features(folder):
    """Each is written in a scratch folder, under relative names, with what it did in its JSON."""
    folders = {"seeds": write_seeds, "tuning": write_tuning, "run-estimated": write_estimated}
    for name, write in (dict.fromkeys(AGENTS, write_agent) | folders).items():
        if not (folder / f"{name}.json").exists():
            with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
                Path(f"{name}.json").write_text(json.dumps(write(name)) + "\n")
                for path in Path().iterdir():
                    assert not (folder / path).exists()
                    shutil.move(path, folder)


if not (folder := Path(sys.argv[1]).resolve()).exists():
    folder.mkdir()
    write_first_files(folder)
add_features(folder)
