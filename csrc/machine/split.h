// How a phase's work is divided among shards and threads.
#pragma once

#include "machine/program.h"

namespace fastrl {

// The stage's work on one row, in multiply-adds or what takes as long.
Index cost_a_row(const Stage& stage);

struct Split {
  Index shards;
  int threads;
  bool is_long;  // whether the phase takes long enough to look out for Ctrl-C
};

// `parts` is the number of blocks, or of groups. The order in which the sums are added is the same
// for any number of `threads`.
Split split(const Program& program, const Phase& phase, Index rows, Index parts, int threads);

}  // namespace fastrl
