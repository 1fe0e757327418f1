#include "machine/split.h"

#include <algorithm>
#include <ranges>

#include "core/threads.h"

namespace fastrl {
namespace {

// Adding a shard takes about 2% as long as a block does. So past the first few shards, each needs
// some blocks of its own. Together they must also fit in a moderate amount of memory.
constexpr Index kFewShards = 8, kBlocksAShard = 4, kMostShards = 128, kMostFloats = 1 << 25;

Index cost_a_row(const Code& code) {
  Index cost = 0;
  for (const Instruction& i : code) {
    const Index times = convolves(i) ? static_cast<Index>(i.a) : i.opcode != Opcode::kLoop;
    cost += times * i.features * (i.depth + 2);
  }
  return cost;
}

// Whether one shard gives the same bits as a shard for each block does.
bool adds_whole_blocks(const Program& program, const Phase& phase) {
  return !program.looping &&
         std::ranges::all_of(phase.strands | std::views::join,
                             [](const Instruction& i) { return i.opcode <= Opcode::kOuter; });
}

}  // namespace

Index cost_a_row(const Stage& stage) {
  Index cost = 0;
  for (const Phase& phase : stage.phases) {
    for (const Code& strand : phase.strands) cost += cost_a_row(strand);
  }
  return cost;
}

Split split(const Program& program, const Phase& phase, Index rows, Index parts, int threads) {
  const Index strands = std::ssize(phase.strands);
  if (rows <= kBlockRows && strands == 1) return {1, 1, false};
  Index total = 0;
  Index heaviest = 0;
  for (const Code& strand : phase.strands) {
    const Index cost = rows * cost_a_row(strand);
    total += cost;
    heaviest = std::max(heaviest, cost);
  }
  // Strands may already fill the cores, and with one shard each they keep their gradients there.
  Index shards = threads >= 2 * strands && total >= kWorthThreads ? parts : 1;
  if (parts > kFewShards || heaviest < parts * kWorthThreads / 3 ||
      !adds_whole_blocks(program, phase)) {
    const Index worth = 1 + heaviest / (kWorthThreads * (strands > 1 ? 3 : 1));
    const Index fitting = std::min(kMostFloats / (program.sizes.sums + 1), kMostShards);
    shards =
        std::min({worth, parts, std::max(std::min(parts / kBlocksAShard, fitting), kFewShards)});
  }
  const bool is_long = total >= kWorthThreads;
  return {shards, static_cast<int>(is_long ? std::min<Index>(threads, shards * strands) : 1),
          is_long};
}

}  // namespace fastrl
