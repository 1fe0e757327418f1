// Fully connected layers on blocks.
//
// A block holds up to kBlockRows rows, feature by feature: element (feature, row) is at
// feature * kBlockRows + row. With rows along the SIMD lanes, weights are only ever broadcast, so
// torch's own weight matrices serve forward and backward with no packing; narrow layers waste no
// lanes; and distributions and losses vectorise as they stand. Kernels work on whole vectors, so
// the lanes after a block's last row hold anything, and sums over rows clear them first.
#pragma once

#include <cstdint>

#include "core/index.h"

namespace fastrl {

constexpr Index kBlockRows = 64;

// Rounds a count of floats up to whole cache lines, which are whole vectors at every width. It is
// static because kernels of every instruction set call it (see vec.h).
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
  // Copies rows index[0..rows) of a row-major table into a block.
  void (*gather)(const float* table, Index features, const int64_t* index, Index rows,
                 float* block);

  // Gathers from a table of bytes, and divides each by the divisor.
  void (*gather_bytes)(const uint8_t* table, Index features, float divisor, const int64_t* index,
                       Index rows, float* block);

  // The reverse of `gather`, into the first rows of a table.
  void (*scatter)(const float* block, Index features, Index rows, float* table);

  void (*forward)(const Dense& layer, const float* x, float* y, Index rows);

  // `forward_narrow` is `forward` for at most `narrow_rows` rows. It reads what `pack` writes: the
  // bias and then the transposed weight, in rows of whole_lines(outputs) floats.
  Index narrow_rows;
  void (*pack)(const Dense& layer, float* packed);
  void (*forward_narrow)(const Dense& layer, const float* packed, const float* x, float* y,
                         Index rows);

  // out = (weight x + start) times the slope of the activation whose output was y.
  void (*forward_onto)(const Dense& layer, const float* x, const float* start, const float* y,
                       float* out, Index rows);

  // From dy, the gradient before this layer's activation, to dx, the gradient before the
  // activation `below` whose output was x.
  void (*input_gradient)(const Dense& layer, const float* dy, Activation below, const float* x,
                         float* dx, Index rows);

  // Both write, or with `add` add, a sum over rows: of each feature, which is the gradient of a
  // bias, and of dy x^T, which is that of a weight. The sum is whole before it is added, so adding
  // gives the same bits as writing it elsewhere and adding that.
  void (*total)(float* x, Index features, Index rows, bool add, float* to);
  void (*outer)(float* dy, Index outputs, float* x, Index inputs, Index rows, bool add, float* to);
};

}  // namespace fastrl
