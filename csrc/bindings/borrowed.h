// Torch's tensors, lent to the core.
#pragma once

#include <stdexcept>
#include <vector>

#include "bindings/array.h"

namespace fastrl {

// .to() and assigning .data move a tensor's memory, so every call asks anew where it lies.
class Borrowed {
 public:
  explicit Borrowed(const py::tuple& tensors) : tensors_(tensors) {
    for (const py::handle tensor : tensors) {
      const Array array(tensor, kName);
      require(array.dtype() == DType::kFloat32 || array.dtype() == DType::kInt64,
              "a parameter must be float32");
      bytes.push_back(std::ssize(array.bytes()));
      dtypes_.push_back(array.dtype());
    }
    pointers_.resize(tensors.size());
  }

  // `aliases` keeps the storages alive, so the pointers hold even if torch's own tensors move to
  // others. They don't hold if a storage itself is reallocated, as by share_memory_().
  struct View {
    // Where tensor k lies now.
    [[nodiscard]] float* locate(size_t k) const {
      const Array array(PyList_GET_ITEM(aliases.ptr(), k), kName, pointers[k]);
      return reinterpret_cast<float*>(array.bytes().data());
    }

    // Call this before the pointers are used again, wherever the user's Python may have run.
    void require_in_place() const {
      for (size_t k = 0; k < pointers.size(); ++k) {
        if (locate(k) == pointers[k]) continue;
        throw std::runtime_error(
            "the weights were moved during a rollout, as by share_memory() or by sending them to "
            "another process; call share_memory() before learn, or send a copy");
      }
    }

    py::list aliases;
    std::vector<float*> pointers;
  };

  View view() {
    for (size_t k = 0; k < pointers_.size(); ++k) {
      const Array array(PyTuple_GET_ITEM(tensors_.ptr(), k), kName, pointers_[k]);
      require(array.dtype() == dtypes_[k] && std::ssize(array.bytes()) == bytes[k],
              "a parameter has changed its size or its dtype");
      auto* pointer = reinterpret_cast<float*>(array.bytes().data());
      moved_ |= pointer != pointers_[k];
      pointers_[k] = pointer;
    }
    if (moved_) {
      aliases_ = py::list();
      for (const py::handle tensor : tensors_) aliases_.append(tensor.attr("detach")());
      moved_ = false;
    }
    return {aliases_, pointers_};
  }

  std::vector<Index> bytes;

 private:
  static constexpr const char* kName = "a parameter";

  py::tuple tensors_;
  py::list aliases_;
  std::vector<DType> dtypes_;
  std::vector<float*> pointers_;
  bool moved_ = false;
};

}  // namespace fastrl
