#include "machine/explorer.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "core/governor.h"
#include "core/threads.h"
#include "machine/not_finite.h"

namespace fastrl {

Explorer::Explorer(Exploration tables, const Sampling& sampling, const Program& acting,
                   Machine& machine, const Encoder& encoder, Learner& learner, Replay& replay)
    : tables_(std::move(tables)),
      sampling_(sampling),
      acting_(acting),
      machine_(machine),
      learner_(learner),
      replay_(replay),
      features_(encoder, tables_.envs),
      final_(encoder, 1),
      action_(tables_.envs * std::ssize(sampling.action_center)),
      update_(tables_.first_update),
      update_seconds_(learner.usual_seconds()) {
  if (!acting.reads({encoder.features(), tables_.choices}) || acting.stages.empty() ||
      acting.outputs != std::vector<Index>{std::ssize(sampling.action_center)}) {
    throw std::invalid_argument("the program is not one of acting");
  }
  if (tables_.limits.size() != tables_.obs.size() + 1)
    throw std::invalid_argument("a limit is missing");
  for (const int64_t due : std::span(tables_.due, tables_.steps))
    most_due_ = std::max(most_due_, due);
}

void Explorer::advance(Index step, Interrupt& interrupt) {
  if (left_at_ > 0) {
    const double away = seconds() - left_at_;
    step_seconds_ += (away - step_seconds_) / (step_seconds_ > 0 ? 8 : 1);
  }
  // Encoding also checks the observations, before the last step is stored.
  obs_ = features_.encode(tables_.obs, step * tables_.envs);
  const bool overlaps = step > 0 && overlap_pays();
  {
    // The pool's threads spin for long after a region, and would take the other thread's core.
    const WorkingAlone alone(overlaps);
    if (step > 0) store(step - 1);
    for (int64_t k = 0; step > 0 && k < tables_.due[step - 1] && replay_.ring.size() > 0; ++k) {
      learner_.update(update_++, tables_.rates, interrupt);
    }
    if (step == tables_.steps) return;
    act(step, interrupt);
  }
  if (overlaps && tables_.due[step] > 0) learner_.begin_early(update_, tables_.envs);
  left_at_ = seconds();
}

// Overlapping an update with the environments' step hides up to one step or most of one update, but
// leaves all updates to one thread. Sharing them among threads instead gains about four fifths of
// what perfect scaling would.
bool Explorer::overlap_pays() const {
  constexpr double kLeastSeconds = 5e-6;
  const double threads = machine_.threads();
  const double shared_out =
      static_cast<double>(most_due_) * update_seconds_ * (1 - 1 / threads) * 0.8;
  const double hidden = std::min(step_seconds_, update_seconds_ * 2 / 3);
  return threads > 1 && hidden > std::max(shared_out, kLeastSeconds);
}

void Explorer::require_within_limits(int64_t row, bool ended) const {
  const auto check = [&](const char* name, double value, double limit) {
    if (!(std::abs(value) > limit)) return;
    std::ostringstream message;
    message << name << " from env " << row % tables_.envs << " at step " << row / tables_.envs
            << " holds " << value << ", far beyond its usual size; nothing was learned from it";
    throw std::invalid_argument(message.str());
  };
  for (size_t k = 0; k < tables_.obs.size(); ++k) {
    if (tables_.obs[k].dtype <= DType::kUInt8 && tables_.limits[k] >= 255) continue;
    (ended ? tables_.finals : tables_.obs)[k].visit([&](const auto* numbers) {
      const Index size = tables_.ongoing.tables.next_obs[k].bytes / Index{sizeof *numbers};
      const auto* next_obs = numbers + (ended ? row : row + tables_.envs) * size;
      for (Index i = 0; i < size; ++i) {
        check("next_obs", static_cast<double>(next_obs[i]), tables_.limits[k]);
      }
    });
  }
  check("reward", tables_.ongoing.reward[row], tables_.limits.back());
}

void Explorer::store(Index step) {
  const Steps& steps = tables_.ongoing;
  for (Index env = 0; env < tables_.envs; ++env) {
    const int64_t row = step * tables_.envs + env;
    if (!tables_.valid[row]) continue;
    if (!std::isfinite(steps.reward[row])) throw std::invalid_argument("a reward is not finite");
    const bool ended = steps.terminated[row] || steps.truncated[row];
    if (ended) final_.encode(tables_.finals, row);
    require_within_limits(row, ended);
    replay_.add(env, ended ? tables_.ending : steps, row);
  }
}

void Explorer::act(Index step, Interrupt& interrupt) {
  const Index first = step * tables_.envs;
  const uint8_t* forced = tables_.forced + first;
  if (std::all_of(forced, forced + tables_.envs, [](uint8_t flag) { return flag != 0; })) return;
  const Table inputs[] = {obs_, {tables_.mask + first * tables_.choices, Table::kFlags, false}};
  const Table output{action_.data(), Table::kFloats, false};
  const uint64_t key = subkey(sampling_.seed, ~(tables_.first_step + step));
  machine_.compute(acting_.stages[0], {inputs, &output, nullptr, 0, tables_.envs, key}, interrupt);
  const Index size = std::ssize(sampling_.action_center);
  for (Index at = 0; at < tables_.envs * size; ++at) {
    if (forced[at / size]) continue;
    if (!std::isfinite(action_[at])) throw NotFinite("the policy's output is not finite");
    const double action =
        sampling_.action_center[at % size] + sampling_.action_scale[at % size] * action_[at];
    if (tables_.continuous) {
      tables_.continuous[first * size + at] = static_cast<float>(action);
    } else {
      tables_.discrete[first + at] = static_cast<int64_t>(action);
    }
  }
}

}  // namespace fastrl
