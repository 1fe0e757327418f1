// The interfaces through which the core's loops act and collect without calling Python.
#pragma once

#include <functional>
#include <stdexcept>

#include "core/index.h"
#include "core/interrupt.h"
#include "machine/encoder.h"

namespace fastrl {

// A policy that acts step by step in a rollout, on tables that it was bound to. It needs no GIL.
struct Stepwise {
  Stepwise() = default;
  Stepwise(const Stepwise&) = delete;
  Stepwise& operator=(const Stepwise&) = delete;
  virtual ~Stepwise() = default;

  virtual void act(Index step, Interrupt& interrupt) = 0;

  // Throws if an environment's Python has reallocated the weights. It needs the GIL.
  virtual void require_weights_in_place() const = 0;

  // Begins another rollout on the same tables. That needs a policy whose weights don't change
  // during a rollout.
  virtual void begin(const Encoder& /*encoder*/, uint64_t /*key*/) {
    throw std::invalid_argument("this actor can't begin again");
  }

  Index steps = 0;
  // About how many numbers a step touches. ListStepper refuses an actor that leaves this at 0.
  Index step_size = 0;
};

// Fills the tables of a whole rollout, with no GIL.
struct Collecting {
  std::function<void(Interrupt&)> run;
};

}  // namespace fastrl
