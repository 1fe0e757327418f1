// Activations, and the special functions that distributions need, on vectors.
#pragma once

#include "cpu/dense.h"
#include "cpu/elementary.h"

namespace fastrl::FASTRL_LEVEL {

// The activations that a layer's product applies in its registers.
template <Activation Kind>
struct Unit {
  FASTRL_INLINE static Floats output(Floats x) {
    if constexpr (Kind == Activation::kTanh) return tanh(x);
    if constexpr (Kind == Activation::kRelu) return at_least(x, Floats{});
    if constexpr (Kind == Activation::kElu) return x > 0 ? x : expm1(x);
    return x;
  }

  // The gradient times the slope at output y.
  FASTRL_INLINE static Floats through(Floats y, Floats gradient) {
    if constexpr (Kind == Activation::kTanh) return gradient * (1.F - y * y);
    if constexpr (Kind == Activation::kRelu) return y > 0 ? gradient : Floats{};
    if constexpr (Kind == Activation::kElu) return y > 0 ? gradient : gradient * (y + 1.F);
    return gradient;
  }
};

template <class Use>
FASTRL_INLINE void with_unit(Activation activation, const Use& use) {
  switch (activation) {
    case Activation::kNone:
      return use(Unit<Activation::kNone>{});
    case Activation::kTanh:
      return use(Unit<Activation::kTanh>{});
    case Activation::kRelu:
      return use(Unit<Activation::kRelu>{});
    case Activation::kElu:
      return use(Unit<Activation::kElu>{});
  }
}

constexpr float kPi = 3.14159265F;

// The next five functions are rare, so the C library computes them a lane at a time.
inline Floats sin(Floats x) {
  return each_lane(x, [](float v) { return __builtin_sinf(v); });
}
inline Floats cos(Floats x) {
  return each_lane(x, [](float v) { return __builtin_cosf(v); });
}
inline Floats atan(Floats x) {
  return each_lane(x, [](float v) { return __builtin_atanf(v); });
}
inline Floats erf(Floats x) {
  return each_lane(x, [](float v) { return __builtin_erff(v); });
}
inline Floats pow(Floats x, Floats y) {
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_powf(x[lane], y[lane]);
  return x;
}

struct Gaussian {
  Floats density, cumulative;
};

// The standard normal distribution, by formula 26.2.17 of Abramowitz and Stegun: within 1e-7.
FASTRL_INLINE Gaussian gaussian(Floats x) {
  const Floats density = 0.398942280F * exp(-0.5F * x * x);
  const Floats t = 1.F / (1.F + 0.2316419F * abs(x));
  const Floats high = 1.781477937F + t * (-1.821255978F + t * 1.330274429F);
  const Floats tail = density * t * (0.319381530F + t * (-0.356563782F + t * high));
  return {density, x < 0 ? tail : 1.F - tail};
}

FASTRL_INLINE Floats gelu_slope(Floats x) {
  const auto [density, cumulative] = gaussian(x);
  return cumulative + x * density;
}

FASTRL_INLINE Floats silu_slope(Floats x) {
  const Floats s = sigmoid(x);
  return s * (1.F + x * (1.F - s));
}

// The gamma functions reflect an argument below 0, and then raise it by whole steps to where their
// asymptotic series hold. `step(x, taken)` sees each, and the raised argument is returned.
template <class Step>
FASTRL_INLINE Floats raised(Floats x, const Step& step) {
  constexpr int kFar = 6;
  x = x < 0 ? 1.F - x : x;
  for (int k = 0; k < kFar; ++k) {
    step(x, x < float{kFar});
    x = x < float{kFar} ? x + 1.F : x;
  }
  return x;
}

// Returns a small angle with the sine and cosine of pi x, up to a sign that they share.
FASTRL_INLINE Floats half_turns(Floats x) { return kPi * (x - round(x)); }

inline Floats lgamma(Floats x) {
  Floats product = splat(1);
  const Floats far = raised(x, [&](Floats v, auto taken) { product *= taken ? v : splat(1); });
  const Floats r = 1.F / far;
  const Floats series = r * (1.F / 12 - r * r * (1.F / 360 - r * r * (1.F / 1260)));
  const Floats y = (far - 0.5F) * (log(far) - 1.F) + 0.418938533F + series - log(product);
  if (!any(x < 0)) return y;
  return x < 0 ? log(kPi / abs(sin(half_turns(x)))) - y : y;
}

inline Floats digamma(Floats x) {
  Floats steps{};
  const Floats far = raised(x, [&](Floats v, auto taken) { steps += taken ? 1.F / v : Floats{}; });
  const Floats r = 1.F / far;
  const Floats z = r * r;
  const Floats y = log(far) - 0.5F * r - z * (1.F / 12 - z * (1.F / 120 - z * (1.F / 252))) - steps;
  if (!any(x < 0)) return y;
  return x < 0 ? y - kPi * cos(half_turns(x)) / sin(half_turns(x)) : y;
}

inline Floats trigamma(Floats x) {
  Floats steps{};
  const Floats r =
      1.F / raised(x, [&](Floats v, auto taken) { steps += taken ? 1.F / (v * v) : Floats{}; });
  const Floats z = r * r;
  const Floats y = steps + r + z * (0.5F + r * (1.F / 6 - z * (1.F / 30 - z * (1.F / 42))));
  if (!any(x < 0)) return y;
  const Floats ratio = kPi / sin(half_turns(x));
  return x < 0 ? ratio * ratio - y : y;
}

}  // namespace fastrl::FASTRL_LEVEL
