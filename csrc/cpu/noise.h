// The random draws of programs, from a counter, so that any thread can make any part of one.
#pragma once

#include "cpu/special.h"

namespace fastrl::FASTRL_LEVEL {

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

// out[n] = element first + n * stride of a random draw. Each element depends on its key and its
// place alone.
inline void draw(uint64_t key, Index number, bool normal, Index first, Index stride, Index count,
                 float* out) {
  constexpr uint32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  key = key * 0xBF58476D1CE4E5B9U + static_cast<uint64_t>(number) * 0x9E3779B97F4A7C15U;
  const auto low = static_cast<uint32_t>(key);
  const auto high = static_cast<uint32_t>(key >> 32U);
  const Bits lanes = load<Bits>(kNumbers) * static_cast<uint32_t>(stride);
  for (Index n = 0; n < count; n += kLanes) {
    const Bits place = scrambled(lanes + (static_cast<uint32_t>(first + n * stride) + low));
    Floats u = fraction(scrambled(place ^ high));
    if (normal) {  // the Box-Muller transform, with the sine over half a turn by its series
      const Floats radius = sqrt(-2.F * log(1.F - u));
      const Floats x = (fraction(scrambled(place + ~high)) - 0.5F) * kPi;
      const Floats z = x * x;
      const Floats rest = 1.F / 5040 - z * (1.F / 362880 - z * (1.F / 39916800));
      u = radius * x * (1.F - z * (1.F / 6 - z * (1.F / 120 - z * rest)));
    }
    store(out + n, u);
  }
}

inline void noise(uint64_t key, Index number, bool normal, Index count, float* out) {
  draw(key, number, normal, 0, 1, count, out);
}

}  // namespace fastrl::FASTRL_LEVEL
