"""What every algorithm must do, as checks that an author can run on theirs.

With pytest, each check is a test:

    @pytest.mark.parametrize("check", fastrl.conformance.CHECKS)
    def test_it_conforms(check):
        check(MyAlgorithm, hidden=(32,), lr=3e-3)

A check takes the class and options for it, and raises an AssertionError that says what failed. Its
tasks are tiny, and have Box or Discrete actions, or both, as far as the algorithm takes them.

Attributes:
    CHECKS: All the checks, each a function of an algorithm's class and keyword options.
"""

import copy
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch.utils._pytree import tree_leaves, tree_map

from fastrl.agent.explanation import explain
from fastrl.agent.offline import OfflineAgent
from fastrl.data.recording import record_dataset
from fastrl.runs.evaluation import evaluate

__all__ = ["CHECKS", "check"]

_ACTIONS = (spaces.Box(-3, 5, (2,)), spaces.Discrete(3, start=4))
_CUES = np.array([[10, -2], [12, 2]], np.float32)
_SMALL = {"hidden": (32,), "n_envs": 4, "rollout_steps": 16, "warmup_steps": 64, "batch_size": 32}
_SHORT, _PATIENCE, _GOOD_SCORE = 200, 20_000, 0.85


class _Guess(gym.Env[Any, Any]):
    """A one-step task in which each of two cues has a right action, which earns 1.

    An `endless` one never terminates, and is only cut off.
    """

    observation_space = spaces.Box(-20, 20, (2,))

    def __init__(self, actions: Any, endless: bool = False) -> None:
        self.action_space, self._endless, self._cue = copy.deepcopy(actions), endless, 0
        boxed = isinstance(actions, spaces.Box)
        self.answers: Any = np.array([[-1, 3], [3, -1]], np.float32) if boxed else np.array([4, 6])

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._cue = 0 if self._endless else int(self.np_random.integers(2))
        return _CUES[self._cue].copy(), {}

    def step(self, action: Any) -> Any:
        _require(self.action_space.contains(action), f"the action {action!r} is outside its space")
        miss = abs(action - self.answers[self._cue])
        reward = 1 - (miss.mean() / 4 if np.ndim(miss) else min(miss, 1))
        return (
            _CUES[0].copy(),
            1.0 if self._endless else reward,
            not self._endless,
            self._endless,
            {},
        )

    def state_dict(self) -> dict[str, int]:
        return {"cue": self._cue}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self._cue = state["cue"]


def _require(holds: object, what: str) -> None:
    if not holds:
        raise AssertionError(what)


def _source(algorithm: Any, make: Callable[[], _Guess]) -> Any:
    """Returns the task's factory or, for an offline algorithm, a mostly right teacher's log."""
    if not issubclass(algorithm, OfflineAgent):
        return make
    env, random = make(), np.random.default_rng(0)
    env.action_space.seed(0)

    def teacher(obs: Any) -> Any:
        return env.answers[int(obs[1] > 0)] if random.random() < 0.9 else env.action_space.sample()

    return record_dataset(teacher, make, 400)


def _makers(algorithm: Any, options: dict[str, Any], endless: bool = False) -> Iterator[Any]:
    """Yields an agent's factory and its task's, for each kind of action that it takes."""
    small = {name: x for name, x in _SMALL.items() if hasattr(algorithm.config_type(), name)}
    refusals = []
    for actions in _ACTIONS:
        task = partial(_Guess, actions, endless)
        make = partial(algorithm, _source(algorithm, task), **{"seed": 0, **small, **options})
        try:
            make(engine="torch").close()
        except ValueError as error:
            refusals.append(error)
        else:
            yield make, task
    if len(refusals) == len(_ACTIONS):
        raise refusals[0]


def _learned(agent: Any, steps: int = _SHORT) -> Any:
    return agent.learn(steps, progress=False)


def _weights(agent: Any) -> torch.Tensor:
    each = (x for module in agent._modules().values() for x in module.state_dict().values())
    return torch.cat([x.detach().flatten().double().cpu() for x in each])


def _same(first: Any, second: Any) -> bool:
    return torch.equal(_weights(first), _weights(second))


def _value(agent: Any) -> float:
    if not getattr(agent._model, "memory", None):
        return float(agent.value(_CUES[0]))
    return float(agent.batch(agent.collect()).old_value.mean() * agent._reward_scale.divisor)


def runs_natively(algorithm: Any, **options: Any) -> None:
    """Checks that all training compiles, and that a short run gives torch's weights."""
    for make, _ in _makers(algorithm, options):
        with warnings.catch_warnings(action="ignore"):  # the assertion tells the same
            agent = _learned(make())
        _require(agent.engine == "native", explain(agent))
        # Adam and RMSprop would make whole steps of rounding errors.
        steady = partial(torch.optim.Adam, eps=1e-4)
        start = _weights(make(engine="torch"))
        found, expected = (
            _weights(_learned(make(engine=x, optimizer=steady), 1)) - start
            for x in ("native", "torch")
        )
        _require((found - expected).norm() <= 0.01 * expected.norm(), "the engines disagree")


def follows_its_seed(algorithm: Any, **options: Any) -> None:
    """Checks that the seed alone decides the weights, and that torch's generator is untouched."""
    for make, _ in _makers(algorithm, options):
        state, first = torch.get_rng_state(), _learned(make())
        _require(torch.equal(torch.get_rng_state(), state), "it draws from torch's own generator")
        _require(_same(first, _learned(make())), "two runs with one seed differ")
        _require(not _same(first, _learned(make(seed=1))), "the seed makes no difference")


def learns(algorithm: Any, **options: Any) -> None:
    """Checks that the agent finds the right action for each of two cues."""
    for make, task in _makers(algorithm, options):
        agent, score = make(), 0.0
        while score < _GOOD_SCORE and agent.steps < _PATIENCE:
            score = float(evaluate(_learned(agent), task, episodes=8, progress=False).returns.min())
        _require(score >= _GOOD_SCORE, f"after {agent.steps:,} steps it earns {score:.2f} of 1")


def looks_past_time_limits(algorithm: Any, **options: Any) -> None:
    """Checks that any critic values the rewards that would have come after a truncation."""
    if not hasattr(algorithm.config_type(), "gamma"):
        return
    for make, _ in _makers(algorithm, {**options, "gamma": 0.5}, endless=True):
        agent, value = make(), 0.0
        while value < 1.7 and agent.steps < _PATIENCE:
            value = _value(_learned(agent))
        _require(
            value >= 1.7, f"a reward of 1 for ever at gamma=0.5 is valued at {value:.2f}, not 2"
        )


def resumes_exactly(algorithm: Any, **options: Any) -> None:
    """Checks that a loaded checkpoint and a deep copy go on bit for bit as the agent does."""
    for make, _ in _makers(algorithm, options):
        agent, source = _learned(make()), make.args[0]
        with tempfile.TemporaryDirectory() as folder:
            agent.save(path := Path(folder, "agent.safetensors"))
            functions = {name: x for name, x in options.items() if callable(x)}
            others = algorithm.load(path, env=source, **functions), copy.deepcopy(agent)
        _learned(agent)
        for other, what in zip(others, ("a loaded checkpoint", "a copy"), strict=True):
            _require(
                _same(agent, _learned(other)), f"{what} goes on differently: see get_extra_state"
            )


def undoes_a_failed_update(algorithm: Any, **options: Any) -> None:
    """Checks that an update that is not finite raises, and leaves the weights as they were."""
    for make, _ in _makers(algorithm, options):
        agent = _learned(make())
        for group in (x for optimizer in agent.optimizers for x in optimizer.param_groups):
            group["lr"] = float("inf")
        before = _weights(agent)
        try:
            _learned(agent, 1)
        except FloatingPointError:
            _require(torch.equal(_weights(agent), before), "a failed update has left a trace")
        else:
            _require(False, "an infinite learning rate goes unnoticed")


def exports(algorithm: Any, **options: Any) -> None:
    """Checks that the export acts as the agent does, and that a batch acts as its rows do."""
    for make, _ in _makers(algorithm, options):
        agent = _learned(make())
        with tempfile.TemporaryDirectory() as folder:
            agent.export(path := Path(folder, "policy.pt2"))
            module = torch.export.load(path).module()
        state = agent.predict(_CUES[::-1])[1]  # None without memory
        inputs = tree_map(torch.from_numpy, (_CUES,) if state is None else (_CUES, state))
        exported = tree_leaves(module(*inputs))[0].detach().numpy()
        alone = np.array([agent.predict(cue)[0] for cue in _CUES])
        _require(
            np.allclose(agent.predict(_CUES)[0], alone, atol=1e-4),
            "a row's action depends on others",
        )
        _require(
            np.allclose(exported, agent.predict(_CUES, state)[0], atol=1e-4),
            "the export acts differently",
        )


CHECKS: tuple[Callable[..., None], ...] = (
    runs_natively,
    follows_its_seed,
    learns,
    looks_past_time_limits,
    resumes_exactly,
    undoes_a_failed_update,
    exports,
)


def check(algorithm: Any, **options: Any) -> None:
    """Runs all CHECKS on an algorithm's class with these options. The first failure raises."""
    for each in CHECKS:
        each(algorithm, **options)
