#include "engine/policy_gradient.h"

#include <array>
#include <cmath>

#include "core/dispatch.h"
#include "engine/shards.h"

namespace fastrl {
namespace {

void operator+=(LossTotals& sum, const LossTotals& part) {
  sum.policy_loss += part.policy_loss;
  sum.value_loss += part.value_loss;
  sum.entropy += part.entropy;
  sum.kl += part.kl;
  sum.clipped += part.clipped;
}

}  // namespace

LossGradient::LossGradient(const ActorCritic& model, const Experience& experience,
                           const Targets& targets, const Descent& descent, Crew& crew)
    : model_(model),
      experience_(experience),
      targets_(targets),
      descent_(descent),
      crew_(crew),
      gradients_(shard_count(std::min(descent.batch_size, descent.pass_size)) * model.flat_size) {}

LossGradient::Minibatch LossGradient::describe(std::span<const int64_t> samples) const {
  if (!descent_.normalize_batch || !descent_.policy) return {samples, 0, 1};
  const auto count = static_cast<double>(samples.size());
  double mean = 0;
  for (const int64_t i : samples) mean += targets_.advantage[i];
  mean /= count;
  double squares = 0;
  for (const int64_t i : samples) {
    squares += (targets_.advantage[i] - mean) * (targets_.advantage[i] - mean);
  }
  const double deviation = std::sqrt(squares / std::max(count - 1, 1.0));
  return {samples, static_cast<float>(mean), static_cast<float>(1 / (deviation + 1e-8))};
}

void LossGradient::policy_block(const Minibatch& batch, Workspace& w, LossTotals& totals) const {
  const Index rows = w.pass.rows();
  const bool with_kl = descent_.objective.kl_coef != 0 || descent_.stop_kl > 0;
  const float* distribution = experience_.score(w, with_kl);
  w.pass.gather(experience_.old_log_prob(), 1, w.first_column);
  w.pass.gather(targets_.advantage, 1, w.second_column);
  for (Index i = 0; i < rows; ++i) {
    w.second_column[i] = (w.second_column[i] - batch.advantage_shift) * batch.advantage_scale;
  }
  const Scores<float> weights = Workspace::three(w.weights);
  kernels().losses->policy(descent_.objective, Workspace::three(w.scores), w.first_column.data(),
                           w.second_column.data(), rows,
                           1.F / static_cast<float>(batch.samples.size()), weights, totals);
  kernels().distributions->gradient(model_.head, w.pass.policy_output(), distribution,
                                    w.action.data(), with_kl ? w.old.data() : nullptr,
                                    {weights.log_prob, weights.entropy, weights.kl},
                                    w.of_policy.data(), rows);
}

void LossGradient::critic_block(const Minibatch& batch, Workspace& w, LossTotals& totals) const {
  const float* old_value = descent_.objective.value_clip > 0
                               ? w.pass.gather(targets_.old_value, 1, w.first_column)
                               : nullptr;
  const float* value_target = w.pass.gather(targets_.value_target, 1, w.second_column);
  kernels().losses->value(descent_.objective, w.pass.value(), old_value, value_target,
                          w.pass.rows(), 1.F / static_cast<float>(batch.samples.size()),
                          w.of_value.data(), totals);
}

LossTotals LossGradient::shard_gradient(const Minibatch& batch, Index shard, bool policy,
                                        bool critic, Workspace& w, Interrupt& interrupt) const {
  const Index rows = std::ssize(batch.samples);
  const Index stride = shard_count(rows) * kBlockRows;
  LossTotals totals{};
  bool add = false;
  for (Index first = shard * kBlockRows; first < rows; first += stride, add = true) {
    if (add && interrupt.requested()) break;
    experience_.begin(w.pass, &batch.samples[first], std::min(kBlockRows, rows - first));
    if (policy) policy_block(batch, w, totals);
    if (critic) critic_block(batch, w, totals);
    w.pass.backward(policy ? w.of_policy.data() : nullptr, critic ? w.of_value.data() : nullptr,
                    &gradients_[shard * model_.flat_size], add, w.backward);
  }
  return totals;
}

LossTotals LossGradient::compute(std::span<const int64_t> samples, PendingStep& step,
                                 Interrupt& interrupt) {
  const Minibatch batch = describe(samples);
  const Index shards = shard_count(std::ssize(samples));
  // Networks that share nothing are tasks of their own, which also keeps each one in cache.
  const bool apart = descent_.policy && descent_.critic && model_.trunk.layers.empty();
  const Index cost =
      3 * std::ssize(samples) *
      (model_.trunk.multiply_adds() + (descent_.policy ? model_.policy.multiply_adds() : 0) +
       (descent_.critic ? model_.critic.multiply_adds() : 0));
  // A task that has a network to itself steps it too, so that its weights stay on one core.
  const bool sole = apart && shards == 1;
  for (const bool of_policy : {true, false}) {
    if (!sole) step.take(gradient(), of_policy);
  }
  std::array<LossTotals, 2 * kMaxShards> parts{};
  crew_.run(apart ? 2 * shards : shards, cost, interrupt, [&](Index task, Workspace& w) {
    const bool policy = apart ? task < shards : descent_.policy;
    const bool critic = apart ? task >= shards : descent_.critic;
    if (sole) step.take(gradient(), policy);
    parts[task] = shard_gradient(batch, task % shards, policy, critic, w, interrupt);
    if (sole) step.measure(gradient(), policy);
  });
  add_shards(model_, gradients_.data(), shards, descent_.policy, descent_.critic);
  if (!sole && descent_.policy) step.measure(gradient(), true);
  if (!sole && descent_.critic) step.measure(gradient(), false);
  LossTotals totals{};
  for (const LossTotals& part : parts) totals += part;
  return totals;
}

DescentResult descend(const ActorCritic& model, const Experience& experience,
                      const Targets& targets, const Descent& descent,
                      std::span<const Optimizer> optimizers, Crew& crew, Interrupt& interrupt) {
  const FlushDenormals flush;
  LossGradient loss(model, experience, targets, descent, crew);
  PendingStep step(optimizers, descent.max_grad_norm);
  DescentResult result{};
  for (Index pass = 0; pass < std::ssize(descent.order); pass += descent.pass_size) {
    for (Index first = 0; first < descent.pass_size; first += descent.batch_size) {
      const Index rows = std::min(descent.batch_size, descent.pass_size - first);
      const LossTotals totals =
          loss.compute(descent.order.subspan(pass + first, rows), step, interrupt);
      result.totals += totals;
      result.samples += rows;
      if (descent.stop_kl > 0 && totals.kl > descent.stop_kl * static_cast<double>(rows)) {
        result.stopped = true;
        return result;
      }
      step.approve();
      ++result.steps;
    }
  }
  for (const bool of_policy : {true, false}) step.take(loss.gradient(), of_policy);
  return result;
}

}  // namespace fastrl
