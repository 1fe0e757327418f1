// Runs straight-line programs on blocks of rows. fastrl/engine/lowering.py writes them, backward
// passes included, from an algorithm's definition in torch.
//
// Rows are independent, so each block runs a whole stage while its values are in cache. Values that
// a later stage reads are kept for each block; all others live in a thread's scratch.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include "core/interrupt.h"
#include "cpu/elementwise.h"
#include "engine/optimizer.h"

namespace fastrl {

enum class Opcode : uint8_t {
  kMap,       // out = operation(x, y)
  kInput,     // out = this block's rows of table `which`
  kOutput,    // this block's rows of the output table = x
  kShare,     // out = 1 / the batch's size, and 0 after the last row
  kNormal,    // out = noise, from line `which` on
  kUniform,   // the same
  kVector,    // out = parameter `which`, in every row
  kOfVector,  // the gradient of parameter `which` = x, summed over rows
  kForward,   // out = the tape of network `which` on x
  kBackward,  // through network `which`, with input x and tape y, from gradient z to out
  kTotal      // total `which` += x, summed over rows
};

// A feature's number in memory, and 1 or 0 (see Elementwise). A negative `at` is no place.
struct Place {
  Index at, step;
};

struct Instruction {
  Opcode opcode;
  Operation operation;
  Index which, features;
  Place out, x, y, z;
  float a, b;
  bool trains;  // a backward pass writes its parameters' gradients
  bool adds;    // to those of an earlier instruction
};

struct Stage {
  std::vector<Instruction> code;
  std::vector<Index> optimizers;  // step after the code
  float tau;                      // and then the targets follow by this much, unless it is 0
  Index every;                    // it is part of one update in this many
};

struct Networks {
  std::vector<Parameter> parameters;
  Index flat_size;
  std::vector<Mlp> mlps;
};

// Features below `kept` outlive their stage.
struct Memory {
  Index kept, features, totals;
};

// Row-major, with the same rows.
struct Tables {
  Index rows;
  std::span<const std::pair<const float*, Index>> inputs;  // each with its features
  std::pair<float*, Index> output;
};

class Machine {
 public:
  Machine(const Networks& networks, Memory memory, int threads);

  // Throws unless the stage stays within memory, networks and tables of these widths.
  void check(const Stage& stage, const Tables& tables) const;

  void run(const Stage& stage, const Tables& tables, uint64_t key, Interrupt& interrupt);

  // Of the last stage.
  [[nodiscard]] const float* gradient() const { return shards_[0].gradient.data(); }

  // Sums of each stage's means, and how many there were.
  std::vector<std::pair<double, Index>> totals;

 private:
  void check(const Instruction& instruction, const Tables& tables) const;

  struct Shard {
    Scratch<float> gradient;
    std::vector<double> totals;
  };
  struct Worker {
    Worker(Index features, Index width);
    std::vector<float> zeroed;
    float* scratch;
    Block of_output;
    BackwardScratch backward;
  };

  [[nodiscard]] Index cost_a_row(const Stage& stage) const;
  void run_block(const Stage& stage, const Tables& tables, uint64_t key, Index block, bool add,
                 Shard& shard, Worker& worker);
  void add_gradients(const Stage& stage, Index shards) const;

  const Networks& networks_;
  Memory memory_;
  int threads_;
  Index width_ = 0;
  std::vector<float> kept_;
  std::deque<Shard> shards_;
  std::deque<Worker> workers_;
};

}  // namespace fastrl
