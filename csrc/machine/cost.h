// What code costs for each row, in multiply-adds or what takes as long.
#pragma once

#include "machine/program.h"

namespace fastrl {

inline Index cost_a_row(const Code& code) {
  Index cost = 0;
  for (const Instruction& i : code) {
    const Index times = convolves(i) ? static_cast<Index>(i.a) : i.opcode != Opcode::kLoop;
    cost += times * i.features * (i.depth + 2);
  }
  return cost;
}

inline Index cost_a_row(const Stage& stage) {
  Index cost = 0;
  for (const Phase& phase : stage.phases) {
    for (const Code& strand : phase.strands) cost += cost_a_row(strand);
  }
  return cost;
}

}  // namespace fastrl
