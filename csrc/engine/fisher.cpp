#include "engine/fisher.h"

#include "engine/shards.h"

namespace fastrl {

Fisher::Fisher(const ActorCritic& model, const Experience& experience,
               std::span<const int64_t> samples, Crew& crew, Interrupt& interrupt)
    : model_(model),
      crew_(crew),
      rows_(std::ssize(samples)),
      products_(shard_count(rows_) * model.flat_size) {
  for (Index first = 0; first < rows_; first += kBlockRows) passes_.emplace_back(model);
  crew.each_block(rows_, model.policy, interrupt, [&](Index first, Index count, Workspace&) {
    Pass& pass = passes_[first / kBlockRows];
    experience.begin(pass, &samples[first], count);
    pass.distribution(experience.masks());
  });
}

const float* Fisher::times(const float* v, Interrupt& interrupt) {
  const Index shards = shard_count(rows_);
  const Index cost = 4 * rows_ * model_.policy.multiply_adds();
  crew_.run(shards, cost, interrupt, [&](Index shard, Workspace& w) {
    for (Index block = shard; block < std::ssize(passes_); block += shards) {
      if (interrupt.requested()) return;
      Pass& pass = passes_[block];
      pass.fisher_times_tangent(v, 1.F / static_cast<float>(rows_), w.of_policy.data(), w.backward);
      pass.backward(w.of_policy.data(), nullptr, &products_[shard * model_.flat_size],
                    block != shard, w.backward);
    }
  });
  add_shards(model_, products_.data(), shards, true, false);
  return products_.data();
}

}  // namespace fastrl
