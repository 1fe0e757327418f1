#include "cpu/elementary.h"
#include "cpu/kernels.h"

namespace fastrl::FASTRL_LEVEL {
namespace {

template <class V>
FASTRL_INLINE V running_mean(float* mean, V x, float weight) {
  const V before = load<V>(mean);
  const V after = before + (x - before) * weight;
  store(mean, after);
  return after;
}

// `with_momentum`, `adam` and `rmsprop` each return the direction in which element i moves, from
// its gradient g.
template <class V>
FASTRL_INLINE V with_momentum(const OptimizerStep& s, float* mean, Index i, V g) {
  if (mean == nullptr) return g;
  const V velocity = load<V>(mean + i) * s.momentum + g;
  store(mean + i, velocity);
  return s.nesterov ? g + s.momentum * velocity : velocity;
}

template <class V>
FASTRL_INLINE V adam(const OptimizerStep& s, const Moments& m, Index i, V g) {
  V square = running_mean(m.square + i, g * g, s.square_weight);
  if (m.extra) store(m.extra + i, square = at_least(square, load<V>(m.extra + i)));
  return running_mean(m.mean + i, g, s.mean_weight) / (sqrt(square) * s.correction + s.epsilon);
}

template <class V>
FASTRL_INLINE V rmsprop(const OptimizerStep& s, const Moments& m, Index i, V g) {
  V square = running_mean(m.square + i, g * g, s.square_weight);
  if (m.extra) {
    const V mean = running_mean(m.extra + i, g, s.square_weight);
    square -= mean * mean;
  }
  return with_momentum(s, m.mean, i, g / (sqrt(square) + s.epsilon));
}

// Bound by the divider: a square root and a division for each element.
void step(const OptimizerStep& step, const float* gradient, const Moments& moments,
          float* parameter, Index size) {
  const OptimizerStep s = step;  // copies, which no store can change
  const Moments m = moments;
  const auto each = [=](const auto& direction) {
    for_lanes<float>(size, [=]<class V>(Index i, V) {
      const V p = load<V>(parameter + i);
      const V g = load<V>(gradient + i) * s.gradient_scale + s.l2 * p;
      store(parameter + i, p * s.decay - s.rate * direction(i, g));
    });
  };
  switch (s.rule) {
    case Rule::kAdam:
      return each([=](Index i, auto g) { return adam(s, m, i, g); });
    case Rule::kRmsprop:
      return each([=](Index i, auto g) { return rmsprop(s, m, i, g); });
    case Rule::kSgd:
      return each([=](Index i, auto g) { return with_momentum(s, m.mean, i, g); });
  }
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
    store(target + i, from + tau * (load<V>(source + i) - from));
  });
}

}  // namespace

constinit const OptimizerKernels kOptimizers{step, squared_norm, add_scaled, follow};

}  // namespace fastrl::FASTRL_LEVEL
