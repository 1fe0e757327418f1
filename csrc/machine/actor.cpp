#include "machine/actor.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/random.h"
#include "machine/not_finite.h"

namespace fastrl {
namespace {

constexpr Index kWorthFreezing = 2;  // steps

void* from_number(const Table& table, Index number) {
  constexpr std::array<Index, 3> kBytes{sizeof(float), sizeof(int64_t), 1};
  return table.data ? static_cast<std::byte*>(table.data) + number * kBytes[table.kind] : nullptr;
}

}  // namespace

Actor::Actor(const Program& program, Machine& machine, Encoder encoder, ActingTables tables)
    : program_(program),
      machine_(machine),
      encoder_(std::move(encoder)),
      tables_(std::move(tables)),
      inputs_(tables_.inputs),
      outputs_(tables_.outputs),
      features_(encoder_, tables_.envs) {
  if (tables_.steps >= kWorthFreezing) machine.freeze(tables_.envs);
}

void Actor::begin(const Encoder& encoder, uint64_t key) {
  encoder_ = encoder;
  tables_.key = key;
  if (tables_.steps >= kWorthFreezing) machine_.freeze(tables_.envs);
}

void Actor::act(Index step, Interrupt& interrupt) {
  const Index envs = tables_.envs;
  const Index first = step * envs;
  inputs_[0] = features_.encode(tables_.obs, first);
  for (size_t k = 1; k < inputs_.size(); ++k) {
    inputs_[k].data = from_number(tables_.inputs[k], first * program_.inputs[k]);
  }
  for (size_t k = 0; k < outputs_.size(); ++k) {
    outputs_[k].data = from_number(tables_.outputs[k], first * program_.outputs[k]);
  }
  machine_.compute(program_.stages[0],
                   {inputs_.data(), outputs_.data(), nullptr, 0, envs, subkey(tables_.key, step)},
                   interrupt);
  const auto floats = [&](size_t k) {
    const Index size = outputs_[k].kind == Table::kFloats ? envs * program_.outputs[k] : 0;
    return std::span(static_cast<const float*>(outputs_[k].data), size);
  };
  if (!std::ranges::all_of(floats(0), [](float x) { return std::isfinite(x); }) ||
      std::ranges::any_of(floats(1), [](float x) { return std::isnan(x); })) {
    throw NotFinite("the policy's output is not finite");
  }
}

}  // namespace fastrl
