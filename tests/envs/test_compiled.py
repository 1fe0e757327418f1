import copy
import subprocess
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import fastrl
from tasks import everything, tiny

IDS = ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"]
EXAMPLE = (Path(__file__).parents[2] / "examples/compiled_env/point_mass.c").read_text()


def put(ours, state):
    saved = ours.state_dict()
    saved["bytes"][: 8 * len(state)] = np.array(state, np.float64).view(np.uint8)
    ours.load_state_dict(saved)


@pytest.mark.parametrize("name", IDS)
def test_a_twin_steps_as_gymnasiums_does_from_the_same_states(name):
    ours, theirs, random = (
        fastrl.CompiledEnv(name, max_episode_steps=9999),
        gym.make(name).unwrapped,
        np.random.default_rng(0),
    )
    assert (ours.single_observation_space, ours.single_action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    ours.reset(seed=0)
    theirs.action_space.seed(0)
    reach = {
        "CartPole-v1": [2.4, 3, 0.2, 3],
        "Pendulum-v1": [20, 8],
        "Acrobot-v1": [3.1, 3.1, 9, 15],
    }
    ends = 0
    for _ in range(300):
        theirs.reset(seed=0)
        low, high = (
            (-np.array(reach[name]), reach[name]) if name in reach else ([-1.2, -0.07], [0.6, 0.07])
        )
        theirs.state = random.uniform(low, high)
        for _ in range(4):
            put(ours, theirs.state)
            action = theirs.action_space.sample() * (1 if theirs.action_space.shape == () else 1.5)
            obs, reward, terminated, _, _ = theirs.step(action)
            found, *outcome, _, info = ours.step(np.array([action]))
            np.testing.assert_allclose(
                info["final_obs"][0] if terminated else found[0], obs, atol=2e-6
            )
            assert [x[0] for x in outcome] == [pytest.approx(reward, rel=1e-6), terminated]
            if terminated:
                ends += 1
                break
    assert ends or name == "Pendulum-v1"


@pytest.mark.parametrize("name", IDS)
def test_a_twin_starts_as_gymnasiums_does_and_keeps_its_time_limit(name):
    ours, theirs = fastrl.CompiledEnv(name, 2000), gym.make(name)
    starts = ours.reset(seed=0)[0], np.array([theirs.reset(seed=k)[0] for k in range(2000)])
    for statistic in (np.min, np.max, np.std):
        difference = np.subtract(*(statistic(x, axis=0) for x in starts))
        assert (abs(difference) <= 0.05 * np.ptp(starts[1], axis=0)).all()
    assert ours._core.max_episode_steps == theirs.spec.max_episode_steps


def test_a_twin_is_a_vector_env_that_gymnasiums_wrappers_take():
    envs = gym.wrappers.vector.RecordEpisodeStatistics(fastrl.CompiledEnv("Pendulum-v1", 3))
    envs.reset(seed=0)
    for _ in range(200):
        obs, _, _, truncated, info = envs.step(envs.action_space.sample())
    assert envs.observation_space.contains(obs)
    assert (truncated.all(), info["episode"]["l"].tolist()) == (True, [200] * 3)
    assert fastrl.PPO(envs, rollout_steps=8).learn(1).steps == 24
    with pytest.raises(ValueError, match="call reset before step"):
        fastrl.CompiledEnv("CartPole-v1").step([0])
    with pytest.raises(ValueError, match="action of env 1 holds 2"):
        fastrl.CompiledEnv("CartPole-v1", 2).step([0, 2])


@pytest.mark.parametrize("name", ["ppo", "sac", "dqn"])
def test_one_native_call_gives_what_stepping_from_python_does(name):
    def trained(wrap):
        envs = fastrl.CompiledEnv(
            "CartPole-v1" if name == "dqn" else "Pendulum-v1", 2, max_episode_steps=7
        )
        return everything(tiny(name, wrap(envs)).learn(64))

    assert torch.equal(trained(lambda envs: envs), trained(gym.vector.VectorWrapper))


@pytest.mark.parametrize("envs", [1, 3, 4])
def test_acting_on_a_few_rows_changes_no_bit(simd_level, envs):
    agent = tiny("ppo", n_envs=envs, hidden=(37, 5), shared_trunk=True).learn(1)
    twin, rollout = copy.deepcopy(agent), agent.collect()
    assert torch.equal(torch.tensor(twin.sample(rollout.obs).action), rollout.action)


@pytest.mark.parametrize(
    ("env_kwargs", "backend", "episodes"),
    [
        ({"max_episode_steps": None}, "compiled", 1),
        ({"max_episode_steps": -1}, "compiled", 0),
        ({"max_episode_steps": 50}, "compiled", 5),
        ({"max_episode_steps": 10**30}, "gymnasium", 0),
        ({"max_episode_steps": True}, "gymnasium", 256),
        ({"disable_env_checker": True, "render_mode": None}, "gymnasium", 1),
    ],
)
def test_a_twin_does_what_gym_make_would_or_stands_aside(env_kwargs, backend, episodes):
    agent = tiny("ppo", n_envs=1, rollout_steps=256, env_kwargs=env_kwargs)
    assert (agent.env_backend, agent.collect().truncated.sum()) == (backend, episodes)


def test_the_backend_is_chosen_shown_and_saved():
    assert tiny("ppo").env_backend == tiny("ppo", engine="torch").env_backend == "compiled"
    assert tiny("ppo", env_kwargs={"g": 5.0}).env_backend == "gymnasium"
    tiny("ppo", env_backend="gymnasium").save("a")
    assert fastrl.load("a", env_backend="auto").learn(1).env_backend == "gymnasium"
    with pytest.raises(ValueError, match="has no setting 'g'"):
        tiny("ppo", env_backend="compiled", env_kwargs={"g": 5.0})


def library(text=EXAMPLE):
    Path("env.c").write_text(text)
    command = ["cc", "-O2", "-shared", "-fPIC", "-I", fastrl.get_include(), "env.c", "-o", "env.so"]
    subprocess.run(command, check=True)
    return "./env.so"


def test_a_users_library_trains_resumes_and_is_loaded_only_when_named(run):
    code, shown, _ = run(f"train ppo {library()} --steps 20000 --out run --env-kwargs mass=0.5")
    assert (code, "compiled environment" in shown) == (0, True)
    assert float(shown.rpartition("Mean return ")[2].split()[0]) > -6
    assert "fastrl resume run --env ./env.so" in run("resume run")[2]
    assert run("resume run --env ./env.so --steps 21000")[::2] == (0, "")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (".version = FASTRL_ENV_VERSION", ".version = 7", "has version 7 of the interface"),
        ("* fastrl_env(void)", "* other(void)", "lacks the symbol fastrl_env"),
        (".step = step,", "", "lacks one of the functions"),
        (".obs_size = 2", ".obs_size = -2", "needs a positive obs_size"),
        (
            "reward[i] = -distance",
            "reward[i] = i ? 0.0 / 0 : 0",
            "reward from env 1 at step 0 holds",
        ),
        ("return NULL;", 'return "stuck";', "the environment failed: stuck"),
    ],
)
def test_a_faulty_library_is_named(old, new, message):
    assert old in EXAMPLE
    with pytest.raises((ValueError, RuntimeError), match=message):
        tiny("ppo", library(EXAMPLE.replace(old, new))).learn(1)


def test_a_file_that_is_no_library_is_named():
    with pytest.raises(ValueError, match=r"absent.so can't be loaded"):
        fastrl.PPO("absent.so")


@pytest.mark.filterwarnings("ignore:EnvPool seeds", "ignore:.*precision lowered")
def test_envpool_is_a_source():
    envpool = pytest.importorskip("envpool")
    agent, stats = (
        fastrl.PPO(envpool.make_gymnasium("CartPole-v1", num_envs=8), rollout_steps=256, seed=0),
        [],
    )
    agent.learn(16_000, callback=stats.append)
    assert all(x.episode_return == x.episode_length for x in stats)  # so no reset was counted
    assert fastrl.evaluate(agent, "CartPole-v1", episodes=3).mean > 150
    assert fastrl.SAC(envpool.make_gymnasium("Pendulum-v1", num_envs=2)).learn(500).steps == 598
    with pytest.raises(ValueError, match="leave out batch_size"):
        fastrl.PPO(envpool.make_gymnasium("CartPole-v1", num_envs=4, batch_size=2))
    with pytest.raises(ValueError, match="leave out batch_size"):
        fastrl.PPO(lambda: envpool.make_gymnasium("CartPole-v1", num_envs=4, batch_size=2))
