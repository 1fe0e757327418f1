#include "engine/trust_region.h"

#include <cmath>
#include <functional>
#include <numeric>
#include <vector>

#include "engine/cg_solver.h"
#include "engine/fisher.h"
#include "engine/not_finite.h"

namespace fastrl {
namespace {

constexpr Objective kSurrogate{Surrogate::kRatio, 0, 0, 0, 0, false, 0};

// The policy's part of a flat vector, from use(parameter), which gives each parameter's numbers.
template <class Use>
std::vector<float> of_policy(const ActorCritic& model, const Use& use) {
  std::vector<float> flat(model.critic.layers.front().weight_at);
  for (const Parameter& p : model.parameters) {
    if (p.of_policy) std::copy_n(use(p), p.size, &flat[p.at]);
  }
  return flat;
}

void set_policy(const ActorCritic& model, const std::vector<float>& start,
                const std::vector<float>& direction, float step) {
  for (const Parameter& p : model.parameters) {
    if (!p.of_policy) continue;
    std::copy_n(&start[p.at], p.size, p.data);
    if (step != 0) kernels().optimizers->add_scaled(step, &direction[p.at], p.data, p.size);
  }
}

struct Direction {
  std::vector<float> x;  // the natural gradient of the loss
  double curvature;      // x^T F x
};

Direction natural_gradient(const TrustRegion& region, const ActorCritic& model,
                           const Experience& experience, const Targets& targets, Crew& crew,
                           Interrupt& interrupt) {
  const Index rows = std::ssize(region.subset);
  const Descent descent{kSurrogate, true, false, false, 0, 0, rows, region.subset, rows};
  LossGradient loss(model, experience, targets, descent, crew);
  PendingStep no_step({}, 0);
  loss.compute(region.subset, no_step, interrupt);
  std::vector<float> x =
      of_policy(model, [&](const Parameter& p) { return loss.gradient() + p.at; });

  Fisher fisher(model, experience, region.subset, crew, interrupt);
  CgSolver<float> solver({std::ssize(x), region.cg_steps, region.cg_tolerance, region.cg_damping},
                         1, x.data(), nullptr, nullptr, nullptr);
  while (solver.running()) solver.advance(fisher.times(solver.direction(), interrupt));
  float residual = 0;
  int64_t steps = 0;
  int8_t status = 0;
  solver.finish(x.data(), &residual, &steps, &status);
  if (status == static_cast<int8_t>(CgStatus::kNotFinite)) {
    throw NotFinite("the gradient or a Fisher product is not finite");
  }
  const float* product = fisher.times(x.data(), interrupt);
  const auto widely = [](double a, double b) { return a * b; };
  const double curvature =
      std::inner_product(x.begin(), x.end(), product, 0.0, std::plus(), widely);
  return {std::move(x), curvature};
}

}  // namespace

TrustRegionResult step_within(const TrustRegion& region, const ActorCritic& model,
                              const Experience& experience, const Targets& targets, Crew& crew,
                              Interrupt& interrupt) {
  const FlushDenormals flush;
  const auto measure = [&] {
    return experience.mean_losses(kSurrogate, targets.advantage, interrupt);
  };
  const LossTotals before = measure();
  TrustRegionResult result{before.policy_loss, before.entropy, 0, 0, 0, false};
  const auto [x, curvature] = natural_gradient(region, model, experience, targets, crew, interrupt);
  if (!(curvature > 0)) return result;

  const std::vector<float> start = of_policy(model, [](const Parameter& p) { return p.data; });
  for (double step = std::sqrt(2 * region.max_kl / curvature);; step *= region.backtrack_ratio) {
    set_policy(model, start, x, static_cast<float>(-step));
    const LossTotals after = measure();
    if (after.kl <= region.max_kl && after.policy_loss < before.policy_loss) {
      return {before.policy_loss, before.entropy, after.kl, step, result.backtracks, true};
    }
    if (result.backtracks == region.max_backtracks) break;
    ++result.backtracks;
  }
  set_policy(model, start, x, 0);
  return result;
}

}  // namespace fastrl
