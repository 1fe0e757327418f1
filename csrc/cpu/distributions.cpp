#include "cpu/elementary.h"
#include "cpu/kernels.h"

namespace fastrl::FASTRL_LEVEL {
namespace {

constexpr float kForbidden = -1e30F;  // finite, so that 0 * log 0 is 0
constexpr float kHalfLog2Pi = 0.918938533F;
constexpr float kLog2 = 0.693147181F;
constexpr float kMinLogStd = -20;
constexpr float kMaxLogStd = 2;

// One vector of rows of a block, feature by feature.
template <class T>
struct Lanes {
  T* first;
  Lanes(T* block, Index row) : first(block ? block + row : nullptr) {}
  explicit operator bool() const { return first != nullptr; }
  Floats operator[](Index feature) const { return load(first + feature * kBlockRows); }
  void set(Index feature, Floats v) const { store(first + feature * kBlockRows, v); }
};
using In = Lanes<const float>;
using Out = Lanes<float>;

struct Score {
  Floats log_prob, entropy, kl;
};

struct Categorical {
  const Head& head;

  // Calls use(component, first feature, one past its last).
  template <class Use>
  FASTRL_INLINE void each(const Use& use) const {
    for (Index c = 0, first = 0; c < head.components; first += head.choices[c++]) {
      use(c, first, first + head.choices[c]);
    }
  }

  void parameters(In output, In mask, Out log_p) const {
    each([&](Index, Index first, Index last) {
      const auto logit = [&](Index k) {
        return mask ? (mask[k] != 0 ? output[k] : splat(kForbidden)) : output[k];
      };
      Floats largest = logit(first);
      for (Index k = first + 1; k < last; ++k) largest = at_least(largest, logit(k));
      Floats total{};
      for (Index k = first; k < last; ++k) total += exp(logit(k) - largest);
      const Floats log_total = log(total);
      for (Index k = first; k < last; ++k) log_p.set(k, logit(k) - largest - log_total);
    });
  }

  // By the inverse of the cumulative distribution. Only a choice with some probability can be
  // picked, however the sum rounds.
  void sample(In log_p, In noise, Out action) const {
    each([&](Index c, Index first, Index last) {
      Floats choice{};
      Floats below{};
      Floats best = log_p[first];
      for (Index k = first; k < last; ++k) {
        const Floats here = splat(static_cast<float>(k - first));
        if (noise) {
          const Floats p = exp(log_p[k]);
          choice = ((below <= noise[c]) & (p > 0)) ? here : choice;
          below += p;
        } else {
          choice = log_p[k] > best ? here : choice;
          best = at_least(best, log_p[k]);
        }
      }
      action.set(c, choice);
    });
  }

  [[nodiscard]] Score score(In log_p, In action, In old) const {
    Score s{};
    each([&](Index c, Index first, Index last) {
      for (Index k = first; k < last; ++k) {
        s.log_prob += action[c] == static_cast<float>(k - first) ? log_p[k] : Floats{};
        s.entropy -= exp(log_p[k]) * log_p[k];
        if (old) s.kl += exp(old[k]) * (old[k] - log_p[k]);
      }
    });
    return s;
  }

  void gradient(In /*output*/, In log_p, In action, In old, const Score& w, Out gradient) const {
    each([&](Index c, Index first, Index last) {
      Floats entropy{};
      for (Index k = first; k < last; ++k) entropy -= exp(log_p[k]) * log_p[k];
      for (Index k = first; k < last; ++k) {
        const Floats p = exp(log_p[k]);
        const Floats taken = action[c] == static_cast<float>(k - first) ? splat(1) : Floats{};
        Floats g = w.log_prob * (taken - p) - w.entropy * (p * (log_p[k] + entropy));
        if (old) g += w.kl * (p - exp(old[k]));
        gradient.set(k, g);
      }
    });
  }

  void fisher(In /*output*/, In log_p, Floats share, Out change) const {
    each([&](Index, Index first, Index last) {
      Floats mean{};
      for (Index k = first; k < last; ++k) mean += exp(log_p[k]) * change[k];
      for (Index k = first; k < last; ++k)
        change.set(k, share * exp(log_p[k]) * (change[k] - mean));
    });
  }
};

struct Bernoulli {
  const Head& head;

  void parameters(In output, In /*mask*/, Out logit) const {
    for (Index c = 0; c < head.components; ++c) logit.set(c, output[c]);
  }

  void sample(In logit, In noise, Out action) const {
    for (Index c = 0; c < head.components; ++c) {
      const auto on = noise ? noise[c] < sigmoid(logit[c]) : logit[c] > 0;
      action.set(c, on ? splat(1) : Floats{});
    }
  }

  [[nodiscard]] Score score(In logit, In action, In old) const {
    Score s{};
    for (Index c = 0; c < head.components; ++c) {
      const Floats x = logit[c];
      const Floats total = softplus(x);
      s.log_prob += action[c] * x - total;
      s.entropy += total - sigmoid(x) * x;
      if (old) s.kl += sigmoid(old[c]) * (old[c] - x) + (total - softplus(old[c]));
    }
    return s;
  }

  void gradient(In /*output*/, In logit, In action, In old, const Score& w, Out gradient) const {
    for (Index c = 0; c < head.components; ++c) {
      const Floats p = sigmoid(logit[c]);
      Floats g = w.log_prob * (action[c] - p) - w.entropy * logit[c] * p * (1.F - p);
      if (old) g += w.kl * (p - sigmoid(old[c]));
      gradient.set(c, g);
    }
  }

  void fisher(In /*output*/, In logit, Floats share, Out change) const {
    for (Index c = 0; c < head.components; ++c) {
      change.set(c, share * sigmoid(logit[c]) * sigmoid(-logit[c]) * change[c]);
    }
  }
};

struct Gaussian {
  const Head& head;
  Index d = head.components;

  void parameters(In output, In /*mask*/, Out p) const {
    for (Index c = 0; c < d; ++c) {
      p.set(c, output[c]);
      p.set(d + c, head.log_std
                       ? splat(head.log_std[c])
                       : clamp(output[d + c], kMinLogStd, kMaxLogStd) + head.log_std_offset);
    }
  }

  void sample(In p, In noise, Out action) const {
    for (Index c = 0; c < d; ++c) action.set(c, noise ? p[c] + exp(p[d + c]) * noise[c] : p[c]);
  }

  [[nodiscard]] Score score(In p, In action, In old) const {
    Score s{};
    for (Index c = 0; c < d; ++c) {
      const Floats log_std = p[d + c];
      const Floats inverse = exp(-log_std);
      const Floats z = (action[c] - p[c]) * inverse;
      s.log_prob -= 0.5F * z * z + log_std + kHalfLog2Pi;
      if (head.squashed) s.log_prob -= 2.F * (kLog2 - action[c] - softplus(-2.F * action[c]));
      s.entropy += log_std + (0.5F + kHalfLog2Pi);
      if (old) {
        const Floats shift = (old[c] - p[c]) * inverse;
        const Floats shrink = old[d + c] - log_std;
        s.kl += 0.5F * (expm1(2.F * shrink) + shift * shift) - shrink;
      }
    }
    return s;
  }

  void gradient(In output, In p, In action, In old, const Score& w, Out gradient) const {
    for (Index c = 0; c < d; ++c) {
      const Floats inverse = exp(-p[d + c]);
      const Floats z = (action[c] - p[c]) * inverse;
      Floats of_mean = w.log_prob * z;
      Floats of_log_std = w.log_prob * (z * z - 1.F) + w.entropy;
      if (old) {
        const Floats shift = (old[c] - p[c]) * inverse;
        of_mean -= w.kl * shift;
        of_log_std -= w.kl * (expm1(2.F * (old[d + c] - p[d + c])) + shift * shift);
      }
      gradient.set(c, of_mean * inverse);
      gradient.set(d + c, through_clamp(output, c, of_log_std));
    }
  }

  void fisher(In output, In p, Floats share, Out change) const {
    for (Index c = 0; c < d; ++c) {
      change.set(c, share * exp(-2.F * p[d + c]) * change[c]);
      change.set(d + c, through_clamp(output, c, share * 2.F * change[d + c]));
    }
  }

  [[nodiscard]] Floats through_clamp(In output, Index c, Floats gradient) const {
    if (head.log_std) return gradient;
    return clamp(output[d + c], kMinLogStd, kMaxLogStd) == output[d + c] ? gradient : Floats{};
  }
};

// Calls use(distribution, row) for each vector of rows.
template <class Use>
FASTRL_INLINE void each_vector(const Head& head, Index rows, const Use& use) {
  for (Index row = 0; row < rows; row += kLanes) {
    if (head.family == Family::kCategorical) use(Categorical{head}, row);
    if (head.family == Family::kBernoulli) use(Bernoulli{head}, row);
    if (head.family == Family::kGaussian) use(Gaussian{head}, row);
  }
}

void parameters(const Head& head, const float* output, const float* mask, float* parameters,
                Index rows) {
  each_vector(head, rows, [=](const auto& distribution, Index row) {
    distribution.parameters({output, row}, {mask, row}, {parameters, row});
  });
}

void sample(const Head& head, const float* parameters, const float* noise, float* action,
            Index rows) {
  each_vector(head, rows, [=](const auto& distribution, Index row) {
    distribution.sample({parameters, row}, {noise, row}, {action, row});
  });
}

void score(const Head& head, const float* parameters, const float* action, const float* old,
           const Scores<float>& scores, Index rows) {
  each_vector(head, rows, [=](const auto& distribution, Index row) {
    const Score s = distribution.score({parameters, row}, {action, row}, {old, row});
    if (scores.log_prob) store(scores.log_prob + row, s.log_prob);
    if (scores.entropy) store(scores.entropy + row, s.entropy);
    if (scores.kl) store(scores.kl + row, s.kl);
  });
}

void gradient(const Head& head, const float* output, const float* parameters, const float* action,
              const float* old, const Scores<const float>& weights, float* gradient, Index rows) {
  each_vector(head, rows, [=](const auto& distribution, Index row) {
    const auto weight = [row](const float* w) { return w ? load(w + row) : Floats{}; };
    const Score w{weight(weights.log_prob), weight(weights.entropy), weight(weights.kl)};
    distribution.gradient({output, row}, {parameters, row}, {action, row}, {old, row}, w,
                          {gradient, row});
  });
}

void fisher(const Head& head, const float* output, const float* parameters, float share,
            float* change, Index rows) {
  each_vector(head, rows, [=](const auto& distribution, Index row) {
    distribution.fisher({output, row}, {parameters, row}, first_lanes(splat(share), rows - row),
                        {change, row});
  });
}

}  // namespace

constinit const DistributionKernels kDistributions{parameters, sample, score, gradient, fisher};

}  // namespace fastrl::FASTRL_LEVEL
