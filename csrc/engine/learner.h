// Updates on minibatches from a replay buffer. fastrl/engine/torch_replay.py defines them.
#pragma once

#include <array>
#include <vector>

#include "buffers/replay.h"
#include "engine/encoder.h"
#include "engine/machine.h"

namespace fastrl {

// A field of the buffer's rows.
struct Stored {
  Index offset, bytes;
  DType dtype;
};

struct Recipe {
  std::vector<Stage> stages;
  std::vector<std::pair<Index, Index>> targets;     // parameters: each with the one that it follows
  std::vector<double> action_center, action_scale;  // programs see (action - center) / scale
  Index batch_size;
  double max_grad_norm, priority_beta;
  uint64_t seed;
};

// Programs read the tables obs, action, reward, next_obs, discount and weight. Their output is the
// rows' new priorities, where the buffer has any.
class Learner {
 public:
  // `fields` are the observation's leaves, and then the action.
  Learner(const Recipe& recipe, const Networks& networks, const Encoder& encoder, Machine& machine,
          std::span<Optimizer> optimizers, Replay& replay, std::span<const Stored> fields);

  // All of its randomness follows from the recipe's seed and `number`. One rate an optimizer.
  void update(int64_t number, const double* rates, Interrupt& interrupt);

 private:
  void sample(uint64_t key);

  const Recipe& recipe_;
  const Networks& networks_;
  const Encoder& encoder_;
  Machine& machine_;
  std::span<Optimizer> optimizers_;
  Replay& replay_;

  std::vector<Scratch<std::byte>> raw_;
  TransitionTables columns_;
  std::vector<Numbers> raw_obs_and_action_, raw_next_obs_;
  std::vector<int64_t> ids_, in_order_;
  Scratch<float> obs_, action_, reward_, next_obs_, discount_, weight_, priority_;
  std::array<std::pair<const float*, Index>, 6> inputs_;
  Tables tables_;
};

// The key of an update's noise, and the state of the sampler that draws its minibatch.
inline uint64_t update_key(uint64_t seed, int64_t number) { return subkey(seed, number); }
inline uint64_t sampler_state(uint64_t key) { return subkey(key, -1); }

}  // namespace fastrl
