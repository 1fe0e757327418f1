// Acting within a rollout, on weights that stay as they are.
#pragma once

#include <vector>

#include "machine/encoder.h"
#include "machine/machine.h"

namespace fastrl {

// The program's first input is the encoded observation, and its first outputs are the action and
// its log-probability. All other tables, and `obs`, have steps * envs rows.
struct ActingTables {
  Index steps, envs;
  std::vector<Numbers> obs;
  std::vector<Table> inputs, outputs;
  uint64_t key;
};

class Actor {
 public:
  Actor(const Program& program, Machine& machine, Encoder encoder, ActingTables tables);

  // Begins another rollout on the same tables, with the weights as they are now.
  void begin(const Encoder& encoder, uint64_t key);

  // Throws if the policy's output is not finite.
  void act(Index step, Interrupt& interrupt);

 private:
  const Program& program_;
  Machine& machine_;
  Encoder encoder_;
  ActingTables tables_;
  std::vector<Table> inputs_, outputs_;  // the rows of the step under way
  Features features_;
};

}  // namespace fastrl
