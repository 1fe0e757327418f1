#include "engine/actor.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/dispatch.h"
#include "engine/not_finite.h"

namespace fastrl {

Actor::Actor(const ActorCritic& model, ActingTables tables, bool narrow)
    : model_(model),
      tables_(std::move(tables)),
      pass_(model),
      features_(model.encoder.features()),
      masks_(model.distribution_features()),
      noise_(model.head.components),
      action_(model.head.components),
      log_prob_(1) {
  if (narrow) narrow_ = NarrowMlp({&model.trunk, &model.policy});
}

void Actor::act(Index first, Index count) {
  for (Index done = 0; done < count; done += kBlockRows) {
    act_on_block(first + done, std::min(kBlockRows, count - done));
  }
}

void Actor::act_on_block(Index first, Index rows) {
  const Head& head = model_.head;
  const Index components = head.components;
  std::array<int64_t, kBlockRows> index;  // NOLINT(*-member-init): only `rows` of it are read
  std::iota(index.begin(), index.begin() + rows, first);
  model_.encoder.encode(tables_.obs, index.data(), rows, features_.data());
  if (tables_.mask) {
    const Index choices = model_.distribution_features();
    std::copy_n(tables_.mask + first * choices, rows * choices, masks_.data());
  }
  const float* masks = tables_.mask ? masks_.data() : nullptr;
  pass_.begin(narrow_ ? nullptr : features_.data(), leading_rows(), rows);
  const float* distribution =
      narrow_ ? pass_.distribution_of(narrow_->forward(features_.data(), rows), masks)
              : pass_.distribution(masks);
  const float* noise = tables_.noise
                           ? pass_.gather(tables_.noise + first * components, components, noise_)
                           : nullptr;

  const DistributionKernels& kernel = *kernels().distributions;
  kernel.sample(head, distribution, noise, action_.data(), rows);
  kernel.score(head, distribution, action_.data(), nullptr, {log_prob_.data(), nullptr, nullptr},
               rows);
  for (Index row = 0; row < rows; ++row) {
    if (!std::isfinite(log_prob_[row])) throw NotFinite("the policy's output is not finite");
    tables_.log_prob[first + row] = log_prob_[row];
  }
  if (tables_.distribution) {
    const Index features = model_.distribution_features();
    scatter(distribution, features, rows, tables_.distribution + first * features);
  }
  if (tables_.continuous) {
    scatter(action_.data(), components, rows, tables_.continuous + first * components);
    return;
  }
  for (Index row = 0; row < rows; ++row) {
    for (Index c = 0; c < components; ++c) {
      tables_.discrete[(first + row) * components + c] =
          model_.action_start[c] + static_cast<int64_t>(action_[c * kBlockRows + row]);
    }
  }
}

}  // namespace fastrl
