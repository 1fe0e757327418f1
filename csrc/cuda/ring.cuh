// Ring storage. Bound by memory: a warp copies a row, all of whose fields lie side by side.
#pragma once

#include "buffers/header.h"
#include "cuda/sum_tree.cuh"

namespace fastrl::cuda {

constexpr int kCopyThreads = 128;
constexpr int kRowsABlock = kCopyThreads / kWarp;

// A whole warp copies the bytes together, in words where they are aligned.
__device__ inline void copy_by_warp(std::byte* to, const std::byte* from, Index bytes) {
  const auto by = [&](auto word) {
    using Word = decltype(word);
    for (Index i = threadIdx.x % kWarp; i < bytes / Index{sizeof(Word)}; i += kWarp) {
      reinterpret_cast<Word*>(to)[i] = reinterpret_cast<const Word*>(from)[i];
    }
  };
  const auto bits = reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from) | bytes;
  if (bits % 4 == 0) {
    by(uint32_t{});
  } else {
    by(uint8_t{});
  }
}

__device__ inline Index row_of_warp() {
  return Index{blockIdx.x} * kRowsABlock + threadIdx.x / kWarp;
}

__device__ inline std::byte* row_with(const Ring& ring, int64_t id) {
  return ring.rows + id % ring.capacity * ring.row_bytes;
}

__device__ inline void pack(const Columns& columns, Index i, std::byte* row) {
  for (int k = 0; k < columns.count; ++k) {
    const Columns::Column& c = columns.each[k];
    copy_by_warp(row + c.offset, c.table + i * c.bytes, c.bytes);
  }
}

static __global__ void write_rows(const Ring ring, const Columns columns, Index count) {
  const Index i = row_of_warp();
  if (i < count && i >= count - ring.capacity) pack(columns, i, row_with(ring, ring.added + i));
}

static __global__ void gather_rows(const Ring ring, const Columns columns, const int64_t* slots,
                                   Index count) {
  const Index i = row_of_warp();
  for (int k = 0; i < count && k < columns.count; ++k) {
    const Columns::Column& c = columns.each[k];
    const int64_t slot = slots[c.later ? count + i : i];
    if (slot < 0 || slot >= ring.capacity) continue;
    copy_by_warp(c.table + i * c.bytes, ring.rows + slot * ring.row_bytes + c.offset, c.bytes);
  }
}

// Each environment has a block of one warp. It touches no row that this step overwrites.
static __global__ void add_step(const ReplayStep step) {
  const Index env = blockIdx.x;
  const int64_t id = step.ids[env];
  if (id < 0) return;
  const int64_t survivors = step.ring.added + step.count - step.ring.capacity;
  const int64_t open = step.open_rows[env];
  const bool continues = open >= 0 && open >= survivors;
  int differences = 0;
  for (int k = 0; continues && k < step.columns.count; ++k) {
    const Columns::Column& c = step.columns.each[k];
    if (!c.later) continue;
    const Columns::Column& obs = step.columns.each[k - step.next_obs_shift];
    for (Index i = threadIdx.x; i < c.bytes; i += kWarp) {
      differences |= row_with(step.ring, open)[c.offset + i] != obs.table[env * c.bytes + i];
    }
  }
  differences = across_block(differences, [](int a, int b) { return a | b; });
  if (id >= survivors) pack(step.columns, env, row_with(step.ring, id));
  if (threadIdx.x != 0) return;
  if (continues && differences == 0)
    reinterpret_cast<Header*>(row_with(step.ring, open))->link = id;
  if (id >= survivors) {
    *reinterpret_cast<Header*>(row_with(step.ring, id)) = {
        -1, step.reward[env], step.terminated[env] != 0, {}};
  }
  step.open_rows[env] = step.terminated[env] || step.truncated[env] ? -1 : id;
}

// Number i of csrc/core/random.h's sequence, which needs none of those before it.
__device__ inline uint64_t random_number(uint64_t state, Index i) {
  uint64_t z = state + (i + 1) * 0x9E3779B97F4A7C15U;
  z = (z ^ (z >> 30U)) * 0xBF58476D1CE4E5B9U;
  z = (z ^ (z >> 27U)) * 0x94D049BB133111EBU;
  return z ^ (z >> 31U);
}

// Each thread draws one row, and follows its n-step window.
static __global__ void choose_rows(const Choice c) {
  const Index i = Index{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i >= c.count) return;
  const int64_t first = oldest(c.ring);
  const uint64_t bits = random_number(c.random, i);
  const auto below = static_cast<int64_t>(__umul64hi(bits, c.ring.added - first));
  if (c.reward == nullptr) {
    c.slots[i] = below;
    return;
  }
  int64_t id = c.given ? c.ids[i] : first + below;
  c.weight[i] = 1;
  if (c.tree.sums && !c.given) {
    const Index leaf = find(c.tree, static_cast<double>(bits >> 11U) * 0x1p-53 * total(c.tree));
    id = first + (leaf - first % c.ring.capacity + c.ring.capacity) % c.ring.capacity;
    const double least = c.tree.least[c.tree.start[c.tree.levels - 1]];
    c.weight[i] = static_cast<float>(pow(least / c.tree.sums[leaf], c.beta));
  }
  if (id < 0) return;
  c.ids[i] = id;
  c.slots[i] = id % c.ring.capacity;
  const auto header = [&] { return *reinterpret_cast<const Header*>(row_with(c.ring, id)); };
  double sum = header().reward;
  double factor = c.gamma;
  for (Index steps = 1; steps < c.n_step && header().link >= 0; ++steps, factor *= c.gamma) {
    id = header().link;
    sum += factor * header().reward;
  }
  c.slots[c.count + i] = id % c.ring.capacity;
  c.reward[i] = static_cast<float>(sum);
  c.discount[i] = header().terminated ? 0 : static_cast<float>(factor);
}

inline Failure write(Queue queue, const Ring& ring, const Columns& columns, Index count) {
  return launch(write_rows, queue, rounded_up(count, kRowsABlock), kCopyThreads, ring, columns,
                count);
}

inline Failure gather(Queue queue, const Ring& ring, const Columns& columns, const int64_t* slots,
                      Index count) {
  return launch(gather_rows, queue, rounded_up(count, kRowsABlock), kCopyThreads, ring, columns,
                slots, count);
}

inline Failure add(Queue queue, const ReplayStep& step) {
  return launch(add_step, queue, step.envs, kWarp, step);
}

inline Failure choose(Queue queue, const Choice& choice) {
  return launch(choose_rows, queue, rounded_up(choice.count, 64), 64, choice);
}

}  // namespace fastrl::cuda
