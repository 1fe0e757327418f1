#include "buffers/sum_tree.h"

#include <algorithm>
#include <cmath>

namespace fastrl {

SumTree::SumTree(Index size) {
  const auto add_level = [&](Index nodes) {
    const Index padded = (nodes + kFan - 1) / kFan * kFan;
    const Index stored = sums_.empty() ? 0 : padded;
    std::fill_n(sums_.emplace_back(padded).data(), padded, 0.0);
    std::fill_n(least_.emplace_back(stored).data(), stored, HUGE_VAL);
  };
  add_level(size);
  do {
    size = (size + kFan - 1) / kFan;
    add_level(size);
  } while (size > 1);
}

void SumTree::recompute(size_t level, Index node) {
  const double* s = &sums_[level - 1][node * kFan];
  sums_[level][node] = ((s[0] + s[1]) + (s[2] + s[3])) + ((s[4] + s[5]) + (s[6] + s[7]));
  const auto smallest = [](const double* x) {
    return std::min(std::min(std::min(x[0], x[1]), std::min(x[2], x[3])),
                    std::min(std::min(x[4], x[5]), std::min(x[6], x[7])));
  };
  double least = smallest(level == 1 ? s : &least_[level - 1][node * kFan]);
  if (least == 0) {
    least = HUGE_VAL;
    for (Index k = 0; k < kFan; ++k) least = s[k] > 0 ? std::min(least, s[k]) : least;
  }
  least_[level][node] = least;
}

void SumTree::set(std::span<Index> leaves, std::span<const double> weights) {
  for (size_t i = 0; i < leaves.size(); ++i) sums_[0][leaves[i]] = weights[i];
  Index nodes = leaves.empty() ? 0 : std::ranges::max(leaves) + 1;
  for (size_t level = 1; level < sums_.size(); ++level) {
    nodes = (nodes + kFan - 1) / kFan;
    if (nodes <= std::ssize(leaves)) {  // near the root, each node once is less work
      for (Index node = 0; node < nodes; ++node) recompute(level, node);
    } else {
      for (Index& node : leaves) recompute(level, node /= kFan);
    }
  }
}

void SumTree::find(std::span<double> points, std::span<Index> leaves) const {
  std::ranges::fill(leaves, 0);
  for (size_t level = sums_.size() - 1; level-- > 0;) {
    for (size_t i = 0; i < points.size(); ++i) {
      const double* child = &sums_[level][leaves[i] * kFan];
      // The last child that begins at or before the point. Counting takes no branch to mispredict.
      double begins[kFan] = {0};
      Index chosen = 0;
      for (Index k = 1; k < kFan; ++k) {
        begins[k] = begins[k - 1] + child[k - 1];
        chosen += static_cast<Index>(begins[k] <= points[i]);
      }
      while (child[chosen] == 0 && chosen > 0) --chosen;
      points[i] -= begins[chosen];
      leaves[i] = leaves[i] * kFan + chosen;
      if (level > 0) __builtin_prefetch(&sums_[level - 1][leaves[i] * kFan]);
    }
  }
}

}  // namespace fastrl
