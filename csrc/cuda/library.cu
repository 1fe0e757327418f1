// The CUDA library's one exported function, which csrc/bindings/cuda.cpp looks up.
#include <cmath>

#include "cuda/cg.cuh"
#include "cuda/ring.cuh"
#include "cuda/scan.cuh"

extern "C" __attribute__((visibility("default"))) const fastrl::cuda::Kernels*
fastrl_cuda_kernels() {
  namespace cuda = fastrl::cuda;
#ifdef __CUDACC__
  constexpr bool kEmulated = false;
#else
  constexpr bool kEmulated = true;
#endif
  static const cuda::Kernels kernels{
      kEmulated,
      FASTRL_CUDA_BUILD,
      {cuda::scan<float>, cuda::solve<float>, cuda::cg_step<float>},
      {cuda::scan<double>, cuda::solve<double>, cuda::cg_step<double>},
      cuda::write,
      cuda::gather,
      cuda::add,
      cuda::choose,
      cuda::prioritize};
  return &kernels;
}
