// A gradient over many rows is summed in shards. Shard s takes every block whose number is s modulo
// the count, the count depends on the rows alone, and shards are added in order: so the bits don't
// depend on the number of threads.
#pragma once

#include <algorithm>

#include "core/dispatch.h"
#include "engine/actor_critic.h"

namespace fastrl {

constexpr Index kMaxShards = 8;

inline Index shard_count(Index rows) {
  constexpr Index kLeastRows = 4 * kBlockRows;
  return std::min((rows + kLeastRows - 1) / kLeastRows, kMaxShards);
}

// Adds consecutive flat gradients into the first: the policy's parts, the critic's, or both.
inline void add_shards(const ActorCritic& model, float* gradients, Index shards, bool policy,
                       bool critic) {
  for (Index shard = 1; shard < shards; ++shard) {
    for (const Parameter& p : model.parameters) {
      if (!(p.of_policy ? policy : critic)) continue;
      const float* part = gradients + shard * model.flat_size + p.at;
      kernels().optimizers->add_scaled(1, part, gradients + p.at, p.size);
    }
  }
}

}  // namespace fastrl
