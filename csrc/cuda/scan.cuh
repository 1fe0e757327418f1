// The return scans. Bound by memory, so every element is read once, in coalesced loads.
//
// A step is an affine map of the result after it, and such maps compose. A warp's lanes cover
// `width` adjacent columns and 32 / width steps, which lie side by side in either time layout. It
// composes kRounds of those by shuffles, the block's warps pass their compositions through shared
// memory, and the block walks from the last such tile to the first.
#pragma once

#include "cuda/launch.cuh"

namespace fastrl::cuda {

constexpr int kScanWarps = 16;
constexpr int kRounds = 4;

// A zero slope cuts the trace outright, so that a NaN never crosses into the episode before it.
template <class T>
struct Affine {
  T offset, slope;

  __device__ T operator()(T x) const { return offset + slope * (slope == 0 ? T{0} : x); }
  __device__ Affine after(Affine later) const {
    return {(*this)(later.offset), slope == 0 ? T{0} : slope * later.slope};
  }
};

template <class T>
struct Terms {
  Affine<T> step;
  T one_step, value, rho, trace;
};

// Returns the terms of element `at`, which is in step t.
template <class T>
__device__ Terms<T> terms_at(const Scan<T>& s, ScanKind kind, Index at, Index t, Index bootstrap) {
  const bool last = t == s.steps - 1;
  const T reward = s.reward[at];
  const T gamma = s.discount ? s.discount[at] : s.gamma;
  if (kind == ScanKind::kLinear) return {{reward, last ? T{0} : gamma}, 0, 0, 0, 0};
  const bool terminated = s.terminated[at] != 0;
  const bool cut = last || terminated || (s.truncated && s.truncated[at] != 0);
  T next = 0;
  if (s.next_value) {
    next = s.next_value[at];
  } else if (last ? s.bootstrap != nullptr : s.value != nullptr) {
    next = last ? s.bootstrap[bootstrap] : s.value[at + s.stride];
  }
  const T one_step = Affine<T>{reward, terminated ? T{0} : gamma}(next);
  const T slope = cut ? T{0} : gamma;
  if (kind == ScanKind::kReturns) return {{cut ? one_step : reward, slope}, one_step, 0, 0, 0};
  const T value = s.value[at];
  const T trace = slope * s.gae_lambda;
  if (kind == ScanKind::kGae) return {{one_step - value, trace}, one_step, value, 1, trace};
  const T limit = sizeof(T) == 4 ? 88 : 709;
  const T ratio = exp(s.log_ratio[at] > limit ? limit : s.log_ratio[at]);
  const T rho = s.rho_max < ratio ? s.rho_max : ratio;
  const T c = s.c_max < ratio ? s.c_max : ratio;
  return {{rho * (one_step - value), Affine<T>{0, trace}(c)}, one_step, value, rho, trace};
}

// Turns each step into the map from the warp's latest step down to it, and returns the whole map.
template <class T>
__device__ Affine<T> compose_in_warp(Terms<T> (&terms)[kRounds], int lane, int width, int bottom) {
  const auto shuffled = [](Affine<T> map, int from) {
    return Affine<T>{__shfl_sync(kWholeWarp, map.offset, from),
                     __shfl_sync(kWholeWarp, map.slope, from)};
  };
  Affine<T> so_far{0, 1};
#pragma unroll
  for (Terms<T>& own : terms) {
    Affine<T>& map = own.step;
    for (int distance = width; distance < kWarp; distance *= 2) {
      const Affine<T> later = shuffled(map, lane >= distance ? lane - distance : lane);
      if (lane >= distance) map = map.after(later);
    }
    map = map.after(so_far);
    so_far = shuffled(map, bottom);
  }
  return so_far;
}

// V-trace's advantage needs y of the next step. That is in the lane `width` before this one or, for
// a round's latest step, in `following`, which the round before left.
template <class T>
__device__ T vtrace_advantage(const Terms<T>& own, T y, T& following, int lane, int width,
                              int bottom) {
  const T above = __shfl_sync(kWholeWarp, y, lane >= width ? lane - width : lane);
  const T next = lane >= width ? above : following;
  following = __shfl_sync(kWholeWarp, y, bottom);
  return own.rho * Affine<T>{own.one_step - own.value, own.trace}(next);
}

template <class T, ScanKind Kind>
__global__ void __launch_bounds__(kScanWarps* kWarp) reverse_scan(const Scan<T> s, int width) {
  __shared__ Affine<T> of_warps[kScanWarps][kWarp];
  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp;
  const int warps = blockDim.x / kWarp;
  const Index rows = kWarp / width;
  const int place = lane % width;
  const int bottom = kWarp - width + place;  // the lane with this column's earliest step
  const Index strips = (s.stride + width - 1) / width;
  const Index slab = blockIdx.x / strips;
  const Index column = blockIdx.x % strips * width + place;

  T carry = 0;
  for (Index end = s.steps; end > 0; end -= Index{warps} * kRounds * rows) {
    const Index latest = end - 1 - (rows * kRounds * warp + lane / width);
    const auto at = [&](int round) {
      return (slab * s.steps + latest - round * rows) * s.stride + column;
    };
    const auto inside = [&](int round) { return latest >= round * rows && column < s.stride; };
    Terms<T> terms[kRounds];
#pragma unroll
    for (int k = 0; k < kRounds; ++k) {
      terms[k] = inside(k) ? terms_at(s, Kind, at(k), latest - k * rows, slab * s.stride + column)
                           : Terms<T>{};
    }
    const Affine<T> so_far = compose_in_warp(terms, lane, width, bottom);
    if (lane < width) of_warps[warp][lane] = so_far;
    __syncthreads();
    T entry = carry;
    for (int other = 0; other < warps; ++other) {
      if (other == warp) entry = carry;
      carry = of_warps[other][place](carry);
    }
    __syncthreads();  // before the next tile overwrites them

    T following = entry;
#pragma unroll
    for (int k = 0; k < kRounds; ++k) {
      const Terms<T>& own = terms[k];
      const T y = own.step(entry);
      const T result =
          Kind == ScanKind::kVtrace ? vtrace_advantage(own, y, following, lane, width, bottom) : y;
      if (!inside(k)) continue;
      s.result[at(k)] = result;
      if (s.value_target) s.value_target[at(k)] = y + own.value;
    }
  }
}

template <class T>
__global__ void n_step(const Scan<T> s, Index size) {
  const Index at = Index{blockIdx.x} * blockDim.x + threadIdx.x;
  if (at >= size) return;
  const Index bootstrap = at / (s.steps * s.stride) * s.stride + at % s.stride;
  const Index t = at / s.stride % s.steps;
  Affine<T> window{0, 1};
  for (Index k = 0; window.slope != 0; ++k) {
    const Terms<T> terms = terms_at(s, ScanKind::kReturns, at + k * s.stride, t + k, bootstrap);
    window = window.after(k + 1 == s.n ? Affine<T>{terms.one_step, 0} : terms.step);
    if (k + 1 == s.n || terms.step.slope == 0) break;
  }
  s.result[at] = window.offset;
}

template <class T>
Failure scan(Queue queue, const Scan<T>& s, Index slabs) {
  const Index size = slabs * s.steps * s.stride;
  if (size == 0) return nullptr;
  if (s.kind == ScanKind::kNStep)
    return launch(n_step<T>, queue, rounded_up(size, 256), 256, s, size);
  // Sixteen columns fill whole sectors, and give twice as many blocks as 32 would.
  const int width = power_of_two(s.stride, 16);
  const int warps = power_of_two(rounded_up(s.steps * width, kRounds * kWarp), kScanWarps);
  const auto kernel = s.kind == ScanKind::kLinear    ? reverse_scan<T, ScanKind::kLinear>
                      : s.kind == ScanKind::kReturns ? reverse_scan<T, ScanKind::kReturns>
                      : s.kind == ScanKind::kGae     ? reverse_scan<T, ScanKind::kGae>
                                                     : reverse_scan<T, ScanKind::kVtrace>;
  return launch(kernel, queue, slabs * rounded_up(s.stride, width), warps * kWarp, s, width);
}

}  // namespace fastrl::cuda
