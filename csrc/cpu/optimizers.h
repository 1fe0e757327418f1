// One step of torch.optim's Adam and RMSprop on one tensor, and the vector sums around it.
#pragma once

#include "core/index.h"

namespace fastrl {

// parameter -= rate * m / (sqrt(v) * correction + epsilon), where v is a running mean of the
// squared gradient, and m one of the gradient (Adam) or the gradient itself (RMSprop).
struct MomentStep {
  float gradient_scale;
  float mean_weight, square_weight;  // of the new gradient in m and v
  float rate, correction, epsilon;
};

struct OptimizerKernels {
  // `mean` is null for RMSprop.
  void (*step)(const MomentStep& step, const float* gradient, float* mean, float* square,
               float* parameter, Index size);
  double (*squared_norm)(const float* x, Index size);
  // y += factor * x
  void (*add_scaled)(float factor, const float* x, float* y, Index size);
  // Polyak averaging: target += tau * (source - target), and an exact copy at 1.
  void (*follow)(float tau, const float* source, float* target, Index size);
};

}  // namespace fastrl
