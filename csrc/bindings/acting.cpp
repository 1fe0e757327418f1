#include <pybind11/stl.h>

#include "bindings/model.h"
#include "bindings/released.h"
#include "bindings/stepwise.h"
#include "bindings/topics.h"
#include "engine/action_map.h"
#include "engine/actor.h"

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
  BoundActor(py::object description, const py::tuple& obs, const py::object& mask,
             const py::object& noise, const py::object& action, const py::object& log_prob,
             const py::object& distribution, const py::object& action_map,
             const py::object& env_action, Index steps, Index envs)
      : kept_(py::make_tuple(obs, mask, noise, action, log_prob, distribution, action_map,
                             env_action)),
        description_(std::move(description)),
        steps_(steps),
        envs_(envs),
        model_(description_.cast<const ModelDescription&>().view()),
        // Environments run between steps, and could move or free torch's memory.
        weights_(steps > 1 ? model_.copy_policy() : Scratch<float>()),
        actor_(model_, tables(obs, mask, noise, action, log_prob, distribution),
               steps >= kWorthPacking && envs <= NarrowMlp::kMostRows) {
    this->steps = steps;
    copied_weights = model_.flat_size;
    if (!action_map.is_none()) {
      mapped_.emplace(action_map.cast<const ActionMap&>(), action, env_action, steps * envs);
    }
  }

  void act(Index step, Interrupt& /*interrupt*/) override { act_on(step); }

  void act_alone(Index step) {
    if (step < 0 || step >= steps_) throw py::index_error("no such step");
    run_sized(envs_ * model_.flat_size / 64, [&](int) { act_on(step); });
  }

 private:
  static constexpr Index kWorthPacking = 16;  // steps

  void act_on(Index step) {
    actor_.act(step * envs_, envs_);
    if (mapped_) mapped_->apply(step * envs_, envs_);
  }

  ActingTables tables(const py::tuple& obs, py::handle mask, py::handle noise, py::handle action,
                      py::handle log_prob, py::handle distribution) const {
    if (steps_ < 0 || envs_ < 0) throw py::value_error("sizes can't be negative");
    const Index rows = steps_ * envs_;
    const Index size = rows * model_.head.components;
    const bool continuous = model_.head.family == Family::kGaussian;
    const Array actions(action, "action");
    return {description_.cast<const ModelDescription&>().encoder.view_observations(obs, rows),
            optional_flags(mask, "action_mask", rows * model_.distribution_features()),
            optional_read<float>(noise, "noise", size),
            continuous ? actions.write<float>(size) : nullptr,
            continuous ? nullptr : actions.write<int64_t>(size),
            Array(log_prob, "log_prob").write<float>(rows),
            distribution.is_none() ? nullptr
                                   : Array(distribution, "distribution")
                                         .write<float>(rows * model_.distribution_features())};
  }

  py::tuple kept_;
  py::object description_;
  Index steps_, envs_;
  ActorCritic model_;
  Scratch<float> weights_;
  Actor actor_;
  std::optional<MappedActions> mapped_;
};

ActionMap make_action_map(bool squash, const std::vector<double>& center,
                          const std::vector<double>& half_range, const std::vector<double>& low,
                          const std::vector<double>& high) {
  const size_t size = center.size();
  if (size == 0 || half_range.size() != size || low.size() != size || high.size() != size) {
    throw py::value_error("an action map's sizes disagree");
  }
  return {squash, center, half_range, low, high};
}

}  // namespace

void bind_acting(py::module_& module) {
  using O = const py::object&;
  py::class_<ActionMap>(module, "ActionMap")
      .def(py::init(&make_action_map))
      .def("__deepcopy__", [](const ActionMap& map, py::handle) { return map; })
      .def("apply", [](const ActionMap& map, py::handle drawn, py::handle env_action) {
        const Index rows = Array(drawn, "action").size() / map.components();
        MappedActions(map, drawn, env_action, rows).apply(0, rows);
      });
  const py::class_<Stepwise> stepwise(module, "Stepwise");
  py::class_<BoundActor, Stepwise>(module, "Actor")
      .def(py::init<py::object, const py::tuple&, O, O, O, O, O, O, O, Index, Index>())
      .def("act", &BoundActor::act_alone);
}

}  // namespace fastrl
