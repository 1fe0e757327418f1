#include "machine/estimator.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "core/dispatch.h"

namespace fastrl {
namespace {

double divisor_of(const RunningMoments& scale) {
  const double deviation = std::pow(scale.variance, 0.5);
  const double size = std::abs(scale.mean);
  if (deviation > 1e-4 * size && deviation > 1e-30) return deviation;
  return size > 1e-30 ? size : 1;
}

}  // namespace

Estimator::Estimator(Estimation tables, const Program& critic, Machine& machine,
                     const Encoder& encoder)
    : tables(std::move(tables)),
      critic_(critic),
      machine_(machine),
      encoder_(encoder),
      rows_(this->tables.outcomes.steps * this->tables.outcomes.envs),
      all_(rows_),
      reward_(rows_),
      next_value_(rows_) {
  if (!critic.reads({encoder.features()}) || critic.stages.empty() ||
      critic.outputs != std::vector<Index>{1}) {
    throw std::invalid_argument("the program is not one of values");
  }
  std::iota(all_.begin(), all_.end(), 0);
}

void Estimator::evaluate(uint64_t key, Interrupt& interrupt) {
  const Outcomes& o = tables.outcomes;
  others_.clear();
  for (Index row = 0; row < rows_; ++row) {
    if (!o.terminated[row] && (o.truncated[row] || row + o.envs >= rows_)) others_.push_back(row);
  }
  encoder_.encode(tables.obs, all_.data(), rows_, tables.features);
  encoder_.encode(tables.next_obs, others_.data(), std::ssize(others_),
                  tables.features + rows_ * encoder_.features());
  const Table input{tables.features, Table::kFloats, false};
  const Table output{tables.value, Table::kFloats, false};
  machine_.compute(critic_.stages[0],
                   {&input, &output, nullptr, 0, rows_ + std::ssize(others_), key}, interrupt);
  for (Index row = 0; row < rows_; ++row) {
    next_value_[row] = o.terminated[row] || row + o.envs >= rows_ ? 0 : tables.value[row + o.envs];
  }
  for (size_t k = 0; k < others_.size(); ++k) next_value_[others_[k]] = tables.value[rows_ + k];
}

bool Estimator::run(const RunningMoments* scale, uint64_t key, Interrupt& interrupt) {
  const Outcomes& o = tables.outcomes;
  evaluate(key, interrupt);
  const auto divisor = static_cast<float>(scale ? divisor_of(*scale) : 1);
  std::transform(o.reward, o.reward + rows_, reward_.begin(), [=](float x) { return x / divisor; });
  Scan<float> gae{};
  gae.kind = ScanKind::kGae;
  gae.steps = o.steps;
  gae.columns = gae.stride = o.envs;
  gae.reward = reward_.data();
  gae.value = tables.value;
  gae.next_value = next_value_.data();
  gae.bootstrap = &next_value_[rows_ - o.envs];
  gae.terminated = o.terminated;
  gae.truncated = o.truncated;
  gae.gamma = tables.gamma;
  gae.gae_lambda = tables.gae_lambda;
  gae.result = tables.advantage;
  gae.value_target = tables.value_target;
  kernels().scan->float32(gae);

  RunningMoments m;
  m.count =
      absorb({{tables.advantage, DType::kFloat32}, rows_, 1, nullptr}, 0, &m.mean, &m.variance);
  if (tables.standardizes) {
    const auto mean = static_cast<float>(m.mean);
    const double variance = m.variance * m.count / std::max(m.count - 1, 1.0);
    const auto deviation = static_cast<float>(std::pow(variance, 0.5) + 1e-8);
    for (float& x : std::span(tables.advantage, rows_)) x = (x - mean) / deviation;
  }
  return std::isfinite(m.variance);
}

}  // namespace fastrl
