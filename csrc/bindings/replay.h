// The replay buffer as Python sees it. fastrl/buffers/replay.py checks and converts the arguments,
// and has the lock that every caller holds.
#pragma once

#include "bindings/fields.h"
#include "buffers/replay.h"

namespace fastrl {

struct BoundReplay {
  // `given` are the observation's leaves, any mask, and then the action. The first is a stack of so
  // many `frames`. `goals` are the members of a Goals.
  BoundReplay(py::object rows, const std::vector<FieldDescription>& given, Index frames,
              const std::array<Index, 4>& goals, Index envs, Index n_step, double gamma,
              std::optional<double> alpha, uint64_t seed);

  py::object storage, finals;
  std::vector<Field> fields;
  Field floats, integers;  // of one number a row
  Replay replay;
};

}  // namespace fastrl
