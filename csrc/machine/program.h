// A compiled function of a batch of rows. fastrl/compiler/ makes it from code in torch.
#pragma once

#include <array>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "cpu/instructions.h"
#include "machine/optimizer.h"

namespace fastrl {

using Code = std::vector<Instruction>;

inline bool convolves(const Instruction& i) {
  return i.opcode == Opcode::kConvolve || i.opcode == Opcode::kConvolveTransposed ||
         i.opcode == Opcode::kConvolveOuter;
}

// Shared code runs once, and then each strand runs on every block. Strands have no row value in
// common, as a policy and its critic may not, so each can stay in the cache of its own core. A sum
// over the rows is complete only at the end, so whatever reads one belongs to a later phase.
struct Phase {
  Code shared;
  std::vector<Code> strands;
};

// Some phases, and the changes to tensors that follow from them. A place is an offset in shared
// memory, and tensors are given by their number.
struct Stage {
  Index every;  // the stage runs in one update out of this many
  std::vector<Phase> phases;
  // Each requirement is a place that must hold 0, and the error's message if it doesn't.
  std::vector<std::pair<Index, std::string>> requirements;
  std::vector<std::pair<Index, Index>> reports;  // a report's number, and its place

  // What the stage then changes, in this order.
  Code assignments;
  std::vector<std::pair<Index, int64_t>> counters;  // an int64 tensor, and what it gains
  std::vector<Optimizer> optimizers;
  std::vector<std::array<Index, 3>> followers;  // a target, its source, and tau's place

  // The tensors that its phases read.
  [[nodiscard]] std::set<Index> tensors_read() const;

  // Whether any tensor is stepped twice, or follows twice, which threads couldn't do at once.
  [[nodiscard]] bool changes_a_tensor_twice() const;
  bool in_turn = false;  // the result of `changes_a_tensor_twice`; such changes take one thread
};

// The size of each Memory, in floats. Shared memory begins with the sums over rows, then the
// batch's size, then constants.
struct Sizes {
  Index scratch, kept, record, sums, shared;
};

// How a program with loops finds its sequences.
struct Looping {
  Index follows;  // the input that flags each row which goes on from the row before it
  bool lasting;   // a later phase reads kept values or records, so each group needs its own
};

struct Program {
  std::vector<Stage> stages;
  Sizes sizes;
  std::vector<float> constants;
  std::vector<int32_t> indices;
  std::vector<Index> tensors;          // the bytes of each
  std::vector<Index> inputs, outputs;  // the features of each; 0 for an input that isn't read
  Index reports, rates, linears;       // how many there are of each
  std::optional<Looping> looping;

  // Throws unless all code stays within those sizes.
  void check() const;

  // Whether tables of these widths suit its inputs.
  [[nodiscard]] bool reads(const std::vector<Index>& widths) const;
};

}  // namespace fastrl
