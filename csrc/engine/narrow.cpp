#include "engine/narrow.h"

#include <algorithm>
#include <memory>

#include "core/dispatch.h"

namespace fastrl {

NarrowMlp::NarrowMlp(std::initializer_list<const Mlp*> networks) {
  Index width = 0;
  for (const Mlp* network : networks) {
    for (const Layer& layer : network->layers) {
      Dense dense = layer.dense;
      const Index padded = whole_lines(dense.outputs);
      std::vector<float>& memory = weights_.emplace_back((dense.inputs + 2) * padded);
      void* start = memory.data();
      size_t room = memory.size() * sizeof(float);
      auto* bias = static_cast<float*>(std::align(64, 0, start, room));
      float* weight = bias + padded;
      if (dense.bias) std::copy_n(dense.bias, dense.outputs, bias);
      for (Index m = 0; m < dense.outputs; ++m) {
        for (Index k = 0; k < dense.inputs; ++k)
          weight[k * padded + m] = dense.weight[m * dense.inputs + k];
      }
      layers_.push_back({weight, bias, dense.inputs, dense.outputs, dense.activation});
      width = std::max(width, padded);
    }
  }
  even_ = Scratch<float>(kMostRows * width);
  odd_ = Scratch<float>(kMostRows * width);
  output_ = Scratch<float>(kBlockRows * layers_.back().outputs);
}

const float* NarrowMlp::forward(const float* table, Index rows) {
  const DenseKernels& kernel = *kernels().dense;
  Index stride = layers_.front().inputs;
  for (const Dense& layer : layers_) {
    float* y = (table == even_.data() ? odd_ : even_).data();
    kernel.forward_narrow(layer, table, stride, y, rows);
    table = y;
    stride = whole_lines(layer.outputs);
  }
  for (Index f = 0; f < layers_.back().outputs; ++f) {
    float* lanes = &output_[f * kBlockRows];
    std::fill_n(lanes, whole_lines(1), table[(rows - 1) * stride + f]);
    for (Index row = 0; row + 1 < rows; ++row) lanes[row] = table[row * stride + f];
  }
  return output_.data();
}

}  // namespace fastrl
