// Updates on minibatches from a replay buffer. fastrl/engine/torch_replay.py defines them.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "buffers/replay.h"
#include "core/background.h"
#include "machine/encoder.h"
#include "machine/machine.h"

namespace fastrl {

// A field of the buffer's rows.
struct Stored {
  Index offset, bytes;
  DType dtype;
};

struct Sampling {
  std::vector<double> action_center, action_scale;  // programs see (action - center) / scale
  Index batch_size;
  double priority_beta;
  uint64_t seed;
  Replay* kept;  // another buffer with the same fields, which gives the last `kept_rows`
  Index kept_rows;
};

// The program's inputs are the fields of a Minibatch in fastrl/engine/method.py. Its output, if it
// has one, is the rows' new priorities.
class Learner {
 public:
  // `fields` are the observation's leaves, a mask of `choices` flags unless that is 0, and then the
  // action.
  Learner(const Sampling& sampling, const Program& program, Machine& machine,
          const Encoder& encoder, Replay& replay, std::span<const Stored> fields, Index choices);

  // Runs one update, all of whose randomness follows from the seed and `number`.
  void update(int64_t number, const double* rates, Interrupt& interrupt);

  // Computes the first stage of an update on another thread, while the caller gets `coming` more
  // rows for the buffer. That changes no tensor, and `update` then gives the same bits. It does
  // nothing if the minibatch would depend on those rows.
  void begin_early(int64_t number, Index coming);

  // About how long an update takes on one thread.
  [[nodiscard]] double usual_seconds() const;

 private:
  // An update that was begun early.
  struct Early {
    int64_t number, added;        // `added` is the buffer's count of rows that the update expects
    std::vector<Report> reports;  // the machine's reports before it began
  };

  // Both are false if the rows can't be known before `coming` more are added.
  bool sample(int64_t number, Index coming);
  bool draw(Replay& from, uint64_t key, Index first, Index rows, Index coming);
  [[nodiscard]] Batch minibatch(int64_t number) const;
  void finish_job();  // waits for the other thread, and throws what its job threw
  bool was_begun(int64_t number);
  void run_stages(int64_t number, bool begun, const double* rates, Interrupt& interrupt);
  void scale_actions(const Numbers& raw, float* to) const;

  const Sampling& sampling_;
  const Program& program_;
  Machine& machine_;
  Replay& replay_;

  std::vector<Scratch<std::byte>> raw_;
  TransitionTables columns_;
  std::vector<Numbers> raw_obs_and_action_, raw_next_obs_;
  std::vector<int64_t> ids_;
  Features obs_, next_obs_;
  Scratch<float> action_, reward_, discount_, weight_, priority_, next_action_;
  Numbers raw_next_action_{};
  std::byte* next_action_bytes_ = nullptr;  // null if the program doesn't read next actions
  std::vector<uint8_t> has_next_action_;
  std::array<Table, 10> inputs_{};
  Table output_;
  std::optional<Early> early_;
  Background background_;  // last, so that its job ends before anything that it uses
};

// The state of the sampler that draws the minibatch of the update whose noise has this key.
inline uint64_t sampler_state(uint64_t key) { return subkey(key, -1); }

}  // namespace fastrl
