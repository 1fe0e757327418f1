"""A compiled loss follows the Python state that it reads, wherever that is kept."""

import collections
import dataclasses
import math
import types

import numpy as np
import pytest
import torch

import fastrl
from extra_term import ROLLOUT, SPACES, with_term
from fastrl.compiler import compiled
from tasks import weights

WEIGHT, SETTINGS = 1.0, {"weight": 1.0}


@pytest.fixture
def recordings(monkeypatch):
    made, record = [], compiled.record
    monkeypatch.setattr(compiled, "record", lambda *args: made.append(1) or record(*args))
    return made


@dataclasses.dataclass(slots=True)
class Slotted:
    weight: float = 1.0


class Holder:
    weight = 1.0

    @property
    def doubled(self):
        return 2 * self.weight


class Dotted(dict):
    weight = 1.0


@dataclasses.dataclass
class Plain:
    weight: float = 1.0
    others: dict = dataclasses.field(default_factory=dict)


def matched(plain):
    match plain:
        case Plain(weight=found):
            return found


def as_default():
    def read(agent, weight=1.0):
        return weight

    return read, lambda _, x: setattr(read, "__defaults__", (x,))


def in_a_distribution():
    prior = torch.distributions.Normal(0.0, 1.0)
    return lambda _: prior.entropy(), lambda _, x: setattr(prior, "scale", torch.tensor(x))


def in_a_closure():
    weight = 1.0

    def change(_, x):
        nonlocal weight
        weight = x

    return lambda _: weight, change


def in_a_global():
    return lambda _: WEIGHT, lambda _, x: globals().update(WEIGHT=x)


def as_attribute(owner, read=lambda owner: owner.weight):
    return lambda _: read(owner), lambda _, x: setattr(owner, "weight", x)


def as_item(container, key):
    return lambda _: container[key], lambda _, x: container.__setitem__(key, x)


def in_a_tensor(tensor):
    return lambda _: tensor, lambda _, x: tensor.fill_(x)


def on_the_agent(read, name="weight", value=lambda x: x):
    return read, lambda agent, x: setattr(agent, name, value(x))


# Each makes a way to read a number from an agent, and a way to change it.
STATES = {
    "attribute": lambda: on_the_agent(lambda a: a.weight),
    "class attribute": lambda: (lambda a: a.weight, lambda a, x: setattr(type(a), "weight", x)),
    "getattr": lambda: on_the_agent(lambda a: getattr(a, "late", 1.0), "late"),
    "computed name": lambda: on_the_agent(lambda a: getattr(a, "wei" + a.kind[:0] + "ght")),
    "global": in_a_global,
    "closure": in_a_closure,
    "dict": lambda: as_item({"weight": 1.0}, "weight"),
    "global dict": lambda: (lambda _: SETTINGS["weight"], lambda _, x: SETTINGS.update(weight=x)),
    "list": lambda: as_item([0, 1.0], 1),
    "deque": lambda: as_item(collections.deque([1.0]), 0),
    "array": lambda: as_item(np.ones(2), 1),
    "namespace": lambda: as_attribute(types.SimpleNamespace(weight=1.0)),
    "slots": lambda: as_attribute(Slotted()),
    "property": lambda: as_attribute(Holder(), lambda holder: holder.doubled),
    "dict subclass": lambda: as_attribute(Dotted()),
    "asdict": lambda: as_attribute(Plain(), lambda plain: dataclasses.asdict(plain)["weight"]),
    "match": lambda: as_attribute(Plain(), matched),
    "default": as_default,
    "distribution": in_a_distribution,
    "a deviation": lambda: on_the_agent(
        lambda a: torch.distributions.Normal(torch.ones(()), a.weight).entropy()
    ),
    "a filling": lambda: on_the_agent(lambda a: torch.full_like(torch.ones(()), a.weight)),
    "tensor in place": lambda: in_a_tensor(torch.ones(())),
    "double in place": lambda: in_a_tensor(torch.ones((), dtype=torch.float64)),
    "new tensor": lambda: on_the_agent(lambda a: a.weight, value=torch.tensor),
    "numpy number": lambda: on_the_agent(lambda a: a.weight, value=np.float64),
    "flag": lambda: on_the_agent(lambda a: 2 if a.on else 0, "on", lambda x: x > 2),
    "text": lambda: on_the_agent(lambda a: len(a.kind), "kind", lambda x: "a" * int(x)),
    "branch": lambda: on_the_agent(lambda a: 0.5 if a.weight > 2.2 else a.weight),
    "math": lambda: on_the_agent(lambda a: math.exp(-a.weight) + round(a.weight)),
    "ufunc": lambda: on_the_agent(lambda a: np.exp(-a.weight) + np.clip(a.weight, 0, 2)),
    "max": lambda: on_the_agent(lambda a: max(0, 3 - a.weight) + isinstance(a.weight, float)),
    "made a tensor": lambda: on_the_agent(lambda a: torch.tensor(a.weight).log()),
    "a bound": lambda: on_the_agent(lambda a: torch.full([], 3.0).clamp(-1, a.weight)),
    "a count": lambda: on_the_agent(lambda a: sum(range(a.power)), "power", int),
    "steps": lambda: (lambda a: 1 - a.steps / 200, lambda a, x: None),
    "rate": lambda: (
        lambda a: 100 * a.optimizers[0].param_groups[0]["lr"],
        lambda a, x: a.optimizers[0].param_groups[0].update(lr=x / 100),
    ),
}


@pytest.mark.parametrize("name", STATES)
def test_a_loss_follows_the_state_that_it_reads(name):
    def trained(engine):
        globals().update(WEIGHT=1.0)
        SETTINGS.update(weight=1.0)
        read, change = STATES[name]()
        agent = with_term(lambda a, value, _: (read(a) * value).mean(), engine)
        losses = [agent.update(ROLLOUT).value_loss]
        for x in (1.5, 2.0, 3.0, 3.0, 0.25):
            change(agent, x)
            losses.append(agent.update(ROLLOUT).value_loss)
        return losses, weights(agent)

    torch.testing.assert_close(trained("native"), trained("torch"), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "name",
    [
        "attribute",
        "global",
        "closure",
        "dict",
        "slots",
        "tensor in place",
        "steps",
        "a deviation",
        "a filling",
    ],
)
def test_a_number_that_keeps_changing_needs_no_new_recording(recordings, name):
    read, change = STATES[name]()
    agent = with_term(lambda a, value, _: (1 - 0.5 * read(a)) * value.mean(), "auto")
    for k in range(20):
        if k == 3:
            recordings.clear()
        change(agent, 0.1 * (k + 1))
        agent.update(ROLLOUT)
    assert (agent.engine, recordings) == ("native", [])


def test_an_adaptive_kl_weight_needs_no_new_recording(recordings):
    agent, seen = fastrl.PPO(SPACES, objective="kl", kl_target=1e-9, epochs=1, seed=0), set()
    for k in range(8):
        if k == 3:
            recordings.clear()
        seen.add(agent.update(ROLLOUT).kl_coef)
    assert (len(seen), recordings) == (8, [])


def test_state_that_forces_a_recording_for_every_update_ends_on_torch(recwarn):
    agent = with_term(lambda a, value, _: len(a.kind) * value.mean(), "auto")
    for k in range(12):
        agent.kind = "a" * k
        agent.update(ROLLOUT)
    assert ["changes too often" in str(x.message) for x in recwarn] == [True]
    assert agent.engine == "torch"
