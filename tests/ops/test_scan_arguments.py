import numpy as np
import pytest
import torch

from fastrl import ops

ONES, NEVER = np.ones((3, 2), np.float32), np.zeros((3, 2), bool)
RETURNS = [[1.75] * 2, [1.5] * 2, [1] * 2]


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "reward",
    [
        ONES.tolist(),
        ONES.astype(">f4"),
        ONES.astype(np.longdouble),
        ONES.astype(np.uint8),
        np.broadcast_to(np.float32(1), (3, 2)),
        read_only(ONES),
        np.frombuffer(b"\0" + ONES.tobytes(), np.float32, offset=1).reshape(3, 2),
        torch.ones(1, 1).expand(3, 2),
        torch._neg_view(-torch.ones(3, 2)),
        torch._efficientzerotensor(3, 2) + 1,
        torch.nn.Parameter(torch.ones(3, 2), requires_grad=False),
    ],
)
def test_any_memory_is_read_by_its_meaning(reward):
    assert ops.discounted_returns(reward, NEVER, gamma=0.5).tolist() == RETURNS


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32])
def test_flags_may_be_numbers(dtype):
    terminated = np.array([0, 1, 0], dtype)
    assert ops.discounted_returns(np.ones(3), terminated, gamma=0.5).tolist() == [1.5, 1, 1]


@pytest.mark.parametrize("gamma", [np.float32(0.5), np.array(0.5), torch.tensor(0.5), [0.5] * 3])
def test_gamma_may_be_any_number_or_one_a_step(gamma):
    assert ops.discounted_returns(ONES, NEVER, gamma=gamma).tolist() == RETURNS


def test_a_vector_of_discounts_runs_along_time():
    returns = ops.discounted_returns(np.ones((2, 2)), NEVER[:2], gamma=[0.5, 0], time_axis=-1)
    assert returns.tolist() == [[1.5, 1], [1.5, 1]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_accumulates_in_float32(dtype):
    returns = ops.discounted_returns(torch.ones(4096, dtype=dtype), torch.zeros(4096), gamma=1)
    assert returns.dtype == dtype
    assert returns[0] == 4096


def test_the_widest_float_wins():
    assert ops.gae(ONES, ONES.astype(float), ONES, NEVER, gamma=1, gae_lambda=1)[0].dtype == float


@pytest.mark.parametrize("out", [np.empty((3, 2), np.float32), np.empty((2, 3)).T])
def test_out_is_filled_and_returned(out):
    assert ops.discounted_returns(ONES, NEVER, gamma=0.5, out=out) is out
    assert out.tolist() == RETURNS


def test_out_may_be_an_input():
    reward, value = ONES.copy(), ONES.cumsum(0)
    expected = ops.gae(reward, value, value[0] * 4, NEVER, gamma=0.5, gae_lambda=0.5)
    ops.gae(reward, value, value[0] * 4, NEVER, gamma=0.5, gae_lambda=0.5, out=(value, reward))
    np.testing.assert_array_equal((value, reward), expected)


def test_writing_out_is_seen_by_a_pending_backward():
    weight, out = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * out).sum()
    ops.discounted_returns(torch.ones(3), torch.zeros(3, dtype=torch.bool), gamma=0.5, out=out)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"value": ONES[:, :1]}, r"value must have reward's shape \[3, 2\], got \[3, 1\]"),
        ({"next_value": ONES[:, 0]}, r"next_value must have .* one step's, \[2\], got \[3\]"),
        ({"next_value": ONES[0], "truncated": NEVER}, "truncated episode .* next_value must have"),
        ({"terminated": ONES / 2}, "terminated must hold only booleans"),
        ({"terminated": None}, "terminated must be an array"),
        ({"reward": 1.0}, "reward needs a time axis"),
        ({"reward": ONES.astype(complex)}, "reward must hold real numbers"),
        ({"reward": [[1], [1, 2]]}, "reward is not a regular array"),
        ({"reward": np.ma.masked_array(ONES)}, "masked array"),
        ({"reward": torch.ones(3, 2).to_sparse()}, "reward must be a dense tensor"),
        (
            {"reward": torch.ones(3, 2), "value": torch.ones(3, 2, device="meta")},
            "value is on meta",
        ),
        ({"gamma": 1.5}, r"gamma must be in \[0, 1\], got 1.5"),
        ({"gamma": float("nan")}, "gamma must be in"),
        ({"gamma": np.array(99.0)}, "gamma must be in"),
        ({"gamma": "0.9"}, "gamma must be a number"),
        ({"gamma": [0.9, 0.9]}, "gamma must have"),
        ({"gae_lambda": -0.1}, "gae_lambda must be in"),
        ({"time_axis": 2}, "time_axis must be at most 1"),
        ({"out": ONES.copy()}, "out must be a pair"),
        ({"out": (ONES.copy(),) * 2}, "share memory"),
        ({"out": (ONES.copy(), read_only(ONES))}, "out is read-only"),
        ({"out": (ONES.copy(), ONES.astype(int))}, "out must be floating point"),
        ({"out": (ONES.copy(), ONES[:2].copy())}, "out must have shape"),
        ({"out": (torch.ones(3, 2), torch.ones(3, 2))}, "out must be a NumPy array"),
    ],
)
def test_bad_arguments_are_named(change, message):
    good = {"reward": ONES, "value": ONES, "next_value": ONES, "terminated": NEVER}
    with pytest.raises((ValueError, TypeError), match=f"^gae: .*{message}"):
        ops.gae(**{**good, "gamma": 0.9, "gae_lambda": 0.9, **change})


def test_short_windows_need_every_next_value():
    with pytest.raises(ValueError, match="window shorter than the input"):
        ops.n_step_returns(ONES, ONES[0], NEVER, gamma=0.9, n=2)
    with pytest.raises(ValueError, match="n must be at least 1"):
        ops.n_step_returns(ONES, ONES, NEVER, gamma=0.9, n=0)
