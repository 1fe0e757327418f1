#include <pybind11/stl.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <string_view>
#include <tuple>

#include "bindings/model.h"
#include "bindings/released.h"
#include "bindings/topics.h"
#include "core/dispatch.h"
#include "engine/policy_gradient.h"
#include "engine/trust_region.h"

namespace fastrl {
namespace {

// The fields of Objective in fastrl/engine/seam.py.
using ObjectiveFields = std::tuple<std::string_view, float, float, float, float, bool, float>;

Objective make_objective(const ObjectiveFields& fields) {
  const auto [surrogate, clip_range, kl_coef, entropy_coef, value_coef, huber, value_clip] = fields;
  Objective objective{Surrogate::kClipped, clip_range, kl_coef,   entropy_coef,
                      value_coef,          huber,      value_clip};
  if (surrogate == "log_prob") {
    objective.surrogate = Surrogate::kLogProb;
  } else if (surrogate == "ratio") {
    objective.surrogate = Surrogate::kRatio;
  } else if (surrogate != "clipped") {
    throw py::value_error("unknown surrogate");
  }
  return objective;
}

// One update of a model on one rollout. It holds pointers into both for its short life, during
// which only fastrl's own code runs.
class Update {
 public:
  Update(py::object description, const std::vector<std::pair<py::object, double>>& optimizers,
         const py::tuple& obs, const py::tuple& next_obs, const py::object& action,
         const py::object& terminated, const py::object& valid, const py::object& mask,
         const py::object& log_prob, const py::object& distribution)
      : kept_(py::make_tuple(optimizers, obs, next_obs, action, terminated, valid, mask, log_prob,
                             distribution)),
        description_(std::move(description)),
        model_(description_.cast<const ModelDescription&>().view()),
        optimizers_(view(optimizers)),
        snapshot_(model_.parameters, optimizers_),
        crew_(model_, torch_threads()) {
    const Array valids(valid, "valid");
    if (valids.shape().size() != 2) throw py::value_error("valid must be [steps, envs]");
    rows_ = valids.size();
    const EncoderDescription& encoder = description_.cast<const ModelDescription&>().encoder;
    RolloutView rollout{
        valids.shape()[0],
        valids.shape()[1],
        encoder.view_observations(obs, rows_),
        encoder.view_observations(next_obs, rows_),
        Array(action, "action").numbers(rows_ * model_.head.components),
        Array(terminated, "terminated").flags(rows_),
        valids.flags(rows_),
        optional_flags(mask, "action_mask", rows_ * model_.distribution_features()),
        optional_read<float>(log_prob, "log_prob", rows_),
        optional_read<float>(distribution, "distribution", rows_ * model_.distribution_features())};
    experience_ = run_interruptibly([&](Interrupt& interrupt) {
      return std::make_unique<Experience>(model_, std::move(rollout), crew_, interrupt);
    });
  }

  void values(py::handle value, py::handle next_value) const {
    auto* now = Array(value, "value").write<float>(rows_);
    auto* next = Array(next_value, "next_value").write<float>(rows_);
    run_interruptibly([&](Interrupt& interrupt) { experience_->values(now, next, interrupt); });
  }

  [[nodiscard]] double kl() const {
    return run_interruptibly(
        [&](Interrupt& interrupt) { return experience_->mean_losses({}, nullptr, interrupt).kl; });
  }

  py::tuple descend(const ObjectiveFields& objective, const py::tuple& targets, py::handle order,
                    Index batch_size, bool policy, bool critic, bool normalize_batch,
                    double max_grad_norm, double stop_kl) {
    if (batch_size < 1) throw py::value_error("batch_size must be positive");
    const auto [samples, pass_size] = view_order(order);
    const Descent descent{
        make_objective(objective),       policy,  critic,   normalize_batch, max_grad_norm, stop_kl,
        std::min(batch_size, pass_size), samples, pass_size};
    const Targets columns = view_targets(targets);
    const DescentResult result = run_interruptibly([&](Interrupt& interrupt) {
      return fastrl::descend(model_, *experience_, columns, descent, optimizers_, crew_, interrupt);
    });
    const LossTotals& totals = result.totals;
    return py::make_tuple(totals.policy_loss, totals.value_loss, totals.entropy, totals.clipped,
                          result.samples, result.steps, result.stopped);
  }

  py::tuple step_within(const py::tuple& targets, py::handle subset, double max_kl, Index cg_steps,
                        float cg_tolerance, float cg_damping, double backtrack_ratio,
                        Index max_backtracks) {
    const auto samples = view_order(subset).first;
    if (samples.empty() || !model_.trunk.layers.empty() || max_backtracks < 0) {
      throw py::value_error("a trust region needs samples, and a policy that shares no layer");
    }
    const TrustRegion region{samples,    max_kl,          cg_steps,      cg_tolerance,
                             cg_damping, backtrack_ratio, max_backtracks};
    const Targets columns = view_targets(targets);
    const TrustRegionResult r = run_interruptibly([&](Interrupt& interrupt) {
      return fastrl::step_within(region, model_, *experience_, columns, crew_, interrupt);
    });
    return py::make_tuple(r.policy_loss, r.entropy, r.kl, r.step_size, r.backtracks, r.accepted);
  }

  [[nodiscard]] bool finite() const { return all_finite(model_.parameters); }

  void roll_back() const { snapshot_.restore(); }

 private:
  [[nodiscard]] std::vector<Optimizer> view(
      const std::vector<std::pair<py::object, double>>& optimizers) const {
    std::vector<Optimizer> views;
    views.reserve(optimizers.size());
    for (const auto& [optimizer, lr] : optimizers) {
      views.push_back(optimizer.cast<const OptimizerDescription&>().view(model_.parameters, lr));
    }
    return views;
  }

  [[nodiscard]] Targets view_targets(const py::tuple& targets) const {
    if (targets.size() != 3) throw py::value_error("targets must be three arrays");
    const Index size = experience_->size();
    return {Array(targets[0], "advantage").read<float>(size),
            Array(targets[1], "value_target").read<float>(size),
            Array(targets[2], "old_value").read<float>(size)};
  }

  // [passes, samples], or None for one pass over all samples in order.
  [[nodiscard]] std::pair<std::span<const int64_t>, Index> view_order(py::handle order) const {
    const Index size = experience_->size();
    if (order.is_none()) return {std::span(experience_->in_order(), size), size};
    const Array array(order, "order");
    const std::span samples(array.read<int64_t>(array.size()), array.size());
    if (array.shape().size() != 2 ||
        !std::ranges::all_of(samples, [&](int64_t i) { return i >= 0 && i < size; })) {
      throw py::value_error("order must be a matrix of sample numbers");
    }
    return {samples, array.shape()[1]};
  }

  py::tuple kept_;
  py::object description_;
  ActorCritic model_;
  std::vector<Optimizer> optimizers_;
  Snapshot snapshot_;
  Crew crew_;
  Index rows_ = 0;
  std::unique_ptr<Experience> experience_;
};

}  // namespace

void bind_update(py::module_& module) {
  using O = const py::object&;
  py::class_<Update>(module, "Update")
      .def(py::init<py::object, const std::vector<std::pair<py::object, double>>&, const py::tuple&,
                    const py::tuple&, O, O, O, O, O, O>())
      .def("values", &Update::values)
      .def("kl", &Update::kl)
      .def("descend", &Update::descend)
      .def("step_within", &Update::step_within)
      .def("finite", &Update::finite)
      .def("roll_back", &Update::roll_back);
}

}  // namespace fastrl
