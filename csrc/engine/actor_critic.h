// A policy and a critic, borrowed from torch, and their passes over one block of rows.
#pragma once

#include <span>
#include <vector>

#include "cpu/distributions.h"
#include "engine/encoder.h"
#include "engine/mlp.h"

namespace fastrl {

struct ActorCritic {
  Encoder encoder;
  Mlp trunk, policy, critic;  // the trunk, usually empty, feeds the other two
  Head head;
  std::span<const int64_t> action_start;  // the first value of each categorical component
  Index log_std_at;
  std::vector<Parameter> parameters;
  Index flat_size;

  // How many numbers describe one row's distribution.
  [[nodiscard]] Index distribution_features() const;
  [[nodiscard]] Index width() const;

  // Moves the policy's weights into the returned memory, so that they outlive torch's.
  [[nodiscard]] Scratch<float> copy_policy();
};

// The forward pass over one block, with what the backward pass needs of it.
class Pass {
 public:
  explicit Pass(const ActorCritic& model);

  // Takes rows index[0..rows) of a table of features, and runs the trunk. With no table, it only
  // chooses the rows.
  void begin(const float* features, const int64_t* index, Index rows);

  // The parameters of the distribution. `masks` is null, or a table indexed like the features.
  const float* distribution(const float* masks);
  const float* distribution_of(const float* policy_output, const float* masks);
  const float* value();

  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] const float* policy_output() const { return policy_output_; }

  // Fills `block` with this pass's rows of a table.
  const float* gather(const float* table, Index features, const Block& block) const;

  // Writes share * M J v, as a gradient of the policy's output (see fisher.h). Needs no trunk.
  void fisher_times_tangent(const float* v, float share, float* of_policy,
                            BackwardScratch& scratch) const;

  // Takes the gradients of the policy's output and of the value, either null, to the parameters.
  // Both are overwritten. The trunk is trained only along with the policy.
  void backward(float* of_policy, float* of_value, float* gradient, bool add,
                BackwardScratch& scratch);

 private:
  const ActorCritic& model_;
  Block input_, trunk_tape_, policy_tape_, critic_tape_, mask_, distribution_;
  Block trunk_gradient_, critic_trunk_gradient_;
  const int64_t* index_ = nullptr;
  Index rows_ = 0;
  const float* trunk_output_ = nullptr;
  const float* policy_output_ = nullptr;
};

}  // namespace fastrl
