// Runs a program on batches of rows.
//
// Each block runs a whole strand while its values are in cache. Sums over rows are taken in shards:
// shard s has every block whose number is s modulo the count, and shards are added in order.
// split.h chooses the count so that the bits don't depend on the number of threads.
// In a program with loops, a group of sequences takes the place of a block.
#pragma once

#include <span>
#include <vector>

#include "core/interrupt.h"
#include "core/scratch.h"
#include "machine/pieces.h"
#include "machine/program.h"
#include "machine/sequences.h"

namespace fastrl {

// Positions [position, position + rows) of an order of the tables' rows.
struct Batch {
  const Table* inputs;
  const Table* outputs;
  const int64_t* order;  // null stands for the tables' own order
  Index position, rows;
  uint64_t key;  // the key of the random draws
};

// A report's sum over the rows that it was taken on.
struct Report {
  double total = 0;
  Index rows = 0;
};

class Machine {
 public:
  Machine(const Program& program, std::span<float* const> tensors, int threads);

  // Runs a stage's code, which changes nothing but the machine and the outputs.
  void compute(const Stage& stage, const Batch& batch, Interrupt& interrupt);

  // Copies the tensors that a stage's code reads. Every call must give the same stage.
  void copy_tensors(const Stage& stage);

  // Computes on this thread alone, and reads none of torch's memory, which Python may thus free.
  void compute_on_copies(const Stage& stage, const Batch& batch);

  // Makes the stage's changes to torch's tensors, from what it has just computed.
  void apply(const Stage& stage, const double* rates);

  // Prepares for many batches of this size, on weights that stay as they are. The first stage's
  // first shared code then runs here and not for each batch, unless it draws random numbers. Where
  // the batches are tiny, the weights are transposed here too.
  void freeze(Index rows);

  [[nodiscard]] int threads() const { return threads_; }
  [[nodiscard]] float* shared() const { return shared_.data(); }

  std::vector<Report> reports;

 private:
  // Row values that outlive the code which makes them.
  struct Kept {
    void reserve(const Sizes& sizes, Index wanted_blocks);
    Scratch<float> values, records;
    Index blocks = 0;
  };

  struct Worker {
    Scratch<float> scratch;
    std::vector<float*> memory;
    Kept kept;  // the values of the group under way
  };

  struct Gradient {
    const float* numbers;
    size_t optimizer;
  };

  void add_worker();
  [[nodiscard]] Frame frame(const Batch& batch, const Worker& worker) const;
  void make_room(Index shards, int threads);
  void run_strands(const Phase& phase, const Batch& batch, Interrupt& interrupt);
  [[nodiscard]] float* sums_of(Index shard) const {
    return shard == 0 ? shared() : shards_[shard - 1].data();
  }
  // These take the frame of the whole batch, and are false if an index was out of range.
  bool run_part(const Code& code, Index number, const Frame& frame, Worker& worker) const;
  bool run_block(const Code& code, Index number, Frame frame, Worker& worker) const;
  bool run_group(const Code& code, const Group& group, Frame frame, Worker& worker) const;
  // These are in sweeps.cpp.
  void add_shards(std::span<const Code> strands, Index count, int threads);
  void measure_gradients(const Stage& stage);
  void step_optimizers(const Stage& stage, const double* rates);
  void follow(const Stage& stage);
  [[nodiscard]] Index floats(Index tensor) const {
    return program_.tensors[tensor] / Index{sizeof(float)};
  }

  const Program& program_;
  std::span<float* const> tensors_;
  int threads_;
  Scratch<float> shared_;
  Kept kept_;
  Sequences sequences_;
  // The sums of each shard but the first, which sums into `shared_`.
  std::vector<Scratch<float>> shards_;
  std::vector<Worker> workers_;
  std::vector<Scratch<float>> copies_;  // one for each tensor, and empty unless it was copied
  // The last phase's number of strands if it ran in one shard on several threads, and otherwise 1.
  Index strands_apart_ = 1;
  Pieces pieces_;
  std::vector<Gradient> gradients_;
  // The squared norm of each piece of the gradients, and each optimizer's clipping factor.
  std::vector<double> squares_, scales_;
  std::vector<SlotStep> steps_;
  const Code* frozen_ = nullptr;
  std::vector<Scratch<float>> packed_;
  std::vector<const float*> narrow_;
};

}  // namespace fastrl
