// Fully connected layers on blocks.
//
// A block holds up to kBlockRows rows, feature by feature: element (feature, row) is at
// feature * kBlockRows + row. With rows along the SIMD lanes, weights are only ever broadcast, so
// torch's own weight matrices serve forward and backward with no packing; narrow layers waste no
// lanes; and distributions and losses vectorise as they stand. Kernels work on whole vectors, so
// the lanes after a block's last row hold a copy of it, and are given zero gradient.
#pragma once

#include <cstdint>

#include "core/index.h"

namespace fastrl {

constexpr Index kBlockRows = 64;

// Rounded up to cache lines of floats, which are whole vectors at every width. Static, because
// kernels of every instruction set call it.
static constexpr Index whole_lines(Index floats) { return (floats + 15) / 16 * 16; }

enum class Activation : uint8_t { kNone, kTanh, kRelu, kElu };

// y = activation(weight x + bias), with weight [outputs, inputs]; the bias may be null.
struct Dense {
  const float* weight;
  const float* bias;
  Index inputs, outputs;
  Activation activation;
};

struct DenseKernels {
  // Block <- rows index[0..rows) of a row-major table.
  void (*gather)(const float* table, Index features, const int64_t* index, Index rows,
                 float* block);

  void (*forward)(const Dense& layer, const float* x, float* y, Index rows);

  // The same on row-major tables, with the weight transposed. Its rows, those of y and the bias
  // have whole_lines(outputs) floats.
  void (*forward_narrow)(const Dense& layer, const float* x, Index x_stride, float* y, Index rows);

  // dy, the change of the output y as the weights change by `change` and the input x by dx, which
  // may be null.
  void (*tangent)(const Dense& layer, const Dense& change, const float* x, const float* dx,
                  const float* y, float* dy, Index rows);

  // gradient *= the slope of the activation whose output was y.
  void (*through_activation)(Activation activation, const float* y, float* gradient, Index features,
                             Index rows);

  // From dy, the gradient before this layer's activation, to dx, the gradient before the
  // activation `below` whose output was x.
  void (*input_gradient)(const Dense& layer, const float* dy, Activation below, const float* x,
                         float* dx, Index rows);

  // Writes, or with `add` adds, the gradients of weight and bias.
  void (*weight_gradient)(const Dense& layer, const float* x, const float* dy, Index rows, bool add,
                          float* weight, float* bias);
};

}  // namespace fastrl
