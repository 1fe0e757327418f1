#include "bindings/machine.h"

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <string>
#include <tuple>

#include "bindings/released.h"
#include "bindings/snapshot.h"
#include "bindings/topics.h"
#include "core/dispatch.h"
#include "core/random.h"

namespace fastrl {
namespace {

#define FASTRL_TEXT(name, text) text,
constexpr std::array kOpcodes{FASTRL_OPCODES(FASTRL_TEXT)};
constexpr std::array kOperations{FASTRL_OPERATIONS(FASTRL_TEXT)};
#undef FASTRL_TEXT
constexpr std::array kActivations{"", "tanh", "relu", "elu"};
constexpr std::array kRules{"adam", "rmsprop", "sgd"};

template <class Enum, size_t N>
Enum named(const std::array<const char*, N>& names, const std::string& name) {
  const auto number = std::ranges::find(names, name) - names.begin();
  require(number < std::ssize(names), "a program holds an unknown name");
  return static_cast<Enum>(number);
}

// These mirror the tuples of fastrl/compiler/lowering.py and optimizers.py.
using Text = std::string;
using InstructionFields = std::tuple<Text, Text, Text, Index, Index, Index, float, float,
                                     std::array<std::tuple<int32_t, int32_t, Index>, 5>>;
using CodeFields = std::vector<InstructionFields>;
using SlotFields = std::tuple<Index, std::array<Index, 4>,
                              std::tuple<Text, double, bool, bool, bool>, Index, Index, Index>;

Code read_code(const CodeFields& fields) {
  Code code;
  for (const auto& [opcode, operation, activation, which, features, depth, a, b, given] : fields) {
    const auto operand = [&all = given](size_t k) {
      const auto [memory, step, at] = all[k];
      return Operand{memory, step, at};
    };
    code.push_back({named<Opcode>(kOpcodes, opcode), named<Operation>(kOperations, operation),
                    named<Activation>(kActivations, activation), which, features, depth, a, b,
                    operand(0), operand(1), operand(2), operand(3), operand(4)});
  }
  return code;
}

Slot read_slot(const SlotFields& fields) {
  const auto& [parameter, state, settings, rate, gradient, strand] = fields;
  const auto& [rule, epsilon, decoupled, maximize, nesterov] = settings;
  return {parameter, state,    {named<Rule>(kRules, rule), epsilon, decoupled, maximize, nesterov},
          rate,      gradient, strand};
}

Stage read_stage(Index every,
                 const std::vector<std::pair<CodeFields, std::vector<CodeFields>>>& phases,
                 const decltype(Stage::requirements)& requirements,
                 const decltype(Stage::reports)& reports, const CodeFields& assignments,
                 const decltype(Stage::counters)& counters,
                 const std::vector<std::pair<std::vector<SlotFields>, Index>>& optimizers,
                 const decltype(Stage::followers)& followers) {
  Stage stage{every, {}, requirements, reports, read_code(assignments), counters, {}, followers};
  for (const auto& [shared, strands] : phases) {
    stage.phases.push_back({read_code(shared), {}});
    std::ranges::transform(strands, std::back_inserter(stage.phases.back().strands), read_code);
  }
  for (const auto& [slots, max_norm] : optimizers) {
    stage.optimizers.push_back({{}, max_norm});
    std::ranges::transform(slots, std::back_inserter(stage.optimizers.back().slots), read_slot);
  }
  stage.in_turn = stage.changes_a_tensor_twice();
  return stage;
}

BoundProgram read_program(std::vector<Stage> stages, std::array<Index, 5> sizes,
                          std::vector<float> constants, std::vector<int32_t> indices,
                          const py::tuple& tensors, std::vector<Index> inputs,
                          std::vector<Index> outputs, std::array<Index, 3> counts,
                          std::optional<std::pair<Index, bool>> looping) {
  const Borrowed borrowed(tensors);
  BoundProgram bound{{std::move(stages),
                      {sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]},
                      std::move(constants),
                      std::move(indices),
                      borrowed.bytes,
                      std::move(inputs),
                      std::move(outputs),
                      counts[0],
                      counts[1],
                      counts[2],
                      {}},
                     borrowed};
  if (looping) bound.program.looping = Looping{looping->first, looping->second};
  bound.program.check();
  return bound;
}

Table::Kind kind_of(const Array& array) {
  if (array.dtype() == DType::kFloat32) return Table::kFloats;
  if (array.dtype() == DType::kInt64) return Table::kIntegers;
  require(array.dtype() == DType::kBool, "a table must be float32, int64 or bool");
  return Table::kFlags;
}

// `parts` are pairs of an array and its divisor.
std::vector<TablePart> view_parts(const py::tuple& parts, Index rows, Index features) {
  std::vector<TablePart> views;
  for (const py::handle part : parts) {
    const auto [table, divisor] = part.cast<std::pair<py::handle, float>>();
    const Array array(table, "an input");
    require(rows > 0 && array.size() > 0 && array.size() % rows == 0 &&
                (divisor == 0 ? array.dtype() == DType::kFloat32 : array.dtype() <= DType::kUInt8),
            "a part of an input has another size or dtype");
    views.push_back({array.bytes().data(), array.size() / rows, divisor});
    features -= views.back().features;
  }
  require(features == 0, "an input has another size");
  return views;
}

py::list compute_stage(BoundMachine& self, size_t stage, const py::tuple& inputs, Index samples,
                       py::handle order, const py::tuple& outputs, uint64_t key) {
  const Rows rows = view_rows(self.program, inputs, samples, order);
  const Index size = rows.passes * rows.pass_size;
  const std::vector<Table> results = view_outputs(self.program, outputs, size);
  std::ranges::fill(self.machine.reports, Report{});
  run_interruptibly([&](Interrupt& interrupt) {
    self.machine.compute(self.program.stages.at(stage),
                         {rows.inputs.data(), results.data(), rows.numbers, 0, size, key},
                         interrupt);
  });
  return report_means(self.machine);
}

py::object draw_noise(uint64_t key, Index number, bool normal, Index count) {
  require(count >= 0, "sizes can't be negative");
  py::array_t<float> numbers(whole_lines(count));
  kernels().instructions->noise(key, number, normal, count, numbers.mutable_data());
  return numbers[py::slice(0, count, 1)];
}

}  // namespace

BoundMachine::BoundMachine(const py::object& bound)
    : kept(bound),
      program(bound.cast<const BoundProgram&>().program),
      tensors(bound.cast<BoundProgram&>().tensors.view()),
      machine(program, tensors.pointers, torch_threads()) {}

Table view_input(py::handle table, Index size) {
  if (size == 0) return {};  // the program doesn't read it
  const Array array(table, "an input");
  require(array.size() == size, "an input has another size");
  return {array.bytes().data(), kind_of(array), false};
}

Rows view_rows(const Program& program, const py::tuple& tables, Index samples, py::handle order) {
  require(tables.size() == program.inputs.size() && samples > 0, "each input needs a table");
  Rows rows{{order, samples}, {}, {}};
  rows.inputs.reserve(tables.size());
  for (size_t k = 0; k < tables.size(); ++k) {
    const bool in_order = PyTuple_Check(tables[k].ptr());
    const py::object table = in_order ? tables[k].cast<py::tuple>()[0] : tables[k];
    const Index count = in_order ? rows.passes * rows.pass_size : samples;
    if (program.inputs[k] > 0 && !py::isinstance<py::array>(table) && py::hasattr(table, "parts")) {
      rows.parts.push_back(view_parts(table.attr("parts"), count, program.inputs[k]));
      rows.inputs.push_back({rows.parts.back().data(), Table::kParts, in_order});
      continue;
    }
    rows.inputs.push_back(view_input(table, count * program.inputs[k]));
    rows.inputs.back().in_order = in_order;
  }
  return rows;
}

std::vector<Table> view_outputs(const Program& program, const py::tuple& tables, Index rows) {
  require(tables.size() == program.outputs.size(), "each output needs a table");
  std::vector<Table> views(tables.size());
  for (size_t k = 0; k < tables.size(); ++k) {
    if (tables[k].is_none()) continue;
    const Array array(tables[k], "an output");
    views[k] = {array.bytes().data(), kind_of(array), false};
    require(array.writable() && array.size() == rows * program.outputs[k] &&
                views[k].kind != Table::kFlags,
            "an output has another size or dtype");
  }
  return views;
}

py::list report_means(const Machine& machine) {
  py::list means;
  for (const auto [total, rows] : machine.reports) {
    means.append(rows > 0 ? py::cast(total / static_cast<double>(rows)) : py::none());
  }
  return means;
}

void bind_machine(py::module_& module) {
  module.def("noise", draw_noise);
  module.def("subkey", subkey);
  py::class_<Stage>(module, "Stage").def(py::init(&read_stage));
  py::class_<BoundProgram>(module, "Program").def(py::init(&read_program));
  py::class_<BoundMachine>(module, "Machine")
      .def(py::init<const py::object&>())
      .def("compute", compute_stage)
      .def_property_readonly("shared", [](const py::object& self) {
        const auto& bound = self.cast<const BoundMachine&>();
        return py::array_t<float>(bound.program.sizes.shared, bound.machine.shared(), self);
      });
  py::class_<Snapshot>(module, "Snapshot")
      .def(py::init<const py::tuple&, size_t>())
      .def("save", &Snapshot::save)
      .def("restore", [](Snapshot& self) { self.relocated().restore(); })
      .def("finite", [](Snapshot& self) { return self.relocated().finite(); });
}

}  // namespace fastrl
