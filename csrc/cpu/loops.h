// Loops over the steps of sequences, which is how recurrent networks run.
//
// A step has few rows, so here the features lie along the SIMD lanes, and one sequence runs nearly
// as well as many. Each row has a record, which holds its values that outlive the step. Records are
// sorted by step, and within a step by the length of their sequence, longest first. So a sequence
// keeps its place from one step to the next, and nothing is padded.
#pragma once

#include "cpu/instructions.h"

namespace fastrl {

// Some whole sequences, as records. Their first row is at the Frame's position.
struct Records {
  const Index* starts;  // the first record of each step, and then their end
  Index count;          // the number of steps
  const Index* rows;    // each record's row
};

struct LoopKernels {
  // Runs the body that follows a kLoop.
  void (*run)(const Instruction* loop, const Frame& frame, const Records& steps);

  // Runs a kToRecords or a kFromRecords.
  void (*convert)(const Instruction& instruction, const Frame& frame);
};

}  // namespace fastrl
