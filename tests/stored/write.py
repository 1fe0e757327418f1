"""Adds the files of a new format version. Those of earlier versions are never written again."""

import json
import sys
from pathlib import Path

import numpy as np
from gymnasium.spaces import Discrete

import fastrl
from fastrl.algorithms.registry import ALGORITHMS
from tasks import box, shake, tiny

folder = Path(sys.argv[1])
folder.mkdir()
expected = {}
for name in ALGORITHMS:
    agent = shake(tiny(name).learn(1))
    agent.save(folder / f"{name}.safetensors")
    obs = np.random.default_rng(0).uniform(-1, 1, (6, *agent.observation_space.shape)).round(2)
    expected[name] = {"obs": obs.tolist(), "action": agent.act(obs).tolist(), "steps": agent.steps}
(folder / "expected.json").write_text(json.dumps(expected) + "\n")
tiny("ppo").learn(64, out=folder / "run", eval_every=64, eval_episodes=1)

ring, replay = fastrl.RingBuffer(3), fastrl.ReplayBuffer(3, box(1), Discrete(2), priority_alpha=1.0)
for t in range(4):
    ring.add(t=t)
    replay.add([t], t % 2, t, [t + 1], False, t == 2)
ring.save(folder / "ring.safetensors")
replay.save(folder / "replay.safetensors")
rows = {"obs": [[0.0], [1.0]], "next_obs": [[1.0], [2.0]], "action": [0, 1], "reward": [3, 4]}
fastrl.Dataset.from_arrays(**rows, terminated=[False, True]).save(folder / "dataset.safetensors")
