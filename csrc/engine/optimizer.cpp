#include "engine/optimizer.h"

#include <algorithm>
#include <cmath>

#include "core/dispatch.h"
#include "engine/not_finite.h"

namespace fastrl {

void Optimizer::step(const float* gradient, bool policy, bool critic, double max_norm) const {
  const OptimizerKernels& kernel = *kernels().optimizers;
  const auto trained = [&](const Slot& slot) { return slot.parameter.of_policy ? policy : critic; };
  double squares = 0;
  for (const Slot& slot : slots) {
    if (trained(slot)) {
      squares += kernel.squared_norm(gradient + slot.parameter.at, slot.parameter.size);
    }
  }
  if (!std::isfinite(squares)) throw NotFinite("the gradient is not finite");
  const double scale = max_norm > 0 ? std::min(1.0, max_norm / (std::sqrt(squares) + 1e-6)) : 1.0;

  MomentStep step{.gradient_scale = static_cast<float>(scale),
                  .mean_weight = static_cast<float>(1 - mean_decay),
                  .square_weight = static_cast<float>(1 - square_decay),
                  .rate = static_cast<float>(lr),
                  .correction = 1,
                  .epsilon = static_cast<float>(epsilon)};
  float corrected_for = 0;
  for (const Slot& slot : slots) {
    if (!trained(slot)) continue;
    const float steps = *slot.steps += 1;
    if (slot.mean && steps != corrected_for) {
      step.rate = static_cast<float>(lr / (1 - std::pow(mean_decay, steps)));
      step.correction = static_cast<float>(1 / std::sqrt(1 - std::pow(square_decay, steps)));
      corrected_for = steps;
    }
    const Parameter& p = slot.parameter;
    kernel.step(step, gradient + p.at, slot.mean, slot.square, p.data, p.size);
  }
}

bool all_finite(std::span<const Parameter> parameters) {
  return std::ranges::all_of(parameters, [](const Parameter& parameter) {
    return std::isfinite(kernels().optimizers->squared_norm(parameter.data, parameter.size));
  });
}

Snapshot::Snapshot(std::span<const Parameter> parameters, std::span<const Optimizer> optimizers) {
  parts_.reserve(4 * parameters.size());
  for (const Parameter& parameter : parameters) parts_.emplace_back(parameter.data, parameter.size);
  for (const Optimizer& optimizer : optimizers) {
    for (const Slot& slot : optimizer.slots) {
      parts_.emplace_back(slot.steps, 1);
      parts_.emplace_back(slot.square, slot.parameter.size);
      if (slot.mean) parts_.emplace_back(slot.mean, slot.parameter.size);
    }
  }
  Index size = 0;
  for (const auto part : parts_) size += std::ssize(part);
  saved_ = Scratch<float>(size);
  float* to = saved_.data();
  for (const auto part : parts_) to = std::ranges::copy(part, to).out;
}

void Snapshot::restore() const {
  const float* from = saved_.data();
  for (const auto part : parts_) {
    std::copy_n(from, part.size(), part.data());
    from += part.size();
  }
}

}  // namespace fastrl
