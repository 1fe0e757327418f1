#include "cpu/elementary.h"
#include "cpu/kernels.h"

namespace fastrl::FASTRL_LEVEL {
namespace {

void policy(const Objective& objective, const Scores<float>& scores, const float* old_log_prob,
            const float* advantage, Index rows, float share, const Scores<float>& weights,
            LossTotals& totals) {
  Floats losses{};
  Floats entropies{};
  Floats kls{};
  Floats clips{};
  for (Index row = 0; row < rows; row += kLanes) {
    const auto real = [&](Floats v) { return first_lanes(v, rows - row); };
    const Floats log_prob = load(scores.log_prob + row);
    const Floats a = load(advantage + row);
    Floats gain = log_prob * a;
    Floats slope = a;
    if (objective.surrogate != Surrogate::kLogProb) {
      const Floats ratio = exp(log_prob - load(old_log_prob + row));
      gain = slope = ratio * a;
      if (objective.surrogate == Surrogate::kClipped) {
        const Floats clipped = clamp(ratio, 1 - objective.clip_range, 1 + objective.clip_range);
        slope = clipped * a < gain ? Floats{} : slope;
        gain = at_most(gain, clipped * a);
        clips += real(clipped != ratio ? splat(1) : Floats{});
      }
    }
    const Floats kl = load(scores.kl + row);
    losses += real(objective.kl_coef * kl - gain);
    entropies += real(load(scores.entropy + row));
    kls += real(kl);
    store(weights.log_prob + row, real(-share * slope));
    store(weights.entropy + row, real(splat(-share * objective.entropy_coef)));
    store(weights.kl + row, real(splat(share * objective.kl_coef)));
  }
  totals.policy_loss += sum(losses);
  totals.entropy += sum(entropies);
  totals.kl += sum(kls);
  totals.clipped += sum(clips);
}

struct Penalty {
  Floats loss, slope;
};

FASTRL_INLINE Penalty penalty(Floats error, bool huber) {
  if (!huber) return {error * error, 2.F * error};
  const Floats slope = clamp(error, -1.F, 1.F);
  return {slope * (error - 0.5F * slope), slope};
}

void value(const Objective& objective, const float* value, const float* old_value,
           const float* value_target, Index rows, float share, float* gradient,
           LossTotals& totals) {
  Floats losses{};
  for (Index row = 0; row < rows; row += kLanes) {
    const Floats v = load(value + row);
    const Floats target = load(value_target + row);
    Penalty worst = penalty(v - target, objective.huber);
    if (objective.value_clip > 0) {
      const Floats old = load(old_value + row);
      const Floats move = clamp(v - old, -objective.value_clip, objective.value_clip);
      const Floats held = penalty(old + move - target, objective.huber).loss;
      worst.slope = ((move != v - old) & (held > worst.loss)) ? Floats{} : worst.slope;
      worst.loss = at_least(worst.loss, held);
    }
    losses += first_lanes(worst.loss, rows - row);
    store(gradient + row, first_lanes(share * objective.value_coef * worst.slope, rows - row));
  }
  totals.value_loss += sum(losses);
}

}  // namespace

constinit const LossKernels kLosses{policy, value};

}  // namespace fastrl::FASTRL_LEVEL
