// The reverse recurrence y[t] = offset[t] + slope[t] * y[t + 1], which every return scan is.
//
// A rule gives each step's terms, `rule.terms<V>(i)`, and writes its outputs,
// `rule.emit(i, terms, y, y_next)`.
#pragma once

#include "cpu/vec.h"

namespace fastrl::FASTRL_LEVEL {

// A zero slope cuts the trace outright, so that a NaN never crosses into the episode before it.
template <class V>
FASTRL_INLINE V affine(V offset, V slope, V x) {
  return offset + slope * (slope == 0 ? V{} : x);
}

// Composes each lane's step with all later ones in the vector, in log2(lanes) rounds.
template <int Distance, class V>
FASTRL_INLINE void compose_lanes(V& offset, V& slope) {
  if constexpr (Distance < kWidth<V>) {
    offset = affine(offset, slope, slide<Distance>(offset, V{}));
    slope = affine(V{}, slope, slide<Distance>(slope, splat<V>(1)));
    compose_lanes<2 * Distance>(offset, slope);
  }
}

// Scans one trajectory. Step by step that would be bound by the latency of the multiply-add chain,
// so time runs along the lanes, and the chain advances a whole vector at once.
template <class T, class Rule>
FASTRL_INLINE void scan_along(const Rule& rule, Index steps, T last) {
  using V = Vec<T>;
  V carry = splat<V>(last);
  Index t = steps;
  while (t >= kWidth<V>) {
    t -= kWidth<V>;
    const auto terms = rule.template terms<V>(t);
    V offset = terms.offset;
    V slope = terms.slope;
    compose_lanes<1>(offset, slope);
    const V y = affine(offset, slope, carry);
    rule.emit(t, terms, y, slide<1>(y, carry));
    carry = affine(splat<V>(offset[0]), splat<V>(slope[0]), carry);
  }
  T next = carry[0];
  while (t-- > 0) {
    const auto terms = rule.template terms<T>(t);
    const T y = affine(terms.offset, terms.slope, next);
    rule.emit(t, terms, y, next);
    next = y;
  }
}

// One step of many trajectories, which run along the lanes. It is bound by memory, so the columns
// go backwards as the steps do: each array is then one unbroken stream for the prefetcher.
template <class V, class Rule>
FASTRL_INLINE void step_across(const Rule& rule, Index row, Index first, Index columns,
                               Scalar<V>* carry) {
  const Index end = first + (columns - first) / kWidth<V> * kWidth<V>;
  if constexpr (kWidth<V> > 1) {
    if (end < columns) step_across<Narrower<V>>(rule, row, end, columns, carry);
  }
#pragma GCC unroll 2
  for (Index column = end - kWidth<V>; column >= first; column -= kWidth<V>) {
    const auto terms = rule.template terms<V>(row + column);
    const V next = load<V>(carry + column);
    const V y = affine(terms.offset, terms.slope, next);
    rule.emit(row + column, terms, y, next);
    store(carry + column, y);
  }
}

}  // namespace fastrl::FASTRL_LEVEL
