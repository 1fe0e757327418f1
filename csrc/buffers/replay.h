// Transitions of several environments in one ring, with each observation stored once.
//
// A row links to the next row of its environment, whose observation is its own next observation.
// That row is newer, so it outlives the link. Where there is none (the episode ended, the next
// observation was another, or nothing has followed yet), the link names a slot among the finals,
// which holds the next observation until the row is overwritten or continued.
//
// Of a stack of frames, a row holds only the oldest. The others are those of the rows that it links
// to, and at last those of the final, which also keeps the rest of its own row's stack.
#pragma once

#include <optional>
#include <vector>

#include "buffers/header.h"
#include "buffers/ring.h"
#include "buffers/sum_tree.h"
#include "core/random.h"

namespace fastrl {

// Tables with the same rows. An observation's offsets count from its own start, and the action's
// from the start of the observation.
struct TransitionTables {
  std::vector<Column> obs_and_action, next_obs;
};

struct Steps {
  TransitionTables tables;
  const float* reward;
  const uint8_t* terminated;
  const uint8_t* truncated;
};

struct Priorities {
  SumTree tree;
  double alpha;
  double largest = 1;  // the largest priority so far, before the exponent; a new row gets it
};

// The sizes of the observation's first column, where that is a stack of frames; both 0 otherwise.
struct Stack {
  Index frame_bytes = 0, rest_bytes = 0;  // of the oldest frame, and of the others together
};

// Other goals for each row, which fastrl/buffers/hindsight.py writes. At `at` in a row stands a
// flag that says whether it has them yet, and then `count` times a float reward, a flag for a
// termination and the `bytes` that replace the observation's from `offset` on.
struct Goals {
  static constexpr Index kOutcomeBytes = sizeof(float) + 1;
  Index count = 0, at = 0, offset = 0, bytes = 0;
};

class Replay {
 public:
  Replay(Ring ring, Index obs_bytes, Stack stack, Goals goals, Index envs, Index n_step,
         double gamma, std::optional<double> alpha, uint64_t seed);

  [[nodiscard]] Index final_bytes() const { return obs_bytes_ + 2 * stack_.rest_bytes; }
  // Takes memory for more finals. It must begin with a copy of the present ones.
  void use_finals(std::byte* finals, Index slots);
  [[nodiscard]] Index spare_finals() const { return std::ssize(free_); }

  // Adds one row of `steps` as the next step of this environment. It needs a spare final.
  void add(Index env, const Steps& steps, Index row);

  // Draws ids, and their importance weights.
  void draw(std::span<int64_t> ids, double beta, float* weights);
  // Draws the ids that `draw` will give once `coming` more rows are added. It is false unless their
  // transitions are already what they will be then.
  bool draw_early(std::span<int64_t> ids, Index coming, float* weights);
  // The n-step transitions that begin at these rows.
  void read(std::span<const int64_t> ids, const TransitionTables& to, float* reward,
            float* discount) const;
  // The row whose observation is the next one of the n-step transition at `id`, or -1.
  [[nodiscard]] int64_t successor(int64_t id) const;
  // Gives each transition that was read its own goal or one of its others, all with equal chances.
  void relabel(std::span<const int64_t> ids, const TransitionTables& to, float* reward,
               float* discount);

  // Checks everything before it changes anything. Rows since overwritten are skipped.
  void update_priorities(std::span<const int64_t> ids, std::span<const double> given);

  // Resumes after the ring's rows and the finals were filled from a file. Throws if they are
  // unsound.
  void restore(int64_t added, std::vector<int64_t> open_rows, std::span<const double> weights);

  Ring ring;
  Random random;
  std::optional<Priorities> priorities;
  std::vector<int64_t> open_rows;  // each environment's newest row, if it may go on; or -1

 private:
  [[nodiscard]] Header header(int64_t id) const;
  [[nodiscard]] std::byte* final_of(const Header& header) const {
    return finals_ + ~header.link * final_bytes();
  }
  void continue_open_row(Index env, const TransitionTables& tables, Index row);
  void pack_obs(std::span<const Column> columns, Index row, std::byte* to, std::byte* rest) const;
  void read_stack(int64_t id, std::byte* to) const;

  Index obs_bytes_, n_step_;
  Stack stack_;
  Goals goals_;
  double gamma_;
  std::byte* finals_ = nullptr;
  Index final_slots_ = 0;
  std::vector<int64_t> free_;
};

}  // namespace fastrl
