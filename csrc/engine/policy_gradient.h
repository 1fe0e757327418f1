// Minibatch descent on a policy-gradient loss: the update of A2C and PPO, and TRPO's critic.
// fastrl/engine/torch_update.py defines it.
#pragma once

#include <span>

#include "cpu/losses.h"
#include "engine/experience.h"
#include "engine/optimizer.h"

namespace fastrl {

// One number a sample.
struct Targets {
  const float* advantage;
  const float* value_target;
  const float* old_value;
};

struct Descent {
  Objective objective;
  bool policy, critic;  // which networks train
  bool normalize_batch;
  double max_grad_norm, stop_kl;  // 0 is off
  Index batch_size;
  // The samples of each pass, which is cut into minibatches; the last may be short.
  std::span<const int64_t> order;
  Index pass_size;
};

struct DescentResult {
  LossTotals totals;
  Index samples, steps;
  bool stopped;
};

// The gradient of a minibatch's loss.
class LossGradient {
 public:
  LossGradient(const ActorCritic& model, const Experience& experience, const Targets& targets,
               const Descent& descent, Crew& crew);

  // Takes `step` first, on the last gradient, and measures the new one for it afterwards.
  LossTotals compute(std::span<const int64_t> samples, PendingStep& step, Interrupt& interrupt);
  [[nodiscard]] float* gradient() const { return gradients_.data(); }

 private:
  struct Minibatch {
    std::span<const int64_t> samples;
    float advantage_shift, advantage_scale;
  };

  [[nodiscard]] Minibatch describe(std::span<const int64_t> samples) const;
  LossTotals shard_gradient(const Minibatch& batch, Index shard, bool policy, bool critic,
                            Workspace& w, Interrupt& interrupt) const;
  void policy_block(const Minibatch& batch, Workspace& w, LossTotals& totals) const;
  void critic_block(const Minibatch& batch, Workspace& w, LossTotals& totals) const;

  const ActorCritic& model_;
  const Experience& experience_;
  Targets targets_;
  Descent descent_;
  Crew& crew_;
  Scratch<float> gradients_;
};

DescentResult descend(const ActorCritic& model, const Experience& experience,
                      const Targets& targets, const Descent& descent,
                      std::span<const Optimizer> optimizers, Crew& crew, Interrupt& interrupt);

}  // namespace fastrl
