#include "bindings/learner.h"

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "bindings/released.h"
#include "bindings/topics.h"
#include "core/dispatch.h"

namespace fastrl {
namespace {

// In the order of their enums. Every name of an operation stands for kMap.
constexpr std::array kOpcodes{"",       "input",     "output",  "share",    "normal", "uniform",
                              "vector", "of_vector", "forward", "backward", "total"};
constexpr std::array kOperations{"affine",   "clamp",    "exp",     "log",     "tanh",
                                 "softplus", "position", "sum",     "product", "minimum",
                                 "maximum",  "less",     "differs", "fill"};

using Places = std::array<std::pair<Index, Index>, 4>;
using InstructionDescription =
    std::tuple<std::string, Index, Index, Places, float, float, bool, bool>;

Instruction read_instruction(const InstructionDescription& description) {
  const auto& [name, which, features, places, a, b, trains, adds] = description;
  const auto opcode = std::ranges::find(kOpcodes, name) - kOpcodes.begin();
  const auto operation = std::ranges::find(kOperations, name) - kOperations.begin();
  const bool maps = operation < std::ssize(kOperations);
  require(maps || opcode < std::ssize(kOpcodes), "unknown instruction");
  const auto place = [&given = places](size_t k) { return Place{given[k].first, given[k].second}; };
  return {static_cast<Opcode>(maps ? 0 : opcode),
          static_cast<Operation>(maps ? operation : 0),
          which,
          features,
          place(0),
          place(1),
          place(2),
          place(3),
          a,
          b,
          trains,
          adds};
}

Stage describe_stage(const std::vector<InstructionDescription>& code, std::vector<Index> optimizers,
                     float tau, Index every) {
  require(every > 0, "a stage must run sometimes");
  Stage stage{{}, std::move(optimizers), tau, every};
  std::ranges::transform(code, std::back_inserter(stage.code), read_instruction);
  return stage;
}

ProgramDescription describe_program(std::vector<MlpDescription> mlps, std::array<Index, 3> memory,
                                    std::vector<Stage> stages, Stage acting,
                                    std::vector<std::pair<Index, Index>> targets,
                                    std::vector<double> action_center,
                                    std::vector<double> action_scale, Index batch_size,
                                    double max_grad_norm, double priority_beta, uint64_t seed) {
  require(batch_size > 0 && batch_size <= 1 << 24 && action_center.size() == action_scale.size(),
          "a program's sizes disagree");
  return {std::move(mlps),
          {memory[0], memory[1], memory[2]},
          {std::move(stages), std::move(targets), std::move(action_center), std::move(action_scale),
           batch_size, max_grad_norm, priority_beta, seed},
          std::move(acting)};
}

Networks view_networks(const ProgramDescription& program, const py::tuple& tensors) {
  Networks networks{};
  const std::vector<Held> held = hold(tensors);
  Claims claims(held, false);
  for (const MlpDescription& mlp : program.mlps) {
    require(!mlp.empty(), "a network needs a layer");
    Index features = claims.columns(std::get<0>(mlp.front()));
    networks.mlps.push_back(claims.mlp(mlp, features, true));
  }
  claims.claim_the_rest();
  std::tie(networks.parameters, networks.flat_size) = claims.finish();
  const auto size = [&](Index place) { return networks.parameters.at(place).size; };
  for (const auto& [target, source] : program.recipe.targets) {
    require(size(target) == size(source),
            "a target's parameter differs from its network's in size");
  }
  return networks;
}

std::vector<Optimizer> view_optimizers(const ProgramDescription& program,
                                       const py::list& descriptions, const Networks& networks) {
  std::vector<Optimizer> optimizers;
  for (const py::handle each : descriptions) {
    optimizers.push_back(each.cast<const OptimizerDescription&>().view(networks.parameters, 0));
  }
  for (const Stage& stage : program.recipe.stages) {
    for (const Index k : stage.optimizers) {
      require(k >= 0 && k < std::ssize(optimizers), "no such optimizer");
    }
  }
  return optimizers;
}

std::vector<Stored> stored_fields(const BoundLearner& self) {
  const std::vector<Leaf>& leaves = self.encoder_description.leaves;
  require(self.replay.fields.size() == leaves.size() + 1, "the buffer has other fields");
  std::vector<Stored> stored;
  for (const Field& field : self.replay.fields) {
    const Index size = stored.size() < leaves.size()
                           ? leaves[stored.size()].size
                           : std::ssize(self.program.recipe.action_center);
    const Index item = Numbers{nullptr, field.dtype}.visit([](auto* x) { return sizeof *x; });
    require(field.bytes == size * item, "the buffer has other fields");
    stored.push_back({field.offset, field.bytes, field.dtype});
  }
  return stored;
}

// `rates` is [updates, optimizers].
void run_updates(BoundLearner& self, int64_t first, py::handle rates) {
  const Array array(rates, "rates");
  const Index each = std::ssize(self.optimizers);
  require(array.shape().size() == 2 && array.shape()[1] == each, "each optimizer needs a rate");
  const auto* rate = array.read<double>(array.size());
  run_interruptibly([&](Interrupt& interrupt) {
    for (Index k = 0; k < array.shape()[0]; ++k) {
      self.learner.update(first + k, rate + k * each, interrupt);
    }
  });
}

// [lines, rows], as a program would draw them.
py::array noise(uint64_t seed, int64_t update, bool normal, Index first, Index lines, Index rows) {
  require(lines >= 0 && rows >= 0, "sizes can't be negative");
  const Index padded = (rows + kBlockRows - 1) / kBlockRows * kBlockRows;
  py::array_t<float> table({lines, padded});
  for (Index line = 0; line < lines; ++line) {
    kernels().elementwise->noise(subkey(update_key(seed, update), first + line), normal, 0, rows,
                                 table.mutable_data() + line * padded);
  }
  return table[py::make_tuple(py::ellipsis(), py::slice(0, rows, 1))];
}

}  // namespace

BoundLearner::BoundLearner(const py::object& description, const py::tuple& parameters,
                           const py::object& encoding, const py::list& optimizer_descriptions,
                           const py::object& buffer)
    : kept(py::make_tuple(description, parameters, encoding, optimizer_descriptions, buffer)),
      program(description.cast<const ProgramDescription&>()),
      encoder_description(encoding.cast<const EncoderDescription&>()),
      replay(buffer.cast<BoundReplay&>()),
      networks(view_networks(program, parameters)),
      encoder(encoder_description.view()),
      optimizers(view_optimizers(program, optimizer_descriptions, networks)),
      snapshot(networks.parameters, optimizers),
      machine(networks, program.memory, torch_threads()),
      learner(program.recipe, networks, encoder, machine, optimizers, replay.replay,
              stored_fields(*this)) {}

void bind_learner(py::module_& module) {
  using O = const py::object&;
  module.def("noise", noise);
  py::class_<Stage>(module, "Stage").def(py::init(&describe_stage));
  py::class_<ProgramDescription>(module, "Program").def(py::init(&describe_program));
  py::class_<BoundLearner>(module, "Learner")
      .def(py::init<O, const py::tuple&, O, const py::list&, O>())
      .def("run", run_updates)
      .def("totals", [](const BoundLearner& self) { return self.machine.totals; })
      .def("finite", [](const BoundLearner& self) { return all_finite(self.networks.parameters); })
      .def("roll_back", [](const BoundLearner& self) { self.snapshot.restore(); });
}

}  // namespace fastrl
