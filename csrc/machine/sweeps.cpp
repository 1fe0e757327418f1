// What a machine does to whole arrays between its passes over the rows. All are bound by memory.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <ranges>

#include "core/denormals.h"
#include "core/dispatch.h"
#include "machine/machine.h"

namespace fastrl {
namespace {

// Joins one shard's part of a sum over the rows to the total.
void combine(const Instruction& i, const float* part, float* total, Index size) {
  if (i.opcode != Opcode::kTotal || i.operation == Operation::kAdd) {
    return kernels().optimizers->add_scaled(1, part, total, size);
  }
  std::transform(part, part + size, total, total, [&](float x, float y) {
    return std::isnan(x) || (i.operation == Operation::kMinimum ? x < y : x > y) ? x : y;
  });
}

}  // namespace

void Machine::add_shards(std::span<const Code> strands, Index count, int threads) {
  std::vector<const Instruction*> sums;
  pieces_.clear();
  for (const Instruction& i : strands | std::views::join) {
    if (i.opcode < Opcode::kTotal) continue;
    pieces_.add(std::ssize(sums), i.features * (i.opcode == Opcode::kTotal ? 1 : i.depth));
    sums.push_back(&i);
  }
  pieces_.each(threads, 1 + count, 1, [&](Index k) {
    const Pieces::Piece& piece = pieces_.all[k];
    const Instruction& i = *sums[piece.item];
    const Index at = i.out.at + piece.first;
    for (Index shard = 0; shard < count; ++shard) {
      combine(i, &shards_[shard][at], &shared_[at], piece.size);
    }
  });
}

void Machine::apply(const Stage& stage, const double* rates) {
  const FlushDenormals flush;
  measure_gradients(stage);  // first, since it may throw
  kernels().instructions->run_shared(stage.assignments.data(), std::ssize(stage.assignments),
                                     frame({}, workers_[0]));
  for (const auto& [tensor, gain] : stage.counters) {
    *reinterpret_cast<int64_t*>(tensors_[tensor]) += gain;
  }
  step_optimizers(stage, rates);
  follow(stage);
}

void Machine::measure_gradients(const Stage& stage) {
  pieces_.clear();
  gradients_.clear();
  for (size_t k = 0; k < stage.optimizers.size(); ++k) {
    for (const Slot& slot : stage.optimizers[k].slots) {
      pieces_.add(std::ssize(gradients_), floats(slot.parameter), slot.strand);
      gradients_.push_back({&shared_[slot.gradient], k});
    }
  }
  squares_.resize(pieces_.all.size());
  pieces_.each(threads_, 1, gradients_.empty() ? 1 : strands_apart_, [&](Index k) {
    const Pieces::Piece& piece = pieces_.all[k];
    const float* gradient = gradients_[piece.item].numbers + piece.first;
    squares_[k] = kernels().optimizers->squared_norm(gradient, piece.size);
  });
  scales_.assign(stage.optimizers.size(), 0);
  for (size_t k = 0; k < squares_.size(); ++k) {
    scales_[gradients_[pieces_.all[k].item].optimizer] += squares_[k];
  }
  for (size_t k = 0; k < scales_.size(); ++k) {
    scales_[k] = clipping(scales_[k], shared_[stage.optimizers[k].max_norm]);
  }
}

// Call `measure_gradients` first: this uses the pieces and the clipping factors that it leaves.
void Machine::step_optimizers(const Stage& stage, const double* rates) {
  SlotStepper stepper(tensors_.data(), rates);
  steps_.clear();
  for (size_t k = 0; k < stage.optimizers.size(); ++k) {
    for (const Slot& slot : stage.optimizers[k].slots) {
      steps_.push_back(stepper.next(slot, &shared_[slot.gradient], scales_[k]));
    }
  }
  pieces_.each(stage.in_turn ? 1 : threads_, 4, steps_.empty() ? 1 : strands_apart_, [&](Index k) {
    const Pieces::Piece& piece = pieces_.all[k];
    steps_[piece.item].take(piece.first, piece.size);
  });
}

void Machine::follow(const Stage& stage) {
  pieces_.clear();
  for (size_t k = 0; k < stage.followers.size(); ++k) {
    pieces_.add(static_cast<Index>(k), floats(stage.followers[k][0]));
  }
  pieces_.each(stage.in_turn ? 1 : threads_, 2, 1, [&](Index k) {
    const Pieces::Piece& piece = pieces_.all[k];
    const auto [target, source, share] = stage.followers[piece.item];
    float* to = tensors_[target] + piece.first;
    const float* from = tensors_[source] + piece.first;
    if (shared_[share] == 1) {
      std::memmove(to, from, piece.size * sizeof(float));
    } else {
      kernels().optimizers->follow(shared_[share], from, to, piece.size);
    }
  });
}

}  // namespace fastrl
