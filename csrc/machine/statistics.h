// The bookkeeping around an update. Both engines use it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/numbers.h"

namespace fastrl {

// A table of rows, of which those where `valid` is false don't count. A null `valid` counts all.
struct NumberTable {
  Numbers numbers;
  Index rows, columns;
  const uint8_t* valid;
};

// Merges the table into running moments of each column that stand for `count` rows so far.
// Returns the new count.
double absorb(const NumberTable& table, double count, double* mean, double* variance);

// The flat index of the first element that is NaN or outside its column's bounds, or -1.
// Bounds of length one serve every column.
Index first_outside(const NumberTable& table, std::span<const double> low,
                    std::span<const double> high);

// Whether no number is NaN or larger in magnitude than `size`. Integers of up to 16 bits pass
// unread, which saves reading images, so `size` must be beyond their range.
bool all_within(const Numbers& numbers, Index count, double size);

// Fills each of `count` rows with a permutation.
void shuffle(uint64_t key, Index count, Index size, int64_t* rows);

// Writes the number at each position of an order, standardised within its minibatch. A null order
// is the numbers' own. The deviation has Bessel's correction.
void standardize_batches(const float* numbers, const int64_t* order, Index pass_size,
                         Index batch_size, std::span<float> out);

// What a rollout's steps gave, as [steps, envs] tables.
struct Outcomes {
  Index steps, envs;
  const float* reward;
  const uint8_t* terminated;
  const uint8_t* truncated;
  const uint8_t* valid;
};

struct Episodes {
  std::vector<double> returns;
  std::vector<int64_t> lengths;
};

// Follows each environment's episodes through a rollout, and returns those that end in it.
// `progress` is [envs, 3]: the return, length and discounted return of each open episode.
// `discounted`, unless null, gets the last of those after every step.
Episodes follow_episodes(const Outcomes& outcomes, double gamma, double* progress,
                         double* discounted);

}  // namespace fastrl
