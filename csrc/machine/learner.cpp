#include "machine/learner.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "core/denormals.h"
#include "core/threads.h"
#include "machine/split.h"

namespace fastrl {

Learner::Learner(const Sampling& sampling, const Program& program, Machine& machine,
                 const Encoder& encoder, Replay& replay, std::span<const Stored> fields,
                 Index choices)
    : sampling_(sampling),
      program_(program),
      machine_(machine),
      replay_(replay),
      ids_(sampling.batch_size),
      obs_(encoder, sampling.batch_size),
      next_obs_(encoder, sampling.batch_size),
      action_(sampling.batch_size * std::ssize(sampling.action_center)),
      reward_(sampling.batch_size),
      discount_(sampling.batch_size),
      weight_(sampling.batch_size),
      priority_(sampling.batch_size),
      next_action_(sampling.batch_size * std::ssize(sampling.action_center)),
      has_next_action_(sampling.batch_size),
      output_{replay.priorities ? priority_.data() : nullptr, Table::kFloats, false} {
  const Index size = std::ssize(sampling.action_center);
  const Index features = encoder.features();
  if (!program.reads({features, size, 1, features, 1, 1, choices, choices, size, 1}) ||
      (!program.outputs.empty() && program.outputs != std::vector<Index>{1})) {
    throw std::invalid_argument("the program is not one of minibatches");
  }
  std::fill_n(priority_.data(), sampling.batch_size, 1.F);
  for (const Stored& field : fields) {
    const auto add = [&](std::vector<Column>& columns, std::vector<Numbers>& numbers) {
      std::byte* table = raw_.emplace_back(sampling.batch_size * field.bytes).data();
      columns.push_back({field.offset, field.bytes, table});
      numbers.push_back({table, field.dtype});
    };
    add(columns_.obs_and_action, raw_obs_and_action_);
    if (&field != &fields.back()) add(columns_.next_obs, raw_next_obs_);
  }
  const auto floats = [](Scratch<float>& x) { return Table{x.data(), Table::kFloats, false}; };
  inputs_ = {Table{}, floats(action_),   floats(reward_),
             Table{}, floats(discount_), floats(weight_)};
  if (program.inputs[8] != 0 || program.inputs[9] != 0) {
    next_action_bytes_ = raw_.emplace_back(sampling.batch_size * fields.back().bytes).data();
    raw_next_action_ = {next_action_bytes_, fields.back().dtype};
    inputs_[8] = floats(next_action_);
    inputs_[9] = {has_next_action_.data(), Table::kFlags, false};
  }
  if (choices == 0) return;
  inputs_[6] = {columns_.obs_and_action[fields.size() - 2].table, Table::kFlags, false};
  inputs_[7] = {columns_.next_obs.back().table, Table::kFlags, false};
}

bool Learner::draw(Replay& from, uint64_t key, Index first, Index rows, Index coming) {
  const std::span ids = std::span(ids_).subspan(first, rows);
  TransitionTables shifted;
  if (first > 0) {
    shifted = columns_;
    for (Column& column : shifted.obs_and_action) column.table += first * column.bytes;
    for (Column& column : shifted.next_obs) column.table += first * column.bytes;
  }
  const TransitionTables& to = first > 0 ? shifted : columns_;
  from.random.state = sampler_state(key);
  if (coming == 0) {
    from.draw(ids, sampling_.priority_beta, weight_.data() + first);
  } else if (!from.draw_early(ids, coming, weight_.data() + first)) {
    return false;
  }
  from.read(ids, to, reward_.data() + first, discount_.data() + first);
  from.relabel(ids, to, reward_.data() + first, discount_.data() + first);
  const Column& action = to.obs_and_action.back();
  for (Index i = first; next_action_bytes_ && i < first + rows; ++i) {
    const int64_t next = from.successor(ids_[i]);
    has_next_action_[i] = next >= 0 ? 1 : 0;
    const std::byte* row = from.ring.row(next >= 0 ? next : ids_[i]) + sizeof(Header);
    std::memcpy(next_action_bytes_ + i * action.bytes, row + action.offset, action.bytes);
  }
  return true;
}

void Learner::scale_actions(const Numbers& raw, float* to) const {
  const Index size = std::ssize(sampling_.action_center);
  raw.visit([&](const auto* action) {
    for (Index at = 0; at < sampling_.batch_size * size; at += size) {
      for (Index c = 0; c < size; ++c) {
        const double centered = static_cast<double>(action[at + c]) - sampling_.action_center[c];
        to[at + c] = static_cast<float>(centered / sampling_.action_scale[c]);
      }
    }
  });
}

bool Learner::sample(int64_t number, Index coming) {
  const Index own = sampling_.batch_size - sampling_.kept_rows;
  if (!draw(replay_, subkey(sampling_.seed, number), 0, own, coming)) return false;
  if (sampling_.kept_rows > 0) {
    draw(*sampling_.kept, subkey(sampling_.seed ^ 1U, number), own, sampling_.kept_rows, 0);
  }
  inputs_[0] = obs_.encode(raw_obs_and_action_, 0);
  inputs_[3] = next_obs_.encode(raw_next_obs_, 0);
  scale_actions(raw_obs_and_action_.back(), action_.data());
  if (next_action_bytes_) scale_actions(raw_next_action_, next_action_.data());
  return true;
}

Batch Learner::minibatch(int64_t number) const {
  const uint64_t key = subkey(sampling_.seed, number);
  return {inputs_.data(), &output_, nullptr, 0, sampling_.batch_size, key};
}

double Learner::usual_seconds() const {
  double cost = 0;
  for (const Stage& stage : program_.stages) {
    cost += static_cast<double>(cost_a_row(stage)) / static_cast<double>(stage.every);
  }
  return cost * static_cast<double>(sampling_.batch_size) / kUsualPace;
}

void Learner::finish_job() {
  if (const std::exception_ptr failure = background_.wait()) std::rethrow_exception(failure);
}

void Learner::begin_early(int64_t number, Index coming) {
  const FlushDenormals flush;
  if (early_ || program_.stages.empty() || (number + 1) % program_.stages[0].every != 0 ||
      !Background::available() || replay_.priorities) {
    return;
  }
  // The environments' Python will run meanwhile, and share_memory() there would free the weights.
  background_.start([this] { machine_.copy_tensors(program_.stages[0]); });
  const bool sampled = sample(number, coming);
  finish_job();
  if (!sampled) return;
  Early early{number, replay_.ring.added() + coming, machine_.reports};
  background_.start(
      [this, number] { machine_.compute_on_copies(program_.stages[0], minibatch(number)); });
  early_ = std::move(early);
}

// An early start that has failed, or has expected other rows, leaves no trace.
bool Learner::was_begun(int64_t number) {
  if (!early_) return false;
  const bool failed = background_.wait() != nullptr;
  const bool fits = !failed && early_->number == number && early_->added == replay_.ring.added();
  if (!fits) machine_.reports = early_->reports;
  early_.reset();
  return fits;
}

void Learner::run_stages(int64_t number, bool begun, const double* rates, Interrupt& interrupt) {
  for (const Stage& stage : program_.stages) {
    if ((number + 1) % stage.every != 0) continue;
    if (!std::exchange(begun, false)) machine_.compute(stage, minibatch(number), interrupt);
    machine_.apply(stage, rates);
  }
}

void Learner::update(int64_t number, const double* rates, Interrupt& interrupt) {
  const FlushDenormals flush;
  if (was_begun(number)) {  // the rest runs on that thread too, whose cache has the weights
    background_.start([&] {
      Interrupt never;
      run_stages(number, true, rates, never);
    });
    finish_job();
  } else {
    sample(number, 0);
    run_stages(number, false, rates, interrupt);
  }
  if (interrupt.requested()) interrupt.throw_if_requested();
  if (replay_.priorities) {
    const Index own = sampling_.batch_size - sampling_.kept_rows;
    const std::vector<double> wide(priority_.data(), priority_.data() + own);
    replay_.update_priorities(std::span(ids_).first(own), wide);
  }
}

}  // namespace fastrl
