#include "envs/classic.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <memory>
#include <numbers>
#include <vector>

#include "core/random.h"

namespace fastrl {
namespace {

constexpr double kPi = std::numbers::pi;

struct Outcome {
  double reward;
  bool terminated;
};

double between(Random& random, double low, double high) {
  return low + (high - low) * random.uniform();
}

// Within [-pi, pi].
double wrapped(double angle) { return angle - 2 * kPi * std::floor(angle / (2 * kPi) + 0.5); }

template <size_t N>
void write(const std::array<double, N>& values, float* obs) {
  std::ranges::transform(values, obs, [](double x) { return static_cast<float>(x); });
}

// Barto, Sutton and Anderson (1983), by Euler's method.
struct CartPole {
  using Action = int64_t;
  using State = std::array<double, 4>;  // position, velocity, angle, angular velocity
  static constexpr double kLimit = 2.4, kAngleLimit = 12 * 2 * kPi / 360;
  static constexpr std::array<float, 4> kHigh{2 * kLimit, HUGE_VALF, 2 * kAngleLimit, HUGE_VALF};
  static constexpr std::array<float, 4> kLow{-kHigh[0], -kHigh[1], -kHigh[2], -kHigh[3]};
  static constexpr int64_t kChoices = 2, kSteps = 500;

  static void reset(State& s, Random& random) {
    for (double& x : s) x = between(random, -0.05, 0.05);
  }
  static void observe(const State& s, float* obs) { write(s, obs); }
  static Outcome step(State& s, Action action) {
    constexpr double kMass = 1.1;
    constexpr double kPoleMass = 0.1;
    constexpr double kHalfLength = 0.5;
    constexpr double kDt = 0.02;
    const auto [x, v, angle, spin] = s;
    const double sin = std::sin(angle);
    const double cos = std::cos(angle);
    const double push =
        ((action == 1 ? 10 : -10) + kPoleMass * kHalfLength * spin * spin * sin) / kMass;
    const double turn =
        (9.8 * sin - cos * push) / (kHalfLength * (4.0 / 3 - kPoleMass * cos * cos / kMass));
    const double speedup = push - kPoleMass * kHalfLength * turn * cos / kMass;
    s = {x + kDt * v, v + kDt * speedup, angle + kDt * spin, spin + kDt * turn};
    return {1, std::abs(s[0]) > kLimit || std::abs(s[2]) > kAngleLimit};
  }
};

struct Pendulum {
  using Action = float;
  using State = std::array<double, 2>;  // angle from upright, angular velocity
  static constexpr std::array<float, 3> kLow{-1, -1, -8}, kHigh{1, 1, 8};
  static constexpr float kActionLow = -2, kActionHigh = 2;
  static constexpr int64_t kChoices = 0, kSteps = 200;

  static void reset(State& s, Random& random) {
    s = {between(random, -kPi, kPi), between(random, -1, 1)};
  }
  static void observe(const State& s, float* obs) {
    write<3>({std::cos(s[0]), std::sin(s[0]), s[1]}, obs);
  }
  static Outcome step(State& s, Action action) {
    constexpr double kDt = 0.05;
    const double torque = std::clamp(action, kActionLow, kActionHigh);
    const double lean = wrapped(s[0]);
    const double cost = lean * lean + 0.1 * s[1] * s[1] + 0.001 * torque * torque;
    s[1] = std::clamp(s[1] + (15 * std::sin(s[0]) + 3 * torque) * kDt, -8.0, 8.0);
    s[0] += s[1] * kDt;
    return {-cost, false};
  }
};

// Sutton and Barto's equations, with unit masses, lengths and inertias, by one Runge-Kutta step.
struct Acrobot {
  using Action = int64_t;
  using State = std::array<double, 4>;  // both angles, then both angular velocities
  static constexpr std::array<float, 6> kHigh{1, 1, 1, 1, 4 * kPi, 9 * kPi};
  static constexpr std::array<float, 6> kLow{-1, -1, -1, -1, -kHigh[4], -kHigh[5]};
  static constexpr int64_t kChoices = 3, kSteps = 500;

  static void reset(State& s, Random& random) {
    for (double& x : s) x = between(random, -0.1, 0.1);
  }
  static void observe(const State& s, float* obs) {
    write<6>({std::cos(s[0]), std::sin(s[0]), std::cos(s[1]), std::sin(s[1]), s[2], s[3]}, obs);
  }
  static State slope(const State& s, double torque) {
    const auto [upper, lower, upper_spin, lower_spin] = s;
    const double sin = std::sin(lower);
    const double cos = std::cos(lower);
    const double inertia = 3.5 + cos;
    const double coupling = 1.25 + 0.5 * cos;
    const double lower_pull = 4.9 * std::sin(upper + lower);
    const double upper_pull =
        14.7 * std::sin(upper) + lower_pull - sin * lower_spin * (0.5 * lower_spin + upper_spin);
    const double lower_turn = (torque + coupling / inertia * upper_pull -
                               0.5 * upper_spin * upper_spin * sin - lower_pull) /
                              (1.25 - coupling * coupling / inertia);
    return {upper_spin, lower_spin, -(coupling * lower_turn + upper_pull) / inertia, lower_turn};
  }
  static Outcome step(State& s, Action action) {
    constexpr double kDt = 0.2;
    State next = s;
    State k{};
    for (const auto& [ahead, weight] : {std::pair{0.0, 1}, {0.5, 2}, {0.5, 2}, {1.0, 1}}) {
      State probe = s;
      for (size_t i = 0; i < s.size(); ++i) probe[i] += ahead * kDt * k[i];
      k = slope(probe, static_cast<double>(action - 1));
      for (size_t i = 0; i < s.size(); ++i) next[i] += weight * kDt / 6 * k[i];
    }
    s = {wrapped(next[0]), wrapped(next[1]), std::clamp(next[2], -4 * kPi, 4 * kPi),
         std::clamp(next[3], -9 * kPi, 9 * kPi)};
    const bool high = -std::cos(s[0]) - std::cos(s[0] + s[1]) > 1;
    return {high ? 0.0 : -1.0, high};
  }
};

// Moore (1990).
struct Valley {
  using State = std::array<double, 2>;  // position, velocity
  static constexpr std::array<float, 2> kLow{-1.2, -0.07}, kHigh{0.6, 0.07};

  static void reset(State& s, Random& random) { s = {between(random, -0.6, -0.4), 0}; }
  static void observe(const State& s, float* obs) { write(s, obs); }
  static bool drive(State& s, double push, double goal) {
    s[1] = std::clamp(s[1] + push - 0.0025 * std::cos(3 * s[0]), -0.07, 0.07);
    s[0] = std::clamp(s[0] + s[1], -1.2, 0.6);
    if (s[0] == -1.2 && s[1] < 0) s[1] = 0;
    return s[0] >= goal && s[1] >= 0;
  }
};

struct MountainCar : Valley {
  using Action = int64_t;
  static constexpr int64_t kChoices = 3, kSteps = 200;

  static Outcome step(State& s, Action action) {
    return {-1, drive(s, 0.001 * static_cast<double>(action - 1), 0.5)};
  }
};

struct ContinuousMountainCar : Valley {
  using Action = float;
  static constexpr float kActionLow = -1, kActionHigh = 1;
  static constexpr int64_t kChoices = 0, kSteps = 999;

  static Outcome step(State& s, Action action) {
    const bool there = drive(s, 0.0015 * std::clamp(action, kActionLow, kActionHigh), 0.45);
    for (double& x : s) x = static_cast<float>(x);  // gymnasium keeps this state in float32
    return {(there ? 100 : 0) - 0.1 * action * action, there};
  }
};

template <class Task>
struct Many {
  struct One {
    typename Task::State state;
    Random random;
  };
  using All = std::vector<One>;

  static void reset(void* envs, int64_t index, const uint64_t* seed, float* obs) {
    One& one = (*static_cast<All*>(envs))[index];
    if (seed) one.random = {*seed};
    Task::reset(one.state, one.random);
    Task::observe(one.state, obs);
  }

  static const char* step(void* envs, const void* actions, float* obs, float* reward,
                          uint8_t* terminated, uint8_t* /*truncated*/) {
    const auto* action = static_cast<const typename Task::Action*>(actions);
    for (One& one : *static_cast<All*>(envs)) {
      const Outcome outcome = Task::step(one.state, *action++);
      Task::observe(one.state, obs);
      obs += Task::kLow.size();
      *reward++ = static_cast<float>(outcome.reward);
      *terminated++ = outcome.terminated;
    }
    return nullptr;
  }

  static FastrlEnv describe() {
    FastrlEnv env{};
    env.version = FASTRL_ENV_VERSION;
    env.obs_size = Task::kLow.size();
    env.obs_low = Task::kLow.data();
    env.obs_high = Task::kHigh.data();
    env.choices = Task::kChoices;
    if constexpr (Task::kChoices == 0) {
      env.action_size = 1;
      env.action_low = &Task::kActionLow;
      env.action_high = &Task::kActionHigh;
    }
    env.max_episode_steps = Task::kSteps;
    env.state_bytes = sizeof(One);
    env.create = [](int64_t count) -> void* { return std::make_unique<All>(count).release(); };
    env.destroy = [](void* envs) { delete static_cast<All*>(envs); };
    env.reset = reset;
    env.step = step;
    env.get_state = [](const void* envs, void* state) {
      const All& all = *static_cast<const All*>(envs);
      std::memcpy(state, all.data(), all.size() * sizeof(One));
    };
    env.set_state = [](void* envs, const void* state) {
      All& all = *static_cast<All*>(envs);
      std::memcpy(all.data(), state, all.size() * sizeof(One));
    };
    return env;
  }
};

template <class Task>
const FastrlEnv* described() {
  static const FastrlEnv env = Many<Task>::describe();
  return &env;
}

}  // namespace

const FastrlEnv* classic_env(std::string_view name) {
  if (name == "CartPoleEnv") return described<CartPole>();
  if (name == "PendulumEnv") return described<Pendulum>();
  if (name == "AcrobotEnv") return described<Acrobot>();
  if (name == "MountainCarEnv") return described<MountainCar>();
  if (name == "Continuous_MountainCarEnv") return described<ContinuousMountainCar>();
  return nullptr;
}

}  // namespace fastrl
