"""Literal cases. One body runs on the kernel, and on the torch definitions."""

import tracemalloc

import numpy as np
import pytest
import torch

from fastrl import ops

MIDDLE, NEVER = [False, True, False], [False, False, False]
G = ([1.0, 1, 1], [1.0, 2, 3], [2.0, 10, 4])


@pytest.fixture(params=["numpy", "tensor", "autograd"])
def array(request, kernels):
    def make(values):
        x = np.asarray(values)
        x = x.astype(np.float32) if x.dtype.kind == "f" else x
        if request.param == "numpy":
            return x
        return torch.from_numpy(x).requires_grad_(
            request.param == "autograd" and x.dtype.kind == "f"
        )

    return make


def close(result, expected):
    np.testing.assert_allclose(np.array(result.tolist()), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [
        (NEVER, MIDDLE, [5.4, 8, 1.6]),
        (MIDDLE, NEVER, [1.35, -1, 1.6]),
        (MIDDLE, MIDDLE, [1.35, -1, 1.6]),
    ],
)
def test_only_a_termination_stops_the_bootstrap(array, terminated, truncated, expected):
    advantage, target = ops.gae(*map(array, (*G, terminated, truncated)), gamma=0.9, gae_lambda=0.5)
    close(advantage, expected)
    close(target, np.add(expected, G[1]))


def test_a_single_step_is_written(array):
    close(ops.gae(*map(array, ([1.0], [3.0], [4.0], [False])), gamma=0.9, gae_lambda=0.5)[0], [1.6])


def test_strides_are_followed(array):
    reward = array([[1.0, 2, 3], [10, 20, 30]]).T
    returns = ops.discounted_returns(reward, array(np.zeros((3, 2), bool)), gamma=1)
    close(returns, [[6, 60], [5, 50], [3, 30]])


def test_integer_rewards_give_real_returns(array):
    close(ops.discounted_returns(array([1, 1, 1]), array(NEVER), gamma=0.9), [2.71, 1.9, 1])


def test_the_next_value_of_a_termination_is_never_read(array):
    reward, value, next_value, ended = map(array, (G[0], G[1], [2, np.nan, 4], MIDDLE))
    expected = [1.35, -1, 1.6]
    close(ops.gae(reward, value, next_value, ended, gamma=0.9, gae_lambda=0.5)[0], expected)
    close(
        ops.vtrace(reward, value, next_value, reward * 0, ended, gamma=0.9, gae_lambda=0.5)[0],
        expected,
    )
    close(ops.discounted_returns(reward, ended, gamma=0.9, next_value=next_value), [1.9, 1, 4.6])
    close(ops.n_step_returns(reward, next_value, ended, gamma=0.9, n=2), [1.9, 1, 4.6])


@pytest.mark.parametrize("shape", [(50,), (50, 19)])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_nan_stays_within_its_episode(array, shape, poison):
    reward, ended = np.ones(shape), np.zeros(shape, bool)
    reward[21], ended[20] = poison, True
    reward, zero, ended = array(reward), array(np.zeros(shape)), array(ended)
    for result in (
        ops.discounted_returns(reward, ended, gamma=0.9),
        ops.n_step_returns(reward, zero, ended, gamma=0.9, n=7),
        *ops.gae(reward, zero, zero, ended, gamma=0.9, gae_lambda=0.9),
        *ops.vtrace(reward, zero, zero, reward, ended, gamma=0.9),
    ):
        finite = np.isfinite(result.tolist()).reshape(50, -1).all(1)
        assert np.flatnonzero(~finite).tolist() == [21]


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [(NEVER, NEVER, 5), (MIDDLE, NEVER, 2), (NEVER, MIDDLE, 6)],
)
def test_an_n_step_window_is_discounted_by_its_length(array, terminated, truncated, expected):
    arrays = map(array, ([1.0, 2, 4], [16.0] * 3, terminated, truncated))
    close(ops.n_step_returns(*arrays, gamma=0.5, n=3)[0], expected)


def test_vtrace_clips_rho_and_c_apart(array):
    # δ = [1.8, 8, 1.6], ρ = [2, 0.5, 2], c = [1, 0.5, 1], so y = [8.496, 5.44, 3.2].
    arrays = map(array, (*G, np.log([4, 0.5, 3]), NEVER))
    advantage, target = ops.vtrace(*arrays, gamma=0.9, rho_max=2)
    close(target, [9.496, 7.44, 6.2])
    close(advantage, [2 * (1.8 + 0.9 * 5.44), 0.5 * (8 + 0.9 * 3.2), 3.2])


def test_one_step_of_next_values_is_the_last_bootstrap(array):
    reward, value, last, ended = map(array, (G[0], G[1], 4.0, NEVER))
    close(ops.gae(reward, value, last, ended, gamma=0.5, gae_lambda=0)[0], [1, 0.5, 0])
    close(ops.discounted_returns(reward, ended, gamma=0.5, next_value=last), [2.25, 2.5, 3])
    close(ops.n_step_returns(reward, last, ended, gamma=0.5, n=3), [2.25, 2.5, 3])


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0)])
def test_empty_input_gives_empty_output(array, shape):
    x, ended = array(np.zeros(shape)), array(np.zeros(shape, bool))
    assert ops.discounted_returns(x, ended, gamma=0.9).shape == shape
    assert ops.n_step_returns(x, x, ended, gamma=0.9, n=2).shape == shape
    assert ops.gae(x, x, x, ended, gamma=0.9, gae_lambda=1)[1].shape == shape
    assert ops.vtrace(x, x, x, x, ended, gamma=0.9)[1].shape == shape


def test_a_scan_allocates_only_its_results():
    x, ended = np.ones((4096, 64), np.float32), np.zeros((4096, 64), bool)
    tracemalloc.start()
    ops.gae(x, x, x, ended, ended, gamma=0.99, gae_lambda=0.95)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * x.nbytes
