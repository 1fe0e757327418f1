import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import reference
from fastrl import ops

ARRAYS = {
    "discounted_returns": ("reward", "terminated", "truncated"),
    "n_step_returns": ("reward", "next_value", "terminated", "truncated"),
    "gae": ("reward", "value", "next_value", "terminated", "truncated"),
    "vtrace": ("reward", "value", "next_value", "log_ratio", "terminated", "truncated"),
}
NUMBERS = {"gae": {"gae_lambda": 0.8}, "vtrace": {"gae_lambda": 0.8, "rho_max": 1.5, "c_max": 0.9}}


def inputs(shape, dtype=np.float64, seed=0, ends=0.1):
    random = np.random.default_rng(seed)
    x = {k: random.standard_normal(shape).astype(dtype) for k in ARRAYS["vtrace"][:4]}
    x |= {k: random.random(shape) < ends for k in ("terminated", "truncated")}
    return x | {"gamma": random.uniform(0.5, 1, shape).astype(dtype)}


def run(module, name, x, n=3, **keywords):
    keywords |= NUMBERS.get(name, {}) | ({"n": n} if name == "n_step_returns" else {})
    keywords |= {"next_value": x["next_value"]} if name == "discounted_returns" else {}
    result = getattr(module, name)(*(x[k] for k in ARRAYS[name]), gamma=x["gamma"], **keywords)
    return (result,) if module is ops and not isinstance(result, tuple) else tuple(result)


LAYOUTS = {
    "contiguous": np.ascontiguousarray,
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1].copy()[::-1],
    "tensor": lambda x: torch.from_numpy(x.copy()),
    "strided tensor": lambda x: torch.from_numpy(np.stack([x, x], -1))[..., 0],
    "autograd": lambda x: torch.from_numpy(x.copy()).requires_grad_(x.dtype != bool),
}


@pytest.mark.parametrize("name", ARRAYS)
@settings(max_examples=80)
@given(
    steps=st.integers(1, 70),
    batch=st.sampled_from([(), (1,), (2,), (3,), (5,), (8,), (13,), (17,), (35,), (2, 3), (1, 9)]),
    axis=st.integers(0, 2),
    dtype=st.sampled_from([np.float32, np.float64]),
    layout=st.sampled_from(list(LAYOUTS)),
    per_step=st.booleans(),
    ends=st.sampled_from([0, 0.05, 0.5]),
    n=st.integers(1, 80) | st.integers(1, 6),
)
def test_scans_equal_their_definitions(
    kernels, name, steps, batch, axis, dtype, layout, per_step, ends, n
):
    x, axis = inputs((steps, *batch), dtype, steps, ends), min(axis, len(batch))
    laid_out = {k: LAYOUTS[layout](np.moveaxis(v, 0, axis)) for k, v in x.items()}
    if not per_step:
        x["gamma"] = laid_out["gamma"] = 0.9
    results = run(ops, name, laid_out, n, time_axis=axis)
    for result, expected in zip(results, run(reference, name, x, n), strict=True):
        assert type(result) is type(laid_out["reward"])
        assert result.dtype == laid_out["reward"].dtype
        tolerance = 2e-5 if dtype == np.float32 else 1e-12
        np.testing.assert_allclose(
            np.moveaxis(np.array(result.tolist()), axis, 0), expected, atol=tolerance
        )


@pytest.mark.parametrize("name", ARRAYS)
def test_batches_wider_than_a_strip_are_whole(name):
    x = inputs((5, 4096 + 70))
    np.testing.assert_allclose(run(ops, name, x), run(reference, name, x), atol=1e-12)


@pytest.mark.parametrize("name", ARRAYS)
@pytest.mark.parametrize("axis", [0, 1])
def test_threads_change_no_bit(set_threads, name, axis):
    x = inputs((301, 1003), np.float32)
    alone = run(ops, name, x, time_axis=axis)
    set_threads(3)
    np.testing.assert_array_equal(run(ops, name, x, time_axis=axis), alone)


@pytest.mark.parametrize("name", ARRAYS)
def test_gradients_are_right_to_second_order(name):
    x = {k: torch.from_numpy(v) for k, v in inputs((7, 2), ends=0.2).items()}
    x["gamma"][3, 0] = 0
    names = [k for k, v in x.items() if v.is_floating_point()]

    def scan(*values):
        return run(ops, name, x | dict(zip(names, values, strict=True)))

    values = [x[k].clone().requires_grad_() for k in names]
    assert torch.autograd.gradcheck(scan, values, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(scan, values, fast_mode=True)


@pytest.mark.parametrize("name", ARRAYS)
def test_compile_traces_through(name):
    x = {k: torch.from_numpy(v) for k, v in inputs((9, 3)).items()} | {"gamma": 0.9}
    x["reward"].requires_grad_()
    torch.compiler.reset()
    compiled = torch.compile(lambda x: run(ops, name, x), fullgraph=True, backend="aot_eager")
    longer = {
        k: torch.from_numpy(v).requires_grad_(k == "reward") for k, v in inputs((14, 3)).items()
    }
    for each in (x, longer | {"gamma": 0.8}):  # the second makes sizes and numbers symbolic
        results, expected = compiled(each), run(ops, name, each)
        torch.testing.assert_close(results, expected)
        losses = (r[0].square().sum() for r in (results, expected))
        torch.testing.assert_close(*(torch.autograd.grad(y, each["reward"]) for y in losses))


@pytest.mark.parametrize("name", ARRAYS)
def test_devices_and_transforms_with_no_kernel_use_torch(name):
    x = {k: torch.from_numpy(v) for k, v in inputs((11, 3)).items()}
    mapped = torch.vmap(lambda column: run(ops, name, column), in_dims=1, out_dims=1)(x)
    torch.testing.assert_close(mapped, run(ops, name, x))
    on_meta = run(ops, name, {k: v.to("meta") for k, v in x.items()})[0]
    assert on_meta.is_meta
    assert on_meta.shape == (11, 3)


def test_the_operator_is_registered_soundly():
    offset, slope = (torch.rand(5, 3, generator=torch.Generator().manual_seed(k)) for k in (0, 1))
    report = torch.library.opcheck(torch.ops.fastrl.reverse_scan, (offset.requires_grad_(), slope))
    assert set(report.values()) == {"SUCCESS"}
