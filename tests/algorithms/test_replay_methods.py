"""Off-policy and offline algorithms: learning, parity, and users' modules."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import fastrl
from fastrl._extension import core
from fastrl.algorithms.registry import ALGORITHMS
from tasks import (
    MODES,
    OFFLINE,
    Constant,
    CopyingCounter,
    Guess,
    box,
    everything,
    flat,
    random_dataset,
    tiny,
    vector,
    weights,
)

CONTINUOUS, DISCRETE = box(2, low=-50, high=20, dtype=np.float64), spaces.Discrete(3, start=5)
FORMS = [
    *((name, CONTINUOUS) for name in (*OFFLINE, "sac", "td3")),
    *((name, DISCRETE) for name in ("bcq", "bc", "dqn", "iql", "cql")),
]
every_form = pytest.mark.parametrize(
    ("name", "actions"), FORMS, ids=[f"{x}-{type(y).__name__}" for x, y in FORMS]
)
OBSERVATIONS = {
    "box": box(2, 3, low=5, high=9, dtype=np.float64),
    "dict": spaces.Dict(
        b=spaces.Tuple([box(2), spaces.MultiBinary(2)]), a=spaces.Discrete(2, start=3)
    ),
    "image": box(8, 8, 3, low=0, high=255, dtype=np.uint8),
}


@every_form
@pytest.mark.parametrize("observations", OBSERVATIONS)
def test_it_learns_repeats_itself_and_survives_a_file(name, actions, observations):
    def make():
        return Guess(OBSERVATIONS[observations], actions)

    def teacher(obs, env=make()):  # noqa: B008
        cue = int(
            np.array_equal(*(spaces.flatten(env.observation_space, x) for x in (obs, env.cues[1])))
        )
        return (
            env.answers[cue]
            if name == "bc" or actions.np_random.random() < 0.6
            else actions.sample()
        )

    def agent(seed):
        common = {"hidden": (32,), "lr": 1e-2, "batch_size": 32, "seed": seed}
        if name in OFFLINE:
            actions.seed(0)
            few = {"target_candidates": 1} if (name, actions) == ("bcq", CONTINUOUS) else {}
            few |= (
                {"candidates": 2, "temperature": 0.02}
                if (name, actions) == ("cql", CONTINUOUS)
                else {}
            )
            few |= {"lr": 3e-3, "policy_penalty": 0.2} if name == "rebrac" else {}
            return ALGORITHMS[name](fastrl.record_dataset(teacher, make, 200), **common | few)
        # A policy that outruns its critics saturates its tanh, and stays there.
        td3 = {
            "exploration_std": 0.5,
            "lr": 3e-4 if observations == "image" else 3e-3,
            "critic_lr": 5e-3,
        }
        own = {"sac": {"temperature": 0.02}, "td3": td3}.get(name, {})
        return ALGORITHMS[name](make, warmup_steps=50, rollout_steps=60, **common | own)

    trained = agent(0).learn(1)
    assert trained.engine == "native"
    assert torch.equal(everything(agent(0).learn(1)), everything(trained))
    assert not torch.equal(weights(agent(1).learn(1)), weights(trained))
    quick = observations == "image" and name not in ("td3", "cql")
    score = fastrl.evaluate(trained.learn(240 if quick else 600), make, episodes=8)
    assert score.returns.min() > 0.8
    trained.save("a")
    loaded = fastrl.load("a")
    assert torch.equal(everything(loaded), everything(trained))
    for obs in make().cues:
        draws = [each.act(obs, deterministic=False) for each in (trained, loaded)]
        np.testing.assert_array_equal(*draws)
        assert actions.contains(draws[0])


def steady_adam(parameters):
    """With its usual epsilon, Adam makes a whole step of a gradient that is all rounding error."""
    return torch.optim.Adam(parameters, 1e-3, eps=1e-4)


@every_form
@pytest.mark.parametrize(
    "options",
    [
        {"hidden": (19, 7), "batch_size": 70, "optimizer": steady_adam},
        {"hidden": (), "batch_size": 1, "optimizer": "rmsprop", "lr": 1e-4},
        {
            "hidden": (33,),
            "activation": "elu",
            "batch_size": 131,
            "max_grad_norm": 0.1,
            "optimizer": steady_adam,
        },
        {
            "hidden": (70, 70),
            "activation": "tanh",
            "batch_size": 200,
            "optimizer": steady_adam,
        },  # in shards
    ],
)
def test_the_engines_agree(simd_level, name, actions, options):
    def trained(engine):
        own = {} if name in OFFLINE else {"rollout_steps": 7, "n_step": 2}
        agent = tiny(
            name, lambda: Guess(OBSERVATIONS["dict"], actions), engine=engine, **options, **own
        )
        stats = []
        agent.learn(3, callback=stats.append)
        return everything(agent), {
            k: v for k, v in vars(stats[0]).items() if not isinstance(v, dict)
        }

    native, reference = trained("native"), trained("torch")
    assert native[1] == pytest.approx(reference[1], rel=1e-4, abs=1e-5, nan_ok=True)
    torch.testing.assert_close(native[0], reference[0], atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("name", ["bcq", "sac"])
def test_threads_change_no_bit(set_threads, name):
    alone = everything(tiny(name, hidden=(70, 70), batch_size=300).learn(5))
    set_threads(3)
    assert torch.equal(everything(tiny(name, hidden=(70, 70), batch_size=300).learn(5)), alone)


def test_the_noise_is_normal_and_independent(simd_level):
    lines = np.vstack([core.noise(key, k, True, 50_000) for key in (1, 2) for k in range(4)])
    np.testing.assert_allclose(
        np.cov(np.vstack([lines, np.roll(lines, 1, 1)])), np.eye(16), atol=0.025
    )
    assert (abs(lines) > 3).mean() == pytest.approx(0.0027, abs=3e-4)
    assert lines.mean() == pytest.approx(0, abs=0.005)


@pytest.mark.parametrize("name", ["td3", "sac"])
def test_the_policy_and_the_targets_wait_for_the_delay(name, engine):
    agent = tiny(name, n_envs=1, rollout_steps=1, warmup_steps=0, policy_delay=3, engine=engine)
    moved = []
    for _ in range(3):
        before = flat(agent.networks["policy"]), flat(agent.targets)
        agent.learn(1)
        after = flat(agent.networks["policy"]), flat(agent.targets)
        moved.append([not torch.equal(*pair) for pair in zip(before, after, strict=True)])
    assert moved == [[False, False], [False, False], [True, True]]


@pytest.mark.parametrize("name", ["td3", "sac"])
def test_only_the_critics_learn_in_their_warmup_which_a_resumed_agent_ends(name, engine):
    options = {"n_envs": 1, "rollout_steps": 2, "warmup_steps": 0, "critic_warmup": 4}
    agent, moved = tiny(name, **options, engine=engine), []
    for _ in range(3):
        before = {x: flat(network) for x, network in agent.networks.items()}
        agent.learn(2).save("agent.safetensors")
        moved.append({x for x in before if not torch.equal(before[x], flat(agent.networks[x]))})
        agent = fastrl.load("agent.safetensors")
    assert moved == [{"critic1", "critic2"}, {"critic1", "critic2"}, set(before)]


def test_dqn_has_no_critic_warmup():
    with pytest.warns(UserWarning, match="critic_warmup has no effect"):
        tiny("dqn", critic_warmup=3)


@pytest.mark.parametrize("name", ["bcq", "dqn"])
def test_the_critic_learns_the_value_beyond_a_time_limit(name):
    options = {"gamma": 0.9, "tau": 0.5, "lr": 0.05, "hidden": (), "reward_scale": 0.1, "seed": 0}
    source = fastrl.record_dataset(lambda _: 0, Constant, 40) if name == "bcq" else Constant
    agent = ALGORITHMS[name](source, **options).learn(2000)
    assert (
        agent.value([0, 0]) == agent.value([0, 0], agent.act([0, 0])) == pytest.approx(10, rel=0.05)
    )


class Spied(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.modes = nn.Linear(2, 1), set()

    def forward(self, obs, action):
        self.modes.add(self.training)
        return self.layer(torch.cat([obs, action], 1))


def test_users_modules_get_their_modes_and_no_stray_gradient():
    critics = Spied(), Spied()
    agent = fastrl.BCQ(random_dataset(box(1), box(1)), critics=critics, hidden=(4,), held_out=0)
    with pytest.warns(UserWarning, match="the code changes `modes`"):
        assert agent.engine == "torch"
    gradients = []
    for module in (critics[0].layer, agent.networks["vae"].decoder.layers[0]):
        module.weight.register_hook(gradients.append)
    critics[0].modes.clear()
    agent.learn(3)
    assert (critics[0].modes, agent.targets["critic1"].modes, len(gradients)) == (
        {True},
        {False},
        6,
    )
    assert not any(module.training for module in agent.networks.modules())
    agent.save("a")
    with pytest.raises(ValueError, match="pass critics= again"):
        fastrl.load("a")


@pytest.mark.parametrize(
    "change",
    [
        lambda nets: nets["vae"].requires_grad_(False),
        lambda nets: nets["vae"].encoder.layers.__setitem__(1, nn.GELU()),
    ],
)
def test_a_later_change_is_followed(change):
    def trained(engine):
        agent = tiny("bcq", engine=engine, optimizer=steady_adam).learn(1)
        change(agent.networks)
        return weights(agent.learn(3))

    torch.testing.assert_close(trained("native"), trained("torch"), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "loss",
    [
        lambda q: (q - q.mean(0)).square(),
        lambda q: q.abs().mean(-1),
        lambda q: q.repeat(3, 1).tanh().view(3, -1, 2).mean(0),
        lambda q: q / 2,
        lambda q: q.abs().mean(),
    ],
)
def test_reductions_in_an_update_give_what_torch_gives(loss):
    def trained(engine):
        agent = tiny("dqn", engine=engine, optimizer=steady_adam)

        method = agent._model.method
        method.update = lambda b: method.descend(
            loss(method.networks["critic"](b.obs)).mean(), "critic"
        )
        return flat(agent.learn(1).networks) - flat(agent.targets)

    expected = trained("torch")
    assert expected.abs().max() > 1e-3
    torch.testing.assert_close(trained("native"), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fastrl.BCQ("file.h5"), "read it with fastrl.load_dataset"),
        (lambda: fastrl.SAC("CartPole-v1"), "SAC needs Box actions"),
        (lambda: fastrl.DQN("Pendulum-v1"), "DQN needs Discrete actions"),
        (lambda: fastrl.TD3((box(1), box(1, high=np.inf))), "finite bounds"),
        (lambda: tiny("bcq", imitator=nn.Linear(3, 1)), "BCQ has no imitator"),
        (lambda: tiny("bc", policy=nn.Linear(9, 1)), "your policy fails"),
        (lambda: tiny("sac", critics=[nn.Linear(4, 1)]), "critics must be a pair"),
        (lambda: tiny("bc").learn(1, eval_every=1), "needs eval_env"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize("name", ["bcq", "sac"])
def test_an_update_that_is_not_finite_is_undone(engine, name):
    agent = tiny(name, engine=engine).learn(1)
    before = everything(agent)
    agent.optimizers[1].param_groups[0]["lr"] = 1e37
    with pytest.raises(FloatingPointError, match=r"not finite.*undone"):
        agent.learn(5)
    assert torch.equal(everything(agent), before)


def test_offline_training_reports_held_out_errors_and_a_diverging_critic():
    agent, stats = tiny("bcq"), []
    agent.learn(1050, callback=stats.append)
    assert [x.steps for x in stats if math.isfinite(x.td_error + x.action_error)] == [
        100,
        1000,
        1050,
    ]
    assert len(agent._replay) + len(agent._measured[0]) == 200
    with torch.no_grad():
        agent.networks["critic1"].layers[-1].bias += 1e4
    with pytest.warns(UserWarning, match="outside the .* that these rewards allow"):
        agent.learn(1)


@pytest.mark.parametrize("mode", MODES)
def test_the_buffer_holds_whole_transitions_and_becomes_a_dataset(engine, mode):
    envs = vector([lambda: CopyingCounter(2), lambda: CopyingCounter(3, truncates=True)], mode)
    agent = fastrl.DQN(envs, rollout_steps=5, warmup_steps=4, hidden=(), capacity=17, engine=engine)
    data = agent.learn(25).to_dataset()
    assert len(data) == 17
    np.testing.assert_array_equal(data.next_obs, data.obs + np.array([0, 1]))
    assert set(data.next_obs[data.terminated, 1]) == {2}
    other = fastrl.DQN((data.observation_space, data.action_space))
    other.add_dataset(data)
    np.testing.assert_array_equal(other.replay[:].next_obs, data.next_obs)
    np.testing.assert_array_equal(other.replay[:].discount == 0, data.terminated)


class LinearCritic(torch.nn.Linear):
    def forward(self, obs, action):
        return super().forward(torch.cat([obs, action], -1))


def test_a_pair_of_critics_serves_with_a_preset_that_has_one():
    config, pair = fastrl.preset("sac", "HalfCheetah-v5"), [LinearCritic(4, 1), LinearCritic(4, 1)]
    before = [flat(x) for x in pair]
    with pytest.warns(UserWarning, match="n_critics=1 has no effect"):
        agent = fastrl.SAC("Pendulum-v1", config, critics=pair, warmup_steps=0, seed=0)
    assert agent.learn(1).engine == "native"
    assert not any(torch.equal(flat(x), y) for x, y in zip(pair, before, strict=True))


def test_a_subclass_that_goes_on_after_sacs_update_stays_native():
    class Longer(fastrl.SAC.method_type):
        def update(self, batch):
            super().update(batch)
            self.report(reward=batch.reward)

    class LongerSAC(fastrl.SAC):
        method_type = Longer

    agent = LongerSAC("Pendulum-v1", hidden=(8,), warmup_steps=0, engine="native", seed=0)
    assert agent.learn(1).engine == "native"


def test_an_update_that_sets_priorities_twice_selects_torch():
    class Twice(fastrl.SAC.method_type):
        def update(self, batch):
            self.update_critics(batch)
            super().update(batch)

    class TwiceSAC(fastrl.SAC):
        method_type = Twice

    options = {"hidden": (8,), "warmup_steps": 0, "rollout_steps": 4, "seed": 0}
    with pytest.warns(UserWarning, match="the priorities are set twice"):
        assert TwiceSAC("Pendulum-v1", **options).learn(1).engine == "torch"
