// Networks for a few rows at a time, as when acting in a few environments.
//
// A block would leave most lanes idle. Here outputs lie along the lanes, on transposed copies of
// the weights. Each output is summed in the same order as in a block, so the bits are the same.
#pragma once

#include <vector>

#include "engine/mlp.h"

namespace fastrl {

class NarrowMlp {
 public:
  static constexpr Index kMostRows = 4;

  // The networks follow one another.
  NarrowMlp(std::initializer_list<const Mlp*> networks);

  // From a row-major table to a block, whose later lanes repeat the last row.
  const float* forward(const float* table, Index rows);

 private:
  std::vector<Dense> layers_;
  std::vector<std::vector<float>> weights_;
  Scratch<float> even_, odd_, output_;
};

}  // namespace fastrl
