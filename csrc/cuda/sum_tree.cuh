// The sum tree. It adds and descends in the order of csrc/buffers/sum_tree.cpp.
#pragma once

#include "cuda/launch.cuh"

namespace fastrl::cuda {

__device__ inline int64_t oldest(const Ring& ring) {
  return ring.added > ring.capacity ? ring.added - ring.capacity : 0;
}

__device__ inline double total(const SumTree& tree) {
  return tree.sums[tree.start[tree.levels - 1]];
}

// The leaf whose share the point lies in, and never one of weight zero.
__device__ inline Index find(const SumTree& tree, double point) {
  Index node = 0;
  for (int level = tree.levels - 2; level >= 0; --level) {
    const double* child = tree.sums + tree.start[level] + node * SumTree::kFan;
    Index chosen = 0;
    const auto halve = [&](double left, Index width) {
      if (left > point) return;
      point -= left;
      chosen += width;
    };
    halve((child[0] + child[1]) + (child[2] + child[3]), 4);
    halve(child[chosen] + child[chosen + 1], 2);
    halve(child[chosen], 1);
    for (; child[chosen] == 0 && chosen > 0; --chosen) point = HUGE_VAL;
    node = node * SumTree::kFan + chosen;
  }
  return node;
}

__device__ inline void recompute(const SumTree& tree, int level, Index node) {
  const Index first = tree.start[level - 1] + node * SumTree::kFan;
  const double* s = tree.sums + first;
  double least = HUGE_VAL;
  for (Index k = 0; k < SumTree::kFan; ++k) least = fmin(least, tree.least[first + k]);
  tree.sums[tree.start[level] + node] =
      ((s[0] + s[2]) + (s[4] + s[6])) + ((s[1] + s[3]) + (s[5] + s[7]));
  tree.least[tree.start[level] + node] = least;
}

// This runs as one block, whose barriers order the levels. Threads that share a node write the same
// bits.
static __global__ void set_priorities(const Ring ring, const SumTree tree, const int64_t* ids,
                                      const double* priorities, bool raw, Index count) {
  const auto each = [&](const auto& use) {
    for (Index i = threadIdx.x; i < count; i += blockDim.x) {
      if (ids[i] >= oldest(ring) && ids[i] < ring.added)
        use(static_cast<int>(i), ids[i] % ring.capacity);
    }
    __syncthreads();
  };
  const double before = *tree.largest;
  double largest = before;
  // Where a leaf repeats, its last priority counts.
  each([&](int i, Index leaf) { atomicMax(tree.winner + leaf, i); });
  each([&](int i, Index leaf) {
    const double priority = priorities ? priorities[i] : before;
    if (!raw) largest = fmax(largest, priority);
    if (tree.winner[leaf] != i) return;
    tree.sums[leaf] = raw ? priority : pow(priority, tree.alpha);
    tree.least[leaf] = tree.sums[leaf] > 0 ? tree.sums[leaf] : HUGE_VAL;
  });
  each([&](int, Index leaf) { tree.winner[leaf] = -1; });
  for (int level = 1; level < tree.levels; ++level) {
    each([&](int, Index leaf) { recompute(tree, level, leaf >> (3 * level)); });
  }
  largest = across_block(largest, [](double a, double b) { return fmax(a, b); });
  if (threadIdx.x == 0) *tree.largest = largest;
}

inline Failure prioritize(Queue queue, const Ring& ring, const SumTree& tree, const int64_t* ids,
                          const double* priorities, bool raw, Index count) {
  if (count > 0x7FFFFFFF) return "there are too many priorities";
  const int threads = kWarp * power_of_two(rounded_up(count, kWarp), 8);
  return launch(set_priorities, queue, 1, threads, ring, tree, ids, priorities, raw, count);
}

}  // namespace fastrl::cuda
