#pragma once

#include <cstdint>

#include "core/index.h"

namespace fastrl {

// SplitMix64 (Steele, Lea and Flood, 2014). Its whole state is one number, which is easy to save.
struct Random {
  uint64_t state;

  uint64_t next() {
    uint64_t z = state += 0x9E3779B97F4A7C15U;
    z = (z ^ (z >> 30U)) * 0xBF58476D1CE4E5B9U;
    z = (z ^ (z >> 27U)) * 0x94D049BB133111EBU;
    return z ^ (z >> 31U);
  }

  // In [0, bound), with a bias below bound / 2^64.
  Index below(Index bound) {
    return static_cast<Index>((static_cast<__uint128_t>(next()) * bound) >> 64U);
  }

  // In [0, 1).
  double uniform() { return static_cast<double>(next() >> 11U) * 0x1p-53; }
};

// Derives the key for one numbered use of `key`. Different numbers give unrelated keys.
inline uint64_t subkey(uint64_t key, int64_t number) {
  return Random{key ^ Random{static_cast<uint64_t>(number)}.next()}.next();
}

}  // namespace fastrl
