"""Python that runs in the middle of a recording: a signal's handler, or a custom operation."""

import signal

import pytest
import torch

import fastrl
from fastrl.compiler.recording import Recording
from tasks import box, random_rollout

SPACES = box(3), box(2)
HEARD = []


def as_a_function(number, frame):
    HEARD.append(number)


def with_any_arguments(*arguments):
    HEARD.append(arguments[0])


@pytest.mark.parametrize("handler", [as_a_function, with_any_arguments])
def test_a_signals_handler_is_no_part_of_the_loss(monkeypatch, handler):
    def signalled(recording, *arguments):
        signal.raise_signal(signal.SIGUSR1)
        descend(recording, *arguments)

    descend, before = Recording.descend, signal.signal(signal.SIGUSR1, handler)
    # As a part of the compiler, whose code the guard doesn't follow.
    inside = type(signalled)(
        signalled.__code__,
        {"__name__": Recording.__module__, "signal": signal},
        closure=signalled.__closure__,
    )
    monkeypatch.setattr(Recording, "descend", inside)
    HEARD.clear()
    try:
        agent = fastrl.PPO(SPACES, epochs=1, seed=0)
        agent.update(random_rollout(*SPACES, 32, 2))
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert (agent.engine, HEARD) == ("native", [signal.SIGUSR1])


@torch.library.custom_op("fastrl_tests::counted", mutates_args=())
def counted(x: torch.Tensor) -> torch.Tensor:
    HEARD.append(1)
    return x * len(HEARD)


def test_the_python_of_a_custom_operation_is_followed():
    class Weighted(fastrl.PPO):
        def policy_loss(self, distribution, batch):
            weight = torch.ops.fastrl_tests.counted(torch.ones(()))
            return weight * super().policy_loss(distribution, batch)

    HEARD.clear()
    agent = Weighted(SPACES, epochs=3, seed=0)
    with pytest.warns(UserWarning, match="runs on torch"):
        agent.update(random_rollout(*SPACES, 32, 2))
    assert HEARD == [1, 1, 1]
