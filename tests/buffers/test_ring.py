import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from fastrl import ReplayBuffer, RingBuffer


class RingAgainstAList(RuleBasedStateMachine):
    @initialize(
        capacity=st.integers(1, 9), width=st.sampled_from([0, 1, 3, 5, 70]), on_disk=st.booleans()
    )
    def make(self, capacity, width, on_disk):
        self.mmap_dir = "." if on_disk else None
        self.ring, self.width, self.rows = (
            RingBuffer(capacity, 0, mmap_dir=self.mmap_dir),
            width,
            [],
        )

    def fields(self, numbers):
        numbers = np.array(numbers, np.int64)
        return {
            "odd": numbers % 2 == 1,
            "n": numbers,
            "x": numbers[..., None] + np.arange(self.width, dtype="f4"),
        }

    @rule()
    def add(self):
        self.ring.add(**self.fields(len(self.rows)))
        self.rows.append(len(self.rows))

    @rule(count=st.integers(0, 20))
    def extend(self, count):
        numbers = range(len(self.rows), len(self.rows) + count)
        self.ring.extend(**self.fields(numbers))
        self.rows += numbers

    @precondition(lambda self: self.rows)
    @rule()
    def refused_add(self):
        with pytest.raises(ValueError, match="x must have shape"):
            self.ring.add(**self.fields(-1) | {"x": np.zeros(self.width + 1, "f4")})

    @precondition(lambda self: self.rows)
    @rule()
    def sample(self):
        batch = self.ring.sample(20)
        assert set(batch["n"].tolist()) <= set(self.rows[-self.ring.capacity :])
        np.testing.assert_equal(
            {k: v.numpy() for k, v in batch.items()}, self.fields(batch["n"].numpy())
        )

    @rule()
    def save_and_load(self):
        self.ring.save("ring")
        before, self.ring = self.ring, RingBuffer.load("ring", mmap_dir=self.mmap_dir)
        if self.rows:
            assert torch.equal(before.sample(9)["n"], self.ring.sample(9)["n"])

    @invariant()
    def holds_the_newest_rows_in_order(self):
        newest = self.rows[-self.ring.capacity :]
        assert len(self.ring) == len(newest)
        if newest:
            np.testing.assert_equal(
                {k: v.numpy() for k, v in self.ring[:].items()}, self.fields(newest)
            )


def test_it_behaves_as_a_list_would(storage):
    run_state_machine_as_test(
        RingAgainstAList, settings=settings(max_examples=25, stateful_step_count=15)
    )


def counting(capacity, count, **keywords):
    ring = RingBuffer(capacity, **keywords)
    ring.extend(n=np.arange(count))
    return ring


def test_indices_count_from_the_oldest_row(storage):
    ring = counting(4, 6)
    indices = [
        0,
        -1,
        slice(1, None, 2),
        [[3], [0]],
        torch.tensor([1]),
        [True, False, False, True],
        [],
    ]
    assert [ring[i]["n"].tolist() for i in indices] == [2, 5, [3, 5], [[5], [2]], [3], [2, 5], []]
    for index in (4, -5, np.uint64(2**64 - 1)):
        with pytest.raises(IndexError, match="out of range for 4 rows"):
            ring[index]
    with pytest.raises(TypeError, match="index must be integers"):
        ring[0.5]


def test_sampling_is_seeded_and_uniform_over_what_is_held():
    draws = [counting(10, 4, seed=seed).sample(8000)["n"] for seed in (0, 0, 1)]
    assert torch.equal(draws[0], draws[1])
    assert not torch.equal(draws[0], draws[2])
    assert (draws[0].bincount() / 8000).tolist() == pytest.approx([0.25] * 4, abs=0.02)


def test_samples_never_alias_storage_or_each_other(storage):
    ring = counting(1, 1)
    sample, row = ring.sample(1), ring[0]
    ring.add(n=7)
    ring.sample(1)["n"].fill_(9)
    assert (sample["n"].item(), row["n"].item(), ring[0]["n"].item()) == (0, 0, 7)


@pytest.mark.parametrize(
    "dtype",
    [
        torch.bool,
        torch.uint8,
        torch.int16,
        torch.uint32,
        torch.float16,
        torch.bfloat16,
        torch.float64,
        torch.complex64,
    ],
)
def test_any_dtype_and_any_strides_are_kept(storage, dtype):
    ring, value = RingBuffer(3), torch.arange(6).reshape(2, 3).to(dtype)
    ring.add(x=value.T)
    ring.add(x=value.T.contiguous())
    ring.save("ring")
    rows = RingBuffer.load("ring")[:]["x"]
    assert (rows.dtype, rows.tolist()) == (dtype, [value.T.tolist()] * 2)


def test_python_and_numpy_scalars_are_stored(storage):
    ring = RingBuffer(4)
    ring.add(self=0.5, n=1, flag=True)
    ring.add(self=np.float32(1.5), n=np.int64(2), flag=np.False_)
    ring.add(self=2, n=3.0, flag=1)
    ring.add(self=torch.tensor(np.inf, requires_grad=True), n=np.int8(4), flag=torch.tensor(False))
    assert ring.fields == {
        "self": ((), torch.float32),
        "n": ((), torch.int64),
        "flag": ((), torch.bool),
    }
    assert [x.tolist() for x in ring[:].values()] == [
        [0.5, 1.5, 2, np.inf],
        [1, 2, 3, 4],
        [True, False] * 2,
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.zeros(1)}, r"x must have shape \[2\], got \[1\]"),
        ({"x": np.array([0, 1e300])}, "x holds 1e.300"),
        ({"x": np.zeros(2, complex)}, "x is complex"),
        ({"x": np.array([None, None])}, "x must be a regular array of numbers"),
        ({"x": torch.zeros(2, device="meta")}, "x must be a regular array"),
        ({"n": 0.5}, "n holds 0.5"),
        ({"n": 256}, "n holds 256"),
        ({"n": np.int8(-1)}, "n holds -1"),
        ({"y": 0}, r"must have the fields \['x', 'n'\], got \['x', 'n', 'y'\]"),
    ],
)
def test_a_refused_add_changes_nothing(storage, change, message):
    ring = RingBuffer(1, fields={"x": (2, np.float32), "n": ((), "uint8")})
    ring.add(x=[1, 2], n=3)
    with pytest.raises((ValueError, TypeError), match=message):
        ring.add(**{"x": np.zeros(2, np.float32), "n": 0, **change})
    assert {name: x.tolist() for name, x in ring[:].items()} == {"x": [[1, 2]], "n": [3]}


def test_other_mistakes_are_named(storage):
    with pytest.raises(ValueError, match="capacity must be at least 1"):
        RingBuffer(0)
    for ring in (RingBuffer(2), counting(2, 0)):
        with pytest.raises(ValueError, match="empty buffer"):
            ring.sample(1)
    with pytest.raises(ValueError, match=r"b must have shape \[2\], got \[3\]"):
        RingBuffer(2).extend(a=np.zeros(2), b=np.zeros(3))
    with pytest.raises(TypeError, match="x must have a numeric dtype"):
        RingBuffer(2, fields={"x": ((), object)})
    counting(2, 1).save("ring")
    with pytest.raises(ValueError, match="holds a ring buffer, not a replay buffer"):
        ReplayBuffer.load("ring")


@pytest.mark.parametrize("mmap_dir", [None, "."])
def test_a_capacity_that_cannot_fit_is_refused_at_once(mmap_dir):
    with pytest.raises(MemoryError, match="GB is free"):
        RingBuffer(10**16, mmap_dir=mmap_dir)
    with pytest.raises(MemoryError, match="rows of 4,000,000,000 bytes"):
        RingBuffer(10**7, fields={"x": (10**9, np.float32)}, mmap_dir=mmap_dir)


def test_a_mapped_buffer_leaves_no_file():
    assert counting(5, 5, mmap_dir=".")[-1]["n"] == 4
    assert not list(Path().iterdir())


def test_one_thread_adds_while_another_samples():
    ring = RingBuffer(4, seed=0)
    ring.add(x=np.zeros(200_000, np.float32))
    rows = [np.full((2, 200_000), n, np.float32) for n in range(10)]
    writer = threading.Thread(target=lambda: [ring.extend(x=rows[n % 10]) for n in range(300)])
    writer.start()
    while writer.is_alive():
        x = ring.sample(4)["x"]
        assert torch.equal(x.amin(1), x.amax(1))
    assert ring[-1]["x"][0] == 9


def test_a_reversed_axis_of_one_element_is_an_array_like_any_other():
    ring, reversed_ = RingBuffer(4), np.ones((1, 1), np.float32)[::-1, ::-1]
    ring.add(x=reversed_)
    assert ring[np.zeros(1, int)[::-1]]["x"].tolist() == [[[1]]]
