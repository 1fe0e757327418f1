import json
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

import fastrl
from tasks import box

RELEASES = Path(__file__).with_name("minari") / "releases.zip"
# The space of minari/write.py, without its Text key.
SPACE = spaces.Dict(
    camera=spaces.Box(0, 255, (32, 32, 3), np.uint8),
    grid=spaces.Box(0, 255, (4, 4, 3), np.uint8),
    pair=spaces.Tuple([spaces.Discrete(4), spaces.Box(-9, 9, (2,))]),
)
FOLDERS = [f"0.5.{k}/{x}-v0" for k in range(5) for x in ["hdf5", "arrow", "parquet"][: 2 + (k > 2)]]


def unpacked(folder):
    with zipfile.ZipFile(RELEASES) as archive:
        archive.extractall(members=[x for x in archive.namelist() if x.startswith(folder)])
    return folder


@pytest.mark.parametrize("folder", FOLDERS)
def test_what_each_release_wrote_loads(folder):
    with warnings.catch_warnings(record=True, action="always") as warned:
        data = fastrl.load_dataset(unpacked(folder), observation_space=SPACE)
    t = np.array([1, 2, 3] * 2)
    assert (data.action.tolist(), data.reward.tolist()) == ([0, 1, 2] * 2, (t / 2).tolist())
    assert data.terminated.tolist() == (t == 3).tolist()
    seen = data.next_obs
    np.testing.assert_array_equal(seen["pair"][0], t)
    np.testing.assert_array_equal(seen["pair"][1], np.column_stack([t, -t]))
    np.testing.assert_array_equal(seen["camera"].T, np.broadcast_to(40 * t, (3, 32, 32, 6)))
    np.testing.assert_array_equal(seen["grid"].T, np.broadcast_to(10 * t, (3, 4, 4, 6)))
    assert ["grid as JPEG" in str(x.message) for x in warned] == [True] * ("3/hdf5" in folder)


def test_a_text_key_is_named_with_the_way_around_it():
    with pytest.raises(ValueError, match=r"\['mission'\].*observation_space= that leaves it out"):
        fastrl.load_dataset(unpacked(FOLDERS[0]))


def write(format, *lengths):
    Path("m").mkdir()
    storage = MinariStorage.new(
        Path("m/data").resolve(), box(1, high=1e6), spaces.Discrete(2), data_format=format
    )
    storage.update_episodes(
        EpisodeBuffer(
            observations=np.arange(n + 1, dtype=np.float32)[:, None],
            actions=np.arange(n) % 2,
            rewards=np.ones(n),
            terminations=np.arange(n) == n - 1,
            truncations=np.zeros(n, bool),
        )
        for n in lengths
    )
    return "m"


@pytest.mark.parametrize("format", ["arrow", "parquet"])
def test_an_episode_of_several_batches_loads_whole(format):
    data = fastrl.load_dataset(write(format, 35_040, 3))
    assert data.lengths.tolist() == [35_040, 3]
    np.testing.assert_array_equal(data.next_obs[:35_040, 0], np.arange(1, 35_041))


def test_an_episode_whose_order_minari_may_have_lost_is_refused():
    with pytest.raises(ValueError, match=r"episode 0 has 131,072 steps.* out of order"):
        fastrl.load_dataset(write("arrow", 131_072))


@pytest.mark.parametrize("format", ["hdf5", "arrow"])
def test_episodes_that_the_metadata_omits_get_a_warning(format):
    file = Path(write(format, 2, 3), "data/metadata.json")
    stale = {"total_episodes": 1, "total_steps": 2}
    file.write_text(json.dumps(json.loads(file.read_text()) | stale))
    with pytest.warns(UserWarning, match="holds 2 episodes, but only the 1"):
        assert len(fastrl.load_dataset("m")) == 2
