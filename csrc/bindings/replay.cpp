// fastrl/buffers/replay.py holds a lock around every call, and checks and converts the arguments.
#include "buffers/replay.h"

#include <pybind11/stl.h>

#include "bindings/fields.h"
#include "bindings/released.h"
#include "bindings/topics.h"

namespace fastrl {
namespace {

class BoundReplay {
 public:
  // `fields` are the observation's leaves, and then the action.
  BoundReplay(py::object storage, const std::vector<FieldDescription>& fields, Index envs,
              Index n_step, double gamma, std::optional<double> alpha, uint64_t seed)
      : storage_(std::move(storage)),
        fields_(read_fields(fields)),
        replay_(ring_in(storage_), obs_bytes(), envs, n_step, gamma, alpha, seed) {}

  void use_finals(py::object storage) {
    const Ring finals = ring_in(storage);
    if (finals.row_bytes != obs_bytes()) throw py::value_error("the finals have the wrong size");
    replay_.use_finals(finals.rows, finals.capacity);
    finals_ = std::move(storage);
  }

  void add(const py::list& obs_and_action, const py::list& next_obs, py::handle reward,
           py::handle terminated, py::handle truncated, py::handle valid) {
    if (obs_and_action.size() != fields_.size() || next_obs.size() + 1 != fields_.size()) {
      throw py::value_error("each field needs an array");
    }
    const Index envs = std::ssize(replay_.open_rows);
    TransitionTables step{};
    for (size_t k = 0; k < fields_.size(); ++k) {
      step.obs_and_action.push_back(fields_[k].bytes_of(obs_and_action[k], envs));
      if (k < next_obs.size()) step.next_obs.push_back(fields_[k].bytes_of(next_obs[k], envs));
    }
    replay_.add(step, Array(reward, "reward").read<float>(envs),
                Array(terminated, "terminated").flags(envs),
                Array(truncated, "truncated").flags(envs), optional_flags(valid, "valid", envs));
  }

  py::tuple sample(Index count, double beta) {
    return read(count,
                [&](std::span<int64_t> ids, float* weights) { replay_.draw(ids, beta, weights); });
  }

  py::tuple at(py::handle indices) {
    const std::vector<int64_t> wanted = ids_at(replay_.ring, indices);
    return read(std::ssize(wanted), [&](std::span<int64_t> ids, float* weights) {
      std::ranges::copy(wanted, ids.begin());
      std::fill_n(weights, ids.size(), 1.F);
    });
  }

  // False, with nothing changed, unless they are int64 and float vectors of one length.
  bool update_priorities(py::handle id, py::handle priority) {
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
    replay_.update_priorities(std::span(ids->read<int64_t>(count), count), wide);
    return true;
  }

  [[nodiscard]] py::tuple state() const {
    const double largest = replay_.priorities ? replay_.priorities->largest : 1;
    return py::make_tuple(replay_.ring.added(), replay_.random.state, replay_.open_rows, largest);
  }

  void copy_weights(py::handle out) const {
    if (!replay_.priorities) throw py::value_error("this buffer has no priorities");
    auto* weights = Array(out, "out").write<double>(replay_.ring.size());
    for (Index slot = 0; slot < replay_.ring.size(); ++slot) {
      weights[slot] = replay_.priorities->tree.weight(slot);
    }
  }

  void restore(int64_t added, std::vector<int64_t> open_rows, double largest, py::handle weights) {
    const Array array(weights, "the priorities");
    if (replay_.priorities) replay_.priorities->largest = largest;
    replay_.restore(added, std::move(open_rows),
                    std::span(array.read<double>(array.size()), array.size()));
  }

  [[nodiscard]] const Replay& replay() const { return replay_; }

 private:
  [[nodiscard]] Index obs_bytes() const { return fields_.back().offset; }

  [[nodiscard]] std::vector<Field> read_fields(const std::vector<FieldDescription>& given) const {
    if (given.size() < 2) throw py::value_error("an observation and an action are needed");
    const Index room = ring_in(storage_).row_bytes - Index{sizeof(Header)};
    std::vector<Field> fields;
    fields.reserve(given.size());
    for (size_t k = 0; k < given.size(); ++k) {
      fields.emplace_back(given[k], k + 1 < given.size() ? std::get<2>(given.back()) : room);
    }
    return fields;
  }

  template <class Choose>
  py::tuple read(Index count, const Choose& choose) {
    TransitionTables tables{};
    py::list obs_and_action;
    py::list next_obs;
    const auto allocate = [count](const Field& field, py::list& tensors, std::vector<Column>& to) {
      auto [tensor, column] = field.allocate(count);
      tensors.append(tensor);
      to.push_back(column);
    };
    for (const Field& field : fields_) {
      allocate(field, obs_and_action, tables.obs_and_action);
      if (&field != &fields_.back()) allocate(field, next_obs, tables.next_obs);
    }
    auto [reward, rewards] = scalars<float>(floats_, count);
    auto [discount, discounts] = scalars<float>(floats_, count);
    auto [id, first_id] = scalars<int64_t>(integers_, count);
    auto [weight, weights] = scalars<float>(floats_, count);
    const std::span ids(first_id, count);
    run_sized(count * replay_.ring.row_bytes / 8,
              [&, r = rewards, d = discounts, w = weights](int) {
                choose(ids, w);
                replay_.read(ids, tables, r, d);
              });
    return py::make_tuple(obs_and_action, next_obs, reward, discount, id, weight);
  }

  template <class T>
  static std::pair<py::object, T*> scalars(const Field& field, Index count) {
    auto [tensor, column] = field.allocate(count);
    return {tensor, reinterpret_cast<T*>(column.table)};
  }

  static Field scalar_field(DType dtype) {
    return {{{}, py::reinterpret_borrow<py::object>(torch_dtype(dtype)), 0}, sizeof(int64_t)};
  }

  Field floats_ = scalar_field(DType::kFloat32), integers_ = scalar_field(DType::kInt64);
  py::object storage_, finals_;
  std::vector<Field> fields_;
  Replay replay_;
};

}  // namespace

void bind_replay(py::module_& module) {
  module.attr("replay_header_bytes") = sizeof(Header);
  py::class_<BoundReplay>(module, "Replay")
      .def(py::init<py::object, const std::vector<FieldDescription>&, Index, Index, double,
                    std::optional<double>, uint64_t>())
      .def("size", [](const BoundReplay& self) { return self.replay().ring.size(); })
      .def("spare_finals", [](const BoundReplay& self) { return self.replay().spare_finals(); })
      .def("use_finals", &BoundReplay::use_finals)
      .def("add", &BoundReplay::add)
      .def("sample", &BoundReplay::sample)
      .def("at", &BoundReplay::at)
      .def("update_priorities", &BoundReplay::update_priorities)
      .def("state", &BoundReplay::state)
      .def("copy_weights", &BoundReplay::copy_weights)
      .def("restore", &BoundReplay::restore);
}

}  // namespace fastrl
