import warnings

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse.linalg
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fastrl.ops import CGResult, CGStatus, conjugate_gradient
from fastrl.ops.cg_definition import Settings, default_steps, effective_tolerance, solve_in_torch


def by_definition(A, b, steps=None, tolerance=None, damping=0.0, x0=None, preconditioner=None):
    A, b, x0, diagonal = (
        x if x is None else torch.as_tensor(x) for x in (A, b, x0, preconditioner)
    )
    limit = default_steps(b.shape[-1]) if steps is None else steps
    settings = Settings(limit, effective_tolerance(tolerance, b.dtype.itemsize), damping)
    solution = solve_in_torch(lambda v: (A @ v[..., None])[..., 0], b, x0, diagonal, settings, True)
    return CGResult(*(x.numpy() for x in solution))


def by_products(A, b, **keywords):
    with np.errstate(all="ignore"):
        return conjugate_gradient(lambda v: (A @ v[..., None])[..., 0], b, **keywords)


def in_a_batch(A, b, **keywords):
    """Enough small systems to take a lane each."""
    return CGResult(*(x[8] for x in conjugate_gradient(A, np.stack([b] * 9), **keywords)))


@pytest.fixture(params=[conjugate_gradient, in_a_batch, by_products, by_definition])
def solve(request, kernels):
    return request.param


def systems(batch, n, dtype=np.float64, condition=10.0):
    random = np.random.default_rng(n)
    q = np.linalg.qr(random.standard_normal((*batch, n, n)))[0]
    A = q * np.geomspace(1, condition, n) @ q.mT
    return ((A + A.mT) / 2).astype(dtype), random.standard_normal((*batch, n)).astype(dtype)


def test_two_unknowns_take_two_steps(solve):
    result = solve(np.array([[4.0, 1], [1, 3]]), np.array([1.0, 2]))
    assert result.x == pytest.approx([1 / 11, 7 / 11])
    assert (result.steps, result.status, result.converged) == (2, CGStatus.CONVERGED, True)


def test_each_system_stops_on_its_own(solve):
    b = np.array([[0.0, 0], [1, 2]])
    result = solve(np.eye(2), b)
    assert (result.x.tolist(), result.steps.tolist()) == (b.tolist(), [0, 1])
    assert result.converged.all()
    assert solve(np.eye(2), b, x0=np.ones((2, 2))).x.tolist() == b.tolist()


@pytest.mark.parametrize("b", [[0.0, 1], [1.0, 1]])
def test_negative_curvature_is_reported(solve, b):
    result = solve(np.diag([1.0, -1]), np.array(b))
    assert (result.status, result.x.tolist()) == (CGStatus.NOT_POSITIVE, [0, 0])
    assert result.residual == pytest.approx(np.linalg.norm(b))


@pytest.mark.parametrize("n", [5, 21])
def test_a_bad_system_spoils_no_other(solve, n):
    A, b = systems((7,), n, np.float32)
    diagonal = np.ones_like(b)
    clean = solve(A, b, preconditioner=diagonal)
    A[1, 2, 3], b[2, 0], A[3], diagonal[4, 1], diagonal[5, 1] = np.nan, np.inf, 0, -1, np.nan
    result = solve(A, b, preconditioner=diagonal)
    assert result.status.tolist() == [0, 3, 3, 2, 2, 3, 0]
    assert np.array_equal(result.x[[0, 6]], clean.x[[0, 6]])
    assert np.isfinite(result.x).all()


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_the_size_of_b_does_not_matter(solve, size):
    A, b = systems((), 6, np.float32)
    result = solve(A, b * np.float32(size))
    assert result.converged
    np.testing.assert_allclose(result.x / size, np.linalg.solve(A, b), atol=1e-5)


def test_a_solution_too_large_for_its_dtype_is_not_called_converged(solve):
    A, b = np.eye(2, dtype=np.float32) * np.float32(1e-10), np.full(2, 1e35, np.float32)
    assert solve(A, b).status == CGStatus.NOT_FINITE


def test_zero_tolerance_ends_in_convergence(solve):
    assert solve(*systems((), 12, np.float32), tolerance=0).converged


def test_the_default_steps_suffice_for_an_ill_conditioned_system(solve):
    result = solve(*systems((), 40, condition=1e8))
    assert result.converged
    assert result.steps > 80


def test_a_warm_start_and_a_preconditioner_save_steps(solve):
    A, b = np.diag(np.geomspace(1, 1e4, 10)), np.ones(10)
    assert solve(A, b).steps >= 10
    assert solve(A, b, preconditioner=A.diagonal().copy()).steps == 1
    assert solve(A, b, x0=1 / A.diagonal()).steps == 0


@settings(max_examples=25)
@given(
    n=st.integers(1, 40),
    batch=st.sampled_from([(), (3,), (2, 5)]),
    dtype=st.sampled_from([np.float32, np.float64]),
    steps=st.sampled_from([None, 0, 1, 3]),
    damping=st.sampled_from([0.0, 0.5]),
    warm=st.booleans(),
    preconditioned=st.booleans(),
)
def test_iterates_equal_scipys(solve, n, batch, dtype, steps, damping, warm, preconditioned):
    A, b = systems(batch, n, dtype)
    x0 = np.cos(b) if warm else None
    diagonal = np.diagonal(A, 0, -2, -1).copy() if preconditioned else None
    result = solve(A, b, steps=steps, damping=damping, x0=x0, preconditioner=diagonal)
    tolerance = 1e-4 if dtype == np.float32 else 1e-9
    assert result.x.dtype == dtype
    for k in np.ndindex(batch):
        damped = A[k].astype(float) + damping * np.eye(n)
        if steps is None:
            expected = scipy.linalg.solve(damped, b[k], assume_a="pos")
        else:
            M = np.diag(1 / diagonal[k].astype(float)) if preconditioned else None
            start = x0[k].astype(float) if warm else None
            expected = scipy.sparse.linalg.cg(
                damped, b[k].astype(float), start, rtol=1e-13, maxiter=steps, M=M
            )[0]
        np.testing.assert_allclose(result.x[k], expected, atol=tolerance)
        assert result.residual[k] == pytest.approx(
            np.linalg.norm(b[k] - damped @ expected), abs=tolerance
        )
        if steps is None or steps < n:
            assert result.status[k] == (
                CGStatus.CONVERGED if steps is None else CGStatus.OUT_OF_STEPS
            )


@pytest.mark.parametrize(("count", "n"), [(3000, 7), (200, 33)])
def test_threads_change_no_bit(set_threads, count, n):
    A, b = systems((count,), n, np.float32)
    alone = conjugate_gradient(A, b)
    set_threads(3)
    assert all(map(np.array_equal, conjugate_gradient(A, b), alone))


def test_batches_broadcast_and_inputs_are_converted():
    A, b = systems((2, 1), 3)[0], np.arange(12).reshape(3, 4).T
    expected = np.linalg.solve(A, b[..., None])[..., 0]
    np.testing.assert_allclose(conjugate_gradient(A, b).x, expected, atol=1e-10)
    half = conjugate_gradient(
        torch.eye(2, dtype=torch.float16) * 2, torch.ones(2, dtype=torch.float16)
    )
    assert (half.x.dtype, half.x.tolist()) == (torch.float16, [0.5, 0.5])
    assert conjugate_gradient([[2]], [1]).x.tolist() == [0.5]
    assert conjugate_gradient(np.ones((0, 3, 3)), np.ones((0, 3))).x.shape == (0, 3)
    assert conjugate_gradient(np.ones((5, 0, 0)), np.ones((5, 0))).converged.all()


def test_a_function_may_keep_or_change_its_argument():
    x0, seen = np.ones(3), []

    def double(v):
        seen.append(v)
        v *= 2
        return v

    assert conjugate_gradient(double, np.arange(3.0), x0=x0).x == pytest.approx([0, 0.5, 1])
    assert x0.tolist() == [1, 1, 1]
    assert len(seen) == 2


@pytest.mark.parametrize("shared", [False, True])
def test_the_dense_gradient_is_right_to_second_order(shared):
    A, b = map(torch.from_numpy, systems((2,), 4))
    inputs = ((A[0] if shared else A).requires_grad_(), b.requires_grad_())

    def solution(A, b):
        return conjugate_gradient(A, b, damping=0.3).x

    assert torch.autograd.gradcheck(solution, inputs)
    assert torch.autograd.gradgradcheck(lambda A, b: solution(A + A.mT, b), inputs)


def test_a_functions_gradient_reaches_b_and_what_it_closes_over():
    A, b = (torch.from_numpy(x).requires_grad_() for x in systems((), 4))
    assert torch.autograd.gradcheck(lambda A, b: conjugate_gradient(A.mv, b, damping=0.3).x, (A, b))


@pytest.mark.parametrize("dense", [True, False])
def test_backward_through_an_unconverged_solve_warns(dense):
    A, b = (torch.from_numpy(x).requires_grad_() for x in systems((), 8))
    with warnings.catch_warnings(action="error"):
        conjugate_gradient(A if dense else A.mv, b).x.sum().backward()
    with pytest.warns(RuntimeWarning, match="hadn't converged"):
        conjugate_gradient(A if dense else A.mv, b, steps=2).x.sum().backward()


@pytest.mark.parametrize("dense", [True, False])
def test_compile_traces_through(dense):
    def solution(A, b):
        return conjugate_gradient(A if dense else lambda v: A @ v, b, steps=None if dense else 3).x

    torch.compiler.reset()
    compiled = torch.compile(solution, fullgraph=True, backend="aot_eager")
    for n in (2, 3) if dense else (2,):
        A, b = (torch.from_numpy(x) for x in systems((), n))
        results = [f(A, b.requires_grad_()) for f in (compiled, solution)]
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(x.square().sum(), b) for x in results))


def test_devices_and_transforms_with_no_kernel_use_torch():
    A, b = map(torch.from_numpy, systems((3,), 4))
    mapped = torch.vmap(lambda A, b: conjugate_gradient(A, b, steps=8).x)(A, b)
    torch.testing.assert_close(mapped, conjugate_gradient(A, b).x)
    assert conjugate_gradient(A.to("meta"), b.to("meta")).status.shape == (3,)


def test_the_operator_is_registered_soundly():
    A, b = (torch.from_numpy(x).requires_grad_() for x in systems((2,), 3))
    report = torch.library.opcheck(torch.ops.fastrl.solve, (A, b, None, None, 9, 1e-9, 0.0, None))
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"A": np.ones((2, 3))},
            r"A must have shape \[4, 2, 2\] or broadcast with that, got \[2, 3\]",
        ),
        ({"A": np.ones((3, 2, 2))}, "A must have shape"),
        ({"A": np.ones(2)}, "A must have shape"),
        ({"A": lambda v: v[0]}, r"A must return shape \[4, 2\]"),
        ({"A": lambda v: None}, "A's product must hold real numbers"),
        ({"A": None}, "A must not be None"),
        ({"b": 1.0}, "b must have shape"),
        ({"x0": np.ones(3)}, "x0 must have shape"),
        ({"preconditioner": np.eye(2)}, "preconditioner must have shape"),
        ({"steps": -1}, "steps must be at least 0"),
        ({"steps": 2.0}, "steps must be an integer"),
        ({"tolerance": -1e-3}, "tolerance must be in"),
        ({"tolerance": float("nan")}, "tolerance must be in"),
        ({"damping": -1}, "damping must be in"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises((ValueError, TypeError), match=f"^conjugate_gradient: .*{message}"):
        conjugate_gradient(**{"A": np.eye(2), "b": np.ones((4, 2)), **change})


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [32, 64, 72])
def test_where_the_matrices_lie_changes_no_bit(simd_level, dtype, n):
    A, b = systems((3,), n, dtype)
    room, solutions = np.empty(A.size + 16, dtype), set()
    for offset in range(16):
        moved = room[offset : offset + A.size].reshape(A.shape)
        moved[:] = A
        solutions.add(conjugate_gradient(moved, b, steps=5).x.tobytes())
    assert len(solutions) == 1
