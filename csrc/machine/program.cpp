#include "machine/program.h"

#include <algorithm>
#include <array>
#include <span>
#include <stdexcept>

namespace fastrl {
namespace {

void require_sound(bool holds) {
  if (!holds) throw std::invalid_argument("a program doesn't fit its memory");
}

void require_among(Index number, Index count) { require_sound(number >= 0 && number < count); }

void require_within(const Program& program, Index memory, Index at, Index floats) {
  const Sizes& sizes = program.sizes;
  const std::array own{sizes.scratch, sizes.kept, sizes.record, sizes.sums, sizes.shared};
  require_among(memory, kTensors + std::ssize(program.tensors));
  const Index room = memory < kTensors ? own[memory] : program.tensors[memory - kTensors] / 4;
  require_sound(at >= 0 && floats >= 0 && floats <= room - at);
}

// How many features an instruction touches of out, x, y, z and w: as a row value where that is
// positive, and as a shared one where it is negative. An operand that it doesn't use counts as 0.
std::array<Index, 5> extents(const Instruction& i) {
  const Index n = i.features;
  const Index k = i.depth;
  const Index outputs = convolves(i) ? n * static_cast<Index>(i.a) : 0;
  const Index inputs = convolves(i) ? static_cast<Index>(i.b) : 0;
  // clang-format off
  switch (i.opcode) {
    case Opcode::kFill: case Opcode::kNoise: case Opcode::kInput: return {n};
    case Opcode::kCopy: return {n, n};
    case Opcode::kTake: return {n, k};
    case Opcode::kPut: return {k, n};
    case Opcode::kReduce: case Opcode::kArgmax: return {n, n * k};
    case Opcode::kCumsum: return {n * k, n * k};
    case Opcode::kOutput: return {0, n};
    case Opcode::kPick: return {n, k, 1};
    case Opcode::kPlace: return {n, 1, 1};
    case Opcode::kLookup: return {n, -n * k, 1};
    case Opcode::kLinear: return {n, k, -n * k, i.z.memory == kAbsent ? 0 : -n};
    case Opcode::kLinearOnto: return {n, k, -n * k, n, n};
    case Opcode::kTransposed: return {n, k, -n * k, 0, n};
    case Opcode::kConvolve: return {outputs, inputs, -n * k, i.z.memory == kAbsent ? 0 : -n};
    case Opcode::kConvolveTransposed: return {inputs, outputs, -n * k};
    case Opcode::kConvolveOuter: return {-n * k, outputs, inputs};
    case Opcode::kNormalize: return {n + 1, n};
    case Opcode::kNormalizeSlope: return {n, n, n + 1};
    case Opcode::kPack: return {(k + 1) * whole_lines(n), n * k, i.y.memory == kAbsent ? 0 : n};
    case Opcode::kToRecords: case Opcode::kFromRecords: return {n, n};
    case Opcode::kLoop: return {};
    case Opcode::kProduct:
      return {n, k, -k * whole_lines(n), i.z.memory == kAbsent ? 0 : -whole_lines(n),
              i.w.memory == kAbsent ? 0 : n};
    case Opcode::kTotal: return {-n, n};
    case Opcode::kOuter: return {-n * k, n, k};
    case Opcode::kScatter: return {-n * k, n, 1};
    case Opcode::kMap: case Opcode::kCarry: break;
  }
  // clang-format on
  const auto read = [n](const Operand& x) {
    return (x.step == 0 ? 1 : n) * (x.memory < kSums ? 1 : -1);
  };
  return {n, read(i.x), read(i.y), read(i.z)};
}

// The kind of code that an instruction is in. `scratch` is each row's floats of scratch memory in a
// loop, and 0 outside one.
struct Context {
  bool on_rows;
  Index scratch = 0;
};

void check_operands(const Program& program, const Instruction& i, Context context) {
  const std::array operands{i.out, i.x, i.y, i.z, i.w};
  auto extent = extents(i);
  const bool in_vectors = i.opcode == Opcode::kMap || i.opcode == Opcode::kNoise;
  if (!context.on_rows && in_vectors) extent[0] = whole_lines(extent[0]);
  for (size_t k = 0; k < operands.size(); ++k) {
    const auto [memory, step, at] = operands[k];
    if (memory == kAbsent && extent[k] == 0 && k > 1) continue;
    const bool of_rows = context.on_rows && extent[k] > 0;
    const bool converted = i.opcode == (k == 0 ? Opcode::kToRecords : Opcode::kFromRecords);
    const bool in_blocks = of_rows && context.scratch == 0 && !converted;
    const Index line = in_blocks ? kBlockRows : 1;
    require_sound(extent[k] == 0 || (memory < kSums) == of_rows);
    require_sound(!of_rows || memory == kScratch || (memory == kKept) == in_blocks);
    require_sound(extent[k] == 0 || step == 0 || step == line);
    // Loops work on whole vectors. Memory of their own has room for one more at its end.
    const bool overruns = context.scratch > 0 && memory >= kTensors && step != 0;
    const Index floats = std::abs(extent[k]) * line;
    require_within(program, memory, at, overruns ? whole_lines(floats) : floats);
    if (of_rows && !in_blocks && memory == kScratch) require_sound(at + floats <= context.scratch);
  }
}

bool belongs(Opcode opcode, Context context) {
  using enum Opcode;
  if (!context.on_rows) return opcode <= kPack;
  if (context.scratch == 0) return opcode != kPack && opcode != kCarry && opcode != kProduct;
  constexpr std::array kOthers{kInput, kNormalize, kNormalizeSlope, kCarry, kProduct};
  return opcode < kNoise || std::ranges::count(kOthers, opcode) > 0;
}

void check_patches(const Program& program, const Instruction& i) {
  constexpr float kMost = 1 << 24;
  require_sound(i.a >= 1 && i.a <= kMost && i.b >= 1 && i.b <= kMost && i.features <= 1 << 24);
  const Index size = static_cast<Index>(i.a) * i.depth;
  require_among(i.which, std::ssize(program.indices) - size + 1);
  const auto inside = [&](int32_t feature) { return feature < static_cast<Index>(i.b); };
  require_sound(std::ranges::all_of(std::span(program.indices).subspan(i.which, size), inside));
}

void check_code(const Program& program, const Code& code, bool on_rows) {
  Context context{on_rows};
  Index in_loop = 0;  // how many instructions of a loop's body are still to come
  for (const Instruction& i : code) {
    if (in_loop-- <= 0) context.scratch = 0;
    require_sound(i.features > 0 && i.depth > 0 && std::max(i.features, i.depth) < 1 << 30);
    require_sound(belongs(i.opcode, context));
    if (convolves(i)) check_patches(program, i);
    check_operands(program, i, context);
    if (i.opcode >= Opcode::kToRecords && i.opcode <= Opcode::kLoop) {
      require_sound(program.looping.has_value());
    }
    if (i.opcode == Opcode::kLoop) {
      require_sound(i.features <= &code.back() - &i);
      require_within(program, kScratch, 0, i.depth * kBlockRows);
      in_loop = i.features;
      context.scratch = i.depth;
    }
    if (i.opcode == Opcode::kInput) require_sound(program.inputs.at(i.which) == i.features);
    if (i.opcode == Opcode::kOutput) require_sound(program.outputs.at(i.which) == i.features);
    if (i.opcode == Opcode::kLinear) require_among(i.which, program.linears);
    if (i.opcode >= Opcode::kTotal) require_sound(i.out.memory == kSums);
    if (i.opcode != Opcode::kTake && i.opcode != Opcode::kPut) continue;
    require_among(i.which, std::ssize(program.indices) - i.features + 1);
    for (const int32_t index : std::span(program.indices).subspan(i.which, i.features)) {
      require_among(index, i.depth);
    }
  }
}

void check_slot(const Program& program, const Slot& slot) {
  const Index bytes = program.tensors.at(slot.parameter);
  const auto [steps, mean, square, extra] = slot.state;
  const Rule rule = slot.settings.rule;
  require_sound(rule == Rule::kSgd || (steps >= 0 && square >= 0));
  require_sound(rule != Rule::kAdam || mean >= 0);
  require_sound(steps < 0 || program.tensors.at(steps) == 4);
  for (const Index k : {mean, square, extra})
    require_sound(k < 0 || program.tensors.at(k) == bytes);
  require_within(program, kShared, slot.gradient, bytes / 4);
  require_among(slot.rate, program.rates - kRates + 1);
  require_sound(slot.strand >= 0);
}

void check_stage(const Program& program, const Stage& stage) {
  require_sound(stage.every > 0);
  for (const Phase& phase : stage.phases) {
    check_code(program, phase.shared, false);
    for (const Code& strand : phase.strands) check_code(program, strand, true);
  }
  for (const auto& [at, message] : stage.requirements) require_within(program, kShared, at, 1);
  for (const auto& [number, at] : stage.reports) {
    require_among(number, program.reports);
    require_within(program, kShared, at, 1);
  }
  check_code(program, stage.assignments, false);
  for (const auto& [tensor, gain] : stage.counters) require_sound(program.tensors.at(tensor) == 8);
  for (const Optimizer& optimizer : stage.optimizers) {
    require_within(program, kShared, optimizer.max_norm, 1);
    for (const Slot& slot : optimizer.slots) check_slot(program, slot);
  }
  for (const auto& [target, source, tau] : stage.followers) {
    require_within(program, kShared, tau, 1);
    require_sound(program.tensors.at(target) == program.tensors.at(source));
  }
}

}  // namespace

bool Stage::changes_a_tensor_twice() const {
  std::vector<Index> changed;
  for (const Optimizer& optimizer : optimizers) {
    for (const Slot& slot : optimizer.slots) changed.push_back(slot.parameter);
  }
  for (const auto& follower : followers) changed.push_back(follower[0]);
  std::ranges::sort(changed);
  return std::ranges::adjacent_find(changed) != changed.end();
}

std::set<Index> Stage::tensors_read() const {
  std::set<Index> read;
  const auto add = [&](const Code& code) {
    for (const Instruction& i : code) {
      for (const Operand& x : {i.out, i.x, i.y, i.z, i.w}) {
        if (x.memory >= kTensors) read.insert(x.memory - kTensors);
      }
    }
  };
  for (const Phase& phase : phases) {
    add(phase.shared);
    std::ranges::for_each(phase.strands, add);
  }
  return read;
}

bool Program::reads(const std::vector<Index>& widths) const {
  return std::ranges::equal(inputs, widths,
                            [](Index own, Index given) { return own == 0 || own == given; });
}

void Program::check() const {
  require_sound(sizes.scratch >= 0 && sizes.kept >= 0 && reports >= 0 && linears >= 0);
  require_within(*this, kShared, sizes.sums, 1 + std::ssize(constants));
  require_sound(sizes.record >= 0 && (!looping || inputs.at(looping->follows) == 1));
  for (const Stage& stage : stages) check_stage(*this, stage);
}

}  // namespace fastrl
