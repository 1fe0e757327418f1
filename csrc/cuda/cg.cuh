// Conjugate gradient, with one thread block for each system. It is bound by the latency of its
// sums, so a dense solve takes all its steps in one launch. It stops by the same rules as
// csrc/cpu/cg_steps.h.
#pragma once

#include "cuda/launch.cuh"

namespace fastrl::cuda {

constexpr int kCgThreads = 512;

// Every thread holds the same scalars, so all take the same branches.
template <class T>
class System {
 public:
  __device__ System(const CgBatch<T>& batch, const CgScalars<T>& scalars)
      : s(scalars),
        p(batch.scratch + (batch.systems + blockIdx.x) * batch.settings.n),
        batch_(batch),
        at_(blockIdx.x * batch.settings.n),
        x_(batch.x + at_),
        r_(batch.scratch + at_) {}

  __device__ bool running() const { return s.status < 0; }

  __device__ void begin(const T* a_x0) {
    const T* b = batch_.b + at_;
    const T size = total([&](Index i) { return fabs(b[i]); });
    const T limit = ldexp(T{1}, sizeof(T) == 4 ? 126 : 1022);
    s.scale = size < limit ? (size > 1 / limit ? ldexp(T{1}, ilogb(size)) : 1 / limit) : limit;
    const T inverse = 1 / s.scale;
    const T bb = total([&](Index i) {
      const bool starts = batch_.x0 && size != 0;
      x_[i] = starts ? batch_.x0[at_ + i] * inverse : 0;
      r_[i] = b[i] * inverse - (starts ? a_x0[i] * inverse + batch_.settings.damping * x_[i] : 0);
      p[i] = 0;
      return b[i] * inverse * (b[i] * inverse);
    });
    s.threshold = batch_.settings.tolerance * batch_.settings.tolerance * bb;
    s.steps = 0;
    s.status = -1;
    s.rr = total([&](Index i) { return r_[i] * r_[i]; });
    if (const T* m = batch_.preconditioner) {
      stop(total([&](Index i) { return m[at_ + i] * 0; }) != 0, CgStatus::kNotFinite);
      stop(total([&](Index i) { return m[at_ + i] > 0 ? T{0} : T{1}; }) > 0,
           CgStatus::kNotPositive);
    }
    s.rz = 1;
    turn();
  }

  __device__ void advance(const T* a_p) {
    const auto damped = [&](Index i) { return a_p[i] + batch_.settings.damping * p[i]; };
    const T curvature = total([&](Index i) { return p[i] * damped(i); });
    const T alpha = s.rz / curvature;
    stop(curvature * 0 != 0, CgStatus::kNotFinite);
    stop(curvature <= 0, CgStatus::kNotPositive);
    stop(alpha * 0 != 0, CgStatus::kNotFinite);
    if (running()) {
      s.rr = total([&](Index i) {
        x_[i] += alpha * p[i];
        r_[i] -= alpha * damped(i);
        return r_[i] * r_[i];
      });
      s.steps += 1;
    }
    turn();
  }

  __device__ void finish() {
    const bool finite = total([&](Index i) { return (x_[i] *= s.scale) * 0; }) == 0;
    if (threadIdx.x != 0) return;
    batch_.residual[blockIdx.x] = sqrt(s.rr) * s.scale;
    batch_.steps[blockIdx.x] = static_cast<int64_t>(s.steps);
    batch_.status[blockIdx.x] =
        finite ? static_cast<int8_t>(s.status) : static_cast<int8_t>(CgStatus::kNotFinite);
  }

  CgScalars<T> s;
  T* p;

 private:
  // A thread always takes the same elements, so it alone reads what it wrote.
  template <class Body>
  __device__ T total(const Body& body) const {
    T sum = 0;
    for (Index i = threadIdx.x; i < batch_.settings.n; i += blockDim.x) sum += body(i);
    return across_block(sum, [](T a, T b) { return a + b; });
  }

  __device__ void stop(bool where, CgStatus why) {
    if (running() && where) s.status = static_cast<T>(static_cast<int>(why));
  }

  __device__ void turn() {
    stop(s.rr * 0 != 0, CgStatus::kNotFinite);
    stop(s.rr <= s.threshold, CgStatus::kConverged);
    stop(s.steps >= static_cast<T>(batch_.settings.max_steps), CgStatus::kOutOfSteps);
    const T* m = batch_.preconditioner;
    const auto z = [&](Index i) { return m ? r_[i] / m[at_ + i] : r_[i]; };
    const T rz = m ? total([&](Index i) { return r_[i] * z(i); }) : s.rr;
    const T beta = rz / s.rz;
    s.rz = rz;
    for (Index i = threadIdx.x; i < batch_.settings.n; i += blockDim.x) {
      p[i] = running() ? z(i) + beta * p[i] : 0;
    }
  }

  const CgBatch<T>& batch_;
  Index at_;
  T* x_;
  T* r_;
};

// `width` adjacent lanes share a row of the matrix, so that its loads are coalesced.
template <class T>
__device__ void multiply(const T* a, const T* v, T* out, Index n, int width) {
  __syncthreads();  // until all of v is written
  for (Index first = 0; first < n; first += blockDim.x / width) {
    const Index row = first + threadIdx.x / width;
    T sum = 0;
    for (Index k = threadIdx.x % width; row < n && k < n; k += width) sum += a[row * n + k] * v[k];
    for (int distance = width / 2; distance > 0; distance /= 2) {
      sum += __shfl_xor_sync(kWholeWarp, sum, distance);
    }
    if (row < n && threadIdx.x % width == 0) out[row] = sum;
  }
  __syncthreads();
}

template <class T>
__global__ void __launch_bounds__(kCgThreads) solve_dense(const CgBatch<T> batch, int width) {
  const Index n = batch.settings.n;
  const T* a = batch.a + blockIdx.x * batch.a_stride;
  T* product = batch.scratch + (2 * batch.systems + blockIdx.x) * n;
  System<T> system(batch, {});
  if (batch.x0) multiply(a, batch.x0 + blockIdx.x * n, product, n, width);
  for (system.begin(product); system.running(); system.advance(product)) {
    multiply(a, system.p, product, n, width);
  }
  system.finish();
}

template <class T>
__global__ void __launch_bounds__(kCgThreads) step_systems(const CgStep<T> step) {
  const bool begins = step.phase == CgPhase::kBegin;
  System<T> system(step.batch, begins ? CgScalars<T>{} : step.scalars[blockIdx.x]);
  __syncthreads();  // until all have read the scalars
  const T* product = step.product ? step.product + blockIdx.x * step.batch.settings.n : nullptr;
  if (begins) system.begin(product);
  if (step.phase == CgPhase::kAdvance && system.running()) system.advance(product);
  if (step.phase == CgPhase::kFinish) system.finish();
  if (threadIdx.x == 0) step.scalars[blockIdx.x] = system.s;
}

template <class T>
Failure solve(Queue queue, const CgBatch<T>& batch) {
  const Index n = batch.settings.n;
  const int threads = kWarp * power_of_two(rounded_up(n, 16), kCgThreads / kWarp);
  return launch(solve_dense<T>, queue, batch.systems, threads, batch,
                power_of_two(rounded_up(n, 8), kWarp));
}

template <class T>
Failure cg_step(Queue queue, const CgStep<T>& step) {
  const int warps = power_of_two(rounded_up(step.batch.settings.n, kWarp), kCgThreads / kWarp);
  return launch(step_systems<T>, queue, step.batch.systems, warps * kWarp, step);
}

}  // namespace fastrl::cuda
