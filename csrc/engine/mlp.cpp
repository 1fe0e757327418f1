#include "engine/mlp.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "core/dispatch.h"

namespace fastrl {

const int64_t* leading_rows() {
  static constexpr auto kRows = [] {
    std::array<int64_t, kBlockRows> rows{};
    std::iota(rows.begin(), rows.end(), 0);
    return rows;
  }();
  return kRows.data();
}

void scatter(const float* block, Index features, Index rows, float* table) {
  for (Index row = 0; row < rows; ++row) {
    for (Index f = 0; f < features; ++f) table[row * features + f] = block[f * kBlockRows + row];
  }
}

Index Mlp::tape_features() const {
  Index total = 0;
  for (const Layer& layer : layers) total += layer.dense.outputs;
  return total;
}

Index Mlp::width() const {
  Index widest = 0;
  for (const Layer& layer : layers) {
    widest = std::max({widest, layer.dense.inputs, layer.dense.outputs});
  }
  return widest;
}

Index Mlp::multiply_adds() const {
  Index total = 0;
  for (const Layer& layer : layers) total += layer.dense.inputs * layer.dense.outputs;
  return total;
}

const float* Mlp::forward(const float* x, float* tape, Index rows) const {
  const DenseKernels& dense = *kernels().dense;
  for (const Layer& layer : layers) {
    dense.forward(layer.dense, x, tape, rows);
    x = tape;
    tape += layer.dense.outputs * kBlockRows;
  }
  return x;
}

void Mlp::tangent(const float* x, const float* tape, const float* v, float* dy, Index rows,
                  BackwardScratch& scratch) const {
  const float* dx = nullptr;
  for (size_t k = 0; k < layers.size(); ++k) {
    const Layer& layer = layers[k];
    Dense change = layer.dense;
    change.weight = v + layer.weight_at;
    change.bias = change.bias ? v + layer.bias_at : nullptr;
    float* out = k + 1 == layers.size() ? dy : (k % 2 == 0 ? scratch.even : scratch.odd).data();
    kernels().dense->tangent(layer.dense, change, x, dx, tape, out, rows);
    x = tape;
    dx = out;
    tape += layer.dense.outputs * kBlockRows;
  }
}

void Mlp::backward(const float* x, const float* tape, float* dy, Index rows, const Gradients& to,
                   BackwardScratch& scratch) const {
  const DenseKernels& dense = *kernels().dense;
  const Dense& top = layers.back().dense;
  const float* y = tape + (tape_features() - top.outputs) * kBlockRows;
  dense.through_activation(top.activation, y, dy, top.outputs, rows);
  for (size_t k = layers.size(); k-- > 0;) {
    const Layer& layer = layers[k];
    const float* input = k == 0 ? x : y - layer.dense.inputs * kBlockRows;
    if (to.parameters) {
      float* bias = layer.dense.bias ? to.parameters + layer.bias_at : nullptr;
      dense.weight_gradient(layer.dense, input, dy, rows, to.add, to.parameters + layer.weight_at,
                            bias);
    }
    float* dx = k == 0 ? to.input : (k % 2 == 0 ? scratch.even : scratch.odd).data();
    if (dx) {
      const Activation below = k == 0 ? Activation::kNone : layers[k - 1].dense.activation;
      dense.input_gradient(layer.dense, dy, below, input, dx, rows);
    }
    dy = dx;
    y = input;
  }
}

}  // namespace fastrl
