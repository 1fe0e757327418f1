#include "engine/learner.h"

#include <algorithm>
#include <numeric>

#include "core/denormals.h"
#include "core/dispatch.h"

namespace fastrl {

Learner::Learner(const Recipe& recipe, const Networks& networks, const Encoder& encoder,
                 Machine& machine, std::span<Optimizer> optimizers, Replay& replay,
                 std::span<const Stored> fields)
    : recipe_(recipe),
      networks_(networks),
      encoder_(encoder),
      machine_(machine),
      optimizers_(optimizers),
      replay_(replay),
      ids_(recipe.batch_size),
      in_order_(recipe.batch_size),
      obs_(recipe.batch_size * encoder.features()),
      action_(recipe.batch_size * std::ssize(recipe.action_center)),
      reward_(recipe.batch_size),
      next_obs_(recipe.batch_size * encoder.features()),
      discount_(recipe.batch_size),
      weight_(recipe.batch_size),
      priority_(recipe.batch_size),
      inputs_{{{obs_.data(), encoder.features()},
               {action_.data(), std::ssize(recipe.action_center)},
               {reward_.data(), 1},
               {next_obs_.data(), encoder.features()},
               {discount_.data(), 1},
               {weight_.data(), 1}}},
      tables_{recipe.batch_size, inputs_, {priority_.data(), 1}} {
  std::iota(in_order_.begin(), in_order_.end(), 0);
  std::fill_n(priority_.data(), recipe.batch_size, 1.F);
  for (const Stored& field : fields) {
    const auto add = [&](std::vector<Column>& columns, std::vector<Numbers>& numbers) {
      std::byte* table = raw_.emplace_back(recipe.batch_size * field.bytes).data();
      columns.push_back({field.offset, field.bytes, table});
      numbers.push_back({table, field.dtype});
    };
    add(columns_.obs_and_action, raw_obs_and_action_);
    if (&field != &fields.back()) add(columns_.next_obs, raw_next_obs_);
  }
  for (const Stage& stage : recipe.stages) machine.check(stage, tables_);
}

void Learner::sample(uint64_t key) {
  const Index rows = recipe_.batch_size;
  replay_.random.state = sampler_state(key);
  replay_.draw(ids_, recipe_.priority_beta, weight_.data());
  replay_.read(ids_, columns_, reward_.data(), discount_.data());
  encoder_.encode(raw_obs_and_action_, in_order_.data(), rows, obs_.data());
  encoder_.encode(raw_next_obs_, in_order_.data(), rows, next_obs_.data());
  const Index size = std::ssize(recipe_.action_center);
  raw_obs_and_action_.back().visit([&](const auto* action) {
    for (Index at = 0; at < rows * size; at += size) {
      for (Index c = 0; c < size; ++c) {
        const double centered = static_cast<double>(action[at + c]) - recipe_.action_center[c];
        action_[at + c] = static_cast<float>(centered / recipe_.action_scale[c]);
      }
    }
  });
}

void Learner::update(int64_t number, const double* rates, Interrupt& interrupt) {
  const FlushDenormals flush;
  const uint64_t key = update_key(recipe_.seed, number);
  sample(key);
  for (const Stage& stage : recipe_.stages) {
    if ((number + 1) % stage.every != 0) continue;
    machine_.run(stage, tables_, key, interrupt);
    for (const Index k : stage.optimizers) {
      optimizers_[k].lr = rates[k];
      optimizers_[k].step(machine_.gradient(), recipe_.max_grad_norm);
    }
    if (stage.tau == 0) continue;
    for (const auto& [target, source] : recipe_.targets) {
      const Parameter& to = networks_.parameters[target];
      kernels().optimizers->follow(stage.tau, networks_.parameters[source].data, to.data, to.size);
    }
  }
  if (replay_.priorities) {
    const std::vector<double> wide(priority_.data(), priority_.data() + recipe_.batch_size);
    replay_.update_priorities(ids_, wide);
  }
}

}  // namespace fastrl
