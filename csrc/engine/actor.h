// Acting: from raw observations to drawn actions and their log-probabilities.
#pragma once

#include <optional>
#include <vector>

#include "engine/actor_critic.h"
#include "engine/narrow.h"

namespace fastrl {

// Tables with the same rows.
struct ActingTables {
  std::vector<Numbers> obs;
  const uint8_t* mask;  // may be null
  const float* noise;   // null acts deterministically
  float* continuous;    // the action goes to whichever of these two suits the head
  int64_t* discrete;
  float* log_prob;
  float* distribution;  // its parameters, for the update; may be null
};

class Actor {
 public:
  // With `narrow`, no call acts for more than NarrowMlp::kMostRows.
  Actor(const ActorCritic& model, ActingTables tables, bool narrow);

  // Acts for rows [first, first + count). Throws if the policy's output is not finite.
  void act(Index first, Index count);

 private:
  void act_on_block(Index first, Index rows);

  const ActorCritic& model_;
  ActingTables tables_;
  Pass pass_;
  std::optional<NarrowMlp> narrow_;
  Block features_, masks_, noise_, action_, log_prob_;
};

}  // namespace fastrl
