// Launching, and sums over a block. Under tests/native/cuda_emulator.h, the same source runs on the
// CPU.
#pragma once

#include "cuda/kernels.h"

#ifdef __CUDACC__
#include <cuda_runtime.h>
#endif

namespace fastrl::cuda {

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xFFFFFFFFU;

// Returns size / step, rounded up.
constexpr Index rounded_up(Index size, Index step) { return (size + step - 1) / step; }

// The least power of two from `size` up, but at most `most`.
constexpr int power_of_two(Index size, int most) {
  int power = 1;
  while (power < size && power < most) power *= 2;
  return power;
}

template <class... Parameters, class... Arguments>
Failure launch(void (*kernel)(Parameters...), Queue queue, Index blocks, int threads,
               const Arguments&... arguments) {
  if (blocks == 0) return nullptr;
  if (blocks > 0x7FFFFFFF) return "the input needs too many blocks";
#ifdef __CUDACC__
  int before = 0;
  cudaError_t error = cudaGetDevice(&before);
  if (error == cudaSuccess) error = cudaSetDevice(queue.device);
  if (error == cudaSuccess) {
    kernel<<<static_cast<unsigned>(blocks), threads, 0, static_cast<cudaStream_t>(queue.stream)>>>(
        arguments...);
    error = cudaGetLastError();
    if (before != queue.device) cudaSetDevice(before);
  }
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
#else
  static_cast<void>(queue);
  return emulator::run(blocks, threads, [&] { kernel(arguments...); });
#endif
}

// Joins every thread's value, in a fixed order; all threads get the result. It is also a barrier.
template <class T, class Join>
__device__ T across_block(T value, const Join& join) {
  __shared__ T parts[kWarp];
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = join(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  if (threadIdx.x % kWarp == 0) parts[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = parts[0];
  for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) value = join(value, parts[warp]);
  __syncthreads();
  return value;
}

}  // namespace fastrl::cuda
