#include "engine/actor_critic.h"

#include <algorithm>
#include <numeric>

#include "core/dispatch.h"

namespace fastrl {
namespace {

Index trunk_features(const ActorCritic& model) {
  return model.trunk.layers.empty() ? 0 : model.trunk.layers.back().dense.outputs;
}

}  // namespace

Index ActorCritic::distribution_features() const {
  if (head.family == Family::kCategorical) {
    return std::accumulate(head.choices, head.choices + head.components, Index{0});
  }
  return head.family == Family::kGaussian ? 2 * head.components : head.components;
}

Index ActorCritic::width() const {
  return std::max({trunk.width(), policy.width(), critic.width()});
}

Scratch<float> ActorCritic::copy_policy() {
  Scratch<float> copy(flat_size);
  for (const Parameter& parameter : parameters) {
    if (parameter.of_policy) std::copy_n(parameter.data, parameter.size, &copy[parameter.at]);
  }
  for (Mlp* mlp : {&trunk, &policy}) {
    for (Layer& layer : mlp->layers) {
      layer.dense.weight = &copy[layer.weight_at];
      if (layer.dense.bias) layer.dense.bias = &copy[layer.bias_at];
    }
  }
  if (head.log_std) head.log_std = &copy[log_std_at];
  return copy;
}

Pass::Pass(const ActorCritic& model)
    : model_(model),
      input_(model.encoder.features()),
      trunk_tape_(model.trunk.tape_features()),
      policy_tape_(model.policy.tape_features()),
      critic_tape_(model.critic.tape_features()),
      mask_(model.distribution_features()),
      distribution_(model.distribution_features()),
      trunk_gradient_(trunk_features(model)),
      critic_trunk_gradient_(trunk_features(model)) {}

void Pass::begin(const float* features, const int64_t* index, Index rows) {
  index_ = index;
  rows_ = rows;
  if (features == nullptr) return;
  gather(features, model_.encoder.features(), input_);
  trunk_output_ = model_.trunk.forward(input_.data(), trunk_tape_.data(), rows);
}

const float* Pass::gather(const float* table, Index features, const Block& block) const {
  kernels().dense->gather(table, features, index_, rows_, block.data());
  return block.data();
}

const float* Pass::distribution(const float* masks) {
  return distribution_of(model_.policy.forward(trunk_output_, policy_tape_.data(), rows_), masks);
}

const float* Pass::distribution_of(const float* policy_output, const float* masks) {
  policy_output_ = policy_output;
  const float* mask = masks ? gather(masks, model_.distribution_features(), mask_) : nullptr;
  kernels().distributions->parameters(model_.head, policy_output_, mask, distribution_.data(),
                                      rows_);
  return distribution_.data();
}

const float* Pass::value() {
  return model_.critic.forward(trunk_output_, critic_tape_.data(), rows_);
}

void Pass::fisher_times_tangent(const float* v, float share, float* of_policy,
                                BackwardScratch& scratch) const {
  const Head& head = model_.head;
  model_.policy.tangent(input_.data(), policy_tape_.data(), v, of_policy, rows_, scratch);
  for (Index c = 0; head.log_std && c < head.components; ++c) {
    std::fill_n(of_policy + (head.components + c) * kBlockRows, kBlockRows,
                v[model_.log_std_at + c]);
  }
  kernels().distributions->fisher(head, policy_output_, distribution_.data(), share, of_policy,
                                  rows_);
}

void Pass::backward(float* of_policy, float* of_value, float* gradient, bool add,
                    BackwardScratch& scratch) {
  const bool to_trunk = of_policy != nullptr && !model_.trunk.layers.empty();
  if (of_policy) {
    model_.policy.backward(trunk_output_, policy_tape_.data(), of_policy, rows_,
                           {gradient, add, to_trunk ? trunk_gradient_.data() : nullptr}, scratch);
    const Index components = model_.head.components;
    for (Index c = 0; model_.head.log_std && c < components; ++c) {
      const float* by_row = of_policy + (components + c) * kBlockRows;
      float& total = gradient[model_.log_std_at + c];
      total = std::reduce(by_row, by_row + rows_, add ? total : 0.F);
    }
  }
  if (of_value) {
    model_.critic.backward(trunk_output_, critic_tape_.data(), of_value, rows_,
                           {gradient, add, to_trunk ? critic_trunk_gradient_.data() : nullptr},
                           scratch);
  }
  if (!to_trunk) return;
  if (of_value) {
    kernels().optimizers->add_scaled(1, critic_trunk_gradient_.data(), trunk_gradient_.data(),
                                     trunk_features(model_) * kBlockRows);
  }
  model_.trunk.backward(input_.data(), trunk_tape_.data(), trunk_gradient_.data(), rows_,
                        {gradient, add, nullptr}, scratch);
}

}  // namespace fastrl
