#include "cpu/elementary.h"
#include "cpu/kernels.h"
#include "cpu/recurrence.h"

namespace fastrl::FASTRL_LEVEL {
namespace {

// Columns scanned together: their carried values stay in the first-level cache.
constexpr Index kStrip = 4096;

template <class V>
struct Terms {
  V offset, slope;
  V value, rho;  // what emit() needs again
  V direct, trace;
};

// The terms of each kind of scan. The last step is a rule of its own, with `Last` set: it reads
// the bootstrap row, and nothing comes after it.
template <class T, ScanKind Kind, bool Last = false>
struct Rule {
  Scan<T> s;

  template <class V>
  [[nodiscard]] FASTRL_INLINE Terms<V> terms(Index i) const {
    const V reward = load<V>(s.reward + i);
    const V gamma = s.discount ? load<V>(s.discount + i) : splat<V>(s.gamma);
    Terms<V> terms{};
    if constexpr (Kind == ScanKind::kLinear) {
      terms.offset = reward;
      terms.slope = Last ? V{} : gamma;
      return terms;
    }
    const auto terminated = load_flags<V>(s.terminated + i);
    const auto ended = terminated | load_flags<V>((s.truncated ? s.truncated : s.terminated) + i);
    const T* next_values = Last ? s.bootstrap : s.next_value;
    const V next_value = next_values ? load<V>(next_values + i) : V{};
    const V one_step = affine(reward, terminated == 0 ? gamma : V{}, next_value);
    terms.slope = Last ? V{} : ended == 0 ? gamma : V{};
    terms.direct = one_step;
    if constexpr (Kind == ScanKind::kReturns) {
      terms.offset = Last ? one_step : ended == 0 ? reward : one_step;
      return terms;
    }
    terms.value = load<V>(s.value + i);
    terms.offset = one_step - terms.value;
    terms.slope *= s.gae_lambda;
    if constexpr (Kind == ScanKind::kVtrace) {
      const V ratio = exp(load<V>(s.log_ratio + i));
      terms.rho = at_most(ratio, splat<V>(s.rho_max));
      terms.trace = terms.slope;
      terms.offset *= terms.rho;
      terms.slope = affine(V{}, terms.slope, at_most(ratio, splat<V>(s.c_max)));
    }
    return terms;
  }

  template <class V>
  FASTRL_INLINE void emit(Index i, const Terms<V>& terms, V y, V y_next) const {
    if constexpr (Kind == ScanKind::kVtrace) {
      store(s.result + i, terms.rho * affine(terms.direct - terms.value, terms.trace, y_next));
    } else {
      store(s.result + i, y);
    }
    if constexpr (Kind == ScanKind::kGae || Kind == ScanKind::kVtrace) {
      store(s.value_target + i, y + terms.value);
    }
  }
};

template <class T, ScanKind Kind>
void reverse_scan(const Scan<T>& scan) {
  const Rule<T, Kind> rule{scan};
  const Index last = scan.steps - 1;
  const Rule<T, Kind, true> last_rule{from_offset(scan, last * scan.stride, 0)};
  alignas(64) T carry[kStrip];
  for (Index first = 0; first < scan.columns; first += kStrip) {
    const Index columns = scan.columns - first < kStrip ? scan.columns - first : kStrip;
    for (Index column = 0; column < columns; ++column) carry[column] = 0;
    step_across<Vec<T>>(last_rule, first, 0, columns, carry);
    if (scan.stride == 1) {
      scan_along(rule, last, carry[0]);
      return;
    }
    for (Index t = last - 1; t >= 0; --t) {
      step_across<Vec<T>>(rule, t * scan.stride + first, 0, columns, carry);
    }
  }
}

// A window of n steps is a composition of affine maps. With time cut into blocks of n, each window
// is the tail of one block followed by the head of the next, so two passes give them all: linear in
// the input at any n, and with none of the cancellation of a difference of running sums.
template <class T>
class NStep {
 public:
  explicit NStep(const Scan<T>& scan)
      : rule_{scan},
        last_rule_{from_offset(scan, (scan.steps - 1) * scan.stride, 0)},
        n_(scan.n < scan.steps ? scan.n : scan.steps) {}

  void run() {
    for (Index first = 0; first < rule_.s.columns; first += kColumns) {
      const Index columns = rule_.s.columns - first < kColumns ? rule_.s.columns - first : kColumns;
      for (Index start = 0; start < rule_.s.steps; start += n_) {
        const Index stop = start + n_ < rule_.s.steps ? start + n_ : rule_.s.steps;
        heads(start, stop, first, columns);
        if (start > 0) tails(start - n_, start, first, columns);
        if (stop == rule_.s.steps) tails(start, stop, first, columns);
      }
    }
  }

 private:
  static constexpr Index kColumns = 1024;

  template <class V>
  [[nodiscard]] FASTRL_INLINE Terms<V> terms(Index t, Index column) const {
    if (t == rule_.s.steps - 1) return last_rule_.template terms<V>(column);
    return rule_.template terms<V>(t * rule_.s.stride + column);
  }

  // The return from `start` through each step t of the block goes where the window that ends at t
  // begins. Windows that would end past the last step get the return through that step.
  FASTRL_INLINE void heads(Index start, Index stop, Index first, Index columns) {
    const Scan<T>& s = rule_.s;
    for (Index t = start; t < stop; ++t) {
      const Index window = t - n_ + 1;
      for_few_lanes<Vec<T>>(columns, [&]<class V>(Index i, V) {
        const Terms<V> step = terms<V>(t, first + i);
        const V offset = t == start ? V{} : load<V>(offset_ + i);
        const V slope = t == start ? splat<V>(1) : load<V>(slope_ + i);
        const V head = affine(offset, slope, step.direct);
        if (window >= 0) store(s.result + window * s.stride + first + i, head);
        store(offset_ + i, affine(offset, slope, step.offset));
        store(slope_ + i, slope * step.slope);
      });
    }
    if (stop < s.steps) return;
    for (Index window = stop - n_ + 1; window <= start; ++window) {
      for (Index i = 0; i < columns; ++i) s.result[window * s.stride + first + i] = offset_[i];
    }
  }

  // Puts the rest of the block in front of each head. The window at `start` is a head alone.
  FASTRL_INLINE void tails(Index start, Index stop, Index first, Index columns) {
    const Scan<T>& s = rule_.s;
    for (Index t = stop - 1; t > start; --t) {
      for_few_lanes<Vec<T>>(columns, [&]<class V>(Index i, V) {
        const Terms<V> step = terms<V>(t, first + i);
        const bool fresh = t == stop - 1;
        const V offset = affine(step.offset, step.slope, fresh ? V{} : load<V>(offset_ + i));
        const V slope = affine(V{}, step.slope, fresh ? splat<V>(1) : load<V>(slope_ + i));
        T* result = s.result + t * s.stride + first + i;
        store(result, stop == s.steps ? offset : affine(offset, slope, load<V>(result)));
        store(offset_ + i, offset);
        store(slope_ + i, slope);
      });
    }
  }

  Rule<T, ScanKind::kReturns> rule_;
  Rule<T, ScanKind::kReturns, true> last_rule_;
  Index n_;
  alignas(64) T offset_[kColumns];
  alignas(64) T slope_[kColumns];
};

template <class T>
void run(const Scan<T>& scan) {
  switch (scan.kind) {
    case ScanKind::kLinear:
      return reverse_scan<T, ScanKind::kLinear>(scan);
    case ScanKind::kReturns:
      return reverse_scan<T, ScanKind::kReturns>(scan);
    case ScanKind::kGae:
      return reverse_scan<T, ScanKind::kGae>(scan);
    case ScanKind::kVtrace:
      return reverse_scan<T, ScanKind::kVtrace>(scan);
    case ScanKind::kNStep:
      return NStep<T>(scan).run();
  }
}

}  // namespace

constinit const ScanKernels kScan{run<float>, run<double>};

}  // namespace fastrl::FASTRL_LEVEL
