// Binds a policy that acts through a rollout, and the map from its draws to environments' actions.
#include <pybind11/stl.h>

#include <numeric>

#include "bindings/encoder.h"
#include "bindings/machine.h"
#include "bindings/released.h"
#include "bindings/stepwise.h"
#include "bindings/topics.h"
#include "machine/action_map.h"
#include "machine/actor.h"

namespace fastrl {
namespace {

// Maps rows of a table of drawn actions into a float32 or float64 table of the same size.
class MappedActions {
 public:
  MappedActions(const ActionMap& map, py::handle drawn, py::handle env_action, Index rows)
      : map_(map), drawn_(Array(drawn, "action").read<float>(rows * map.components())) {
    const Array out(env_action, "env_action");
    if (out.dtype() == DType::kFloat64) {
      wide_ = out.write<double>(rows * map.components());
    } else {
      narrow_ = out.write<float>(rows * map.components());
    }
  }

  void apply(Index first, Index rows) const {
    const Index at = first * map_.components();
    if (wide_) map_.apply(drawn_ + at, rows, wide_ + at);
    if (narrow_) map_.apply(drawn_ + at, rows, narrow_ + at);
  }

 private:
  const ActionMap& map_;
  const float* drawn_;
  float* narrow_ = nullptr;
  double* wide_ = nullptr;
};

// Acts step by step on [steps, envs] tables that only fastrl's own code can reach.
class BoundActor : public Stepwise {
 public:
  // `inputs` are the program's, after the observation.
  BoundActor(const py::object& program, const py::object& encoding, const py::tuple& obs,
             const py::tuple& inputs, const py::tuple& outputs, const py::object& action_map,
             const py::object& env_action, Index steps, Index envs, uint64_t key)
      : kept_(py::make_tuple(encoding, obs, inputs, outputs, action_map, env_action)),
        envs_(envs),
        features_(encoding.cast<const BoundEncoder&>().features()),
        machine_(program) {
    const auto& encoder = encoding.cast<const BoundEncoder&>();
    const Program& code = machine_.program;
    require(steps >= 0 && envs >= 0, "sizes can't be negative");
    require(!code.stages.empty() && code.inputs.size() == inputs.size() + 1 &&
                (code.inputs[0] == 0 || code.inputs[0] == encoder.features()) &&
                outputs.size() >= 2 && !outputs[0].is_none() && !outputs[1].is_none(),
            "the program is not one of acting");
    const Index rows = steps * envs;
    ActingTables tables{steps,
                        envs,
                        encoder.view_observations(obs, rows),
                        {Table{}},
                        view_outputs(code, outputs, rows),
                        key};
    for (size_t k = 0; k < inputs.size(); ++k) {
      tables.inputs.push_back(view_input(inputs[k], rows * code.inputs[k + 1]));
    }
    actor_.emplace(code, machine_.machine, encoder.view(), std::move(tables));
    this->steps = steps;
    step_size = 1 + envs * std::reduce(code.tensors.begin(), code.tensors.end()) / 256;
    if (!action_map.is_none()) {
      mapped_.emplace(action_map.cast<const ActionMap&>(), outputs[0], env_action, rows);
    }
  }

  void act(Index step, Interrupt& interrupt) override {
    if (actor_) actor_->act(step, interrupt);
    if (mapped_) mapped_->apply(step * envs_, envs_);
  }

  void require_weights_in_place() const override { machine_.tensors.require_in_place(); }

  void begin(const Encoder& encoder, uint64_t key) override {
    require(encoder.features() == features_, "the actor has other observations");
    if (actor_) actor_->begin(encoder, key);
  }

  void act_alone(Index step) {
    if (step < 0 || step >= steps) throw py::index_error("no such step");
    require_weights_in_place();
    Interrupt never;
    run_sized(step_size, [&](int) { act(step, never); });
  }

 private:
  py::tuple kept_;
  Index envs_, features_;
  BoundMachine machine_;
  std::optional<Actor> actor_;
  std::optional<MappedActions> mapped_;
};

ActionMap make_action_map(const std::vector<uint8_t>& squash, const std::vector<double>& center,
                          const std::vector<double>& half_range, const std::vector<double>& low,
                          const std::vector<double>& high) {
  const size_t size = center.size();
  if (size == 0 || squash.size() != size || half_range.size() != size || low.size() != size ||
      high.size() != size) {
    throw py::value_error("an action map's sizes disagree");
  }
  return {squash, center, half_range, low, high};
}

}  // namespace

void bind_acting(py::module_& module) {
  using O = const py::object&;
  using T = const py::tuple&;
  py::class_<ActionMap>(module, "ActionMap")
      .def(py::init(&make_action_map))
      .def("__deepcopy__", [](const ActionMap& map, py::handle) { return map; })
      .def("apply", [](const ActionMap& map, py::handle drawn, py::handle env_action) {
        const Index rows = Array(drawn, "action").size() / map.components();
        MappedActions(map, drawn, env_action, rows).apply(0, rows);
      });
  const py::class_<Stepwise> stepwise(module, "Stepwise");
  py::class_<BoundActor, Stepwise>(module, "Actor")
      .def(py::init<O, O, T, T, T, O, O, Index, Index, uint64_t>())
      .def("act", &BoundActor::act_alone);
}

}  // namespace fastrl
