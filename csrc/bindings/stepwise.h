#pragma once

#include <functional>
#include <stdexcept>

#include "core/index.h"
#include "core/interrupt.h"
#include "machine/encoder.h"

namespace fastrl {

// What acts in a rollout, on tables that it was bound to. It needs no GIL.
struct Stepwise {
  Stepwise() = default;
  Stepwise(const Stepwise&) = delete;
  Stepwise& operator=(const Stepwise&) = delete;
  virtual ~Stepwise() = default;

  virtual void act(Index step, Interrupt& interrupt) = 0;

  // Begins another rollout on the same tables. Only a policy whose weights stand still can.
  virtual void begin(const Encoder& /*encoder*/, uint64_t /*key*/) {
    throw std::invalid_argument("this actor can't begin again");
  }

  Index steps = 0;
  // About how many numbers a step touches; 0 if Python may not run between its steps.
  Index step_size = 0;
};

// Fills the tables of a whole rollout, with no GIL.
struct Collecting {
  std::function<void(Interrupt&)> run;
};

}  // namespace fastrl
