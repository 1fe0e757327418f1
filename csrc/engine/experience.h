// A rollout as the networks see it, and the passes over it that change no weight.
#pragma once

#include <vector>

#include "cpu/losses.h"
#include "engine/crew.h"

namespace fastrl {

// Tables of steps * envs rows.
struct RolloutView {
  Index steps, envs;
  std::vector<Numbers> obs, next_obs;
  Numbers action;
  const uint8_t* terminated;
  const uint8_t* valid;
  const uint8_t* mask;        // may be null
  const float* log_prob;      // may be null
  const float* distribution;  // as acting computed it; may be null, and needs log_prob
};

// Its tables hold the rollout's valid rows alone, in order: these are the samples.
class Experience {
 public:
  // The policy as it is now becomes the old one.
  Experience(const ActorCritic& model, RolloutView rollout, Crew& crew, Interrupt& interrupt);

  [[nodiscard]] Index size() const { return std::ssize(rows_); }

  // By row of the rollout; zero where a row is not valid, and next_value after a termination.
  void values(float* value, float* next_value, Interrupt& interrupt) const;

  // The current policy's means over all samples. Without `advantage`, only entropy and KL count.
  [[nodiscard]] LossTotals mean_losses(const Objective& objective, const float* advantage,
                                       Interrupt& interrupt) const;

  // Starts a pass over some samples.
  void begin(Pass& pass, const int64_t* samples, Index count) const {
    pass.begin(features_.data(), samples, count);
  }

  // For the samples of the workspace's pass: runs the policy, and fills the workspace's actions,
  // scores and, `with_kl`, old distribution. Returns the current distribution.
  const float* score(Workspace& w, bool with_kl) const;

  [[nodiscard]] const float* masks() const { return rollout_.mask ? masks_.data() : nullptr; }
  [[nodiscard]] const float* old_log_prob() const { return old_log_prob_.data(); }
  [[nodiscard]] const int64_t* in_order() const { return in_order_.data(); }

 private:
  void copy_actions_and_masks();
  void copy_old_policy();
  void record_old_policy(Interrupt& interrupt);
  void critic_on(const float* features, std::span<const int64_t> rows, float* out,
                 Interrupt& interrupt) const;

  const ActorCritic& model_;
  RolloutView rollout_;
  Crew& crew_;
  std::vector<int64_t> rows_, in_order_;
  Scratch<float> features_, action_, masks_, old_, old_log_prob_;
};

}  // namespace fastrl
