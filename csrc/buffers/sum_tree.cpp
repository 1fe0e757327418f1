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

inline void SumTree::recompute(size_t level, Index node) {
  using Pair [[gnu::vector_size(16)]] = double;
  const auto* s = reinterpret_cast<const Pair*>(&sums_[level - 1][node * kFan]);
  const Pair sum = (s[0] + s[1]) + (s[2] + s[3]);
  sums_[level][node] = sum[0] + sum[1];
  const auto* below =
      level == 1 ? s : reinterpret_cast<const Pair*>(&least_[level - 1][node * kFan]);
  const auto smaller = [](Pair a, Pair b) { return a < b ? a : b; };
  const Pair pair = smaller(smaller(below[0], below[1]), smaller(below[2], below[3]));
  double least = std::min(pair[0], pair[1]);
  if (least == 0) {
    least = HUGE_VAL;
    for (Index k = 0; k < kFan; ++k) {
      const double leaf = weight(node * kFan + k);
      least = leaf > 0 ? std::min(least, leaf) : least;
    }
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
      // Three halvings, by arithmetic: a branch here would be mispredicted half the time.
      double point = points[i];
      Index chosen = 0;
      const auto halve = [&](double left, Index width) {
        const auto right = static_cast<Index>(left <= point);
        point -= left * static_cast<double>(right);
        chosen += width * right;
      };
      halve((child[0] + child[1]) + (child[2] + child[3]), 4);
      halve(child[chosen] + child[chosen + 1], 2);
      halve(child[chosen], 1);
      for (; child[chosen] == 0 && chosen > 0; --chosen) point = HUGE_VAL;  // past the end
      points[i] = point;
      leaves[i] = leaves[i] * kFan + chosen;
      if (level > 0) __builtin_prefetch(&sums_[level - 1][leaves[i] * kFan]);
    }
  }
}

}  // namespace fastrl
