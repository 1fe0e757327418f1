// torch.optim's Adam and RMSprop, in place on torch's parameters and optimizer state.
#pragma once

#include <array>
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

  // On a flat gradient, whose norm is first clipped to `max_norm` (0 is off). Throws, changing
  // nothing, if that norm is not finite.
  void step(const float* gradient, double max_norm) const;

  // The halves of a step, for the policy's slots or for the critic's.
  [[nodiscard]] double squared_norm(const float* gradient, bool of_policy) const;
  void apply(const float* gradient, bool of_policy, double scale) const;
};

// A step of some optimizers, in stages. Only `approve` needs both networks, so each can be measured
// and stepped by the thread that has it in its cache.
class PendingStep {
 public:
  PendingStep(std::span<const Optimizer> optimizers, double max_norm);

  void measure(const float* gradient, bool of_policy);
  // Makes the step due for the networks that were measured. Throws if a norm is not finite.
  void approve();
  // Steps a network, if that is due.
  void take(const float* gradient, bool of_policy);

 private:
  struct Network {
    std::vector<double> squared_norms;  // for each optimizer
    bool measured = false, due = false;
  };

  std::span<const Optimizer> optimizers_;
  double max_norm_;
  std::vector<double> scales_;
  std::array<Network, 2> networks_;  // the critic, and the policy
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
