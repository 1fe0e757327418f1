"""The figures in Tianshou's tests."""

import numpy as np

import fastrl
from tasks import box


def of_kind(return_vectors, kind):
    cases = [case for case in return_vectors if case["kind"] == kind]
    assert cases
    return [
        (c["inputs"], c["expected"]["returns"], {k: c[k] for k in ("rtol", "atol")}) for c in cases
    ]


def test_gae(return_vectors, kernels):
    for x, expected, tolerance in of_kind(return_vectors, "gae_returns"):
        arrays = (x[key] for key in ("rewards", "values", "next_values", "terminated", "truncated"))
        target = fastrl.ops.gae(*arrays, gamma=x["gamma"], gae_lambda=x["lambda"])[1]
        np.testing.assert_allclose(target, expected, **tolerance)


def test_n_step_returns_by_scan_and_by_replay(return_vectors, kernels):
    for x, expected, tolerance in of_kind(return_vectors, "nstep_ring"):
        keys = ("rewards", "next_values", "terminated", "truncated")
        arrays = [np.array(x[key])[x["indices"]] for key in keys]
        returns = fastrl.ops.n_step_returns(*arrays, gamma=x["gamma"], n=x["n"])
        np.testing.assert_allclose(returns, expected, **tolerance)

        replay = fastrl.ReplayBuffer(10, box(), box(), n_step=x["n"], gamma=x["gamma"])
        for _ in range(2):
            replay.add(0, 0, 0, 0, False, False)
        obs = 0  # each observation is its own value
        for reward, next_value, terminated, truncated in zip(*arrays, strict=True):
            replay.add(obs, 0, reward, obs := next_value, terminated, truncated)
        batch = replay[:]
        np.testing.assert_allclose(
            batch.reward + batch.discount * batch.next_obs, expected, **tolerance
        )
