#include "cpu/elementary.h"
#include "cpu/kernels.h"

namespace fastrl::FASTRL_LEVEL {
namespace {

// Bound by the divider: a square root and a division for each element.
void step(const MomentStep& step, const float* gradient, float* mean, float* square,
          float* parameter, Index size) {
  for_lanes<float>(size, [=]<class V>(Index i, V) {
    const V g = load<V>(gradient + i) * step.gradient_scale;
    V m = g;
    if (mean) {
      m = load<V>(mean + i);
      m += (g - m) * step.mean_weight;
      store(mean + i, m);
    }
    const V v = load<V>(square + i) * (1 - step.square_weight) + g * g * step.square_weight;
    store(square + i, v);
    const V move = step.rate * m / (sqrt(v) * step.correction + step.epsilon);
    store(parameter + i, load<V>(parameter + i) - move);
  });
}

double squared_norm(const float* x, Index size) {
  Floats totals[4] = {};  // four chains, to hide the latency of each
  Index i = 0;
  for (; i + 4 * kLanes <= size; i += 4 * kLanes) {
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) totals[k] += load(x + i + k * kLanes) * load(x + i + k * kLanes);
  }
  float total = sum(totals[0] + totals[1] + totals[2] + totals[3]);
  for (; i < size; ++i) total += x[i] * x[i];
  return total;
}

void add_scaled(float factor, const float* x, float* y, Index size) {
  for_lanes<float>(
      size, [=]<class V>(Index i, V) { store(y + i, load<V>(y + i) + factor * load<V>(x + i)); });
}

void follow(float tau, const float* source, float* target, Index size) {
  for_lanes<float>(size, [=]<class V>(Index i, V) {
    const V from = load<V>(target + i);
    const V to = load<V>(source + i);
    store(target + i, tau == 1 ? to : from + tau * (to - from));
  });
}

}  // namespace

constinit const OptimizerKernels kOptimizers{step, squared_norm, add_scaled, follow};

}  // namespace fastrl::FASTRL_LEVEL
