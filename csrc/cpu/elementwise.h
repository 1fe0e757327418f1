// Arithmetic on the features of blocks (see dense.h), and noise for them.
#pragma once

#include <cstdint>

#include "core/index.h"

namespace fastrl {

enum class Operation : uint8_t {
  kAffine,  // a x + b
  kClamp,   // x within [a, b]
  kExp,
  kLog,  // for x >= 1
  kTanh,
  kSoftplus,
  kPosition,  // the feature's number
  kSum,       // a x + b y
  kProduct,
  kMinimum,
  kMaximum,
  kLess,  // 1 or 0, as is the next
  kDiffers,
  kFill  // a where y is nonzero, and otherwise x
};

// Each step is 1 or 0. An operand with step 0 is broadcast; a result with step 0 that is also an
// operand is a reduction.
struct Elementwise {
  Operation operation;
  float a, b;
  float* out;
  const float* x;
  const float* y;
  Index out_step, x_step, y_step, features;
};

struct ElementwiseKernels {
  void (*map)(const Elementwise& work, Index rows);

  // Numbers [first, first + count) of the sequence with this key, rounded up to whole vectors:
  // standard normal, or uniform in [0, 1). Each depends on its key and place alone.
  void (*noise)(uint64_t key, bool normal, Index first, Index count, float* out);
};

}  // namespace fastrl
