// Binds the compiled environments, and steps them through a rollout with no Python.
#include <pybind11/stl.h>

#include <algorithm>
#include <cmath>

#include "bindings/array.h"
#include "bindings/released.h"
#include "bindings/stepwise.h"
#include "bindings/topics.h"
#include "envs/classic.h"
#include "envs/compiled.h"

namespace fastrl {
namespace {

std::unique_ptr<CompiledEnvs> open_envs(const std::string& name, bool built_in, Index count) {
  require(count >= 1 && count <= 1 << 24, "the number of environments is out of range");
  const FastrlEnv* env = built_in ? classic_env(name) : &load_env(name);
  require(env != nullptr, "there is no such built-in environment");
  return std::make_unique<CompiledEnvs>(*env, count);
}

py::tuple env_spaces(const CompiledEnvs& self) {
  const FastrlEnv& env = self.env;
  const auto list = [](const float* x, Index size) { return std::vector(x, x + size); };
  const Index actions = env.choices > 0 ? 0 : env.action_size;
  return py::make_tuple(list(env.obs_low, env.obs_size), list(env.obs_high, env.obs_size),
                        env.choices, list(env.action_low, actions), list(env.action_high, actions));
}

// Steps environments through [steps, envs] tables; `obs` has one step more.
class CompiledStepper {
 public:
  CompiledStepper(const py::object& envs, const py::object& obs, const py::object& next_obs,
                  const py::object& reward, const py::object& terminated,
                  const py::object& truncated)
      : kept_(py::make_tuple(envs, obs, next_obs, reward, terminated, truncated)),
        envs_(envs.cast<CompiledEnvs&>()),
        steps_(Array(reward, "reward").size() / envs_.count) {
    const Index rows = steps_ * envs_.count;
    const Index size = envs_.env.obs_size;
    const auto flags = [rows](py::handle table) {
      const Array array(table, "a flag");
      require(array.writable() && array.flags(rows) != nullptr, "a flag is read-only");
      return reinterpret_cast<uint8_t*>(array.bytes().data());
    };
    first_ = {Array(next_obs, "next_obs").write<float>(rows * size),
              Array(obs, "obs").write<float>((rows + envs_.count) * size) + envs_.count * size,
              Array(reward, "reward").write<float>(rows), flags(terminated), flags(truncated)};
  }

  void step(Index t, py::handle actions) {
    require(t >= 0 && t < steps_, "no such step");
    advance(t, view_actions(actions, 1).data());
  }

  // `actions` is where the actor writes what the environments get.
  void run(Stepwise& actor, py::handle actions) {
    const std::span<const std::byte> table = actions_of(actor, actions);
    run_interruptibly([&](Interrupt& interrupt) { roll(actor, table, interrupt); });
  }

  // Returns what repeats `run`, each time from the observations that the last rollout ended with.
  Collecting continuing(Stepwise& actor, py::handle actions) {
    return {[this, &actor, table = actions_of(actor, actions)](Interrupt& interrupt) {
      const Index size = envs_.count * envs_.env.obs_size;
      std::copy_n(first_.obs + (steps_ - 1) * size, size, first_.obs - size);
      roll(actor, table, interrupt);
    }};
  }

 private:
  [[nodiscard]] std::span<const std::byte> actions_of(const Stepwise& actor,
                                                      py::handle actions) const {
    require(steps_ > 0 && actor.steps == steps_, "the actor has another number of steps");
    return view_actions(actions, steps_);
  }

  void roll(Stepwise& actor, std::span<const std::byte> actions, Interrupt& interrupt) {
    for (Index t = 0; t < steps_; ++t) {
      actor.act(t, interrupt);
      advance(t, actions.data() + t * (std::ssize(actions) / steps_));
      if (t % 4 == 3 && interrupt.requested()) interrupt.throw_if_requested();
    }
  }

  [[nodiscard]] std::span<const std::byte> view_actions(py::handle actions, Index steps) const {
    const Array array(actions, "the actions");
    const Index rows = steps * envs_.count;
    if (envs_.env.choices > 0) return std::as_bytes(std::span(array.read<int64_t>(rows), rows));
    const Index size = rows * envs_.env.action_size;
    return std::as_bytes(std::span(array.read<float>(size), size));
  }

  void advance(Index t, const void* actions) {
    const Index row = t * envs_.count;
    const Index at = row * envs_.env.obs_size;
    envs_.step(actions,
               {first_.next_obs + at, first_.obs + at, first_.reward + row, first_.terminated + row,
                first_.truncated + row},
               t);
  }

  py::tuple kept_;
  CompiledEnvs& envs_;
  Index steps_;
  StepTables first_{};
};

}  // namespace

void bind_envs(py::module_& module) {
  using O = const py::object&;
  const auto bytes = [](const CompiledEnvs& self, py::handle state) {
    return reinterpret_cast<std::byte*>(
        Array(state, "the state").write<uint8_t>(self.state_bytes()));
  };
  py::class_<CompiledEnvs>(module, "Envs")
      .def(py::init(&open_envs))
      .def_readwrite("max_episode_steps", &CompiledEnvs::max_episode_steps)
      .def("spaces", env_spaces)
      .def("configure", &CompiledEnvs::configure)
      .def("reset",
           [](CompiledEnvs& self, std::optional<uint64_t> seed, py::handle obs) {
             self.reset(seed ? &*seed : nullptr,
                        Array(obs, "obs").write<float>(self.count * self.env.obs_size));
           })
      .def("state_bytes", &CompiledEnvs::state_bytes)
      .def("get_state",
           [=](const CompiledEnvs& self, py::handle to) { self.get_state(bytes(self, to)); })
      .def("set_state",
           [=](CompiledEnvs& self, py::handle from) { self.set_state(bytes(self, from)); });
  py::class_<CompiledStepper>(module, "CompiledStepper")
      .def(py::init<O, O, O, O, O, O>())
      .def("step", &CompiledStepper::step)
      .def("run", &CompiledStepper::run)
      .def("continuing", &CompiledStepper::continuing, py::keep_alive<0, 1>(),
           py::keep_alive<0, 2>(), py::keep_alive<0, 3>());
  const py::class_<Collecting> collecting(module, "Collecting");
}

}  // namespace fastrl
