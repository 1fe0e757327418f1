// torch.optim's Adam, AdamW, RMSprop and SGD, in place on torch's parameters and optimizer state.
#pragma once

#include <array>
#include <vector>

#include "cpu/optimizers.h"

namespace fastrl {

// A parameter group has these among the rates of each run: its learning rate, its weight decay, its
// momentum or Adam's first beta, and the decay of its mean square.
constexpr Index kRates = 4;

// The rest of one parameter group's settings.
struct OptimizerSettings {
  Rule rule;
  double epsilon;
  bool decoupled, maximize, nesterov;
};

// One parameter. Tensors are given by their number, or -1.
struct Slot {
  Index parameter;
  std::array<Index, 4> state;  // the count of steps, and the Moments
  OptimizerSettings settings;
  Index rate;      // where its group's rates begin
  Index gradient;  // a place in shared memory
  Index strand;    // the strand that computed the gradient
};

struct Optimizer {
  std::vector<Slot> slots;
  Index max_norm;  // the place of the bound on the gradient's norm; a bound of 0 is off
};

// Returns the factor that clips a gradient of this squared norm. Throws if that is not finite.
double clipping(double squared_norm, double max_norm);

// One step of a slot's parameter, which can be taken piece by piece.
struct SlotStep {
  void take(Index first, Index size) const;

  OptimizerStep step;
  const float* gradient;
  Moments moments;
  float* parameter;
};

// Prepares the steps of slots, one after another.
class SlotStepper {
 public:
  SlotStepper(float* const* tensors, const double* rates) : tensors_(tensors), rates_(rates) {}

  // Adds one to the slot's count of steps, and returns the step to take.
  SlotStep next(const Slot& slot, const float* gradient, double scale);

 private:
  void prepare(const Slot& slot, float steps);

  float* const* tensors_;
  const double* rates_;
  OptimizerStep step_{};
  Index prepared_group_ = -1;
  float prepared_steps_ = 0;
};

}  // namespace fastrl
