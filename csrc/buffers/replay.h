// Transitions of several environments in one ring, with each observation stored once.
//
// A row links to the next row of its environment, whose observation is its own next observation.
// That row is newer, so it outlives the link. Where there is none (the episode ended, the next
// observation was another, or nothing has followed yet), the link names a slot among the finals,
// which holds the next observation until the row is overwritten or continued.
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
  double largest = 1;  // so far, before the exponent; a new row gets it
};

class Replay {
 public:
  Replay(Ring ring, Index obs_bytes, Index envs, Index n_step, double gamma,
         std::optional<double> alpha, uint64_t seed);

  // Takes memory for more finals. It must begin with a copy of the present ones.
  void use_finals(std::byte* finals, Index slots);
  [[nodiscard]] Index spare_finals() const { return std::ssize(free_); }

  // One row of `steps`, as the next step of this environment. Needs a spare final.
  void add(Index env, const Steps& steps, Index row);

  // Draws ids, and their importance weights.
  void draw(std::span<int64_t> ids, double beta, float* weights);
  // The n-step transitions that begin at these rows.
  void read(std::span<const int64_t> ids, const TransitionTables& to, float* reward,
            float* discount) const;

  // Checks everything before it changes anything. Rows since overwritten are skipped.
  void update_priorities(std::span<const int64_t> ids, std::span<const double> given);

  // After the ring's rows and the finals were filled from a file; throws if they are unsound.
  void restore(int64_t added, std::vector<int64_t> open_rows, std::span<const double> weights);

  Ring ring;
  Random random;
  std::optional<Priorities> priorities;
  std::vector<int64_t> open_rows;  // each environment's newest row, if it may go on; or -1

 private:
  [[nodiscard]] Header header(int64_t id) const;
  [[nodiscard]] std::byte* final_of(const Header& header) const {
    return finals_ + ~header.link * obs_bytes_;
  }
  void continue_open_row(Index env, const TransitionTables& tables, Index row);

  Index obs_bytes_, n_step_;
  double gamma_;
  std::byte* finals_ = nullptr;
  Index final_slots_ = 0;
  std::vector<int64_t> free_;
};

}  // namespace fastrl
