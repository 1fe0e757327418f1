"""Adds the datasets of the installed minari to releases.zip, which keeps those of each release.

Run it in an environment with that release: `python tests/data/minari/write.py`.
"""

import os
import tempfile
import warnings
import zipfile
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
from gymnasium import spaces

ARCHIVE = Path(__file__).with_name("releases.zip")


class Walk(gym.Env):
    """Episodes of three steps, with each kind of value that some release stores in its own way."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (32, 32, 3), np.uint8),
        grid=spaces.Box(0, 255, (4, 4, 3), np.uint8),
        mission=spaces.Text(8),
        pair=spaces.Tuple([spaces.Discrete(4), spaces.Box(-9, 9, (2,))]),
    )

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.seen()

    def step(self, action):
        self.t += 1
        obs, info = self.seen()
        return obs, self.t / 2, self.t == 3, False, info

    def seen(self):
        obs = {
            "camera": np.full((32, 32, 3), 40 * self.t, np.uint8),
            "grid": np.full((4, 4, 3), 10 * self.t, np.uint8),
            "mission": "go",
            "pair": (self.t, np.array([self.t, -self.t], np.float32)),
        }
        return obs, {"force": np.zeros(3)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    release = minari.__version__
    formats = ["hdf5", "arrow"] + ["parquet"] * (release >= "0.5.3")
    with tempfile.TemporaryDirectory() as root:
        os.environ["MINARI_DATASETS_PATH"] = root
        for format in formats:
            env = minari.DataCollector(Walk(), record_infos=True, data_format=format)
            for seed in range(2):
                env.reset(seed=seed)
                for action in range(3):
                    env.step(action)
            env.create_dataset(f"{format}-v0")
            env.close()
        with zipfile.ZipFile(ARCHIVE, "a", zipfile.ZIP_DEFLATED) as archive:
            for file in sorted(Path(root).glob("*-v0/**/*.*")):
                archive.write(file, Path(release, file.relative_to(root)))
