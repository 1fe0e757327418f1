#include "engine/optimizer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/dispatch.h"
#include "engine/not_finite.h"

namespace fastrl {

namespace {

// What the gradient is multiplied by.
double clipping(double squared_norm, double max_norm) {
  if (!std::isfinite(squared_norm)) throw NotFinite("the gradient is not finite");
  return max_norm > 0 ? std::min(1.0, max_norm / (std::sqrt(squared_norm) + 1e-6)) : 1.0;
}

}  // namespace

void Optimizer::step(const float* gradient, double max_norm) const {
  const double scale =
      clipping(squared_norm(gradient, true) + squared_norm(gradient, false), max_norm);
  for (const bool of_policy : {true, false}) apply(gradient, of_policy, scale);
}

double Optimizer::squared_norm(const float* gradient, bool of_policy) const {
  double total = 0;
  for (const Slot& slot : slots) {
    const Parameter& p = slot.parameter;
    if (p.of_policy == of_policy)
      total += kernels().optimizers->squared_norm(gradient + p.at, p.size);
  }
  return total;
}

void Optimizer::apply(const float* gradient, bool of_policy, double scale) const {
  MomentStep step{.gradient_scale = static_cast<float>(scale),
                  .mean_weight = static_cast<float>(1 - mean_decay),
                  .square_weight = static_cast<float>(1 - square_decay),
                  .rate = static_cast<float>(lr),
                  .correction = 1,
                  .epsilon = static_cast<float>(epsilon)};
  float corrected_for = 0;
  for (const Slot& slot : slots) {
    if (slot.parameter.of_policy != of_policy) continue;
    const float steps = *slot.steps += 1;
    if (slot.mean && steps != corrected_for) {
      step.rate = static_cast<float>(lr / (1 - std::pow(mean_decay, steps)));
      step.correction = static_cast<float>(1 / std::sqrt(1 - std::pow(square_decay, steps)));
      corrected_for = steps;
    }
    const Parameter& p = slot.parameter;
    kernels().optimizers->step(step, gradient + p.at, slot.mean, slot.square, p.data, p.size);
  }
}

PendingStep::PendingStep(std::span<const Optimizer> optimizers, double max_norm)
    : optimizers_(optimizers), max_norm_(max_norm), scales_(optimizers.size()) {
  for (Network& network : networks_) network.squared_norms.resize(optimizers.size());
}

void PendingStep::measure(const float* gradient, bool of_policy) {
  Network& network = networks_[of_policy];
  for (size_t k = 0; k < optimizers_.size(); ++k) {
    network.squared_norms[k] = optimizers_[k].squared_norm(gradient, of_policy);
  }
  network.measured = true;
}

void PendingStep::approve() {
  for (size_t k = 0; k < optimizers_.size(); ++k) {
    scales_[k] = clipping(networks_[0].squared_norms[k] + networks_[1].squared_norms[k], max_norm_);
  }
  for (Network& network : networks_) network.due = std::exchange(network.measured, false);
}

void PendingStep::take(const float* gradient, bool of_policy) {
  if (!std::exchange(networks_[of_policy].due, false)) return;
  for (size_t k = 0; k < optimizers_.size(); ++k)
    optimizers_[k].apply(gradient, of_policy, scales_[k]);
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
