#include "engine/explorer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/not_finite.h"

namespace fastrl {

Explorer::Explorer(Exploration tables, const Recipe& recipe, const Stage& acting,
                   const Encoder& encoder, Machine& machine, Learner& learner, Replay& replay)
    : tables_(std::move(tables)),
      recipe_(recipe),
      acting_(acting),
      encoder_(encoder),
      machine_(machine),
      learner_(learner),
      replay_(replay),
      features_(tables_.envs * encoder.features()),
      action_(tables_.envs * std::ssize(recipe.action_center)),
      input_(features_.data(), encoder.features()),
      acting_tables_{
          tables_.envs, {&input_, 1}, {action_.data(), std::ssize(recipe.action_center)}},
      rows_(tables_.envs),
      update_(tables_.first_update) {
  machine.check(acting, acting_tables_);
}

void Explorer::advance(Index step, Interrupt& interrupt) {
  std::iota(rows_.begin(), rows_.end(), step * tables_.envs);
  encoder_.encode(tables_.obs, rows_.data(), tables_.envs, features_.data());  // which checks them
  if (step > 0) {
    store(step - 1);
    for (int64_t k = 0; k < tables_.due[step - 1] && replay_.ring.size() > 0; ++k) {
      learner_.update(update_++, tables_.rates, interrupt);
    }
  }
  if (step < tables_.steps) act(step, interrupt);
}

void Explorer::store(Index step) {
  const Steps& steps = tables_.ongoing;
  for (Index env = 0; env < tables_.envs; ++env) {
    const int64_t row = step * tables_.envs + env;
    if (!tables_.valid[row]) continue;
    if (!std::isfinite(steps.reward[row])) throw std::invalid_argument("a reward is not finite");
    const bool ended = steps.terminated[row] || steps.truncated[row];
    if (ended) encoder_.encode(tables_.finals, &row, 1, Scratch<float>(encoder_.features()).data());
    replay_.add(env, ended ? tables_.ending : steps, row);
  }
}

void Explorer::act(Index step, Interrupt& interrupt) {
  const Index first = step * tables_.envs;
  const uint8_t* forced = tables_.forced + first;
  if (std::all_of(forced, forced + tables_.envs, [](uint8_t flag) { return flag != 0; })) return;
  machine_.run(acting_, acting_tables_, update_key(recipe_.seed, ~(tables_.first_step + step)),
               interrupt);
  const Index size = std::ssize(recipe_.action_center);
  for (Index at = 0; at < tables_.envs * size; ++at) {
    if (forced[at / size]) continue;
    if (!std::isfinite(action_[at])) throw NotFinite("the policy's output is not finite");
    const double action =
        recipe_.action_center[at % size] + recipe_.action_scale[at % size] * action_[at];
    if (tables_.continuous) {
      tables_.continuous[first * size + at] = static_cast<float>(action);
    } else {
      tables_.discrete[first + at] = static_cast<int64_t>(action);
    }
  }
}

}  // namespace fastrl
