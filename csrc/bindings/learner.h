// An off-policy algorithm as a program, and its updates on a replay buffer.
#pragma once

#include "bindings/model.h"
#include "bindings/replay.h"
#include "engine/learner.h"

namespace fastrl {

struct ProgramDescription {
  std::vector<MlpDescription> mlps;
  Memory memory;
  Recipe recipe;
  Stage acting;
};

// It holds pointers into `parameters` and the optimizers' state, so those are aliases that only
// fastrl can reach: they keep the memory alive whatever becomes of torch's own tensors.
struct BoundLearner {
  BoundLearner(const py::object& description, const py::tuple& parameters,
               const py::object& encoding, const py::list& optimizer_descriptions,
               const py::object& buffer);

  py::tuple kept;
  const ProgramDescription& program;
  const EncoderDescription& encoder_description;
  BoundReplay& replay;
  Networks networks;
  Encoder encoder;
  std::vector<Optimizer> optimizers;
  Snapshot snapshot;
  Machine machine;
  Learner learner;
};

}  // namespace fastrl
