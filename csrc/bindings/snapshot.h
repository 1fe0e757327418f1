#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "bindings/borrowed.h"
#include "core/dispatch.h"
#include "core/scratch.h"

namespace fastrl {

// A copy of some tensors, to undo a failed update. The first `weights` of them are float32.
class Snapshot {
 public:
  Snapshot(const py::tuple& tensors, size_t weights)
      : tensors_(tensors),
        weights_(std::min(weights, tensors.size())),
        saved_(std::reduce(tensors_.bytes.begin(), tensors_.bytes.end())) {}

  void save() {
    view_ = tensors_.view();
    save_in_place();
  }

  // Saves without the GIL, from where the tensors lay at the last `save`.
  void save_in_place() const {
    each([](float* tensor, std::byte* saved, Index bytes) { std::memcpy(saved, tensor, bytes); });
  }

  [[nodiscard]] bool moved() { return tensors_.view().pointers != view_.pointers; }

  // Follows the storages of the last `save`, in case Python has reallocated them since.
  Snapshot& relocated() {
    for (size_t k = 0; k < view_.pointers.size(); ++k) view_.pointers[k] = view_.locate(k);
    return *this;
  }

  void restore() const {
    each([](float* tensor, std::byte* saved, Index bytes) { std::memcpy(tensor, saved, bytes); });
  }

  [[nodiscard]] bool finite() const {
    double total = 0;
    for (size_t k = 0; k < std::min(weights_, view_.pointers.size()); ++k) {
      total += kernels().optimizers->squared_norm(view_.pointers[k], tensors_.bytes[k] / 4);
    }
    return std::isfinite(total);
  }

 private:
  void each(void (*use)(float*, std::byte*, Index)) const {
    std::byte* saved = saved_.data();
    for (size_t k = 0; k < view_.pointers.size(); saved += tensors_.bytes[k++]) {
      if (tensors_.bytes[k] > 0) use(view_.pointers[k], saved, tensors_.bytes[k]);
    }
  }

  Borrowed tensors_;
  size_t weights_;
  Scratch<std::byte> saved_;
  Borrowed::View view_;
};

}  // namespace fastrl
