#include "cpu/kernels.h"

namespace fastrl::FASTRL_LEVEL {

constinit const Kernels kKernels{&kScan,        &kCg,     &kDense,     &kDistributions,
                                 &kElementwise, &kLosses, &kOptimizers};

}  // namespace fastrl::FASTRL_LEVEL
