import pytest
import torch
from gymnasium import spaces
from torch import nn

import fastrl
from tasks import box, flat, random_rollout, tiny, weights

SPACES = box(3), spaces.Discrete(2)
ROLLOUT = random_rollout(*SPACES, 16, 2)


class Residual(nn.Linear):
    def forward(self, x):
        return super().forward(x) + x[:, :2]


class Doubled(fastrl.PPO):
    def value_loss(self, value, batch):
        return 2 * super().value_loss(value, batch)


def tied():
    shared = nn.Linear(3, 3)
    return {
        "policy": nn.Sequential(shared, nn.Linear(3, 2)),
        "critic": nn.Sequential(shared, nn.Linear(3, 1)),
    }


@pytest.mark.parametrize(
    ("keywords", "reason"),
    [
        ({"policy": nn.Sequential(nn.Linear(3, 2), nn.GELU())}, "no native twin, GELU"),
        ({"policy": nn.Sequential(nn.Linear(3, 2), nn.ELU(0.5))}, "alpha=0.5"),
        ({"policy": nn.Sequential(nn.Tanh(), nn.Linear(3, 2))}, "follows no Linear"),
        ({"policy": Residual(3, 2)}, "Residual"),
        ({"critic": nn.utils.parametrizations.weight_norm(nn.Linear(3, 1))}, "Parametrized"),
        (tied(), "tied"),
        ({"optimizer": lambda p: torch.optim.SGD(p, 0.1)}, "optimizer option is a function"),
        ({"value_loss": nn.functional.l1_loss}, "value_loss option is a function"),
    ],
)
def test_what_the_native_engine_cannot_compute_goes_to_torch(keywords, reason):
    agent = fastrl.PPO(SPACES, epochs=1, **keywords)
    assert agent.engine == "torch"
    assert reason in agent.engine_reason
    before = weights(agent)
    agent.update(ROLLOUT)
    assert not torch.equal(weights(agent), before)
    with pytest.raises(ValueError, match=reason):
        fastrl.PPO(SPACES, engine="native", **keywords)


def test_an_overridden_loss_selects_torch_and_other_overrides_do_not():
    class Logged(fastrl.PPO):
        def update(self, rollout, **keywords):
            return super().update(rollout, **keywords)

    assert Doubled(SPACES).engine_reason == "value_loss is overridden"
    assert Logged(SPACES).engine == "native"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda a: a.critic[0].register_forward_hook(lambda *_: None), "hook"),
        (lambda a: a.policy.register_forward_pre_hook(lambda *_: None), "hook"),
        (lambda a: a.critic[0].weight.register_hook(lambda g: g), "hook"),
        (lambda a: a.optimizers[0].register_step_pre_hook(lambda *_: None), "hook"),
        (lambda a: a.critic[0].weight.requires_grad_(False), "frozen"),
        (lambda a: a.critic.__setitem__(1, nn.Sigmoid()), "Sigmoid"),
        (lambda a: a.optimizers[0].param_groups[0].update(weight_decay=0.1), "weight_decay"),
        (lambda a: torch.optim.lr_scheduler.StepLR(a.optimizers[0], 1), "scheduler"),
        (lambda a: setattr(a, "value_loss", lambda value, _: value.mean()), "overridden"),
    ],
)
def test_a_later_change_is_noticed(change, reason):
    agent = fastrl.PPO(SPACES, epochs=1)
    agent.update(ROLLOUT)
    assert agent.engine == "native"
    change(agent)
    assert reason in agent.engine_reason
    assert agent.update(ROLLOUT).gradient_steps == 1


def test_removing_a_hook_brings_the_native_engine_back():
    agent = fastrl.PPO(SPACES)
    with agent.critic.register_forward_hook(lambda *_: None):
        assert agent.engine == "torch"
    assert agent.engine == "native"


def test_moved_memory_is_followed():
    moved, still = (fastrl.PPO(SPACES, seed=0, engine="native") for _ in range(2))
    for agent in (moved, still):
        agent.update(ROLLOUT)
    moved.policy.double().float()
    moved.optimizers[0].load_state_dict(moved.optimizers[0].state_dict())
    for agent in (moved, still):
        agent.update(ROLLOUT)
    assert torch.equal(weights(moved), weights(still))


@pytest.mark.parametrize(
    "data",
    [torch.zeros(64, 4), torch.zeros(64, 3, dtype=torch.float64), torch.ones(64, 3)._neg_view()],
)
def test_swapped_memory_is_an_error_and_no_crash(data):
    agent = fastrl.PPO(SPACES, engine="native")
    agent.policy.net[0].weight.data = data
    with pytest.raises((ValueError, TypeError), match="parameter"):
        agent.update(ROLLOUT)


def test_a_rate_set_by_hand_is_used(engine):
    agent = fastrl.PPO(SPACES, engine=engine)
    agent.optimizers[0].param_groups[0]["lr"] = 0.0
    before = flat(agent.critic)
    assert agent.update(ROLLOUT).lr == 0
    assert torch.equal(flat(agent.critic), before)


def test_a_pending_backward_notices_a_native_update():
    agent = fastrl.PPO(SPACES, engine="native")
    loss = agent.loss(agent.batch(ROLLOUT))
    agent.update(ROLLOUT)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_native_collection_runs_no_torch_operation_per_step():
    def operations(steps):
        agent = fastrl.PPO("Pendulum-v1", rollout_steps=steps, normalize_obs=False, engine="native")
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            agent.collect()
        return len(profile.events())

    assert operations(10) == operations(300)


def test_auto_leaves_only_very_large_off_policy_updates_to_torch():
    def bcq(width, batch_size=100, **keywords):
        return tiny("bcq", hidden=(width, width), batch_size=batch_size, **keywords)

    assert "torch is faster with over 6,000,000 weights" in bcq(1100).engine_reason
    on_policy = tiny("a2c", hidden=(1750, 1750))
    for agent in (bcq(1024), bcq(1100, 64), bcq(1100, engine="native"), on_policy):
        assert agent.engine == "native"


def test_a_loss_borrowed_from_another_algorithm_or_agent_is_the_one_trained(monkeypatch):
    class Mine(fastrl.PPO):
        policy_loss = fastrl.A2C.policy_loss

    chosen, reference = (Mine(SPACES, seed=0, engine=x) for x in ("auto", "torch"))
    rollout = random_rollout(*SPACES, 32, 2)
    assert chosen.update(rollout).kl == reference.update(rollout).kl
    assert chosen.engine_reason == "policy_loss is overridden"
    agent = fastrl.PPO(SPACES)
    agent.policy_loss = fastrl.PPO(SPACES, clip_range=0.5).policy_loss
    assert agent.engine == "torch"
    monkeypatch.setattr(fastrl.PPO, "policy_loss", fastrl.A2C.policy_loss)
    assert fastrl.PPO(SPACES).engine == "torch"
