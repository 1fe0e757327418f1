// Convolutions on blocks (see dense.h).
//
// A convolution is one dense layer that is applied to many patches of a row's features. A table
// lists each patch's features, so the kernels know nothing of axes, strides, dilation or padding.
// Rows lie along the lanes, so a patch is only a list of lines of the block.
#pragma once

#include "cpu/dense.h"

namespace fastrl {

// Feature c * positions + p of y is activation(bias[c] + the sum over k of weight[c][k] times
// feature patches[p][k] of x). A negative feature is padding, and 0. The bias may be null.
struct Convolution {
  const float* weight;
  const float* bias;
  const int32_t* patches;
  Index inputs, channels, depth, positions;
  Activation activation;
};

struct ConvolutionKernels {
  void (*forward)(const Convolution& layer, const float* x, float* y, Index rows);

  // Both gradients take dy, the gradient before the activation. The weight's is a sum over the
  // rows, which is written to `to`, or with `add` added to it.
  void (*input_gradient)(const Convolution& layer, const float* dy, float* dx, Index rows);
  void (*weight_gradient)(const Convolution& layer, const float* dy, const float* x, Index rows,
                          bool add, float* to);
};

}  // namespace fastrl
