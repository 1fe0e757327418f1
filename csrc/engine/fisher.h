// Products with the policy's Fisher matrix, as J^T M J v: J is the network's Jacobian, and M the
// distribution's own Fisher matrix. That is the Hessian of the KL divergence only at the weights
// where the activations were taken.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include "engine/experience.h"

namespace fastrl {

// Vectors are the start of a flat gradient: the policy's part, with zeros between its parameters.
class Fisher {
 public:
  // Runs the policy once, and keeps its activations. The model must have no shared trunk.
  Fisher(const ActorCritic& model, const Experience& experience, std::span<const int64_t> samples,
         Crew& crew, Interrupt& interrupt);

  // The result lasts until the next call.
  const float* times(const float* v, Interrupt& interrupt);

 private:
  const ActorCritic& model_;
  Crew& crew_;
  Index rows_;
  std::deque<Pass> passes_;
  std::vector<float> products_;  // one a shard
};

}  // namespace fastrl
