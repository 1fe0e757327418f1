#include "engine/machine.h"

#include <algorithm>
#include <array>
#include <memory>
#include <numeric>

#include "core/denormals.h"
#include "core/dispatch.h"
#include "core/random.h"
#include "core/threads.h"
#include "engine/shards.h"

namespace fastrl {
namespace {

void require_sound(bool holds) {
  if (!holds) throw std::invalid_argument("a program doesn't fit its networks' parameters");
}

// Zeroed, since whole vectors are read where only some lanes were written.
float* zeroed_blocks(std::vector<float>& memory, Index features) {
  memory.resize(std::max<size_t>(memory.size(), (features + 1) * kBlockRows));
  void* start = memory.data();
  size_t room = memory.size() * sizeof(float);
  return static_cast<float*>(std::align(64, 0, start, room));
}

}  // namespace

Machine::Worker::Worker(Index features, Index width)
    : scratch(zeroed_blocks(zeroed, features)), of_output(width), backward(width) {}

Machine::Machine(const Networks& networks, Memory memory, int threads)
    : totals(memory.totals), networks_(networks), memory_(memory), threads_(threads) {
  require_sound(memory.kept >= 0 && memory.kept < memory.features && memory.features < 1 << 30);
  for (const Mlp& mlp : networks.mlps) width_ = std::max(width_, mlp.width());
}

void Machine::check(const Stage& stage, const Tables& tables) const {
  for (const Instruction& instruction : stage.code) check(instruction, tables);
}

void Machine::check(const Instruction& i, const Tables& tables) const {
  const auto holds = [&](Place place, Index features) {
    const Index end = place.at < memory_.kept ? memory_.kept : memory_.features;
    require_sound(place.at >= 0 && features > 0 && features <= end - place.at);
  };
  const auto among = [&](const auto& items) {
    require_sound(i.which >= 0 && i.which < std::ssize(items));
    return &items[i.which];
  };
  switch (i.opcode) {
    case Opcode::kMap:
      for (const Place place : {i.out, i.x, i.y}) {
        require_sound(place.step == 0 || place.step == 1);
        holds(place, place.step == 1 ? i.features : 1);
      }
      break;
    case Opcode::kForward:
      holds(i.x, among(networks_.mlps)->layers.front().dense.inputs);
      holds(i.out, among(networks_.mlps)->tape_features());
      break;
    case Opcode::kBackward: {
      const Mlp& mlp = *among(networks_.mlps);
      holds(i.x, mlp.layers.front().dense.inputs);
      holds(i.y, mlp.tape_features());
      holds(i.z, mlp.layers.back().dense.outputs);
      if (i.out.at >= 0) holds(i.out, mlp.layers.front().dense.inputs);
      break;
    }
    default:
      const bool reads = i.opcode == Opcode::kOutput || i.opcode == Opcode::kOfVector ||
                         i.opcode == Opcode::kTotal;
      holds(reads ? i.x : i.out, i.features);
  }
  if (i.opcode == Opcode::kInput) require_sound(among(tables.inputs)->second == i.features);
  if (i.opcode == Opcode::kOutput) require_sound(tables.output.second == i.features);
  if (i.opcode == Opcode::kTotal) among(totals);
  if (i.opcode == Opcode::kVector || i.opcode == Opcode::kOfVector) {
    require_sound(among(networks_.parameters)->size == i.features);
  }
}

Index Machine::cost_a_row(const Stage& stage) const {
  Index cost = 0;
  for (const Instruction& i : stage.code) {
    if (i.opcode == Opcode::kForward || i.opcode == Opcode::kBackward) {
      cost += networks_.mlps[i.which].multiply_adds() * (i.trains ? 2 : 1);
    }
  }
  return cost;
}

void Machine::run(const Stage& stage, const Tables& tables, uint64_t key, Interrupt& interrupt) {
  const Index blocks = (tables.rows + kBlockRows - 1) / kBlockRows;
  const bool large = blocks > 1 && tables.rows * cost_a_row(stage) >= kWorthThreads;
  const Index shards = large ? std::min(blocks, kMaxShards) : 1;
  const auto threads = static_cast<int>(std::min<Index>(threads_, shards));
  while (std::ssize(shards_) < shards) shards_.push_back({Scratch<float>(networks_.flat_size), {}});
  while (std::ssize(workers_) < threads) workers_.emplace_back(memory_.features, width_);
  for (Shard& shard : shards_) shard.totals.assign(memory_.totals, 0);
  zeroed_blocks(kept_, blocks * memory_.kept);

  parallel_for(shards, threads, [&](Index shard, int thread) {
    const FlushDenormals flush;
    for (Index block = shard; block < blocks && !interrupt.requested(); block += shards) {
      run_block(stage, tables, key, block, block != shard, shards_[shard], workers_[thread]);
    }
  });
  interrupt.throw_if_requested();
  if (shards > 1) add_gradients(stage, shards);
  for (const Instruction& i : stage.code) {
    if (i.opcode != Opcode::kTotal) continue;
    for (const Shard& shard : shards_) {
      totals[i.which].first += shard.totals[i.which] / static_cast<double>(tables.rows);
    }
    ++totals[i.which].second;
  }
}

void Machine::add_gradients(const Stage& stage, Index shards) const {
  const auto add = [&](Index at, Index size) {
    for (Index shard = 1; shard < shards; ++shard) {
      kernels().optimizers->add_scaled(1, &shards_[shard].gradient[at], &shards_[0].gradient[at],
                                       size);
    }
  };
  for (const Instruction& i : stage.code) {
    if (!i.trains || i.adds) continue;
    if (i.opcode == Opcode::kOfVector) add(networks_.parameters[i.which].at, i.features);
    if (i.opcode != Opcode::kBackward) continue;
    for (const Layer& layer : networks_.mlps[i.which].layers) {
      add(layer.weight_at, layer.dense.inputs * layer.dense.outputs);
      if (layer.dense.bias) add(layer.bias_at, layer.dense.outputs);
    }
  }
}

void Machine::run_block(const Stage& stage, const Tables& tables, uint64_t key, Index block,
                        bool add, Shard& shard, Worker& worker) {
  const Kernels& kernel = kernels();
  const Index first = block * kBlockRows;
  const Index rows = std::min(kBlockRows, tables.rows - first);
  float* kept = zeroed_blocks(kept_, 0) + block * memory_.kept * kBlockRows;
  const auto at = [&](Place place) {
    if (place.at < 0) return static_cast<float*>(nullptr);
    return (place.at < memory_.kept ? kept : worker.scratch) + place.at * kBlockRows;
  };
  for (const Instruction& i : stage.code) {
    float* out = at(i.out);
    const float* x = at(i.x);
    const auto each_feature = [&](const auto& use) {
      for (Index f = 0; f < i.features; ++f) use(f, f * kBlockRows);
    };
    switch (i.opcode) {
      case Opcode::kMap:
        kernel.elementwise->map(
            {i.operation, i.a, i.b, out, x, at(i.y), i.out.step, i.x.step, i.y.step, i.features},
            rows);
        break;
      case Opcode::kInput:
        kernel.dense->gather(tables.inputs[i.which].first + first * i.features, i.features,
                             leading_rows(), rows, out);
        break;
      case Opcode::kOutput:
        scatter(x, i.features, rows, tables.output.first + first * i.features);
        break;
      case Opcode::kShare:
        std::fill(std::fill_n(out, rows, 1.F / static_cast<float>(tables.rows)), out + kBlockRows,
                  0.F);
        break;
      case Opcode::kNormal:
      case Opcode::kUniform:
        each_feature([&](Index f, Index line) {
          kernel.elementwise->noise(subkey(key, i.which + f), i.opcode == Opcode::kNormal, first,
                                    rows, out + line);
        });
        break;
      case Opcode::kVector:
        each_feature([&](Index f, Index line) {
          std::fill_n(out + line, kBlockRows, networks_.parameters[i.which].data[f]);
        });
        break;
      case Opcode::kOfVector:
        each_feature([&](Index f, Index line) {
          float& total = shard.gradient[networks_.parameters[i.which].at + f];
          total = std::reduce(x + line, x + line + rows, add || i.adds ? total : 0.F);
        });
        break;
      case Opcode::kForward:
        networks_.mlps[i.which].forward(x, out, rows);
        break;
      case Opcode::kBackward: {
        const Mlp& mlp = networks_.mlps[i.which];
        std::copy_n(at(i.z), mlp.layers.back().dense.outputs * kBlockRows, worker.of_output.data());
        mlp.backward(x, at(i.y), worker.of_output.data(), rows,
                     {i.trains ? shard.gradient.data() : nullptr, add || i.adds, out},
                     worker.backward);
        break;
      }
      case Opcode::kTotal:
        shard.totals[i.which] += std::reduce(x, x + rows, 0.F);
    }
  }
}

}  // namespace fastrl
