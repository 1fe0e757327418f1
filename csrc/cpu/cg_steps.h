// The steps of conjugate gradient, written once for two layouts.
#pragma once

#include "cpu/cg.h"
#include "cpu/elementary.h"

namespace fastrl::FASTRL_LEVEL {

// One system, with its elements along the lanes.
template <class T>
struct Along {
  using Number = T;
  Index n;

  template <class Body>
  FASTRL_INLINE void each(const Body& body) const {
    for_lanes<T>(n, body);
  }

  // The sum of body over the elements. Two chains hide the latency of the additions.
  template <class Body>
  FASTRL_INLINE T total(const Body& body) const {
    using V = Vec<T>;
    V even{};
    V odd{};
    Index i = 0;
    for (; i + 2 * kWidth<V> <= n; i += 2 * kWidth<V>) {
      even += body(i, V{});
      odd += body(i + kWidth<V>, V{});
    }
    for (; i + kWidth<V> <= n; i += kWidth<V>) even += body(i, V{});
    T result = sum(even + odd);
    for (; i < n; ++i) result += body(i, T{});
    return result;
  }
};

// A system in each lane. Small systems are bound by the latency of their dot products and
// divisions, and this way a whole vector of them waits together.
template <class T, class Size>
struct Across {
  using Number = Vec<T>;
  Size n;

  template <class Body>
  FASTRL_INLINE void each(const Body& body) const {
    for (Index i = 0; i < n; ++i) body(i * kWidth<Number>, Number{});
  }

  template <class Body>
  FASTRL_INLINE Number total(const Body& body) const {
    Number even{};
    Number odd{};
    for (Index i = 0; i + 1 < n; i += 2) {
      even += body(i * kWidth<Number>, Number{});
      odd += body((i + 1) * kWidth<Number>, Number{});
    }
    if (n % 2 != 0) even += body((n - 1) * kWidth<Number>, Number{});
    return even + odd;
  }
};

// Every decision is a selection, so that each lane can stop on its own.
template <class T, class Layout>
struct CgSteps {
  using S = typename Layout::Number;

  CgSettings<T> settings;
  const T* preconditioner;
  T* x;
  T* r;
  T* p;
  CgScalars<S>& s;
  Layout layout;

  FASTRL_INLINE void begin(const T* b, const T* x0, const T* a_x0) const {
    const S size = layout.total([=]<class V>(Index i, V) { return abs(load<V>(b + i)); });
    s.scale = power_of_two_below(size);
    const S inverse = 1 / s.scale;
    const S bb = layout.total([=, this]<class V>(Index i, V) {
      const V target = load<V>(b + i) * inverse;
      V start{};
      V residual = target;
      if (x0) {  // zero solves a zero right-hand side exactly, wherever the start was
        start = size == 0 ? V{} : load<V>(x0 + i) * inverse;
        residual -= size == 0 ? V{} : load<V>(a_x0 + i) * inverse + settings.damping * start;
      }
      store(x + i, start);
      store(r + i, residual);
      store(p + i, V{});
      return target * target;
    });
    s.threshold = settings.tolerance * settings.tolerance * bb;
    s.steps = S{};
    s.status = code(CgStatus::kRunning);
    s.rr = layout.total([this]<class V>(Index i, V) { return load<V>(r + i) * load<V>(r + i); });
    if (preconditioner) check_preconditioner();
    s.rz = splat<S>(1);
    turn(s.rr);
  }

  FASTRL_INLINE void advance(const T* a_p) const {
    const auto damped = [=, this]<class V>(Index i, V) {
      return load<V>(a_p + i) + settings.damping * load<V>(p + i);
    };
    const S curvature =
        layout.total([=, this]<class V>(Index i, V) { return load<V>(p + i) * damped(i, V{}); });
    S alpha = s.rz / curvature;
    stop(not_finite(curvature), CgStatus::kNotFinite);
    stop(curvature <= 0, CgStatus::kNotPositive);
    stop(not_finite(alpha), CgStatus::kNotFinite);
    alpha = running() ? alpha : S{};
    const S rr = layout.total([=, this]<class V>(Index i, V) {
      const V residual = load<V>(r + i) - alpha * damped(i, V{});
      store(x + i, load<V>(x + i) + alpha * load<V>(p + i));
      store(r + i, residual);
      return residual * residual;
    });
    s.steps += running() ? splat<S>(1) : S{};
    s.rr = running() ? rr : s.rr;
    turn(rr);
  }

  [[nodiscard]] FASTRL_INLINE S finish() const {
    const S scale = s.scale;
    const S poison = layout.total([=, this]<class V>(Index i, V) {
      const V solution = load<V>(x + i) * scale;
      store(x + i, solution);
      return solution * 0;
    });
    s.status = poison != 0 ? code(CgStatus::kNotFinite) : s.status;
    return sqrt(s.rr) * scale;
  }

  [[nodiscard]] FASTRL_INLINE auto running() const { return s.status < 0; }

 private:
  FASTRL_INLINE static S code(CgStatus status) {
    return splat<S>(static_cast<T>(static_cast<int>(status)));
  }
  FASTRL_INLINE static auto not_finite(S v) { return v * 0 != 0; }

  FASTRL_INLINE void stop(Mask<S> where, CgStatus why) const {
    if constexpr (kWidth<S> == 1) {
      if (running() && where) s.status = code(why);
    } else {  // by bits, since GCC 12 crashes on the nested selection for SSE2's doubles
      const Mask<S> now = running() & where;
      const auto bits = [](S v) { return __builtin_bit_cast(Mask<S>, v); };
      s.status = __builtin_bit_cast(S, (bits(code(why)) & now) | (bits(s.status) & ~now));
    }
  }

  FASTRL_INLINE static S power_of_two_below(S v) {
    constexpr bool kSingle = sizeof(T) == 4;
    using Bits = Vec<std::conditional_t<kSingle, uint32_t, uint64_t>, kWidth<S>>;
    constexpr auto kExponent = static_cast<Scalar<Bits>>(kSingle ? 0x7F800000 : 0x7FFULL << 52U);
    constexpr auto kLimit = static_cast<T>(kSingle ? 0x1p126 : 0x1p1022);
    v = v < kLimit ? at_least(v, splat<S>(1 / kLimit)) : splat<S>(kLimit);
    return __builtin_bit_cast(S, __builtin_bit_cast(Bits, v) & kExponent);
  }

  FASTRL_INLINE void check_preconditioner() const {
    const T* m = preconditioner;
    const S poison = layout.total([=]<class V>(Index i, V) { return load<V>(m + i) * 0; });
    stop(poison != 0, CgStatus::kNotFinite);
    const S negatives =
        layout.total([=]<class V>(Index i, V) { return load<V>(m + i) > 0 ? V{} : splat<V>(1); });
    stop(negatives > 0, CgStatus::kNotPositive);
  }

  // Stops, or else takes the next direction.
  FASTRL_INLINE void turn(S rr) const {
    stop(not_finite(rr), CgStatus::kNotFinite);
    stop(rr <= s.threshold, CgStatus::kConverged);
    stop(s.steps >= static_cast<T>(settings.max_steps), CgStatus::kOutOfSteps);
    const auto z = [this]<class V>(Index i, V) {
      return preconditioner ? load<V>(r + i) / load<V>(preconditioner + i) : load<V>(r + i);
    };
    const auto rz_term = [=, this]<class V>(Index i, V) { return load<V>(r + i) * z(i, V{}); };
    const S rz = preconditioner ? layout.total(rz_term) : rr;
    const S beta = rz / s.rz;
    s.rz = rz;
    const auto going = running();
    layout.each([=, this]<class V>(Index i, V) {
      store(p + i, going ? z(i, V{}) + beta * load<V>(p + i) : V{});
    });
  }
};

}  // namespace fastrl::FASTRL_LEVEL
