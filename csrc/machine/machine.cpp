#include "machine/machine.h"

#include <algorithm>
#include <atomic>
#include <stdexcept>

#include "core/denormals.h"
#include "core/dispatch.h"
#include "core/threads.h"
#include "machine/split.h"

namespace fastrl {
namespace {

constexpr Index kSlack = whole_lines(1);  // a loop may read a whole vector at the end of any memory

Index blocks_of(Index rows) { return (rows + kBlockRows - 1) / kBlockRows; }

}  // namespace

Machine::Machine(const Program& program, std::span<float* const> tensors, int threads)
    : reports(program.reports),
      program_(program),
      tensors_(tensors),
      threads_(threads),
      shared_(program.sizes.shared + kSlack) {
  std::ranges::copy(program.constants, &shared_[program.sizes.sums + 1]);
  add_worker();
}

void Machine::Kept::reserve(const Sizes& sizes, Index wanted_blocks) {
  if (wanted_blocks <= blocks || sizes.kept + sizes.record == 0) return;
  values = Scratch<float>(wanted_blocks * sizes.kept);
  if (sizes.record > 0)
    records = Scratch<float>(wanted_blocks * kBlockRows * sizes.record + kSlack);
  blocks = wanted_blocks;
}

void Machine::add_worker() {
  Worker& worker =
      workers_.emplace_back(Worker{Scratch<float>(program_.sizes.scratch + kSlack), {}, {}});
  worker.memory.reserve(kTensors + tensors_.size());
  worker.memory.assign({worker.scratch.data(), shared(), shared(), shared(), shared()});
  worker.memory.insert(worker.memory.end(), tensors_.begin(), tensors_.end());
}

Frame Machine::frame(const Batch& batch, const Worker& worker) const {
  return {.memory = worker.memory.data(),
          .indices = program_.indices.data(),
          .inputs = batch.inputs,
          .outputs = batch.outputs,
          .order = batch.order,
          .position = batch.position,
          .rows = batch.rows,
          .first = 0,
          .batch = batch.rows,
          .key = batch.key,
          .add = false,
          .narrow = narrow_.empty() ? nullptr : narrow_.data(),
          .records = nullptr,
          .record_size = program_.sizes.record};
}

void Machine::freeze(Index rows) {
  const Phase& first = program_.stages.at(0).phases.at(0);
  const auto draws = [](const Instruction& i) { return i.opcode == Opcode::kNoise; };
  if (std::ranges::any_of(first.shared, draws)) return;
  const FlushDenormals flush;
  const Frame shared_frame = frame({}, workers_[0]);
  shared_[program_.sizes.sums] = static_cast<float>(rows);
  kernels().instructions->run_shared(first.shared.data(), std::ssize(first.shared), shared_frame);
  frozen_ = &first.shared;
  if (rows > kernels().dense->narrow_rows) return;
  narrow_.resize(program_.linears);
  packed_.resize(program_.linears);
  const auto at = [&](const Operand& x) {
    return x.memory == kAbsent ? nullptr : shared_frame.memory[x.memory] + x.at;
  };
  for (const Code& strand : first.strands) {
    for (const Instruction& i : strand) {
      if (i.opcode != Opcode::kLinear) continue;
      Scratch<float>& packed = packed_[i.which];
      const Index size = (i.depth + 1) * whole_lines(i.features);
      if (packed.size() != size) packed = Scratch<float>(size);
      kernels().dense->pack({at(i.y), at(i.z), i.depth, i.features, i.activation}, packed.data());
      narrow_[i.which] = packed.data();
    }
  }
}

void Machine::compute(const Stage& stage, const Batch& batch, Interrupt& interrupt) {
  const FlushDenormals flush;
  if (const auto& looping = program_.looping) {
    const Table& follows = batch.inputs[looping->follows];
    if (follows.kind != Table::kFlags) throw std::invalid_argument("sequences need flags");
    sequences_.cut(follows, batch.order, batch.position, batch.rows);
    if (looping->lasting) kept_.reserve(program_.sizes, sequences_.blocks);
  } else {
    kept_.reserve(program_.sizes, blocks_of(batch.rows));
  }
  shared_[program_.sizes.sums] = static_cast<float>(batch.rows);
  for (const Phase& phase : stage.phases) {
    if (!phase.shared.empty() && &phase.shared != frozen_) {
      kernels().instructions->run_shared(phase.shared.data(), std::ssize(phase.shared),
                                         frame(batch, workers_[0]));
    }
    if (!phase.strands.empty()) run_strands(phase, batch, interrupt);
  }
  for (const auto& [at, message] : stage.requirements) {
    if (shared_[at] != 0) throw std::invalid_argument(message);
  }
  for (const auto& [number, at] : stage.reports) {
    reports[number].total += double{shared_[at]} * static_cast<double>(batch.rows);
    reports[number].rows += batch.rows;
  }
}

void Machine::copy_tensors(const Stage& stage) {
  if (copies_.empty()) {
    copies_.resize(tensors_.size());
    for (const Index k : stage.tensors_read()) copies_[k] = Scratch<float>(floats(k));
  }
  for (size_t k = 0; k < copies_.size(); ++k) {
    std::copy_n(tensors_[k], copies_[k].size(), copies_[k].data());
  }
}

void Machine::compute_on_copies(const Stage& stage, const Batch& batch) {
  const WorkingAlone alone;
  const auto restore = [&] { std::ranges::copy(tensors_, workers_[0].memory.begin() + kTensors); };
  std::ranges::transform(copies_, workers_[0].memory.begin() + kTensors, &Scratch<float>::data);
  try {
    Interrupt never;
    compute(stage, batch, never);
  } catch (...) {
    restore();
    throw;
  }
  restore();
}

void Machine::make_room(Index shards, int threads) {
  while (std::ssize(shards_) < shards - 1) shards_.emplace_back(program_.sizes.sums);
  while (std::ssize(workers_) < threads) add_worker();
  for (int k = 0; k < threads && program_.looping && !program_.looping->lasting; ++k) {
    workers_[k].kept.reserve(program_.sizes, blocks_of(sequences_.most_rows));
  }
}

void Machine::run_strands(const Phase& phase, const Batch& batch, Interrupt& interrupt) {
  const Index strands = std::ssize(phase.strands);
  const Index parts = program_.looping ? std::ssize(sequences_.groups) : blocks_of(batch.rows);
  const Split plan = split(program_, phase, batch.rows, parts, threads_);
  const Index shards = plan.shards;
  // One thread adds each shard to the total at once, while that is in the cache.
  const bool alone = plan.threads == 1;
  const Index copies = alone ? std::min<Index>(shards, 2) : shards;
  make_room(copies, plan.threads);
  strands_apart_ = shards == 1 && !alone ? strands : 1;

  std::atomic<bool> in_range{true};
  const auto run_task = [&](Index task, int thread) {
    const Code& code = phase.strands[task / shards];
    const Index shard = task % shards;
    Worker& worker = workers_[thread];
    worker.memory[kSums] = sums_of(std::min(shard, copies - 1));
    Frame start = frame(batch, worker);
    for (Index k = shard; k < parts; k += shards, start.add = true) {
      if (plan.is_long && interrupt.requested()) return;
      if (!run_part(code, k, start, worker)) in_range = false;
    }
    if (alone && shard > 0) add_shards({&code, 1}, 1, 1);
  };
  if (alone) {
    for (Index task = 0; task < shards * strands; ++task) run_task(task, 0);
  } else {
    parallel_for(shards * strands, plan.threads, [&](Index task, int thread) {
      const FlushDenormals flush;
      run_task(task, thread);
    });
  }
  interrupt.throw_if_requested();
  if (!in_range) throw std::out_of_range("an index is out of range, in a network or a loss");
  if (!alone && shards > 1) add_shards(phase.strands, shards - 1, plan.threads);
}

bool Machine::run_part(const Code& code, Index number, const Frame& frame, Worker& worker) const {
  return program_.looping ? run_group(code, sequences_.groups[number], frame, worker)
                          : run_block(code, number, frame, worker);
}

bool Machine::run_block(const Code& code, Index number, Frame frame, Worker& worker) const {
  if (kept_.blocks > 0) worker.memory[kKept] = &kept_.values[number * program_.sizes.kept];
  frame.first = number * kBlockRows;
  frame.position += frame.first;
  frame.rows = std::min(kBlockRows, frame.batch - frame.first);
  return kernels().instructions->run_rows(code.data(), std::ssize(code), frame);
}

// The code between two loops runs on each block, and a loop on all of them together.
bool Machine::run_group(const Code& code, const Group& group, Frame frame, Worker& worker) const {
  const Sizes& sizes = program_.sizes;
  const bool lasting = program_.looping && program_.looping->lasting;
  const Kept& kept = lasting ? kept_ : worker.kept;
  const Index first_block = lasting ? group.first_block : 0;
  worker.memory[kRecords] = kept.records.data() + first_block * kBlockRows * sizes.record;
  frame.position += group.first;
  const auto is_loop = [](const Instruction& i) { return i.opcode == Opcode::kLoop; };
  bool in_range = true;
  for (std::span rest(code); !rest.empty();) {
    if (is_loop(rest[0])) {
      kernels().loops->run(rest.data(), frame, sequences_.steps(group));
      rest = rest.subspan(1 + rest[0].features);
      continue;
    }
    const Index size = std::ranges::find_if(rest, is_loop) - rest.begin();
    Frame block = frame;
    for (Index k = 0; k < blocks_of(group.rows); ++k, block.add = true) {
      const Index first = k * kBlockRows;
      worker.memory[kKept] = kept.values.data() + (first_block + k) * sizes.kept;
      block.first = group.first + first;
      block.position = frame.position + first;
      block.rows = std::min(kBlockRows, group.rows - first);
      block.records = sequences_.records(group) + first;
      in_range = kernels().instructions->run_rows(rest.data(), size, block) && in_range;
    }
    rest = rest.subspan(size);
  }
  return in_range;
}

}  // namespace fastrl
