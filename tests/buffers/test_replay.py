import threading
import tracemalloc

import numpy as np
import pytest
import torch
from gymnasium import spaces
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

from fastrl import ReplayBuffer
from fastrl.files.state_file import read_state, write_state
from tasks import box

NESTED = spaces.Dict(x=box(2, dtype=np.float64), n=spaces.Discrete(10**6))


class ReplayAgainstAList(RuleBasedStateMachine):
    @initialize(capacity=st.integers(1, 20), envs=st.integers(1, 3), n_step=st.integers(1, 5))
    def make(self, capacity, envs, n_step):
        self.replay = ReplayBuffer(
            capacity, NESTED, spaces.Discrete(3), envs, n_step, 0.5, 1.0, seed=0
        )
        self.n_step, self.obs, self.rows, self.largest = n_step, np.arange(envs), [], 1
        self.fresh = iter(range(10, 10**6))

    @rule(
        events=st.lists(st.sampled_from("....tT-j"), min_size=3, max_size=3),
        repeats=st.integers(1, 4),
    )
    def add(self, events, repeats):
        """t terminates, T truncates, - is no transition, and j jumps to an unrelated state."""
        events = np.array(events[: len(self.obs)])
        for _ in range(repeats):
            obs = np.where(events == "j", next(self.fresh), self.obs)
            next_obs = np.array([next(self.fresh) for _ in obs])
            nested = [{"x": np.stack([o, -o], -1), "n": o} for o in (obs, next_obs)]
            flags = (events == "t", events == "T", events != "-")
            self.replay.add(nested[0], np.arange(len(obs)), next_obs % 7, nested[1], *flags)
            for env in np.flatnonzero(events != "-"):
                row = {"env": env, "obs": obs[env], "next_obs": next_obs[env], "event": events[env]}
                self.rows.append(row | {"priority": self.largest})
            self.obs = np.where(events == "-", self.obs, next_obs)

    def held(self):
        return range(len(self.rows))[-self.replay.capacity :]

    def expected(self, id):
        window = [self.rows[id]]
        for row in (row for row in self.rows[id + 1 :] if row["env"] == window[0]["env"]):
            if len(window) == self.n_step or window[-1]["event"] in "tT" or row["event"] == "j":
                break
            window.append(row)
        reward = sum(0.5**k * (row["next_obs"] % 7) for k, row in enumerate(window))
        discount = 0 if window[-1]["event"] == "t" else 0.5 ** len(window)
        return window[0]["obs"], window[0]["env"], reward, window[-1]["next_obs"], discount

    def check(self, batch):
        columns = (batch.obs["n"], batch.action, batch.reward, batch.next_obs["n"], batch.discount)
        assert list(zip(*(x.tolist() for x in columns), strict=True)) == list(
            map(self.expected, batch.id.tolist())
        )
        assert torch.equal(batch.next_obs["x"][:, 1], -batch.next_obs["n"].double())

    @precondition(lambda self: self.rows)
    @rule(data=st.data())
    def prioritise(self, data):
        pairs = data.draw(
            st.lists(st.tuples(st.integers(0, len(self.rows) - 1), st.integers(1, 50)))
        )
        self.replay.update_priorities([id for id, _ in pairs], [p for _, p in pairs])
        for id, priority in pairs:
            if id in self.held():
                self.rows[id]["priority"], self.largest = priority, max(self.largest, priority)

    @precondition(lambda self: self.rows)
    @rule()
    def sample(self):
        self.check(batch := self.replay.sample(12))
        least = min(self.rows[id]["priority"] for id in self.held())
        assert batch.weight.tolist() == pytest.approx(
            [least / self.rows[id]["priority"] for id in batch.id]
        )

    @rule()
    def save_and_load(self):
        self.replay.save("replay")
        before, self.replay = self.replay, ReplayBuffer.load("replay")
        if self.rows:
            assert torch.equal(before.sample(9).id, self.replay.sample(9).id)

    @invariant()
    def holds_the_newest_transitions(self):
        self.check(batch := self.replay[:])
        assert batch.id.tolist() == list(self.held())


def test_it_behaves_as_a_list_would(storage):
    run_state_machine_as_test(
        ReplayAgainstAList, settings=settings(max_examples=40, stateful_step_count=20)
    )


def chain(capacity, rewards, ends=None, **keywords):
    replay = ReplayBuffer(capacity, box(), spaces.Discrete(1), gamma=0.5, seed=0, **keywords)
    for t, reward in enumerate(rewards):
        replay.add(t, 0, reward, t + 1, *(ends if t == 1 and ends else (False, False)))
    return replay


def prioritised(priorities, capacity=4, alpha=1):
    replay = chain(capacity, [0] * len(priorities), priority_alpha=alpha)
    replay.update_priorities(
        torch.arange(len(priorities)), torch.tensor(priorities, dtype=torch.float64)
    )
    return replay


def shares(replay, beta=1.0):
    batch = replay.sample(40_000, priority_beta=beta)
    weights = dict(zip(batch.id.tolist(), batch.weight.tolist(), strict=True))
    return (batch.id.bincount() / 40_000).tolist(), [
        weight for _, weight in sorted(weights.items())
    ]


def test_a_window_stops_at_the_write_head(storage):
    batch = chain(4, [1, 2, 3, 4, 5, 6], n_step=3)[[-1, 1]]
    assert (batch.reward.tolist(), batch.discount.tolist()) == ([6, 8], [0.5, 0.125])


@pytest.mark.parametrize(
    ("ends", "target"), [(None, 5), ((True, False), 2), ((False, True), 6), ((True, True), 2)]
)
def test_a_window_is_discounted_by_its_length(storage, ends, target):
    first = chain(4, [1, 2, 4], ends, n_step=3)[0]
    assert first.reward + first.discount * 16 == target


def test_a_final_observation_survives_wrapping_and_reloading(storage):
    replay = chain(2, [0, 0, 0], mmap_dir=".")
    replay.add(10, 0, 0, 11, False, True)
    replay.add(0, 0, 0, 1, False, False)
    replay.save("replay")
    assert (
        replay[:].next_obs.tolist() == ReplayBuffer.load("replay")[:].next_obs.tolist() == [11, 1]
    )


def test_sums_do_not_drift(storage):
    replay = prioritised([1, 1])
    for priority in (1e8, 1, 1e30, 1):
        replay.update_priorities([0], [priority])
    assert shares(replay) == (pytest.approx([0.5, 0.5], abs=0.01), [1, 1])


def test_the_very_end_of_the_range_is_no_empty_leaf():
    prioritised([1, 1, 1, 0]).save("replay")
    state = read_state("replay", "replay buffer")
    # The state from which SplitMix64 gives 2^64 - 1, the largest draw there is.
    write_state("replay", "replay buffer", state | {"sampler": 0x31628AF67B2131AB})
    assert ReplayBuffer.load("replay").sample(1).id == 2


def test_a_new_row_gets_the_largest_priority_with_the_exponent_once(storage):
    replay = prioritised([4, 1], alpha=0.5)
    replay.add(0, 0, 0, 0, False, False)
    assert shares(replay) == (pytest.approx([0.4, 0.2, 0.4], abs=0.01), [0.5, 1, 0.5])


def test_empty_slots_do_not_count(storage):
    assert shares(prioritised([1, 3])) == (
        pytest.approx([0.25, 0.75], abs=0.01),
        pytest.approx([1, 1 / 3]),
    )
    assert shares(prioritised([1, 4]), beta=0.5)[1] == [1, 0.5]


def test_a_deep_tree_draws_in_proportion():
    priorities = np.zeros(700)
    priorities[[0, 63, 64, 511, 699]] = 1, 2, 3, 4, 10
    drawn, weights = shares(prioritised(priorities, capacity=700))
    assert drawn == pytest.approx(priorities / 20, abs=0.01)
    assert weights == pytest.approx([1, 1 / 2, 1 / 3, 1 / 4, 1 / 10])


def test_without_priorities_draws_are_uniform():
    assert shares(chain(8, [0] * 4)) == (pytest.approx([0.25] * 4, abs=0.01), [1] * 4)
    with pytest.raises(ValueError, match="give priority_alpha"):
        chain(8, [0]).update_priorities([0], [1])


@pytest.mark.parametrize(
    ("id", "priority", "message"),
    [
        ([0, 1], [9, np.nan], "priority must be finite and not negative, got nan at index 1"),
        ([0, 1], [9, -1], "priority must be finite"),
        ([0, 1], [9, np.inf], "priority must be finite"),
        ([0, 2], [9, 1], "id holds 2, which no row has had"),
        ([0, 1], [[9], [1]], r"priority must have id's shape \[2\]"),
        ([0.0, 1.0], [9, 1], "id must hold integers"),
    ],
)
def test_a_refused_priority_update_changes_nothing(storage, id, priority, message):
    replay = prioritised([1, 1])
    with pytest.raises((ValueError, TypeError), match=message):
        replay.update_priorities(id, priority)
    replay.add(0, 0, 0, 0, False, False)
    assert shares(replay)[1] == [1, 1, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"obs": np.zeros(3)}, r"obs must have shape \[2, 3\], got \[3\]"),
        ({"next_obs": [[0, 0, 0], [0, np.nan, 0]]}, "next_obs from env 1 holds nan"),
        ({"action": [0, 2]}, "action from env 1 holds 2, outside"),
        ({"reward": [np.inf, 0]}, "reward from env 0 holds inf"),
        ({"truncated": [0, 0.5]}, "truncated holds 0.5"),
    ],
)
def test_a_refused_add_changes_nothing(storage, change, message):
    replay = ReplayBuffer(4, box(3), spaces.Discrete(2), n_envs=2)
    step = dict.fromkeys(("action", "reward", "terminated", "truncated"), (0, 0))
    with pytest.raises(ValueError, match=message):
        replay.add(**step | {"obs": np.zeros((2, 3)), "next_obs": np.zeros((2, 3))} | change)
    assert len(replay) == 0


def test_nothing_to_draw_is_an_error(storage):
    with pytest.raises(ValueError, match="empty buffer"):
        chain(2, []).sample(1)
    with pytest.raises(ValueError, match="every priority is zero"):
        prioritised([0, 0]).sample(1)


def test_frames_stay_bytes_and_are_stored_once():
    frames = spaces.Box(0, 255, (84, 84), np.uint8)
    tracemalloc.start()
    replay = ReplayBuffer(1000, frames, spaces.Discrete(2))
    for t in range(2500):
        replay.add(
            np.full((84, 84), t % 256, np.uint8),
            0,
            0,
            np.full((84, 84), (t + 1) % 256, np.uint8),
            False,
            t % 200 == 199,
        )
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert replay.sample(2).next_obs.dtype == torch.uint8
    assert held < 1.1 * 1000 * 84 * 84
    with pytest.raises(MemoryError, match="GB is free"):
        ReplayBuffer(10**10, frames, spaces.Discrete(2))


@pytest.mark.parametrize("link", [-99, 0, 7])
def test_a_file_whose_links_lead_nowhere_is_refused(link):
    chain(4, [0, 0]).save("replay")
    state = read_state("replay", "replay buffer")
    state["rows"][0, :8] = torch.tensor([link]).view(torch.uint8)
    write_state("replay", "replay buffer", state)
    with pytest.raises(ValueError, match="replay is damaged: a row's link"):
        ReplayBuffer.load("replay")


def test_one_thread_adds_while_another_samples():
    replay = ReplayBuffer(8, box(20_000), spaces.Discrete(1), priority_alpha=1)

    def add(steps):
        for t in steps:
            replay.add(
                np.full(20_000, t, "f4"), 0, t, np.full(20_000, t + 1, "f4"), False, t % 5 == 0
            )

    add([0])
    writer = threading.Thread(target=add, args=(range(1, 500),))
    writer.start()
    while writer.is_alive():
        batch = replay.sample(8)
        replay.update_priorities(batch.id, batch.reward + 1)
        assert (batch.obs == batch.reward[:, None]).all()
        assert (batch.next_obs == batch.reward[:, None] + 1).all()
    assert replay[-1].reward == 499
