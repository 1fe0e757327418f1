#include "engine/explorer.h"

#include <pybind11/stl.h>

#include "bindings/learner.h"
#include "bindings/released.h"
#include "bindings/stepwise.h"
#include "bindings/topics.h"

namespace fastrl {
namespace {

// `outcomes` are the tables action, reward, terminated, truncated, valid and forced.
Exploration view_exploration(const BoundLearner& learner, const py::tuple& obs,
                             const py::tuple& finals, const py::tuple& outcomes, py::handle due,
                             py::handle rates, int64_t first_update, int64_t first_step) {
  require(outcomes.size() == 6, "six tables are needed");
  const std::vector<Field>& fields = learner.replay.fields;
  const Index steps = Array(due, "due").size();
  const Index envs = std::ssize(learner.replay.replay.open_rows);
  const Index rows = steps * envs;
  const auto flags = [&](size_t k) { return Array(outcomes[k], "a flag").flags(rows); };
  const Array action(outcomes[0], "action");
  const bool discrete = action.dtype() == DType::kInt64;
  const Index size = rows * std::ssize(learner.program.recipe.action_center);
  require(action.dtype() == fields.back().dtype && (!discrete || size == rows),
          "the buffer has other actions");

  Steps ongoing{{}, Array(outcomes[1], "reward").read<float>(rows), flags(2), flags(3)};
  Steps ending = ongoing;
  const std::vector<Numbers> seen = learner.encoder_description.view_observations(obs, rows + envs);
  const std::vector<Numbers> last = learner.encoder_description.view_observations(finals, rows);
  for (size_t k = 0; k < seen.size(); ++k) {
    Column column = fields[k].bytes_of(obs[k], rows + envs);
    ongoing.tables.obs_and_action.push_back(column);
    column.table += envs * column.bytes;
    ongoing.tables.next_obs.push_back(column);
    ending.tables.next_obs.push_back(fields[k].bytes_of(finals[k], rows));
  }
  ongoing.tables.obs_and_action.push_back(fields.back().bytes_of(outcomes[0], rows));
  ending.tables.obs_and_action = ongoing.tables.obs_and_action;
  return {steps,
          envs,
          seen,
          last,
          ongoing,
          ending,
          flags(4),
          flags(5),
          discrete ? nullptr : action.write<float>(size),
          discrete ? action.write<int64_t>(size) : nullptr,
          Array(due, "due").read<int64_t>(steps),
          Array(rates, "rates").read<double>(std::ssize(learner.optimizers)),
          first_update,
          first_step};
}

struct BoundExplorer : Stepwise {
  BoundExplorer(const py::object& learner, const py::tuple& obs, const py::tuple& finals,
                const py::tuple& outcomes, const py::object& due, const py::object& rates,
                int64_t first_update, int64_t first_step)
      : kept(py::make_tuple(learner, obs, finals, outcomes, due, rates)),
        owner(learner.cast<BoundLearner&>()),
        explorer(
            view_exploration(owner, obs, finals, outcomes, due, rates, first_update, first_step),
            owner.program.recipe, owner.program.acting, owner.encoder, owner.machine, owner.learner,
            owner.replay.replay) {
    steps = Array(due, "due").size();
  }

  void act(Index step, Interrupt& interrupt) override { explorer.advance(step, interrupt); }

  py::tuple kept;
  BoundLearner& owner;
  Explorer explorer;
};

}  // namespace

void bind_explorer(py::module_& module) {
  using O = const py::object&;
  using T = const py::tuple&;
  py::class_<BoundExplorer, Stepwise>(module, "Explorer")
      .def(py::init<O, T, T, T, O, O, int64_t, int64_t>())
      .def("limit", [](BoundExplorer& self,
                       std::vector<double> sizes) { self.explorer.limit(std::move(sizes)); })
      .def("advance", [](BoundExplorer& self, Index step) {
        require(step >= 0 && step <= self.steps, "no such step");
        run_interruptibly([&](Interrupt& interrupt) { self.act(step, interrupt); });
      });
}

}  // namespace fastrl
