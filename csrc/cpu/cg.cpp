#include "cpu/cg_steps.h"
#include "cpu/kernels.h"
#include "cpu/matmul.h"

namespace fastrl::FASTRL_LEVEL {
namespace {

template <class T>
FASTRL_INLINE CgSteps<T, Along<T>> steps_of(const CgSystem<T>& system) {
  return {system.settings, system.preconditioner, system.x,           system.r,
          system.p,        *system.scalars,       {system.settings.n}};
}

template <class T>
void begin(const CgSystem<T>& system, const T* b, const T* x0, const T* a_x0) {
  steps_of(system).begin(b, x0, a_x0);
}

template <class T>
void advance(const CgSystem<T>& system, const T* a_p) {
  steps_of(system).advance(a_p);
}

template <class T>
T finish(const CgSystem<T>& system) {
  return steps_of(system).finish();
}

// Computes out = a v, which is bound by loads from whichever cache holds the matrix. A last,
// partial vector of rows or of columns overlaps the one before it.
template <class T>
void multiply(const T* a, const T* v, T* out, Index n) {
  using V = Vec<T>;
  constexpr Index kStep = kWidth<V>;
  if (n < kStep) {
    for (Index i = 0; i < n; ++i) {
      out[i] = 0;
      for (Index k = 0; k < n; ++k) out[i] += a[i * n + k] * v[k];
    }
    return;
  }
  T uncounted[kStep];
  for (Index k = 0; k < kStep; ++k) uncounted[k] = k < kStep - n % kStep ? 0 : v[n - kStep + k];
  for (Index next = 0; next < n; next += kStep) {
    const Index i = next + kStep <= n ? next : n - kStep;
    V result = dots<V>(a + i * n, n, v, n);
    if (n % kStep != 0) result += dots<V>(a + i * n + n - kStep, n, uncounted, kStep);
    store(out + i, result);
  }
}

// Loads that straddle cache lines are slower, and NumPy's memory is aligned to just 16 bytes. So a
// matrix that fills up to half the first-level cache is copied, where that aligns all its rows.
template <class T, Index Room>
const T* aligned(const T* a, Index n, T (&copy)[Room]) {
  using V = Vec<T>;
  if (n * n > Room || n % kWidth<V> != 0 || reinterpret_cast<uintptr_t>(a) % sizeof(V) == 0)
    return a;
  for (Index i = 0; i < n * n; i += kWidth<V>) store(copy + i, load<V>(a + i));
  return copy;
}

// Takes all steps of system k before the next begins, so that its matrix comes from memory once.
template <class T>
void solve_one(const CgBatch<T>& batch, Index k) {
  const Index n = batch.settings.n;
  const T* given = batch.a + k * batch.a_stride;
  alignas(64) T copy[16384 / sizeof(T)];
  const T* a = aligned(given, n, copy);
  const T* x0 = batch.x0 ? batch.x0 + k * n : nullptr;
  const T* preconditioner = batch.preconditioner ? batch.preconditioner + k * n : nullptr;
  T* product = batch.scratch;
  CgScalars<T> s{};
  const CgSystem<T> system{batch.settings, preconditioner,  batch.x + k * n,
                           product + n,    product + 2 * n, &s};
  if (x0) multiply(a, x0, product, n);
  begin(system, batch.b + k * n, x0, product);
  // The next matrix is fetched a slice a step, while this one is served from the cache.
  constexpr Index kLine = 64 / sizeof(T);
  const Index ahead = k + 1 < batch.systems ? batch.a_stride : 0;
  Index fetched = 0;
  while (s.status < 0) {
    multiply(a, system.p, product, n);
    for (Index i = 0; i < n * n / 8 && fetched < ahead; i += kLine, fetched += kLine) {
      __builtin_prefetch(given + ahead + fetched, 0, 2);
    }
    advance(system, product);
  }
  batch.residual[k] = finish(system);
  batch.steps[k] = static_cast<int64_t>(s.steps);
  batch.status[k] = static_cast<int8_t>(s.status);
}

// to[i * lanes + lane] = from(lane)[i], for i < size.
template <class T, class From>
FASTRL_INLINE void interleave(const From& from, Index size, T* to) {
  constexpr Index kStep = kWidth<Vec<T>>;
  const Index whole = size / kStep * kStep;
  for (Index i = 0; i < whole; i += kStep) {
    Vec<T> square[kStep];
#pragma GCC unroll 16
    for (int lane = 0; lane < kStep; ++lane) square[lane] = load<Vec<T>>(from(lane) + i);
    transpose(square);
#pragma GCC unroll 16
    for (int j = 0; j < kStep; ++j) store(to + (i + j) * kStep, square[j]);
  }
  for (Index lane = 0; lane < kStep; ++lane) {
    for (Index i = whole; i < size; ++i) to[i * kStep + lane] = from(lane)[i];
  }
}

// Solves systems [first, first + count), one in each lane. Spare lanes repeat the last system.
template <class T, class Size>
void solve_across(const CgBatch<T>& batch, Index first, Index count, Size n) {
  using V = Vec<T>;
  constexpr Index kStep = kWidth<V>;
  constexpr Index kSize = kCgAcrossLimit * kStep;
  const auto interleaved = [=](const T* table, Index stride, Index size, T* to) -> const T* {
    if (table == nullptr) return nullptr;
    interleave([=](Index lane) { return table + (first + least(lane, count - 1)) * stride; }, size,
               to);
    return to;
  };
  alignas(64) T a[kCgAcrossLimit * kSize];
  alignas(64) T vectors[7][kSize];
  auto& [b, start, diagonal, x, r, p, product] = vectors;
  const auto multiply_lanes = [&a, n](const T* v, T* out) __attribute__((always_inline)) {
    V factors[kCgAcrossLimit];
    for (Index k = 0; k < n; ++k) factors[k] = load<V>(v + k * kStep);
    for (Index i = 0; i < n; ++i) {
      V total{};
      for (Index k = 0; k < n; ++k) total += load<V>(a + (i * n + k) * kStep) * factors[k];
      store(out + i * kStep, total);
    }
  };
  interleaved(batch.a, batch.a_stride, n * n, a);
  const T* x0 = interleaved(batch.x0, n, n, start);
  CgScalars<V> s{};
  const CgSteps<T, Across<T, Size>> cg{
      batch.settings, interleaved(batch.preconditioner, n, n, diagonal), x, r, p, s, {n}};
  if (x0) multiply_lanes(x0, product);
  cg.begin(interleaved(batch.b, n, n, b), x0, product);
  while (sum(cg.running()) != 0) {
    multiply_lanes(p, product);
    cg.advance(product);
  }
  const V residual = cg.finish();
  for (Index lane = 0; lane < count; ++lane) {
    for (Index i = 0; i < n; ++i) batch.x[(first + lane) * n + i] = x[i * kStep + lane];
    batch.residual[first + lane] = residual[lane];
    batch.steps[first + lane] = static_cast<int64_t>(s.steps[lane]);
    batch.status[first + lane] = static_cast<int8_t>(s.status[lane]);
  }
}

template <class T, class Size>
void solve_all_across(const CgBatch<T>& batch, Size n) {
  constexpr Index kStep = kWidth<Vec<T>>;
  for (Index k = 0; k < batch.systems; k += kStep) {
    solve_across(batch, k, least(batch.systems - k, kStep), n);
  }
}

// A size that the compiler knows, so that a step has no loops and its vectors stay in registers.
template <Index N>
struct Known {
  FASTRL_INLINE constexpr operator Index() const { return N; }  // NOLINT(*-explicit-*)
};

// SSE2 can't compare the masks of doubles, and GCC 12 crashes on selections by them.
#if defined(__SSE2__) && !defined(__AVX2__)
constexpr bool kDoublesAcross = false;
#else
constexpr bool kDoublesAcross = true;
#endif

template <class T>
void solve(const CgBatch<T>& batch) {
  const Index n = batch.settings.n;
  if constexpr (std::is_same_v<T, float>) {
    if (batch.across && n == 4) return solve_all_across(batch, Known<4>{});
    if (batch.across && n == 8) return solve_all_across(batch, Known<8>{});
    if (batch.across && n == 16) return solve_all_across(batch, Known<16>{});
  }
  if constexpr (std::is_same_v<T, float> || kDoublesAcross) {
    if (batch.across) return solve_all_across(batch, n);
  }
  for (Index k = 0; k < batch.systems; ++k) solve_one(batch, k);
}

}  // namespace

constinit const CgKernels kCg{{begin<float>, advance<float>, finish<float>, solve<float>},
                              {begin<double>, advance<double>, finish<double>, solve<double>}};

}  // namespace fastrl::FASTRL_LEVEL
