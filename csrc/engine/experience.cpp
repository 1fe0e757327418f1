#include "engine/experience.h"

#include <numeric>
#include <utility>

#include "core/dispatch.h"

namespace fastrl {

Experience::Experience(const ActorCritic& model, RolloutView rollout, Crew& crew,
                       Interrupt& interrupt)
    : model_(model), rollout_(std::move(rollout)), crew_(crew) {
  rows_.reserve(rollout_.steps * rollout_.envs);
  for (Index row = 0; row < rollout_.steps * rollout_.envs; ++row) {
    if (rollout_.valid[row]) rows_.push_back(row);
  }
  in_order_.resize(rows_.size());
  std::iota(in_order_.begin(), in_order_.end(), 0);
  features_ = Scratch<float>(size() * model.encoder.features());
  model.encoder.encode(rollout_.obs, rows_.data(), size(), features_.data());
  copy_actions_and_masks();
  old_ = Scratch<float>(size() * model.distribution_features());
  old_log_prob_ = Scratch<float>(size());
  if (rollout_.distribution && rollout_.log_prob) {
    copy_old_policy();
  } else {
    record_old_policy(interrupt);
  }
}

void Experience::copy_actions_and_masks() {
  const Index components = model_.head.components;
  action_ = Scratch<float>(size() * components);
  rollout_.action.visit([&](const auto* action) {
    for (Index i = 0; i < size(); ++i) {
      for (Index c = 0; c < components; ++c) {
        const auto drawn = static_cast<double>(action[rows_[i] * components + c]);
        action_[i * components + c] =
            static_cast<float>(drawn - static_cast<double>(model_.action_start[c]));
      }
    }
  });
  if (rollout_.mask == nullptr) return;
  const Index choices = model_.distribution_features();
  masks_ = Scratch<float>(size() * choices);
  for (Index i = 0; i < size(); ++i) {
    std::copy_n(rollout_.mask + rows_[i] * choices, choices, &masks_[i * choices]);
  }
}

void Experience::copy_old_policy() {
  const Index features = model_.distribution_features();
  for (Index i = 0; i < size(); ++i) {
    std::copy_n(rollout_.distribution + rows_[i] * features, features, &old_[i * features]);
    old_log_prob_[i] = rollout_.log_prob[rows_[i]];
  }
}

void Experience::record_old_policy(Interrupt& interrupt) {
  const Index features = model_.distribution_features();
  crew_.each_block(size(), model_.policy, interrupt, [&](Index first, Index count, Workspace& w) {
    begin(w.pass, &in_order_[first], count);
    const float* distribution = rollout_.log_prob ? w.pass.distribution(masks()) : score(w, false);
    scatter(distribution, features, count, &old_[first * features]);
    for (Index i = 0; i < count; ++i) {
      old_log_prob_[first + i] =
          rollout_.log_prob ? rollout_.log_prob[rows_[first + i]] : w.scores[i];
    }
  });
}

const float* Experience::score(Workspace& w, bool with_kl) const {
  const float* distribution = w.pass.distribution(masks());
  const float* action = w.pass.gather(action_.data(), model_.head.components, w.action);
  const float* old =
      with_kl ? w.pass.gather(old_.data(), model_.distribution_features(), w.old) : nullptr;
  kernels().distributions->score(model_.head, distribution, action, old, Workspace::three(w.scores),
                                 w.pass.rows());
  return distribution;
}

// out[rows[i]] = the value of row i of `features`.
void Experience::critic_on(const float* features, std::span<const int64_t> rows, float* out,
                           Interrupt& interrupt) const {
  const auto body = [&](Index first, Index count, Workspace& w) {
    w.pass.begin(features, &in_order_[first], count);
    const float* value = w.pass.value();
    for (Index i = 0; i < count; ++i) out[rows[first + i]] = value[i];
  };
  crew_.each_block(std::ssize(rows), model_.critic, interrupt, body);
}

void Experience::values(float* value, float* next_value, Interrupt& interrupt) const {
  const Index total = rollout_.steps * rollout_.envs;
  std::fill_n(value, total, 0.F);
  std::fill_n(next_value, total, 0.F);
  critic_on(features_.data(), rows_, value, interrupt);

  // Most next observations are the following row's, whose value is known by now.
  std::vector<int64_t> others;
  for (const int64_t row : rows_) {
    if (rollout_.terminated[row]) continue;
    const Index next = row + rollout_.envs;
    if (next < total && rollout_.valid[next] &&
        model_.encoder.same(rollout_.next_obs, row, rollout_.obs, next)) {
      next_value[row] = value[next];
    } else {
      others.push_back(row);
    }
  }
  const Scratch<float> features(std::ssize(others) * model_.encoder.features());
  model_.encoder.encode(rollout_.next_obs, others.data(), std::ssize(others), features.data());
  critic_on(features.data(), others, next_value, interrupt);
}

LossTotals Experience::mean_losses(const Objective& objective, const float* advantage,
                                   Interrupt& interrupt) const {
  std::vector<LossTotals> parts((size() + kBlockRows - 1) / kBlockRows);
  crew_.each_block(size(), model_.policy, interrupt, [&](Index first, Index count, Workspace& w) {
    begin(w.pass, &in_order_[first], count);
    score(w, true);
    const float* old = w.pass.gather(old_log_prob(), 1, w.first_column);
    const float* weight = advantage ? w.pass.gather(advantage, 1, w.second_column) : old;
    kernels().losses->policy(objective, Workspace::three(w.scores), old, weight, count, 0,
                             Workspace::three(w.weights), parts[first / kBlockRows]);
  });
  LossTotals means{};
  const auto count = static_cast<double>(size());
  for (const LossTotals& part : parts) {
    means.policy_loss += part.policy_loss / count;
    means.entropy += part.entropy / count;
    means.kl += part.kl / count;
  }
  return means;
}

}  // namespace fastrl
