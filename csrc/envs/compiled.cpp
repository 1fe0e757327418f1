#include "envs/compiled.h"

#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <stdexcept>

#include "core/random.h"

namespace fastrl {

const FastrlEnv& load_env(const std::string& path) {
  const auto need = [&](bool holds, const std::string& problem) {
    if (!holds) throw std::invalid_argument(path + " " + problem);
  };
  // Never closed: its instances may outlive any owner that could close it.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) need(false, std::string("can't be loaded: ") + dlerror());
  const auto describe = reinterpret_cast<const FastrlEnv* (*)()>(dlsym(library, "fastrl_env"));
  need(describe != nullptr, "lacks the symbol fastrl_env, which fastrl_env.h declares");
  const FastrlEnv* env = describe();
  need(env != nullptr, "gives no description: fastrl_env returned null");
  need(env->version == FASTRL_ENV_VERSION, "has version " + std::to_string(env->version) +
                                               " of the interface, and fastrl has version " +
                                               std::to_string(FASTRL_ENV_VERSION) +
                                               ": build it with this fastrl's header");
  const auto sized = [](int64_t size, int64_t least) { return size >= least && size <= 1 << 24; };
  need(sized(env->obs_size, 1) && env->obs_low && env->obs_high,
       "needs a positive obs_size, with obs_low and obs_high");
  need(sized(env->choices, 1) ||
           (env->choices == 0 && sized(env->action_size, 1) && env->action_low && env->action_high),
       "needs positive choices, or else a positive action_size with action_low and action_high");
  need(sized(env->state_bytes, 0) && env->max_episode_steps >= 0,
       "has a state_bytes or max_episode_steps out of range");
  need(env->create && env->destroy && env->reset && env->step && env->get_state && env->set_state,
       "lacks one of the functions create, destroy, reset, step, get_state and set_state");
  return *env;
}

CompiledEnvs::CompiledEnvs(const FastrlEnv& env, Index count)
    : env(env),
      count(count),
      max_episode_steps(env.max_episode_steps),
      instance_(env.create(count), env.destroy),
      elapsed_(count) {
  if (!instance_) throw std::invalid_argument("the environment's create function failed");
}

bool CompiledEnvs::configure(const std::string& name, double value) const {
  return env.configure != nullptr && env.configure(instance_.get(), name.c_str(), value) != 0;
}

void CompiledEnvs::reset(const uint64_t* seed, float* obs) {
  if (!seed && !begun_) throw std::invalid_argument("the first reset needs a seed");
  for (Index i = 0; i < count; ++i) {
    const uint64_t own = seed ? Random{*seed + i}.next() : 0;
    env.reset(instance_.get(), i, seed ? &own : nullptr, obs + i * env.obs_size);
  }
  std::ranges::fill(elapsed_, 0);
  begun_ = true;
  require_finite("obs", obs, env.obs_size, 0);
}

void CompiledEnvs::step(const void* actions, const StepTables& to, Index step) {
  if (!begun_) throw std::invalid_argument("call reset before step");
  std::fill_n(to.terminated, count, 0);
  std::fill_n(to.truncated, count, 0);
  const char* failure =
      env.step(instance_.get(), actions, to.next_obs, to.reward, to.terminated, to.truncated);
  if (failure) throw std::runtime_error(std::string("the environment failed: ") + failure);
  require_finite("reward", to.reward, 1, step);
  require_finite("next_obs", to.next_obs, env.obs_size, step);
  std::copy_n(to.next_obs, count * env.obs_size, to.obs);
  bool fresh = false;
  for (Index i = 0; i < count; ++i) {
    to.terminated[i] = to.terminated[i] != 0;
    to.truncated[i] = ++elapsed_[i] == max_episode_steps || to.truncated[i] != 0;
    if (!to.terminated[i] && !to.truncated[i]) continue;
    env.reset(instance_.get(), i, nullptr, to.obs + i * env.obs_size);
    elapsed_[i] = 0;
    fresh = true;
  }
  if (fresh) require_finite("obs", to.obs, env.obs_size, step + 1);
}

void CompiledEnvs::require_finite(const char* name, const float* table, Index size,
                                  Index step) const {
  const float* end = table + count * size;
  const float* wrong = std::find_if(table, end, [](float x) { return !std::isfinite(x); });
  if (wrong == end) return;
  throw std::invalid_argument(std::string(name) + " from env " +
                              std::to_string((wrong - table) / size) + " at step " +
                              std::to_string(step) + " holds " + std::to_string(*wrong));
}

// The environments' own bytes, and then the steps that each episode has taken.
Index CompiledEnvs::state_bytes() const { return count * (env.state_bytes + sizeof(int64_t)); }

void CompiledEnvs::get_state(std::byte* state) const {
  if (!begun_) throw std::invalid_argument("there is no state before the first reset");
  env.get_state(instance_.get(), state);
  std::memcpy(state + count * env.state_bytes, elapsed_.data(), count * sizeof(int64_t));
}

void CompiledEnvs::set_state(const std::byte* state) {
  env.set_state(instance_.get(), state);
  std::memcpy(elapsed_.data(), state + count * env.state_bytes, count * sizeof(int64_t));
  const Index most = max_episode_steps > 0 ? max_episode_steps - 1 : Index{1} << 62;
  for (int64_t& steps : elapsed_) steps = std::clamp<int64_t>(steps, 0, most);
  begun_ = true;
}

}  // namespace fastrl
