// Weights that can be changed, and drawn from in proportion, in logarithmic time.
//
// Bound by cache misses: a node has eight children, which fill one cache line, and a whole batch
// goes level by level so that its misses overlap. A node is always recomputed from its children,
// never adjusted by a difference, so rounding can't build up.
#pragma once

#include <span>
#include <vector>

#include "core/scratch.h"

namespace fastrl {

class SumTree {
 public:
  // All weights start at zero.
  explicit SumTree(Index size);

  [[nodiscard]] double weight(Index leaf) const { return sums_[0][leaf]; }
  [[nodiscard]] double total() const { return sums_.back()[0]; }
  // The smallest weight above zero; infinity if there is none.
  [[nodiscard]] double least() const { return least_.back()[0]; }

  // Where a leaf repeats, its last weight counts. Overwrites `leaves`.
  void set(std::span<Index> leaves, std::span<const double> weights);

  // For each point in [0, total), the leaf whose share it lies in: never one of weight zero,
  // however the sums round. Needs a total above zero. Overwrites `points`.
  void find(std::span<double> points, std::span<Index> leaves) const;

 private:
  static constexpr Index kFan = 8;

  void recompute(size_t level, Index node);

  // From the leaves to the root. The leaves of `least_` are those of `sums_`, and aren't stored.
  std::vector<Scratch<double>> sums_, least_;
};

}  // namespace fastrl
