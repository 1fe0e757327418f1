// A stretch: on-policy iterations whose descents are known beforehand, so that they need no Python.
// fastrl/agent/on_policy.py defines an iteration, and fastrl/_core.pyi describes the arguments.
#include <pybind11/stl.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "bindings/descent.h"
#include "bindings/encoder.h"
#include "bindings/released.h"
#include "bindings/snapshot.h"
#include "bindings/stepwise.h"
#include "bindings/topics.h"
#include "core/random.h"
#include "machine/estimator.h"

namespace fastrl {
namespace {

// One call of a descent, with what is drawn and standardised for it.
struct PlannedDescent {
  // The descent, the place of the loss among its reports, its order if that is shuffled, and its
  // advantages by position if it has any.
  using Fields = std::tuple<py::object, size_t, py::object, py::object>;

  explicit PlannedDescent(const Fields& fields)
      : descent(std::get<0>(fields).cast<Descent&>()), loss(std::get<1>(fields)) {
    const Rows& rows = descent.whole.rows;
    const Index size = rows.passes * rows.pass_size;
    const auto& [given, place, order, advantages] = fields;
    if (!order.is_none()) shuffled = Array(order, "order").write<int64_t>(size);
    if (!advantages.is_none())
      by_position = {Array(advantages, "advantage").write<float>(size), static_cast<size_t>(size)};
  }

  Descent& descent;
  size_t loss;
  int64_t* shuffled = nullptr;
  std::span<float> by_position;
};

Outcomes view_outcomes(const py::tuple& tables) {
  require(tables.size() == 4, "four tables are needed");
  const Array reward(tables[0], "reward");
  require(reward.shape().size() == 2 && reward.size() > 0, "reward must be [steps, envs]");
  const auto flags = [&](size_t k) { return Array(tables[k], "a flag").flags(reward.size()); };
  return {reward.shape()[0], reward.shape()[1], reward.read<float>(reward.size()),
          flags(1),          flags(2),          flags(3)};
}

class Stretch {
 public:
  using Options = std::tuple<double, double, bool, bool, bool, double>;

  Stretch(const py::object& actor, const py::object& noise, const py::tuple& normalizer,
          const py::tuple& rollout, const py::tuple& samples, const py::object& critic,
          const py::list& descents, const py::tuple& divergence, const py::object& snapshot,
          const Options& options, std::array<double, 3> scale, uint64_t seed, int64_t iteration)
      : scale{scale[0], scale[1], scale[2]},
        iteration(iteration),
        kept_(py::make_tuple(actor, noise, normalizer, rollout, samples, descents, divergence,
                             snapshot)),
        actor_(actor.cast<Stepwise&>()),
        bound_encoder_(normalizer[0].cast<const BoundEncoder&>()),
        encoder_(bound_encoder_.view()),
        critic_(critic),
        estimator_(view_estimation(rollout, samples, options), critic_.program, critic_.machine,
                   encoder_),
        divergence_(divergence[0], divergence[1], rows(), py::none()),
        snapshot_(snapshot.cast<Snapshot&>()),
        gamma_(std::get<0>(options)),
        scales_(std::get<3>(options)),
        absorbs_(std::get<4>(options)),
        limit_(std::get<5>(options)),
        seed_(seed),
        discounted_(rows()) {
    const Array table(noise, "noise");
    noise_ = {table.write<float>(table.size()), static_cast<size_t>(table.size())};
    for (const py::handle each : descents) {
      const Rows& own =
          descents_.emplace_back(each.cast<PlannedDescent::Fields>()).descent.whole.rows;
      require(own.pass_size == rows(), "a descent has other samples");
      shuffles_ += descents_.back().shuffled != nullptr ? 1 : 0;
    }
    const Index size = bound_encoder_.normalized_columns();
    count_ = Array(normalizer[1], "count").write<double>(1);
    mean_ = Array(normalizer[2], "mean").write<double>(size);
    variance_ = Array(normalizer[3], "variance").write<double>(size);
    require(!divergence_.bound.program.stages.empty() && divergence_.bound.program.outputs.empty(),
            "the program is not one of means");
  }

  void begin() { begin_with(noise_.data()); }

  bool update(py::handle discounted, py::handle keys, std::vector<double> rates) {
    const auto* returns = Array(discounted, "discounted").read<double>(rows());
    const auto* shuffle_keys = Array(keys, "keys").read<int64_t>(shuffles_);
    // The environments' Python may have moved a tensor.
    if (snapshot_.moved()) return false;
    return run_interruptibly(
        [&](Interrupt& interrupt) { return learn(returns, shuffle_keys, rates, interrupt); });
  }

  bool run(const Collecting& collecting, py::handle noises, py::handle keys,
           std::vector<double> rates, py::handle progress) {
    const Outcomes& outcomes = estimator_.tables.outcomes;
    const Array drawn(noises, "noises");
    const Index each = std::ssize(noise_);
    const Index count = each > 0 ? drawn.size() / each : 0;
    const auto* noise = drawn.read<float>(count * each);
    const auto* shuffle_keys = Array(keys, "keys").read<int64_t>(count * shuffles_);
    const std::span open(Array(progress, "progress").write<double>(3 * outcomes.envs),
                         3 * outcomes.envs);
    return run_interruptibly([&](Interrupt& interrupt) {
      std::vector<double> followed(open.begin(), open.end());
      for (Index k = 0; k < count; ++k) {
        begin_with(noise + k * each);
        collecting.run(interrupt);
        const Episodes own = follow_episodes(outcomes, gamma_, followed.data(), discounted_.data());
        if (!learn(discounted_.data(), shuffle_keys + k * shuffles_, rates, interrupt))
          return false;
        std::ranges::copy(followed, open.begin());
        ended.returns.insert(ended.returns.end(), own.returns.begin(), own.returns.end());
        ended.lengths.insert(ended.lengths.end(), own.lengths.begin(), own.lengths.end());
        if (interrupt.requested()) interrupt.throw_if_requested();
      }
      return true;
    });
  }

  RunningMoments scale;
  int64_t iteration;
  Index steps = 0;  // the gradient steps taken
  Episodes ended;   // the episodes that have ended in `run`

 private:
  [[nodiscard]] Index rows() const {
    return estimator_.tables.outcomes.steps * estimator_.tables.outcomes.envs;
  }

  [[nodiscard]] Estimation view_estimation(const py::tuple& rollout, const py::tuple& samples,
                                           const Options& options) const {
    require(rollout.size() == 3 && samples.size() == 4, "a table is missing");
    const Outcomes outcomes = view_outcomes(rollout[2]);
    const Index size = outcomes.steps * outcomes.envs;
    const auto table = [&](size_t k, Index times) {
      return Array(samples[k], "the samples").write<float>(size * times);
    };
    return {outcomes,
            bound_encoder_.view_observations(rollout[0], size),
            bound_encoder_.view_observations(rollout[1], size),
            static_cast<float>(std::get<0>(options)),
            static_cast<float>(std::get<1>(options)),
            std::get<2>(options),
            table(0, 2 * encoder_.features()),
            table(1, 2),
            table(2, 1),
            table(3, 1)};
  }

  // The key is the noise's first bytes, as in fastrl/agent/acting.py.
  void begin_with(const float* noise) {
    std::memmove(noise_.data(), noise, noise_.size_bytes());
    uint64_t key = 0;
    for (const std::byte x : std::as_bytes(noise_.first(std::min<size_t>(noise_.size(), 2)))) {
      key = key << 8U | std::to_integer<uint64_t>(x);
    }
    encoder_.renew(mean_, variance_);
    actor_.begin(encoder_, key);
  }

  [[nodiscard]] bool is_ordinary() const {
    const Estimation& tables = estimator_.tables;
    const auto within = [&](const Numbers& numbers, Index columns) {
      return all_within(numbers, rows() * columns, limit_);
    };
    bool ordinary = within({tables.outcomes.reward, DType::kFloat32}, 1);
    for (size_t k = 0; k < tables.obs.size(); ++k) {
      const Index size = bound_encoder_.leaves[k].size;
      ordinary = ordinary && within(tables.obs[k], size) && within(tables.next_obs[k], size);
    }
    return ordinary;
  }

  // Learns from the rollout. Wherever the iteration in Python would raise or warn, this undoes the
  // update and returns false.
  bool learn(const double* discounted, const int64_t* shuffle_keys, std::vector<double>& rates,
             Interrupt& interrupt) {
    if (!is_ordinary()) return false;
    RunningMoments after = scale;
    if (scales_) {
      const NumberTable returns{{discounted, DType::kFloat64}, rows(), 1, nullptr};
      after.count = absorb(returns, after.count, &after.mean, &after.variance);
    }
    snapshot_.save_in_place();
    const Index steps_before = steps;
    bool sound = false;
    try {
      sound = improve(scales_ ? &after : nullptr, shuffle_keys, rates, interrupt);
    } catch (const Interrupted&) {
      snapshot_.restore();
      throw;
    } catch (const std::exception&) {
      sound = false;
    }
    if (!sound) {
      steps = steps_before;
      snapshot_.restore();
      return false;
    }
    if (absorbs_) absorb_observations();
    scale = after;
    ++iteration;
    return true;
  }

  bool improve(const RunningMoments* reward_scale, const int64_t* shuffle_keys,
               std::vector<double>& rates, Interrupt& interrupt) {
    uint64_t key = subkey(seed_, iteration) >> 1U;
    if (!estimator_.run(reward_scale, key++, interrupt)) return false;
    for (PlannedDescent& each : descents_) {
      Descent& descent = each.descent;
      const Rows& order = descent.whole.rows;
      if (each.shuffled) shuffle(*shuffle_keys++, order.passes, order.pass_size, each.shuffled);
      standardize_batches(estimator_.tables.advantage, order.numbers, order.pass_size,
                          descent.batch_size, each.by_position);
      steps += descent.run(rates, key++, nullptr, interrupt).steps;
      if (!std::isfinite(descent.whole.bound.machine.reports.at(each.loss).total)) return false;
    }
    Machine& machine = divergence_.bound.machine;
    std::ranges::fill(machine.reports, Report{});
    machine.compute(divergence_.bound.program.stages[0],
                    {divergence_.rows.inputs.data(), nullptr, nullptr, 0, rows(), key}, interrupt);
    return std::isfinite(machine.reports.at(0).total) && snapshot_.finite();
  }

  void absorb_observations() {
    const double before = *count_;
    for (Index k = 0, at = 0; const Leaf& leaf : bound_encoder_.leaves) {
      const NumberTable table{estimator_.tables.obs[k++], rows(), leaf.size, nullptr};
      if (!leaf.normalized) continue;
      *count_ = absorb(table, before, mean_ + at, variance_ + at);
      at += leaf.size;
    }
  }

  py::tuple kept_;
  Stepwise& actor_;
  const BoundEncoder& bound_encoder_;
  Encoder encoder_;
  BoundMachine critic_;
  Estimator estimator_;
  Descent::Part divergence_;
  Snapshot& snapshot_;
  double gamma_;
  bool scales_, absorbs_;
  double limit_;
  uint64_t seed_;
  std::vector<double> discounted_;
  std::span<float> noise_;
  std::vector<PlannedDescent> descents_;
  Index shuffles_ = 0;
  double *count_ = nullptr, *mean_ = nullptr, *variance_ = nullptr;
};

}  // namespace

void bind_stretch(py::module_& module) {
  using O = const py::object&;
  using T = const py::tuple&;
  py::class_<Stretch>(module, "Stretch")
      .def(py::init<O, O, T, T, T, O, const py::list&, T, O, const Stretch::Options&,
                    std::array<double, 3>, uint64_t, int64_t>())
      .def("begin", &Stretch::begin)
      .def("update", &Stretch::update)
      .def("run", &Stretch::run)
      .def("state",
           [](const Stretch& self) {
             const auto [count, mean, variance] = self.scale;
             return std::tuple(self.iteration, self.steps, std::tuple(count, mean, variance));
           })
      .def("take_episodes", [](Stretch& self) {
        const Episodes ended = std::exchange(self.ended, {});
        return std::pair(ended.returns, ended.lengths);
      });
}

}  // namespace fastrl
