// torch.optim's Adam and RMSprop, in place on torch's parameters and optimizer state.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/mlp.h"

namespace fastrl {

// A parameter and the optimizer's state for it. RMSprop has no `mean`.
struct Slot {
  Parameter parameter;
  float* steps;
  float* mean;
  float* square;
};

struct Optimizer {
  double lr, mean_decay, square_decay, epsilon;
  std::vector<Slot> slots;

  // Steps the policy's slots, the critic's, or both, on a flat gradient whose norm over those is
  // first clipped to `max_norm` (0 is off). Throws, changing nothing, if that norm is not finite.
  void step(const float* gradient, bool policy, bool critic, double max_norm) const;
};

bool all_finite(std::span<const Parameter> parameters);

// A copy of every parameter and of the optimizers' state, to undo a failed update.
class Snapshot {
 public:
  Snapshot(std::span<const Parameter> parameters, std::span<const Optimizer> optimizers);
  void restore() const;

 private:
  std::vector<std::span<float>> parts_;
  Scratch<float> saved_;
};

}  // namespace fastrl
