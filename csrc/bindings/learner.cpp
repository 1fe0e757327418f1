// An off-policy algorithm's updates on a replay buffer, alone or between its steps of acting.
#include <pybind11/stl.h>

#include "bindings/encoder.h"
#include "bindings/machine.h"
#include "bindings/released.h"
#include "bindings/replay.h"
#include "bindings/stepwise.h"
#include "bindings/topics.h"
#include "machine/explorer.h"

namespace fastrl {
namespace {

// The size of the buffer's masks, or 0.
Index choices_of(const BoundEncoder& encoder, const BoundReplay& replay) {
  const size_t leaves = encoder.leaves.size();
  return replay.fields.size() == leaves + 2 ? replay.fields[leaves].bytes : 0;
}

std::vector<Stored> stored_fields(const BoundEncoder& encoder, const BoundReplay& replay,
                                  const Sampling& sampling) {
  require(sampling.batch_size > 0 && sampling.batch_size <= 1 << 24 &&
              sampling.action_center.size() == sampling.action_scale.size(),
          "a learner's sizes disagree");
  std::vector<Index> sizes;
  sizes.reserve(replay.fields.size());
  for (const Leaf& leaf : encoder.leaves) sizes.push_back(leaf.size);
  if (const Index choices = choices_of(encoder, replay)) sizes.push_back(choices);
  sizes.push_back(std::ssize(sampling.action_center));
  require(replay.fields.size() == sizes.size(), "the buffer has other fields");
  std::vector<Stored> stored;
  for (const Field& field : replay.fields) {
    const size_t k = stored.size();
    const Index item = Numbers{nullptr, field.dtype}.visit([](auto* x) { return sizeof *x; });
    const bool borrowed = k < encoder.leaves.size() && encoder.leaves[k].divisor != 0;
    require(field.bytes == sizes[k] * item && (!borrowed || item == 1),
            "the buffer has other fields");
    stored.push_back({field.offset, field.bytes, field.dtype});
  }
  return stored;
}

// The buffer that gives `rows` of each minibatch, if any does.
Replay* kept_replay(const py::object& buffer, const BoundReplay& own, Index rows,
                    Index batch_size) {
  require(rows >= 0 && rows < batch_size, "a learner's sizes disagree");
  if (rows == 0) return nullptr;
  auto& other = buffer.cast<BoundReplay&>();
  const auto same = [](const Field& a, const Field& b) {
    return a.offset == b.offset && a.bytes == b.bytes && a.dtype == b.dtype;
  };
  require(std::ranges::equal(own.fields, other.fields, same), "the buffers have other fields");
  return &other.replay;
}

struct BoundLearner {
  BoundLearner(const py::object& program, const py::object& encoding, const py::object& buffer,
               std::vector<double> action_center, std::vector<double> action_scale,
               Index batch_size, double priority_beta, uint64_t seed, const py::object& other,
               Index kept_rows)
      : kept(py::make_tuple(encoding, buffer, other)),
        bound_encoder(encoding.cast<const BoundEncoder&>()),
        replay(buffer.cast<BoundReplay&>()),
        sampling{std::move(action_center),
                 std::move(action_scale),
                 batch_size,
                 priority_beta,
                 seed,
                 kept_replay(other, replay, kept_rows, batch_size),
                 kept_rows},
        encoder(bound_encoder.view()),
        machine(program),
        learner(sampling, machine.program, machine.machine, encoder, replay.replay,
                stored_fields(bound_encoder, replay, sampling), choices_of(bound_encoder, replay)) {
  }

  py::tuple kept;
  const BoundEncoder& bound_encoder;
  BoundReplay& replay;
  Sampling sampling;
  Encoder encoder;
  BoundMachine machine;
  Learner learner;
};

// `rates` is [updates, rates of the program].
void run_updates(BoundLearner& self, int64_t first, py::handle rates) {
  const Array array(rates, "rates");
  const Index each = self.machine.program.rates;
  require(array.shape().size() == 2 && array.shape()[1] == each, "each group needs a rate");
  const auto* rate = array.read<double>(array.size());
  run_interruptibly([&](Interrupt& interrupt) {
    for (Index k = 0; k < array.shape()[0]; ++k) {
      self.learner.update(first + k, rate + k * each, interrupt);
    }
  });
}

// `outcomes` are the tables action, reward, terminated, truncated, valid and forced. Where the
// buffer has masks, theirs are the last tables of `obs` and of `finals`.
Exploration view_exploration(const BoundLearner& learner, const py::tuple& obs,
                             const py::tuple& finals, const py::tuple& outcomes, py::handle due,
                             py::handle rates, int64_t first_update, int64_t first_step,
                             std::vector<double> limits) {
  require(outcomes.size() == 6, "six tables are needed");
  const std::vector<Field>& fields = learner.replay.fields;
  const Index steps = Array(due, "due").size();
  const Index envs = std::ssize(learner.replay.replay.open_rows);
  const Index rows = steps * envs;
  const auto flags = [&](size_t k) { return Array(outcomes[k], "a flag").flags(rows); };
  const Array action(outcomes[0], "action");
  const bool discrete = action.dtype() == DType::kInt64;
  const Index size = rows * std::ssize(learner.sampling.action_center);
  require(action.dtype() == fields.back().dtype && (!discrete || size == rows),
          "the buffer has other actions");

  Steps ongoing{{}, Array(outcomes[1], "reward").read<float>(rows), flags(2), flags(3)};
  Steps ending = ongoing;
  const BoundEncoder& encoder = learner.bound_encoder;
  const py::slice leaves(0, std::ssize(encoder.leaves), 1);
  const std::vector<Numbers> seen = encoder.view_observations(obs[leaves], rows + envs);
  const std::vector<Numbers> last = encoder.view_observations(finals[leaves], rows);
  const Index choices = choices_of(encoder, learner.replay);
  for (size_t k = 0; k + 1 < fields.size(); ++k) {
    Column column = fields[k].bytes_of(obs[k], rows + envs);
    ongoing.tables.obs_and_action.push_back(column);
    column.table += envs * column.bytes;
    ongoing.tables.next_obs.push_back(column);
    ending.tables.next_obs.push_back(fields[k].bytes_of(finals[k], rows));
  }
  auto* mask = reinterpret_cast<uint8_t*>(ongoing.tables.obs_and_action.back().table);
  ongoing.tables.obs_and_action.push_back(fields.back().bytes_of(outcomes[0], rows));
  ending.tables.obs_and_action = ongoing.tables.obs_and_action;
  return {steps,
          envs,
          seen,
          last,
          ongoing,
          ending,
          choices > 0 ? mask : nullptr,
          choices,
          flags(4),
          flags(5),
          discrete ? nullptr : action.write<float>(size),
          discrete ? action.write<int64_t>(size) : nullptr,
          Array(due, "due").read<int64_t>(steps),
          Array(rates, "rates").read<double>(learner.machine.program.rates),
          first_update,
          first_step,
          std::move(limits)};
}

struct BoundExplorer : Stepwise {
  BoundExplorer(const py::object& learner, const py::object& acting, const py::tuple& obs,
                const py::tuple& finals, const py::tuple& outcomes, const py::object& due,
                const py::object& rates, int64_t first_update, int64_t first_step,
                std::vector<double> limits)
      : kept(py::make_tuple(learner, obs, finals, outcomes, due, rates)),
        owner(learner.cast<BoundLearner&>()),
        machine(acting),
        explorer(view_exploration(owner, obs, finals, outcomes, due, rates, first_update,
                                  first_step, std::move(limits)),
                 owner.sampling, machine.program, machine.machine, owner.encoder, owner.learner,
                 owner.replay.replay) {
    steps = Array(due, "due").size();
  }

  void act(Index step, Interrupt& interrupt) override { explorer.advance(step, interrupt); }

  void require_weights_in_place() const override {
    owner.machine.tensors.require_in_place();
    machine.tensors.require_in_place();
  }

  py::tuple kept;
  BoundLearner& owner;
  BoundMachine machine;
  Explorer explorer;
};

}  // namespace

void bind_learner(py::module_& module) {
  using O = const py::object&;
  using T = const py::tuple&;
  using Reals = std::vector<double>;
  py::class_<BoundLearner>(module, "Learner")
      .def(py::init<O, O, O, Reals, Reals, Index, double, uint64_t, O, Index>())
      .def("run", run_updates)
      .def("means", [](const BoundLearner& self) { return report_means(self.machine.machine); });
  py::class_<BoundExplorer, Stepwise>(module, "Explorer")
      .def(py::init<O, O, T, T, T, O, O, int64_t, int64_t, Reals>())
      .def("advance", [](BoundExplorer& self, Index step) {
        require(step >= 0 && step <= self.steps, "no such step");
        self.require_weights_in_place();
        run_interruptibly([&](Interrupt& interrupt) { self.act(step, interrupt); });
      });
}

}  // namespace fastrl
