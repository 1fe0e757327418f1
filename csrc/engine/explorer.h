// Off-policy learning within a rollout: store the last step, update, act on the next.
// fastrl/engine/torch_exploring.py defines it.
#pragma once

#include <vector>

#include "engine/learner.h"

namespace fastrl {

// Tables of steps * envs rows; `obs` has one step more.
struct Exploration {
  Index steps, envs;
  std::vector<Numbers> obs;
  std::vector<Numbers> finals;  // written only where an episode ends
  Steps ongoing;                // the same as bytes, with the following step's obs as next_obs
  Steps ending;                 // and with `finals` as next_obs
  const uint8_t* valid;
  const uint8_t* forced;  // these rows' actions are already there
  float* continuous;      // the action goes to whichever of these two isn't null
  int64_t* discrete;
  const int64_t* due;  // updates after each step
  const double* rates;
  int64_t first_update, first_step;
};

class Explorer {
 public:
  Explorer(Exploration tables, const Recipe& recipe, const Stage& acting, const Encoder& encoder,
           Machine& machine, Learner& learner, Replay& replay);

  // Learns from the step before, and then acts, unless `step` is past the last.
  void advance(Index step, Interrupt& interrupt);

  // The sizes beyond which a step is refused: one for each leaf, and then the reward's.
  void limit(std::vector<double> sizes);

 private:
  void require_within_limits(int64_t row, bool ended) const;
  void store(Index step);
  void act(Index step, Interrupt& interrupt);

  Exploration tables_;
  const Recipe& recipe_;
  const Stage& acting_;
  const Encoder& encoder_;
  Machine& machine_;
  Learner& learner_;
  Replay& replay_;
  Scratch<float> features_, action_;
  std::pair<const float*, Index> input_;
  Tables acting_tables_;
  std::vector<int64_t> rows_;
  int64_t update_;
  std::vector<double> limits_;
};

}  // namespace fastrl
