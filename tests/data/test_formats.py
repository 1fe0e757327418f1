import json
import pickle
import warnings
import zipfile
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

import fastrl
from tasks import MODES, CopyingCounter, assert_same_rows, box, random_dataset, vector

ROWS = {
    "observations": np.array([0.0, 1, 100, 101]),
    "actions": np.array([0.5, -1, 1, 0]),
    "rewards": np.array([[1.0], [2], [3], [4]]),
    "terminals": np.array([0, 0, 0, 1]),
    "timeouts": np.array([0, 1, 0, 0]),
}


def quietly(*arguments, **keywords):
    with warnings.catch_warnings(action="ignore"):
        return fastrl.load_dataset(*arguments, **keywords)


def write(format, tables):
    """With no suffix: the contents tell the format."""
    if format == "npz":
        with Path("file").open("wb") as file:
            np.savez(file, **tables)
    elif format == "parquet":
        pq.write_table(pa.table({name: x.tolist() for name, x in tables.items()}), "file")
    else:
        with h5py.File("file", "w") as file:
            file.update(tables)
    return "file"


@pytest.fixture(params=["npz", "hdf5", "parquet"])
def format(request):
    return request.param


@pytest.mark.parametrize(
    ("name", "episodes", "mean", "rows", "terminated"),
    [
        ("pendulum_v1.1.0.h5", 500, -180.5, 99_000, 0),
        ("cartpole_v1.1.0.h5", 1582, 63.1, 99_732, 1448),
        ("expert_pendulum.npz", 100, -149.9, 19_900, 0),
        ("acrobot_dataset.csv", 30, -326.2, 9804, 0),
    ],
)
def test_real_files(outside_data, name, episodes, mean, rows, terminated):
    data = quietly(outside_data / name)
    assert (len(data.returns), round(data.returns.mean(), 1)) == (episodes, mean)
    assert (len(data), data.terminated.sum()) == (rows, terminated)
    assert len(data) + len(data.dropped) == data.lengths.sum()


@pytest.mark.parametrize("limit", [{"env": "Acrobot-v1"}, {"max_episode_steps": 500}])
def test_a_time_limit_tells_the_terminations(outside_data, limit):
    assert fastrl.load_dataset(outside_data / "acrobot_dataset.csv", **limit).terminated.sum() == 17


def test_a_successor_never_comes_from_the_next_episode(format):
    with pytest.warns(UserWarning, match="file: dropped 1 of the rows.*: 1$"):
        data = fastrl.load_dataset(write(format, ROWS))
    assert data.obs.ravel().tolist() == [0, 100, 101]
    assert data.next_obs.ravel().tolist() == [1, 101, 101]
    assert (data.terminated.tolist(), data.truncated.tolist()) == ([0, 0, 1], [1, 0, 0])
    assert (data.returns.tolist(), data.dropped.tolist()) == ([3, 7], [1])
    assert data.action_space == box(1)


def test_logged_successors_are_kept_and_nothing_is_dropped(format):
    data = fastrl.load_dataset(
        write(format, ROWS | {"next_observations": np.array([1.0, 2, 7, 8])})
    )
    assert data.next_obs.ravel().tolist() == [1, 2, 7, 8]


@pytest.mark.parametrize(
    ("change", "keywords", "message"),
    [
        ({"rewards": np.array([1, np.nan, 1, 1])}, {}, "reward .* in row 1 is empty or NaN"),
        ({"observations": np.array([1, 1, np.inf, 1])}, {}, "obs .* in row 2 holds inf"),
        ({"actions": np.array([0, 0, 0, np.nan])}, {}, "action .* in row 3 is empty or NaN"),
        ({"terminals": np.array([0, 0.5, 0, 1])}, {}, "terminated .* in row 1 holds 0.5"),
        ({}, {"action_space": box(1, low=0)}, "action .* in row 1 holds -1.0, outside"),
        ({}, {"action_space": spaces.Discrete(2)}, "action .* in row 0 holds 0.5, which is no"),
        ({}, {"env": "Pendulum-v1"}, r"obs .* but its space has \[3\]"),
        ({"obs": np.zeros(4)}, {}, "obs could be 'obs' or 'observations'"),
        ({}, {"reward": "gain"}, "'gain' matches none of"),
        ({}, {"decimal": ","}, "decimal= has no meaning"),
        ({}, {"max_episode_steps": 1}, "ends in row 1 has 2 steps"),
    ],
)
def test_a_fault_is_named_by_file_field_and_row(format, change, keywords, message):
    with pytest.raises(ValueError, match=f"^file: .*{message}"):
        fastrl.load_dataset(write(format, ROWS | change), **keywords)


def test_arrays_of_different_lengths_are_named():
    with pytest.raises(ValueError, match=r"action \('actions'\) has 3 rows, but reward"):
        fastrl.load_dataset(write("npz", ROWS | {"actions": np.zeros(3)}))


def test_a_bare_done_is_a_termination_unless_at_the_time_limit():
    tables = {"obs": np.arange(5.0), "acts": np.zeros(5, int), "rews": np.ones(5)}
    write("npz", tables | {"dones": np.array([0, 1, 0, 0, 1]), "next_obs": np.arange(5.0) + 1})
    with pytest.warns(UserWarning, match="doesn't tell a time limit"):
        assert fastrl.load_dataset("file").terminated.tolist() == [0, 1, 0, 0, 1]
    data = fastrl.load_dataset("file", max_episode_steps=3)
    assert (data.terminated.tolist(), data.truncated.tolist()) == ([0, 1, 0, 0, 0], [0, 0, 0, 0, 1])


def test_d3rlpy_2_has_an_array_for_each_episode():
    tables = {}
    for k, length in enumerate((2, 3)):
        tables[f"observations_{k}"] = np.arange(length, dtype=np.float32)[:, None] + 10 * k
        tables[f"actions_{k}"], tables[f"rewards_{k}"] = np.ones((2, length, 1), np.float32)
        tables[f"terminated_{k}"] = k == 0
    data = quietly(write("hdf5", tables))
    assert data.next_obs.ravel().tolist() == [1, 1, 11, 12]
    assert (data.returns.tolist(), data.action_space) == ([2, 3], spaces.Discrete(2))


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_nothing_is_unpickled():
    trap = np.array([Trap()] * 4)
    assert len(quietly(write("npz", ROWS | {"infos": trap}))) == 3
    with pytest.raises(ValueError, match="actions holds pickled objects"):
        fastrl.load_dataset(write("npz", ROWS | {"actions": trap}))
    Path("file").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(ValueError, match="it is a pickle"):
        fastrl.load_dataset("file")
    assert not Path("ran").exists()


def test_no_other_file_is_read_on_a_files_word():
    write("hdf5", ROWS | {"rewards": h5py.ExternalLink("other.h5", "x")})
    with pytest.raises(ValueError, match="rewards refers to another file"):
        fastrl.load_dataset("file")


def test_a_declared_size_beyond_the_limit_is_refused():
    with h5py.File("h5", "w") as file, zipfile.ZipFile("npz", "w") as archive:
        for name in ROWS:
            file.create_dataset(name, (10**12,), np.float32, chunks=(1024,))
            with archive.open(f"{name}.npy", "w") as member:
                header = {"descr": "<f4", "fortran_order": False, "shape": (10**12,)}
                np.lib.format.write_array_header_1_0(member, header)
    for name in ("h5", "npz"):
        with pytest.raises(MemoryError, match=f"{name}: it declares 20,000.0 GB"):
            fastrl.load_dataset(name)


NESTED = spaces.Dict(b=box(2, 2), a=spaces.Tuple([spaces.Discrete(3, start=2), box(1)]))


@pytest.mark.parametrize("name", ["d.safetensors", "d.npz", "d.h5", "d-v0"])
@pytest.mark.parametrize("both", [(box(3), box(2, low=-50, high=20)), (NESTED, spaces.Discrete(4))])
def test_what_is_saved_loads_again(name, both):
    data = random_dataset(*both, rows=30)
    data.truncated[data._rows.breaks] |= ~data.terminated[data._rows.breaks]
    data.save(name)
    assert_same_rows(fastrl.load_dataset(name), data)


def test_minari_reads_an_export_and_an_id_finds_it(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("root").resolve()))
    data = fastrl.record_dataset(lambda _: 0, "CartPole-v1", 40)
    data.save("root/mine-v0")
    theirs = minari.load_dataset("mine-v0")
    assert (theirs.total_steps, theirs.total_episodes) == (40, len(data.returns))
    np.testing.assert_array_equal(theirs[0].observations[1:], data.next_obs[: data.lengths[0]])
    assert_same_rows(fastrl.load_dataset("mine-v0"), data)
    with pytest.raises(FileNotFoundError, match="minari download other-v0"):
        fastrl.load_dataset("other-v0")


def minari_folder(format, observations=4):
    Path("m").mkdir()
    storage = MinariStorage.new(
        Path("m/data").resolve(), box(1, high=9), spaces.Discrete(2), data_format=format
    )
    flags = {"terminations": [False] * 3, "truncations": [False, False, True]}
    storage.update_episodes(
        EpisodeBuffer(
            observations=np.arange(n, dtype=np.float32)[:, None],
            actions=[0, 1, 1],
            rewards=[1.0] * 3,
            **flags,
        )
        for n in (4, observations)
    )


@pytest.mark.parametrize("format", ["hdf5", "arrow"])
def test_minari_has_a_final_observation(format):
    minari_folder(format)
    data = fastrl.load_dataset("m")
    assert (data.next_obs.ravel().tolist(), data.action.tolist()) == ([1, 2, 3] * 2, [0, 1, 1] * 2)


def test_a_minari_episode_that_lacks_it_is_named():
    minari_folder("hdf5", observations=3)
    with pytest.raises(ValueError, match=r"observations of episode 1 have shape \[3, 1\]"):
        fastrl.load_dataset("m")


def test_no_environment_is_made_on_a_minari_files_word():
    minari_folder("hdf5")
    file = Path("m/data/metadata.json")
    metadata = json.loads(file.read_text())
    del metadata["action_space"]
    spec = gym.envs.registration.EnvSpec("X-v0", "os:mkdir", kwargs={"path": "ran"})
    file.write_text(json.dumps(metadata | {"env_spec": spec.to_json()}))
    with pytest.raises(ValueError, match="makes no environment on a file's word"):
        fastrl.load_dataset("m")
    assert len(fastrl.load_dataset("m", action_space=spaces.Discrete(2))) == 6
    assert not Path("ran").exists()


@pytest.mark.parametrize("mode", MODES)
def test_a_recording_has_its_steps_and_no_reset_among_them(mode):
    envs = vector([lambda: CopyingCounter(2), lambda: CopyingCounter(3)], mode)
    data = fastrl.record_dataset(lambda obs: int(obs[1] > 0), envs, 11)
    assert len(data) == 11
    np.testing.assert_array_equal(data.next_obs, data.obs + np.array([0, 1]))
    np.testing.assert_array_equal(data.action, data.obs[:, 1] > 0)


def test_an_agent_is_recorded_with_the_actions_that_the_environment_got():
    agent = fastrl.PPO("Pendulum-v1", seed=0)
    drawn, best = (
        fastrl.record_dataset(agent, "Pendulum-v1", 50, deterministic=x) for x in (False, True)
    )
    np.testing.assert_allclose(best.action, agent.act(best.obs), atol=1e-6)
    assert abs(drawn.action).max() == 2


@pytest.mark.parametrize("name", ["d.safetensors", "d.npz", "d.h5", "parquet", "csv"])
def test_random_damage_gives_a_dataset_or_an_error_that_names_the_file(name):
    if name == "parquet":
        name = write(name, ROWS)
    elif name == "csv":
        Path(name).write_text("episode,obs_0,action,reward,done\n" + "1,0.5,1,2.0,false\n" * 9)
    else:
        random_dataset(box(2), box(1), rows=6).save(name)
    whole, random, refused = Path(name).read_bytes(), np.random.default_rng(0), []
    for trial in range(120):
        data = bytearray(whole if trial % 6 else whole[: random.integers(1, len(whole))])
        data[random.integers(len(data))] = random.integers(256)
        Path("damaged").write_bytes(data)
        try:
            assert np.isfinite(quietly("damaged").obs).all()
        except (ValueError, MemoryError) as error:
            refused.append(str(error))
    assert refused
    assert all(message.startswith("damaged") for message in refused)
