// Environments behind the C interface: loading them, their time limit, and their resets.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/index.h"
#include "fastrl_env.h"

namespace fastrl {

// Throws, naming the cause, unless the library describes a sound environment of this version.
const FastrlEnv& load_env(const std::string& path);

// Each table has a row for every environment.
struct StepTables {
  float* next_obs;  // the final observation, where an episode ends
  float* obs;       // to act on next
  float* reward;
  uint8_t* terminated;
  uint8_t* truncated;
};

class CompiledEnvs {
 public:
  CompiledEnvs(const FastrlEnv& env, Index count);

  [[nodiscard]] bool configure(const std::string& name, double value) const;

  // With a seed, environment i is seeded with a hash of (seed + i).
  void reset(const uint64_t* seed, float* obs);

  // Steps every environment, and resets those whose episode ends. Throws for a failure or a number
  // that isn't finite; `step` is only for the message.
  void step(const void* actions, const StepTables& to, Index step);

  [[nodiscard]] Index state_bytes() const;
  void get_state(std::byte* state) const;
  void set_state(const std::byte* state);

  const FastrlEnv& env;
  const Index count;
  Index max_episode_steps;

 private:
  void require_finite(const char* name, const float* table, Index size, Index step) const;

  std::unique_ptr<void, void (*)(void*)> instance_;
  std::vector<int64_t> elapsed_;
  bool begun_ = false;
};

}  // namespace fastrl
