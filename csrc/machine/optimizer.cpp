#include "machine/optimizer.h"

#include <algorithm>
#include <cmath>

#include "core/dispatch.h"
#include "machine/not_finite.h"

namespace fastrl {

double clipping(double squared_norm, double max_norm) {
  if (!std::isfinite(squared_norm)) throw NotFinite("the gradient is not finite");
  return max_norm > 0 ? std::min(1.0, max_norm / (std::sqrt(squared_norm) + 1e-6)) : 1.0;
}

void SlotStepper::prepare(const Slot& slot, float steps) {
  const OptimizerSettings& s = slot.settings;
  const double rate = rates_[slot.rate];
  const double weight_decay = rates_[slot.rate + 1];
  const double momentum = rates_[slot.rate + 2];
  const double square_decay = rates_[slot.rate + 3];
  const auto unbiased = [&](double decay) {
    return s.rule == Rule::kAdam ? 1 - std::pow(decay, steps) : 1.0;
  };
  step_ = {.rule = s.rule,
           .nesterov = s.nesterov,
           .gradient_scale = 1,
           .l2 = static_cast<float>(s.decoupled ? 0 : weight_decay),
           .decay = static_cast<float>(s.decoupled ? 1 - rate * weight_decay : 1),
           .momentum = static_cast<float>(momentum),
           .mean_weight = static_cast<float>(1 - momentum),
           .square_weight = static_cast<float>(1 - square_decay),
           .rate = static_cast<float>(rate / unbiased(momentum)),
           .correction = static_cast<float>(1 / std::sqrt(unbiased(square_decay))),
           .epsilon = static_cast<float>(s.epsilon)};
  prepared_group_ = slot.rate;
  prepared_steps_ = steps;
}

SlotStep SlotStepper::next(const Slot& slot, const float* gradient, double scale) {
  const auto state = [&](size_t k) {
    return slot.state[k] < 0 ? nullptr : tensors_[slot.state[k]];
  };
  const float steps = state(0) ? *state(0) += 1 : 0;
  if (slot.rate != prepared_group_ || steps != prepared_steps_) prepare(slot, steps);
  step_.gradient_scale = static_cast<float>(slot.settings.maximize ? -scale : scale);
  return {step_, gradient, {state(1), state(2), state(3)}, tensors_[slot.parameter]};
}

void SlotStep::take(Index first, Index size) const {
  const auto from = [=](float* moment) { return moment ? moment + first : nullptr; };
  const Moments own{from(moments.mean), from(moments.square), from(moments.extra)};
  kernels().optimizers->step(step, gradient + first, own, parameter + first, size);
}

}  // namespace fastrl
