// One step of torch.optim's Adam, RMSprop and SGD on one tensor, and the vector sums around it.
#pragma once

#include <cstdint>

#include "core/index.h"

namespace fastrl {

enum class Rule : uint8_t { kAdam, kRmsprop, kSgd };

struct OptimizerStep {
  Rule rule;
  bool nesterov;
  float gradient_scale, l2;          // the gradient is scaled, and gains l2 times the parameter
  float decay;                       // multiplies the parameter
  float momentum;                    // only RMSprop and SGD read it
  float mean_weight, square_weight;  // the new gradient's share in each running mean
  float rate, correction, epsilon;   // the divisor is sqrt(square) * correction + epsilon
};

// A parameter's optimizer state. A pointer is null where the rule's settings don't need it.
struct Moments {
  float* mean;    // Adam's running mean of the gradient, or the momentum buffer
  float* square;  // the running mean of the squared gradient
  float* extra;   // AMSGrad's largest square, or the mean of centred RMSprop
};

struct OptimizerKernels {
  void (*step)(const OptimizerStep& step, const float* gradient, const Moments& moments,
               float* parameter, Index size);
  double (*squared_norm)(const float* x, Index size);
  // y += factor * x
  void (*add_scaled)(float factor, const float* x, float* y, Index size);
  // Polyak averaging: target += tau * (source - target).
  void (*follow)(float tau, const float* source, float* target, Index size);
};

}  // namespace fastrl
