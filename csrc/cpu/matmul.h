// The two shapes of matrix product that dense layers and CG are made of. Both are bound by
// arithmetic, so they keep a tile of the result in registers: 12 accumulators hide the latency of
// two multiply-add units and leave 4 of AVX2's 16 registers for operands. AVX-512 has room for 24,
// which halves the loads of `a`.
#pragma once

#include "cpu/vec.h"

namespace fastrl::FASTRL_LEVEL {

constexpr Index least(Index a, Index b) { return a < b ? a : b; }

// c(m, n) = sum over k of a[m * a_row + k * a_step] * b[k * b_step + n], with n along the lanes.
struct Product {
  const float* a;
  Index a_row, a_step;
  const float* b;
  Index b_step, depth;
};

// Unless `copy` is null, it gets the tile's elements of `a`, which must be adjacent, step by step.
template <int Rows, int Vectors, class Start, class Finish, class Copy = std::nullptr_t>
FASTRL_INLINE void product_tile(const Product& p, Index m, Index n, const Start& start,
                                const Finish& finish, Copy copy = nullptr) {
  Floats c[Rows][Vectors];
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) {
    c[i / Vectors][i % Vectors] = start(m + i / Vectors, n + i % Vectors * kLanes);
  }
  const float* a = p.a + m * p.a_row;
  const float* b = p.b + n;
#pragma GCC unroll 2
  for (Index k = 0; k < p.depth; ++k) {
    if constexpr (std::is_pointer_v<Copy>) {
      __builtin_memcpy(copy + k * Rows, a + k * p.a_step, Rows * sizeof(float));
    }
    Floats row[Vectors];
#pragma GCC unroll 16
    for (int j = 0; j < Vectors; ++j) row[j] = load(b + k * p.b_step + j * kLanes);
#pragma GCC unroll 16
    for (int i = 0; i < Rows; ++i) {
      const Floats factor = splat(a[k * p.a_step + i * p.a_row]);
#pragma GCC unroll 16
      for (int j = 0; j < Vectors; ++j) c[i][j] += factor * row[j];
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) {
    finish(m + i / Vectors, n + i % Vectors * kLanes, c[i / Vectors][i % Vectors]);
  }
}

template <int Rows, class Start, class Finish>
FASTRL_INLINE void product_rows(const Product& p, Index m, Index columns, const Start& start,
                                const Finish& finish) {
  Index n = 0;
  if constexpr (Rows <= 2 || kVectorBytes == 64) {
    for (; n + 3 * kLanes < columns; n += 4 * kLanes) product_tile<Rows, 4>(p, m, n, start, finish);
    if (n + 2 * kLanes < columns) return product_tile<Rows, 3>(p, m, n, start, finish);
  }
  for (; n + kLanes < columns; n += 2 * kLanes) product_tile<Rows, 2>(p, m, n, start, finish);
  if (n < columns) product_tile<Rows, 1>(p, m, n, start, finish);
}

constexpr Index kMostCopied = 128;  // the greatest depth that `product_strip` can copy

// Where `a` is walked down its columns, each step reads another cache line, and those fall into few
// of the cache's sets. So the first tile of these rows copies what it reads, and the other tiles
// read the copy.
template <int Rows, bool Copies, class Start, class Finish>
FASTRL_INLINE void product_strip(const Product& p, Index m, Index columns, const Start& start,
                                 const Finish& finish) {
  if constexpr (Copies && kVectorBytes < 64) {  // a tile of AVX-512 spans a whole block
    alignas(64) float copy[kMostCopied * Rows];
    product_tile<Rows, 2>(p, m, 0, start, finish, +copy);
    const auto from = [&](auto call) {
      return [=](Index i, auto... x) { return call(m + i, x...); };
    };
    const Product near{copy, 1, Rows, p.b, p.b_step, p.depth};
    for (Index n = 2 * kLanes; n < columns; n += 2 * kLanes) {
      product_tile<Rows, 2>(near, 0, n, from(start), from(finish));
    }
  } else {
    product_rows<Rows>(p, m, columns, start, finish);
  }
}

// Each vector of c begins as start(m, n) and ends in finish(m, n, c). Columns round up to vectors.
// `Copies` needs an `a_row` of 1, and a depth of at most kMostCopied.
template <bool Copies = false, class Start, class Finish>
FASTRL_INLINE void product(const Product& p, Index height, Index columns, const Start& start,
                           const Finish& finish) {
  // A vector that is left over takes eight rows at a time, since six can't hide the latency.
  const Index vectors = (columns + kLanes - 1) / kLanes;
  const bool odd = kVectorBytes == 64 ? vectors % 4 == 1 : vectors % 2 == 1;
  const Index even = (vectors - Index{odd}) * kLanes;
  Index m = 0;
  if (even > 0) {
    for (; m + 6 <= height && m + 8 != height; m += 6) {
      product_strip<6, Copies>(p, m, even, start, finish);
    }
    for (; m + 4 <= height; m += 4) product_strip<4, Copies>(p, m, even, start, finish);
    for (; m + 2 <= height; m += 2) product_rows<2>(p, m, even, start, finish);
    if (m < height) product_rows<1>(p, m, even, start, finish);
  }
  if (!odd) return;
  for (m = 0; m + 8 <= height; m += 8) product_tile<8, 1>(p, m, even, start, finish);
  for (; m + 4 <= height; m += 4) product_tile<4, 1>(p, m, even, start, finish);
  for (; m + 2 <= height; m += 2) product_tile<2, 1>(p, m, even, start, finish);
  if (m < height) product_tile<1, 1>(p, m, even, start, finish);
}

using Quad = Vec<float, 4>;

FASTRL_INLINE void transpose(Quad& a, Quad& b, Quad& c, Quad& d) {
  const Quad ab_low = shuffle<0, 4, 1, 5>(a, b);
  const Quad ab_high = shuffle<2, 6, 3, 7>(a, b);
  const Quad cd_low = shuffle<0, 4, 1, 5>(c, d);
  const Quad cd_high = shuffle<2, 6, 3, 7>(c, d);
  a = shuffle<0, 1, 4, 5>(ab_low, cd_low);
  b = shuffle<2, 3, 6, 7>(ab_low, cd_low);
  c = shuffle<0, 1, 4, 5>(ab_high, cd_high);
  d = shuffle<2, 3, 6, 7>(ab_high, cd_high);
}

// Swaps the upper right and lower left Span x Span corners of each square twice as large.
template <int Span, class V, int... I>
FASTRL_INLINE void swap_corners(V& a, V& b, std::integer_sequence<int, I...> /*lanes*/) {
  const V upper = shuffle<((I & Span) ? kWidth<V> + I - Span : I)...>(a, b);
  b = shuffle<((I & Span) ? kWidth<V> + I : I + Span)...>(a, b);
  a = upper;
}

template <class V, int Span = kWidth<V> / 2>
FASTRL_INLINE void transpose(V (&v)[kWidth<V>]) {
#pragma GCC unroll 16
  for (int i = 0; i < kWidth<V>; ++i) {
    if ((i & Span) == 0) swap_corners<Span>(v[i], v[i + Span], EachLane<V>{});
  }
  if constexpr (Span > 1) transpose<V, Span / 2>(v);
}

// Adds lanes that lie Span apart. In each group of 2 Span lanes, the first half of the result comes
// from a, and the second from b.
template <int Span, class V, int... I>
FASTRL_INLINE V add_pairs(V a, V b, std::integer_sequence<int, I...> /*lanes*/) {
  constexpr int kN = kWidth<V>;
  // A blend, which is nearly free, and one true shuffle.
  return shuffle<((I & Span) ? kN + I : I)...>(a, b) +
         shuffle<((I & Span) ? kN + I - Span : I + Span)...>(a, b);
}

// Lane i of the result is the sum of v[i]. Overwrites v.
template <class V, int Span = kWidth<V> / 2>
FASTRL_INLINE V sums(V (&v)[kWidth<V>]) {
#pragma GCC unroll 16
  for (int i = 0; i < Span; ++i) v[i] = add_pairs<Span>(v[i], v[i + Span], EachLane<V>{});
  if constexpr (Span > 1) return sums<V, Span / 2>(v);
  return v[0];
}

// The dot products of x with as many rows of a as V has lanes. Only whole vectors of `depth` count.
template <class V>
FASTRL_INLINE V dots(const Scalar<V>* a, Index a_row, const Scalar<V>* x, Index depth) {
  V c[kWidth<V>];
#pragma GCC unroll 16
  for (int i = 0; i < kWidth<V>; ++i) c[i] = V{};
  for (Index k = 0; k + kWidth<V> <= depth; k += kWidth<V>) {
    const V factor = load<V>(x + k);
#pragma GCC unroll 16
    for (int i = 0; i < kWidth<V>; ++i) c[i] += load<V>(a + i * a_row + k) * factor;
  }
  return sums(c);
}

}  // namespace fastrl::FASTRL_LEVEL
