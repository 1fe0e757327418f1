// The losses of policy-gradient methods, on one feature of a block (see dense.h).
// fastrl/algorithms/ defines them.
#pragma once

#include <cstdint>

#include "cpu/distributions.h"

namespace fastrl {

// What multiplies the advantage: log pi, the ratio to the old policy, or PPO's clipped ratio.
enum class Surrogate : uint8_t { kLogProb, kRatio, kClipped };

struct Objective {
  Surrogate surrogate;
  float clip_range, kl_coef, entropy_coef, value_coef;
  bool huber;
  float value_clip;  // 0 is off
};

// Sums over rows.
struct LossTotals {
  double policy_loss, value_loss, entropy, kl, clipped;
};

// Both add to `totals`, and write the derivatives of `share` times the summed loss.
struct LossKernels {
  void (*policy)(const Objective& objective, const Scores<float>& scores, const float* old_log_prob,
                 const float* advantage, Index rows, float share, const Scores<float>& weights,
                 LossTotals& totals);
  void (*value)(const Objective& objective, const float* value, const float* old_value,
                const float* value_target, Index rows, float share, float* gradient,
                LossTotals& totals);
};

}  // namespace fastrl
