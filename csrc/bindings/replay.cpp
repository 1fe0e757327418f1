#include "bindings/replay.h"

#include <pybind11/stl.h>

#include "bindings/released.h"
#include "bindings/topics.h"
#include "machine/learner.h"

namespace fastrl {
namespace {

std::vector<Field> read_fields(py::handle storage, const std::vector<FieldDescription>& given,
                               Index frames) {
  if (given.size() < 2) throw py::value_error("an observation and an action are needed");
  require(frames >= 1 && frames <= 1 << 16, "the number of frames is wrong");
  const Index room = ring_in(storage).row_bytes - Index{sizeof(Header)};
  std::vector<Field> fields;
  fields.reserve(given.size());
  for (size_t k = 0; k < given.size(); ++k) {
    const Index end = k + 1 < given.size() ? std::get<2>(given.back()) : room;
    fields.emplace_back(given[k], end * (k == 0 ? frames : 1));
  }
  require(frames == 1 || (fields[0].offset == 0 && fields[0].bytes % frames == 0),
          "the first field is no stack of frames");
  return fields;
}

Stack stack_of(const Field& field, Index frames) {
  const Index each = field.bytes / frames;
  return frames == 1 ? Stack{} : Stack{each, field.bytes - each};
}

Field scalar_field(DType dtype) {
  return {{{}, py::reinterpret_borrow<py::object>(torch_dtype(dtype)), 0}, sizeof(int64_t)};
}

void use_finals(BoundReplay& self, py::object storage) {
  const Ring finals = ring_in(storage);
  if (finals.row_bytes != self.replay.final_bytes()) {
    throw py::value_error("the finals have the wrong size");
  }
  self.replay.use_finals(finals.rows, finals.capacity);
  self.finals = std::move(storage);
}

Steps view_steps(const BoundReplay& self, const py::list& obs_and_action, const py::list& next_obs,
                 py::handle reward, py::handle terminated, py::handle truncated, Index rows) {
  if (obs_and_action.size() != self.fields.size() || next_obs.size() + 1 != self.fields.size()) {
    throw py::value_error("each field needs an array");
  }
  Steps steps{{},
              Array(reward, "reward").read<float>(rows),
              Array(terminated, "terminated").flags(rows),
              Array(truncated, "truncated").flags(rows)};
  for (size_t k = 0; k < self.fields.size(); ++k) {
    const Field& field = self.fields[k];
    steps.tables.obs_and_action.push_back(field.bytes_of(obs_and_action[k], rows));
    if (k < next_obs.size()) steps.tables.next_obs.push_back(field.bytes_of(next_obs[k], rows));
  }
  return steps;
}

void add_step(BoundReplay& self, const py::list& obs_and_action, const py::list& next_obs,
              py::handle reward, py::handle terminated, py::handle truncated, py::handle valid) {
  const Index envs = std::ssize(self.replay.open_rows);
  const Steps step =
      view_steps(self, obs_and_action, next_obs, reward, terminated, truncated, envs);
  const uint8_t* counted = optional_flags(valid, "valid", envs);
  if (self.replay.spare_finals() < envs) throw py::value_error("there is no room for finals");
  for (Index env = 0; env < envs; ++env) {
    if (!counted || counted[env]) self.replay.add(env, step, env);
  }
}

// Returns how many rows found room for their final observations.
Index add_rows(BoundReplay& self, const py::list& obs_and_action, const py::list& next_obs,
               py::handle reward, py::handle terminated, py::handle truncated) {
  const Index rows = Array(reward, "reward").size();
  const Steps steps =
      view_steps(self, obs_and_action, next_obs, reward, terminated, truncated, rows);
  Index row = 0;
  for (; row < rows && self.replay.spare_finals() > 0; ++row) self.replay.add(0, steps, row);
  return row;
}

template <class T>
std::pair<py::object, T*> scalars(const Field& field, Index count) {
  auto [tensor, column] = field.allocate(count);
  return {tensor, reinterpret_cast<T*>(column.table)};
}

template <class Choose>
py::tuple read_chosen(BoundReplay& self, Index count, bool relabels, const Choose& choose) {
  TransitionTables tables{};
  py::list obs_and_action;
  py::list next_obs;
  const auto allocate = [count](const Field& field, py::list& tensors, std::vector<Column>& to) {
    auto [tensor, column] = field.allocate(count);
    tensors.append(tensor);
    to.push_back(column);
  };
  for (const Field& field : self.fields) {
    allocate(field, obs_and_action, tables.obs_and_action);
    if (&field != &self.fields.back()) allocate(field, next_obs, tables.next_obs);
  }
  auto [reward, rewards] = scalars<float>(self.floats, count);
  auto [discount, discounts] = scalars<float>(self.floats, count);
  auto [id, first_id] = scalars<int64_t>(self.integers, count);
  auto [weight, weights] = scalars<float>(self.floats, count);
  const std::span ids(first_id, count);
  run_sized(count * self.replay.ring.row_bytes / 8,
            [&, r = rewards, d = discounts, w = weights](int) {
              choose(ids, w);
              self.replay.read(ids, tables, r, d);
              if (relabels) self.replay.relabel(ids, tables, r, d);
            });
  return py::make_tuple(obs_and_action, next_obs, reward, discount, id, weight);
}

py::tuple sample_replay(BoundReplay& self, Index count, double beta) {
  return read_chosen(self, count, true, [&](std::span<int64_t> ids, float* weights) {
    self.replay.draw(ids, beta, weights);
  });
}

py::tuple replay_at(BoundReplay& self, py::handle indices) {
  const std::vector<int64_t> wanted = ids_at(self.replay.ring, indices);
  return read_chosen(self, std::ssize(wanted), false, [&](std::span<int64_t> ids, float* weights) {
    std::ranges::copy(wanted, ids.begin());
    std::fill_n(weights, ids.size(), 1.F);
  });
}

// False, with nothing changed, unless the ids are an int64 vector and the priorities a float vector
// of the same length.
bool update_priorities(BoundReplay& self, py::handle id, py::handle priority) {
  const std::optional<Array> ids = Array::view(id);
  const std::optional<Array> values = Array::view(priority);
  if (!ids || !values || ids->dtype() != DType::kInt64 || ids->shape().size() != 1 ||
      !std::ranges::equal(ids->shape(), values->shape()) ||
      (values->dtype() != DType::kFloat32 && values->dtype() != DType::kFloat64)) {
    return false;
  }
  const Index count = ids->size();
  std::vector<double> wide;
  values->numbers(count).visit([&](const auto* first) { wide.assign(first, first + count); });
  self.replay.update_priorities(std::span(ids->read<int64_t>(count), count), wide);
  return true;
}

py::tuple replay_state(const BoundReplay& self) {
  const Replay& replay = self.replay;
  const double largest = replay.priorities ? replay.priorities->largest : 1;
  return py::make_tuple(replay.ring.added(), replay.random.state, replay.open_rows, largest);
}

void copy_weights(const BoundReplay& self, py::handle out) {
  const Replay& replay = self.replay;
  if (!replay.priorities) throw py::value_error("this buffer has no priorities");
  auto* weights = Array(out, "out").write<double>(replay.ring.size());
  for (Index slot = 0; slot < replay.ring.size(); ++slot) {
    weights[slot] = replay.priorities->tree.weight(slot);
  }
}

void restore_replay(BoundReplay& self, int64_t added, std::vector<int64_t> open_rows,
                    double largest, py::handle weights) {
  const Array array(weights, "the priorities");
  if (self.replay.priorities) self.replay.priorities->largest = largest;
  self.replay.restore(added, std::move(open_rows),
                      std::span(array.read<double>(array.size()), array.size()));
}

}  // namespace

BoundReplay::BoundReplay(py::object rows, const std::vector<FieldDescription>& given, Index frames,
                         const std::array<Index, 4>& goals, Index envs, Index n_step, double gamma,
                         std::optional<double> alpha, uint64_t seed)
    : storage(std::move(rows)),
      fields(read_fields(storage, given, frames)),
      floats(scalar_field(DType::kFloat32)),
      integers(scalar_field(DType::kInt64)),
      replay(ring_in(storage), fields.back().offset, stack_of(fields[0], frames),
             {goals[0], goals[1], goals[2], goals[3]}, envs, n_step, gamma, alpha, seed) {
  if (envs < 1) throw py::value_error("a buffer needs an environment");
}

void bind_replay(py::module_& module) {
  module.attr("replay_header_bytes") = sizeof(Header);
  module.def("sampler_state",
             [](uint64_t seed, int64_t update) { return sampler_state(subkey(seed, update)); });
  py::class_<BoundReplay>(module, "Replay")
      .def(py::init<py::object, const std::vector<FieldDescription>&, Index,
                    const std::array<Index, 4>&, Index, Index, double, std::optional<double>,
                    uint64_t>())
      .def("size", [](const BoundReplay& self) { return self.replay.ring.size(); })
      .def("spare_finals", [](const BoundReplay& self) { return self.replay.spare_finals(); })
      .def("seed_for",
           [](BoundReplay& self, uint64_t seed, int64_t update) {
             self.replay.random.state = sampler_state(subkey(seed, update));
           })
      .def("use_finals", use_finals)
      .def("add", add_step)
      .def("extend", add_rows)
      .def("sample", sample_replay)
      .def("at", replay_at)
      .def("update_priorities", update_priorities)
      .def("state", replay_state)
      .def("copy_weights", copy_weights)
      .def("restore", restore_replay);
}

}  // namespace fastrl
