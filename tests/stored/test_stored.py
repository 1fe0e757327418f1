"""What any release has stored must open for good."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from safetensors.numpy import load_file
from stored.features import AGENTS, observed, search
from torch import nn

import fastrl
from fastrl.algorithms.registry import ALGORITHMS
from fastrl.files import state_file
from tasks import OFFLINE, Walk, behaviour, metrics

HERE = Path(__file__).parent
pytestmark = pytest.mark.parametrize("folder", sorted(HERE.glob("format-*")), ids=lambda x: x.name)


def expectations(folder):
    """Those of the algorithms that came later are in files of their own."""
    return {
        k: x
        for file in folder.glob("expected*.json")
        for k, x in json.loads(file.read_text()).items()
    }


def test_the_present_format_has_its_files(folder):
    newest = HERE / f"format-{state_file.FORMAT_VERSION}"
    assert folder <= newest
    assert expectations(newest).keys() == ALGORITHMS.keys()


def test_checkpoints_act_as_they_did(folder, engine):
    for name, expected in expectations(folder).items():
        agent = fastrl.load(folder / f"{name}.safetensors", engine=engine)
        assert agent.steps == expected["steps"]
        np.testing.assert_allclose(agent.act(expected["obs"]), expected["action"], atol=1e-4)
        if name not in OFFLINE:
            assert agent.learn(1).steps > expected["steps"]


@pytest.mark.parametrize("name", ["ppo-memory", "sac-changed"])
def test_later_options_act_and_go_on_as_they_did(folder, engine, name):
    expected = json.loads((folder / f"{name}.json").read_text())
    agent = fastrl.load(folder / f"{name}.safetensors", engine=engine)
    action, _ = agent.predict(expected["obs"], agent.predict(expected["obs"])[1])
    np.testing.assert_allclose(action, expected["action"], atol=1e-4)
    if "log_prob" in expected:  # in an open episode, with its state
        np.testing.assert_allclose(agent.collect().log_prob[0], expected["log_prob"], atol=1e-4)
    agent.learn(1, callback=(stats := []).append)
    assert stats[0].options == pytest.approx(expected["options"])


@pytest.mark.parametrize("name", ["ppo-board", "ppo-mixed", "dqn-frames", "dqn-hindsight"])
def test_agents_on_other_spaces_behave_as_they_did(folder, engine, name):
    found = behaviour(fastrl.load(folder / f"{name}.safetensors", engine=engine))
    np.testing.assert_allclose(found, json.loads((folder / f"{name}.json").read_text()), atol=1e-4)


@pytest.mark.parametrize("name", ["bc", "sac", "td3", "dqn", "iql", "cql"])
def test_ppo_starts_from_another_algorithms_checkpoint(folder, name):
    env, expected = "CartPole-v1" if name == "dqn" else "Pendulum-v1", expectations(folder)[name]
    agent = fastrl.PPO(env, init_from=folder / f"{name}.safetensors")
    np.testing.assert_allclose(agent.act(expected["obs"]), expected["action"], atol=1e-4)


def test_an_agent_goes_on_with_its_kept_dataset_and_its_narrow_actions(folder, engine):
    agent = fastrl.load(folder / "sac-kept.safetensors", engine=engine)
    expected = json.loads((folder / "sac-kept.json").read_text())
    np.testing.assert_allclose(behaviour(agent), expected, atol=1e-4)
    assert (len(agent.learn(1)._kept), agent.action_space.high.item()) == (20, 1.5)


def test_a_board_from_before_its_convolutions_starts_a_new_run(folder):
    saved = fastrl.load(file := folder / "ppo-board.safetensors")
    agent = fastrl.PPO((saved.observation_space, saved.action_space), init_from=file)
    assert behaviour(agent) == behaviour(saved)


def test_a_run_on_a_board_whose_config_lists_no_cnn_goes_on(folder, run):
    saved = fastrl.load(folder / "ppo-board.safetensors")
    fastrl.PPO(board := "bench.tasks:BreakoutBoard-v0", saved.config).learn(64, out="run")
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace('cnn = "images"', ""))
    assert run(f"resume run --env {board} --steps 128")[0] == 0
    assert fastrl.load("run").config.cnn == "images"


@pytest.mark.filterwarnings("error")
def test_own_networks_on_a_board_load_from_a_file_without_cnn_in_silence(folder, tmp_path):
    def nets():
        return {x: nn.Sequential(nn.Flatten(), nn.Linear(50, n)) for x, n in outputs.items()}

    outputs, saved = {"policy": 3, "critic": 1}, fastrl.load(folder / "ppo-board.safetensors")
    fastrl.PPO((saved.observation_space, saved.action_space), **nets()).save(file := tmp_path / "a")
    state = state_file.read_state(file, "checkpoint")
    del state["config"]["cnn"]
    state_file.write_state(file, "checkpoint", state)
    assert fastrl.load(file, **nets()).config.cnn == "images"


def test_a_dataset_of_mixed_actions_holds_its_masks(folder):
    data = fastrl.load_dataset(folder / "mixed.safetensors")
    assert data.action_mask["supplier"][range(6), data.action["supplier"]].all()
    assert data.action_mask["supplier"].sum() < 24


def test_a_run_folder_goes_on(folder, run):
    shutil.copytree(folder / "run", "run")
    assert fastrl.load("run", best=True).steps == 64
    assert run("resume run --steps 96")[0] == 0
    rows = Path("run/metrics.csv").read_text().splitlines()[1:]
    assert [row.partition(",")[0] for row in rows] == ["32", "64", "96"]


@pytest.mark.parametrize(
    ("name", "source", "fourth_obs"),
    [
        ("own-state", lambda: gym.wrappers.TimeLimit(Walk(), 7), [98.7766, 0]),
        ("replayed", None, [-0.9215, 0.3884, 6.556]),
        (
            "vector",
            lambda: gym.vector.VectorWrapper(fastrl.CompiledEnv("Pendulum-v1", 2)),
            [0.2334, -0.9724, -3.5549],
        ),
    ],
)
def test_each_way_of_saving_an_open_episode_goes_on_in_it(folder, name, source, fourth_obs):
    agent = fastrl.load(folder / f"position-{name}.safetensors", env=source)
    np.testing.assert_allclose(agent.collect().obs[3, 0], fourth_obs, atol=1e-3)


def test_a_run_that_awaits_an_evaluation_goes_on_with_its_wrappers(folder):
    def source():
        return gym.wrappers.NormalizeObservation(gym.wrappers.FrameStackObservation(Walk(), 2))

    shutil.copytree(folder / "run-in-evaluation", "run")
    agent, stats = fastrl.load("run", env=source), []
    agent.learn(0, out="run", eval_every=32, eval_episodes=1, callback=stats.append)
    assert (stats[0].steps, stats[0].eval_return) == (32, pytest.approx(9.505, abs=1e-2))
    np.testing.assert_allclose(agent.collect().obs[3, 0, 1], [-0.5269, 0.7884], atol=1e-3)


def test_buffers_and_datasets_hold_their_rows(folder):
    assert fastrl.RingBuffer.load(folder / "ring.safetensors")[:]["t"].tolist() == [1, 2, 3]
    rows = fastrl.ReplayBuffer.load(folder / "replay.safetensors")[:]
    assert (rows.reward.tolist(), rows.next_obs.tolist()) == ([1, 2, 3], [[2], [3], [4]])
    data = fastrl.load_dataset(folder / "dataset.safetensors")
    assert (data.next_obs.tolist(), data.returns.tolist()) == ([[1], [2]], [7])


def recorded(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


@pytest.mark.parametrize("name", AGENTS)
def test_a_feature_opens_whole_and_goes_on_as_it_did(folder, engine, name):
    (kind, env, given, _), file = AGENTS[name], folder / f"{name}.safetensors"
    with closing(kind.load(file, env=env, engine=engine, **given())) as agent:
        agent.save("again")
        if folder.name == f"format-{state_file.FORMAT_VERSION}":
            again = load_file("again")
            for key, tensor in load_file(file).items():
                np.testing.assert_array_equal(again[key], tensor, key)
        found = observed(agent)
    for key, expected in recorded(folder, name).items():
        np.testing.assert_allclose(found[key], expected, rtol=1e-3, atol=1e-5, err_msg=key)


@pytest.mark.filterwarnings("ignore:.* cut at 5 steps")
def test_a_folder_of_seeds_plays_as_it_did_and_goes_on(folder, run):
    shutil.copytree(folder / "seeds", "seeds")
    found = fastrl.compare("seeds", episodes=1, max_episode_steps=5, jobs=1)
    assert found.runs[0].mean == pytest.approx(recorded(folder, "seeds"), rel=1e-3)
    assert run("resume seeds --steps 48 --jobs 1")[0] == 0
    for seed in (0, 1):
        assert [x["steps"] for x in metrics(f"seeds/seed-{seed}")] == ["16", "32", "48"]


@pytest.mark.filterwarnings("ignore:.* cut at 5 steps")
def test_a_search_keeps_its_trials_and_goes_on(folder, run):
    shutil.copytree(folder / "tuning", "tuning", symlinks=True)
    expected = recorded(folder, "tuning")
    assert run("train --config tuning/best.toml --eval-episodes 0 --out run")[0] == 0
    assert fastrl.load("run").config.lr == max(expected, key=lambda x: x["score"])["options"]["lr"]
    *earlier, added = search(trials=3, out="tuning").trials
    assert [{key: x[key] for key in expected[0]} for x in earlier] == expected
    assert (added["trial"], added["outcome"]) == (2, "complete")


def test_a_run_that_is_ranked_by_estimates_keeps_its_best_and_goes_on(folder, run):
    shutil.copytree(folder / "run-estimated", "run")
    shutil.copy(folder / "run-estimated-log.npz", ".")
    best, expected = fastrl.load("run", best=True), recorded(folder, "run-estimated")
    assert best.steps == expected["steps"]
    np.testing.assert_allclose(best.act([0.5, -0.5]), expected["action"], atol=1e-4)
    assert run("resume run --steps 300")[0] == 0
    assert [x["steps"] for x in metrics("run") if x["estimate"]] == ["100", "200", "300"]
