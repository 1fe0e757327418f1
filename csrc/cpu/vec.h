// Vectors at the native width of the instruction set that this file is compiled for.
//
// Everything in cpu/ is compiled once per instruction set, in the namespace FASTRL_LEVEL. Code
// there must not call std templates or inline functions from outside that namespace: the linker
// keeps one copy of each, and a wide copy would then run on processors that lack it.
//
// Most helpers also take a plain float or double as V, so that one body serves the vector loop and
// its remainder.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "core/index.h"

#define FASTRL_INLINE [[gnu::always_inline]] inline

namespace fastrl::FASTRL_LEVEL {

#ifdef __AVX512F__
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T, int N>
struct VectorOf {
  using Type [[gnu::vector_size(N * sizeof(T))]] = T;
};
template <class T>
struct VectorOf<T, 1> {
  using Type = T;
};
template <class T, int N = kVectorBytes / sizeof(T)>
using Vec = typename VectorOf<T, N>::Type;

template <class V>
struct ScalarOf {
  using Type = std::remove_cvref_t<decltype(V{}[0])>;
};
template <class V>
  requires std::is_arithmetic_v<V>
struct ScalarOf<V> {
  using Type = V;
};
template <class V>
using Scalar = typename ScalarOf<V>::Type;

template <class V>
constexpr int kWidth = sizeof(V) / sizeof(Scalar<V>);

// What a comparison of two V gives.
template <class V>
using Mask = decltype(V{} < V{});

using Floats = Vec<float>;
constexpr Index kLanes = kWidth<Floats>;

template <class V = Floats>
FASTRL_INLINE V load(const Scalar<V>* from) {
  V v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}

template <class V>
FASTRL_INLINE void store(Scalar<V>* to, V v) {
  // Through a typed pointer, not memcpy, so that the compiler knows what a store can't change.
  using Unaligned [[gnu::aligned(alignof(Scalar<V>))]] = V;
  *reinterpret_cast<Unaligned*>(to) = v;
}

template <class V = Floats>
FASTRL_INLINE V splat(Scalar<V> x) {
  return x - V{};
}

// `at_most` and `at_least` keep a NaN in `x`. The builtins are there because GCC 12 doesn't see
// that each is one x86 instruction.
template <class V>
FASTRL_INLINE V at_most(V x, V limit) {
#if defined(__AVX512F__) && !defined(__clang__)
  if constexpr (std::is_same_v<V, Floats>) return __builtin_ia32_minps512_mask(limit, x, x, -1, 4);
#elif defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (std::is_same_v<V, Floats>) return __builtin_ia32_minps256(limit, x);
#endif
  return limit < x ? limit : x;
}
template <class V>
FASTRL_INLINE V at_least(V x, V limit) {
#if defined(__AVX512F__) && !defined(__clang__)
  if constexpr (std::is_same_v<V, Floats>) return __builtin_ia32_maxps512_mask(limit, x, x, -1, 4);
#elif defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (std::is_same_v<V, Floats>) return __builtin_ia32_maxps256(limit, x);
#endif
  return limit > x ? limit : x;
}
template <class V>
FASTRL_INLINE V clamp(V x, Scalar<V> low, Scalar<V> high) {
  return at_most(at_least(x, splat<V>(low)), splat<V>(high));
}

// Zeroes the lanes after the first `count`.
FASTRL_INLINE Floats first_lanes(Floats v, Index count) {
  constexpr float kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load(kNumbers) < static_cast<float>(count) ? v : Floats{};
}

// Lane k of the result is lane I_k of a followed by b.
template <int... I, class V>
FASTRL_INLINE V shuffle(V a, V b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, I...);
#else
  return __builtin_shuffle(a, b, Mask<V>{I...});
#endif
}

template <class V>
using EachLane = std::make_integer_sequence<int, kWidth<V>>;

// Lanes S and up of a, then the first S of b.
template <int S, class V, int... I>
FASTRL_INLINE V slide(V a, V b, std::integer_sequence<int, I...> /*lanes*/) {
  return shuffle<(I + S)...>(a, b);
}
template <int S, class V>
FASTRL_INLINE V slide(V a, V b) {
  return slide<S>(a, b, EachLane<V>{});
}

template <class V, int... I>
FASTRL_INLINE Mask<V> widen(const uint8_t* bytes, std::integer_sequence<int, I...> /*lanes*/) {
  return Mask<V>{bytes[I]...};
}

// One byte a lane, as an integer of the lane's width: nonzero for true.
template <class V>
FASTRL_INLINE auto load_flags(const uint8_t* bytes) {
  if constexpr (kWidth<V> == 1) {
    return int{*bytes};
  } else {
    return widen<V>(bytes, EachLane<V>{});
  }
}

template <class V, int... I>
FASTRL_INLINE auto add_halves(V v, std::integer_sequence<int, I...> /*half*/) {
  using Half = Vec<Scalar<V>, sizeof...(I)>;
  return Half{v[I]...} + Half{v[I + sizeof...(I)]...};
}

// Adds the halves of v until N lanes are left.
template <int N, class V>
FASTRL_INLINE auto fold(V v) {
  if constexpr (kWidth<V> <= N) {
    return v;
  } else {
    return fold<N>(add_halves(v, std::make_integer_sequence<int, kWidth<V> / 2>{}));
  }
}

template <class V>
FASTRL_INLINE Scalar<V> sum(V v) {
  return fold<1>(v);
}

FASTRL_INLINE bool any(Mask<Floats> holds) { return sum(holds) != 0; }

// A vector of half the width, or a scalar where no register is that narrow.
template <class V>
using Narrower = Vec<Scalar<V>, (sizeof(V) > 16 ? kWidth<V> / 2 : 1)>;

// Calls body(i, V{}) over [0, size): with whole vectors, then with scalars for the remainder.
template <class T, class Body>
FASTRL_INLINE void for_lanes(Index size, const Body& body) {
  constexpr Index kStep = kWidth<Vec<T>>;
  Index i = 0;
  for (; i + kStep <= size; i += kStep) body(i, Vec<T>{});
  for (; i < size; ++i) body(i, T{});
}

// The same with ever narrower vectors for the remainder, for where that may be all there is.
template <class V, class Body>
FASTRL_INLINE void for_few_lanes(Index size, const Body& body, Index first = 0) {
  for (; first + kWidth<V> <= size; first += kWidth<V>) body(first, V{});
  if constexpr (kWidth<V> > 1) {
    if (first < size) for_few_lanes<Narrower<V>>(size, body, first);
  }
}

}  // namespace fastrl::FASTRL_LEVEL
