"""A replay buffer of transitions, for off-policy learning."""

import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from gymnasium import Space
from numpy.typing import NDArray
from torch import Tensor

from fastrl._arguments import integer, number
from fastrl._caller import first_level_outside
from fastrl._extension import core
from fastrl._machine import require_memory
from fastrl.buffers.hindsight import OfGoals, Relabeller, Task
from fastrl.buffers.indexing import positions, sampler_seed
from fastrl.buffers.on_device import MOST_COLUMNS, DeviceReplay
from fastrl.buffers.placement import place
from fastrl.buffers.replay_batch import MaskedBatch, ReplayBatch
from fastrl.buffers.replay_rows import RowLayout, next_actions
from fastrl.buffers.steps import Part, on_device, on_host
from fastrl.buffers.storage import LARGE_SAMPLE, allocate, fill, require_room
from fastrl.files.state_file import PathLike, read_state, reading, write_state
from fastrl.spaces.actions import stored_actions
from fastrl.spaces.leaves import FLAG, SCALAR, as_array
from fastrl.spaces.observations import ObservationLayout
from fastrl.spaces.stored import space_from_state, space_to_state

_TREE_BYTES = 11  # for each row: its weight, and its share of the sums and minima above it
_CPU = torch.device("cpu")
_HOST = torch.device("cpu")  # this very object asks for the CPU's kernels, with no other tried


class ReplayBuffer:
    """A buffer of the newest `capacity` transitions of all environments. Threads may share it.

    Each observation is stored once, in its space's dtype. A step whose `obs` isn't its
    environment's last `next_obs` begins a new segment, and no n-step window crosses into one.

    Args:
        capacity: The number of transitions that it keeps, over all environments.
        observation_space: The space of one environment's observations.
        action_space: The space of one environment's actions.
        n_envs: The number of environments whose steps `add` takes at once.
        n_step: The most steps that a sampled transition spans.
        gamma: The discount for each step, for a sample's `reward` and `discount`.
        priority_alpha: Rows are drawn in proportion to priority to this power; None is uniform.
        seed: The seed of sampling. None draws one.
        mmap_dir: A folder, in which the rows then live as memory-mapped temporary files.
        device: The device of the samples. On CUDA the rows live there too, each with its next_obs.
        frame_stack: The number of frames on an observation's first axis, oldest first. Each frame
            is then stored once, and a step that doesn't shift them by one ends its segment.
        hindsight: The number of other goals that `relabel` gives each step.
    """

    def __init__(
        self,
        capacity: int,
        observation_space: Space[Any],
        action_space: Space[Any],
        n_envs: int = 1,
        n_step: int = 1,
        gamma: float = 0.99,
        priority_alpha: float | None = None,
        seed: int | None = None,
        *,
        mmap_dir: PathLike | None = None,
        device: torch.device | str = "cpu",
        frame_stack: int = 1,
        hindsight: int = 0,
    ) -> None:
        self._capacity = integer("capacity", capacity, 1)
        self._envs = integer("n_envs", n_envs, 1, 2**24)
        if priority_alpha is not None:
            priority_alpha = number("priority_alpha", priority_alpha, 0)
            require_room(self._capacity * _TREE_BYTES, None, f"the priorities of {capacity:,} rows")
        self._settings: dict[str, Any] = {
            "n_envs": self._envs,
            "n_step": integer("n_step", n_step, 1),
            "gamma": number("gamma", gamma, 0, 1, ends="[]"),
            "priority_alpha": priority_alpha,
        }
        self._frames = integer("frame_stack", frame_stack, 1, 2**16)
        self._hindsight, self._doubts_rewards = integer("hindsight", hindsight, 0, 64), False
        if hindsight and n_step > 1:
            raise ValueError("hindsight needs n_step=1, since it relabels single steps")
        self._observations = ObservationLayout(observation_space)
        self._action_space, self._action = action_space, stored_actions(action_space)
        self._mmap_dir, self._lock = mmap_dir, threading.RLock()
        self._device, there = (_CPU, False) if device is _HOST else place(device, mmap_dir)
        # The CUDA kernels know neither frames nor goals.
        self._may_be_there = there and self._frames == 1 and not hindsight
        self._allocate(False, sampler_seed(seed))

    def _allocate(self, masked: bool, sampler: int) -> None:
        """Makes the buffer empty. If that fails, it stays as it was."""
        layout = RowLayout(self._observations, self._action, masked, self._frames, self._hindsight)
        self._core: Any
        if self._may_be_there and 2 * len(layout.leaves) <= MOST_COLUMNS:
            self._core = DeviceReplay(
                self._device, self._capacity, layout.fields, self._settings, sampler
            )
        else:
            what = f"a capacity of {self._capacity:,} rows of {layout.row_bytes:,} bytes"
            self._rows = allocate(self._capacity, layout.row_bytes, self._mmap_dir, what)
            self._finals = np.zeros((0, layout.final_bytes), np.uint8)
            envs, n_step, gamma, alpha = self._settings.values()
            shape = layout.fields, self._frames, layout.goals
            self._core = core.Replay(self._rows, *shape, envs, n_step, gamma, alpha, sampler)
        self._layout, self._masked = layout, masked
        self._relabeller = Relabeller(self._observations, layout) if self._hindsight else None

    def _keep_masks(self) -> None:
        """Gives the rows room for masks. Those that it holds already allow everything."""
        with self._lock:
            if self._masked:
                return
            state, at = self._state_dict(), self._layout.offsets[-2]
            for name, first in (("rows", core.replay_header_bytes + at), ("finals", at)):
                places = [first] * self._action.mask_layout().size
                state[name] = torch.from_numpy(np.insert(state[name].numpy(), places, 1, axis=1))
            self._restore({**state, "masked": True})

    @property
    def capacity(self) -> int:
        """The most transitions that the buffer keeps."""
        return self._capacity

    def __len__(self) -> int:
        with self._lock:
            return int(self._core.size())

    def __repr__(self) -> str:
        return f"<ReplayBuffer, {len(self):,} of {self._capacity:,} transitions>"

    def add(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        valid: Any = None,
        *,
        action_mask: Any = None,
        next_action_mask: Any = None,
    ) -> None:
        """Adds a step of every environment, as [n_envs, ...]; for one, that axis is optional.

        Where an episode ends, `next_obs` is its final observation. Rows that aren't `valid`, such
        as the resets of a next-step VectorEnv, are left out. Give both masks, or neither.
        """
        reward = reward if isinstance(reward, Tensor) else as_array("reward", reward)
        batch = () if self._envs == 1 and reward.ndim == 0 else (self._envs,)
        if valid is not None:
            valid = np.ascontiguousarray(FLAG.conform("valid", valid, batch))
        leaves, split = self._observations.leaves, self._observations.split
        masks = self._mask_parts(action_mask, next_action_mask, action, valid, batch)
        parts = [
            *(Part("obs", *pair) for pair in zip(leaves, split("obs", obs), strict=True)),
            *masks[:1],
            Part("action", self._action, action),
            *(
                Part("next_obs", *pair)
                for pair in zip(leaves, split("next_obs", next_obs), strict=True)
            ),
            *masks[1:],
            Part("reward", SCALAR, reward),
            Part("terminated", FLAG, terminated),
            Part("truncated", FLAG, truncated),
        ]
        if isinstance(self._core, DeviceReplay):
            tensors = on_device(parts, batch, valid, self._device)
            with self._lock:
                self._core.add(tensors[:-3], tensors[-3:], valid)
            return
        tables, middle = on_host(parts, batch, valid), len(self._layout.leaves)
        with self._lock:
            self._spare_finals(self._envs)
            self._core.add(tables[:middle], tables[middle:-3], *tables[-3:], valid)

    def _add_sound(
        self, obs: list[Tensor], action: Tensor, next_obs: list[Tensor], outcomes: Sequence[Tensor]
    ) -> None:
        """Adds a step whose values the caller answers for, so that a device needn't be read."""
        if self._masked or not isinstance(self._core, DeviceReplay):
            join, (reward, *flags) = self._observations.join, outcomes
            return self.add(join(obs), action, reward, join(next_obs), *flags)
        tables = [x.contiguous() for x in (*obs, action.to(self._action.torch_dtype), *next_obs)]
        with self._lock:
            return self._core.add(tables, [x.contiguous() for x in outcomes], None)

    def _prioritize_sound(self, ids: Tensor, priority: Tensor) -> None:
        """Sets priorities that the caller knows to be finite and positive, of sampled rows."""
        if not isinstance(self._core, DeviceReplay):
            return self.update_priorities(ids, priority)
        with self._lock:
            return self._core.prioritize(ids, priority.double())

    def _mask_parts(
        self, mask: Any, next_mask: Any, action: Any, valid: Any, batch: tuple[int, ...]
    ) -> list[Part]:
        if (mask is None) != (next_mask is None):
            raise ValueError("action_mask and next_action_mask must be given together")
        if mask is None and not self._masked:
            return []
        layout = self._action.mask_layout()
        now = then = np.ones((*batch, layout.size), np.bool_)
        if mask is not None:
            now, then = layout.conform(mask, batch), layout.conform(next_mask, batch)
            then = then | layout.leaves_no_choice(then)[..., None]  # as at an episode's end
            taken = self._action.conform("action", action, batch)
            wrong = layout.forbids(now.reshape(-1, layout.size), taken) & (valid is None or valid)
            if wrong.any():
                raise ValueError(
                    f"action_mask from env {wrong.argmax()} forbids the action that was taken"
                )
            self._keep_masks()
        leaf = self._layout.leaves[-2]
        return [Part("action_mask", leaf, now), Part("next_action_mask", leaf, then)]

    def relabel(
        self, compute_reward: OfGoals, compute_terminated: OfGoals | None = None, seed: int = 0
    ) -> None:
        """Gives the steps of episodes that have ended their `hindsight` goals, for `sample`.

        Each function takes one achieved goal, one desired goal and an empty info.
        """
        if self._relabeller is None:
            raise ValueError("this buffer has no room for other goals: give hindsight=")
        task, seed = Task(compute_reward, compute_terminated), integer("seed", seed, 0)
        with self._lock:
            agrees = self._relabeller.run(self._core, self._rows, task, seed)
        if not agrees and not self._doubts_rewards:
            self._doubts_rewards = True
            warnings.warn(
                "compute_reward doesn't give the reward that a step really had, so relabelled "
                "steps teach another task: does a wrapper change the rewards or the goals?",
                stacklevel=first_level_outside(),
            )

    def _extend(
        self, obs_and_action: list[Any], next_obs: list[Any], *outcomes: NDArray[Any]
    ) -> None:
        """Adds checked rows, as steps of its first environment."""
        leaves = self._layout.leaves
        obs_and_action, next_obs = (
            [x.astype(leaf.dtype, copy=False) for x, leaf in zip(each, leaves, strict=False)]
            for each in (obs_and_action, next_obs)
        )
        done = 0
        with self._lock:
            while done < len(outcomes[0]):
                self._spare_finals(1)
                rest = ([x[done:] for x in each] for each in (obs_and_action, next_obs))
                done += self._core.extend(*rest, *(x[done:] for x in outcomes))

    def _spare_finals(self, count: int) -> None:
        """Makes room for `count` more rows that end a segment."""
        if self._core.spare_finals() < count:
            needed = len(self._finals) + count
            self._grow_finals(min(needed * 3 // 2, self._capacity + count))

    def _grow_finals(self, slots: int) -> None:
        what = f"room for {slots:,} final observations"
        finals = allocate(slots, self._finals.shape[1], self._mmap_dir, what)
        finals[: len(self._finals)] = self._finals
        self._core.use_finals(finals)
        self._finals = finals

    def sample(self, batch_size: int, priority_beta: float = 1.0) -> ReplayBatch:
        """Draws `batch_size` transitions with replacement, and returns them as new tensors.

        `weight` is (N·probability) to the power −`priority_beta`, over its largest in the buffer.
        """
        batch_size = integer("batch_size", batch_size, 0)
        priority_beta = number("priority_beta", priority_beta, 0, 1e30)
        if batch_size > LARGE_SAMPLE and not isinstance(self._core, DeviceReplay):
            size = batch_size * self._rows.shape[1]
            require_memory(size, f"a sample of batch_size={batch_size:,}")
        with self._lock:
            return self._batch(*self._core.sample(batch_size, priority_beta))

    def __getitem__(self, index: Any) -> ReplayBatch:
        """Returns the transitions that begin at these rows, with weight 1. Row 0 is the oldest."""
        with self._lock:
            wanted = positions(index, self._core.size())
            first, after, *rest = self._core.at(wanted)

        def shaped(tensors: Any) -> list[Tensor]:
            return [x.reshape(wanted.shape + x.shape[1:]) for x in tensors]

        return self._batch(shaped(first), shaped(after), *shaped(rest))

    def _batch(self, first: list[Tensor], after: list[Tensor], *rest: Tensor) -> ReplayBatch:
        if self._device != _CPU:
            first, after, moved = (
                [x.to(self._device) for x in each] for each in (first, after, rest)
            )
            rest = tuple(moved)
        join, (reward, discount, id, weight) = self._observations.join, rest
        count, action = len(self._observations.leaves), self._action.join(first[-1])
        fields = join(first[:count]), action, reward, join(after[:count]), discount, id, weight
        if len(after) == count:
            return ReplayBatch(*fields)
        batch = MaskedBatch(*fields)
        batch.action_mask, batch.next_action_mask = first[count], after[count]
        return batch

    def _next_actions(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Each transition's next action, or else its own, and flags of those that have one."""
        with self._lock:
            there = isinstance(self._core, DeviceReplay)
            rows = self._core.rows if there else torch.from_numpy(self._rows)
            return next_actions(rows, ids.to(rows.device), self._layout, self._settings["n_step"])

    def update_priorities(self, id: Any, priority: Any) -> None:
        """Sets the priority of each row whose `id` a sample gave.

        Rows since overwritten are skipped. A new row gets the largest priority so far.
        """
        with self._lock:
            if self._core.update_priorities(id, priority):
                return
            ids, priorities = as_array("id", id), as_array("priority", priority)
            if ids.size and ids.dtype.kind not in "iu":
                raise TypeError(f"id must hold integers, got {ids.dtype}")
            if priorities.shape != ids.shape:
                raise ValueError(
                    f"priority must have id's shape {list(ids.shape)}, got {list(priorities.shape)}"
                )
            vectors = ids.astype(np.int64).ravel(), priorities.astype(np.float64).ravel()
            self._core.update_priorities(*vectors)

    def save(self, path: PathLike) -> None:
        """Writes the whole buffer to a file, which replaces an earlier one only once complete."""
        with self._lock:
            write_state(path, "replay buffer", self._state_dict())

    def _state_dict(self) -> dict[str, Any]:
        return {
            "capacity": self._capacity,
            "observation_space": space_to_state(self._observations.space),
            "action_space": space_to_state(self._action_space),
            "settings": {
                **self._settings,
                "frame_stack": self._frames,
                "hindsight": self._hindsight,
            },
            "masked": self._masked,
            **(self._core.state() if isinstance(self._core, DeviceReplay) else self._rows_state()),
        }

    def _rows_state(self) -> dict[str, Any]:
        added, sampler, open_rows, largest = self._core.state()
        prioritised = self._settings["priority_alpha"] is not None
        weights = np.empty(self._core.size() * prioritised)
        if prioritised:
            self._core.copy_weights(weights)
        return {
            "added": added,
            "sampler": sampler,
            "open_rows": open_rows,
            "largest_priority": largest,
            "rows": torch.from_numpy(self._rows[: self._core.size()]),
            "finals": torch.from_numpy(self._finals),
            "weights": torch.from_numpy(weights),
        }

    @classmethod
    def load(
        cls, path: PathLike, *, mmap_dir: PathLike | None = None, device: torch.device | str = "cpu"
    ) -> Self:
        """Reads a buffer that `save` wrote. `mmap_dir` and `device` are the constructor's."""
        device, _ = place(device, mmap_dir)
        state = read_state(path, "replay buffer", mapped=True)
        with reading(path):
            return cls._from_state_dict(state, mmap_dir, device)

    @classmethod
    def _from_state_dict(
        cls, state: Mapping[str, Any], mmap_dir: PathLike | None, device: torch.device
    ) -> Self:
        obs, action = map(space_from_state, (state["observation_space"], state["action_space"]))
        replay = cls(
            state["capacity"], obs, action, **state["settings"], mmap_dir=mmap_dir, device=device
        )
        replay._restore(state)
        return replay

    def _restore(self, state: Mapping[str, Any]) -> None:
        self._allocate(bool(state.get("masked", False)), state["sampler"])
        if isinstance(self._core, DeviceReplay):
            self._core.restore(self._from_state_dict(state, None, _HOST)._state_dict())
            return
        fill(self._rows[: min(state["added"], self._capacity)], state["rows"])
        if len(state["finals"]):
            self._grow_finals(len(state["finals"]))
            fill(self._finals, state["finals"])
        saved = (state[key] for key in ("added", "open_rows", "largest_priority", "weights"))
        self._core.restore(*saved)

    def __deepcopy__(self, _: Any) -> Self:
        with self._lock:
            return self._from_state_dict(self._state_dict(), self._mmap_dir, self._device)

    @property
    def _added(self) -> int:
        return int(
            self._core.added if isinstance(self._core, DeviceReplay) else self._core.state()[0]
        )

    @contextmanager
    def _on_host(self) -> Iterator["ReplayBuffer"]:
        """Yields the buffer on the host.

        One on a device lends a copy, and takes its changes back.
        """
        if not isinstance(self._core, DeviceReplay):
            yield self
            return
        with self._lock:
            yield (host := self._from_state_dict(self._state_dict(), None, _HOST))
            self._core.restore(host._state_dict())
