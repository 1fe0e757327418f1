// Off-policy learning within a rollout: store the last step, update, act on the next.
// fastrl/engine/torch_exploring.py defines it.
#pragma once

#include <vector>

#include "machine/learner.h"

namespace fastrl {

// Tables of steps * envs rows; `obs` has one step more.
struct Exploration {
  Index steps, envs;
  std::vector<Numbers> obs;
  std::vector<Numbers> finals;  // written only where an episode ends
  // The steps as Replay::add takes them, with the next step's obs as next_obs.
  Steps ongoing;
  Steps ending;   // the same steps, with `finals` as next_obs
  uint8_t* mask;  // `choices` flags a row, with one step more; null if there are no masks
  Index choices;
  const uint8_t* valid;
  const uint8_t* forced;  // these rows' actions are already there
  float* continuous;      // the action goes to whichever of these two isn't null
  int64_t* discrete;
  const int64_t* due;  // the number of updates after each step
  const double* rates;
  int64_t first_update, first_step;
  // A step with a larger value is refused. Each leaf has a limit, and the last is the reward's.
  std::vector<double> limits;
};

class Explorer {
 public:
  // `acting` is the program of `machine`, from encoded observations and their masks to actions.
  Explorer(Exploration tables, const Sampling& sampling, const Program& acting, Machine& machine,
           const Encoder& encoder, Learner& learner, Replay& replay);

  // Learns from the step before, and then acts, unless `step` is past the last. Slow environments
  // then take their step while another thread begins the next update.
  void advance(Index step, Interrupt& interrupt);

 private:
  void require_within_limits(int64_t row, bool ended) const;
  void store(Index step);
  void act(Index step, Interrupt& interrupt);
  [[nodiscard]] bool overlap_pays() const;

  Exploration tables_;
  const Sampling& sampling_;
  const Program& acting_;
  Machine& machine_;
  Learner& learner_;
  Replay& replay_;
  Features features_, final_;
  Table obs_{};  // the encoded observations of the step under way
  Scratch<float> action_;
  int64_t update_;
  double update_seconds_;
  int64_t most_due_ = 0;  // the most updates that follow any one step
  // When `advance` last returned, and the mean time until its next call: the environments' step.
  double left_at_ = 0, step_seconds_ = 0;
};

}  // namespace fastrl
