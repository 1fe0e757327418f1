// TRPO's step of the policy. fastrl/engine/torch_trust_region.py defines it.
#pragma once

#include <span>

#include "engine/policy_gradient.h"

namespace fastrl {

struct TrustRegion {
  std::span<const int64_t> subset;  // the samples of the gradient and the Fisher matrix
  double max_kl;
  Index cg_steps;
  float cg_tolerance, cg_damping;
  double backtrack_ratio;
  Index max_backtracks;
};

struct TrustRegionResult {
  double policy_loss, entropy;  // before the step
  double kl, step_size;         // zero where no step was accepted
  Index backtracks;
  bool accepted;
};

// For a model with no shared trunk. Where no step is accepted, the weights keep their bits.
TrustRegionResult step_within(const TrustRegion& region, const ActorCritic& model,
                              const Experience& experience, const Targets& targets, Crew& crew,
                              Interrupt& interrupt);

}  // namespace fastrl
