#include "machine/statistics.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "core/random.h"

namespace fastrl {
namespace {

// Calls use(row, its numbers) for each valid row, until one returns false.
template <class Use>
void each_valid_row(const NumberTable& table, const Use& use) {
  table.numbers.visit([&](const auto* numbers) {
    for (Index row = 0; row < table.rows; ++row) {
      if (table.valid && !table.valid[row]) continue;
      if (!use(row, numbers + row * table.columns)) return;
    }
  });
}

}  // namespace

// Two passes, so that a large mean doesn't cancel the variance; then Chan's rule for merging.
double absorb(const NumberTable& table, double count, double* mean, double* variance) {
  const Index columns = table.columns;
  std::vector<double> center(columns);
  std::vector<double> squares(columns);
  double added = 0;
  each_valid_row(table, [&](Index, const auto* x) {
    for (Index c = 0; c < columns; ++c) center[c] += static_cast<double>(x[c]);
    added += 1;
    return true;
  });
  if (added == 0) return count;
  for (double& sum : center) sum /= added;
  each_valid_row(table, [&](Index, const auto* x) {
    for (Index c = 0; c < columns; ++c) {
      const double deviation = static_cast<double>(x[c]) - center[c];
      squares[c] += deviation * deviation;
    }
    return true;
  });
  const double total = count + added;
  for (Index c = 0; c < columns; ++c) {
    const double shift = center[c] - mean[c];
    mean[c] += shift * (added / total);
    variance[c] =
        (variance[c] * count + squares[c] + shift * shift * count * added / total) / total;
  }
  return total;
}

Index first_outside(const NumberTable& table, std::span<const double> low,
                    std::span<const double> high) {
  const Index step = low.size() == 1 ? 0 : 1;
  Index found = -1;
  each_valid_row(table, [&](Index row, const auto* x) {
    for (Index c = 0; c < table.columns; ++c) {
      const auto v = static_cast<double>(x[c]);
      if (v >= low[c * step] && v <= high[c * step]) continue;
      found = row * table.columns + c;
      return false;
    }
    return true;
  });
  return found;
}

bool all_within(const Numbers& numbers, Index count, double size) {
  const auto small = [size](auto value) { return std::abs(static_cast<double>(value)) <= size; };
  return numbers.visit([&](const auto* x) {
    return sizeof *x <= 2 || std::ranges::all_of(std::span(x, count), small);
  });
}

// This is the inside-out form of Fisher and Yates's shuffle.
void shuffle(uint64_t key, Index count, Index size, int64_t* rows) {
  Random random{key};
  for (int64_t* row = rows; count > 0; --count, row += size) {
    for (Index k = 0; k < size; ++k) {
      row[k] = k;
      std::swap(row[k], row[random.below(k + 1)]);
    }
  }
}

// The sums are taken in float64, so that equal numbers give exactly 0.
void standardize_batches(const float* numbers, const int64_t* order, Index pass_size,
                         Index batch_size, std::span<float> out) {
  for (Index first = 0, size = 0; first < std::ssize(out); first += size) {
    size = std::min(batch_size, pass_size - first % pass_size);
    const std::span batch = out.subspan(first, size);
    for (Index k = 0; k < size; ++k) batch[k] = numbers[order ? order[first + k] : first + k];
    const double mean =
        std::reduce(batch.begin(), batch.end(), 0.0, [](double x, double y) { return x + y; }) /
        static_cast<double>(size);
    const double squares = std::transform_reduce(batch.begin(), batch.end(), 0.0, std::plus<>(),
                                                 [=](double x) { return (x - mean) * (x - mean); });
    const double scale =
        1 / (std::sqrt(squares / static_cast<double>(std::max<Index>(size - 1, 1))) + 1e-8);
    for (float& x : batch) x = static_cast<float>((x - mean) * scale);
  }
}

Episodes follow_episodes(const Outcomes& outcomes, double gamma, double* progress,
                         double* discounted) {
  Episodes ended;
  for (Index row = 0; row < outcomes.steps * outcomes.envs;) {
    for (Index env = 0; env < outcomes.envs; ++env, ++row) {
      if (!outcomes.valid[row]) continue;
      double* open = progress + 3 * env;
      open[0] += outcomes.reward[row];
      open[1] += 1;
      open[2] = gamma * open[2] + outcomes.reward[row];
      if (discounted) discounted[row] = open[2];
      if (outcomes.terminated[row] || outcomes.truncated[row]) {
        ended.returns.push_back(open[0]);
        ended.lengths.push_back(static_cast<int64_t>(open[1]));
        std::fill_n(open, 3, 0.0);
      }
    }
  }
  return ended;
}

}  // namespace fastrl
