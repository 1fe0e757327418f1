#include "cpu/elementary.h"
#include "cpu/kernels.h"

namespace fastrl::FASTRL_LEVEL {
namespace {

void map(const Elementwise& work, Index rows) {
  const Elementwise w = work;  // a copy, which no store can change
  const auto each = [&](const auto& function) {
    for (Index f = 0; f < w.features; ++f) {
      const float* x = w.x + f * w.x_step * kBlockRows;
      const float* y = w.y + f * w.y_step * kBlockRows;
      float* out = w.out + f * w.out_step * kBlockRows;
      for (Index n = 0; n < rows; n += kLanes)
        store(out + n, function(load(x + n), load(y + n), f));
    }
  };
  using F = Floats;
  switch (w.operation) {
    case Operation::kAffine:
      return each([&](F x, F, Index) { return w.a * x + w.b; });
    case Operation::kClamp:
      return each([&](F x, F, Index) { return clamp(x, w.a, w.b); });
    case Operation::kExp:
      return each([](F x, F, Index) { return exp(x); });
    case Operation::kLog:
      return each([](F x, F, Index) { return log(x); });
    case Operation::kTanh:
      return each([](F x, F, Index) { return tanh(x); });
    case Operation::kSoftplus:
      return each([](F x, F, Index) { return softplus(x); });
    case Operation::kPosition:
      return each([](F, F, Index f) { return splat(static_cast<float>(f)); });
    case Operation::kSum:
      return each([&](F x, F y, Index) { return w.a * x + w.b * y; });
    case Operation::kProduct:
      return each([](F x, F y, Index) { return x * y; });
    case Operation::kMinimum:  // each keeps a NaN in either operand
      return each([](F x, F y, Index) { return y <= __builtin_inff() ? at_most(x, y) : y; });
    case Operation::kMaximum:
      return each([](F x, F y, Index) { return y <= __builtin_inff() ? at_least(x, y) : y; });
    case Operation::kLess:
      return each([](F x, F y, Index) { return x < y ? splat(1) : F{}; });
    case Operation::kDiffers:
      return each([](F x, F y, Index) { return x != y ? splat(1) : F{}; });
    case Operation::kFill:
      return each([&](F x, F y, Index) { return y != 0 ? splat(w.a) : x; });
  }
}

using Bits = Vec<uint32_t>;

// MurmurHash3's finaliser: every bit of the result depends on every bit of x.
FASTRL_INLINE Bits scrambled(Bits x) {
  x = (x ^ (x >> 16U)) * 0x85EBCA6BU;
  x = (x ^ (x >> 13U)) * 0xC2B2AE35U;
  return x ^ (x >> 16U);
}

FASTRL_INLINE Floats fraction(Bits x) {
  return __builtin_convertvector(__builtin_bit_cast(Vec<int32_t>, x >> 8U), Floats) * 0x1p-24F;
}

void noise(uint64_t key, bool normal, Index first, Index count, float* out) {
  constexpr uint32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const auto low = static_cast<uint32_t>(key);
  const auto high = static_cast<uint32_t>(key >> 32U);
  for (Index n = 0; n < count; n += kLanes) {
    const Bits place = scrambled(load<Bits>(kNumbers) + (static_cast<uint32_t>(first + n) + low));
    Floats u = fraction(scrambled(place ^ high));
    if (normal) {  // Box and Muller's, with the sine over half a turn by its series
      const Floats radius = sqrt(2.F * log(1.F / (1.F - u)));
      const Floats x = (fraction(scrambled(place + ~high)) - 0.5F) * 3.14159265F;
      const Floats z = x * x;
      const Floats rest = 1.F / 5040 - z * (1.F / 362880 - z * (1.F / 39916800));
      u = radius * x * (1.F - z * (1.F / 6 - z * (1.F / 120 - z * rest)));
    }
    store(out + n, u);
  }
}

}  // namespace

constinit const ElementwiseKernels kElementwise{map, noise};

}  // namespace fastrl::FASTRL_LEVEL
