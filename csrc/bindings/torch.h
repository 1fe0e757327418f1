// What the bindings need of torch, reached through Python so that nothing links against it.
#pragma once

#include <pybind11/pybind11.h>

#include <cstdint>

namespace fastrl {

namespace py = pybind11;

// The memory layout of DLPack 1.x's DLTensor.
struct TensorLayout {
  [[nodiscard]] bool is_contiguous() const {
    int64_t step = 1;
    for (int axis = axes; strides != nullptr && axis-- > 0; step *= shape[axis]) {
      if (shape[axis] != 1 && strides[axis] != step) return false;
    }
    return true;
  }

  void* data;
  int32_t device_type, device_index;
  int32_t axes;
  uint8_t type_code, type_bits;
  uint16_t type_lanes;
  const int64_t* shape;
  const int64_t* strides;
  uint64_t byte_offset;
};

// The memory layout of DLPack 1.x's DLManagedTensorVersioned.
struct OwnedTensor {
  uint32_t major_version, minor_version;
  void* context;
  void (*release)(OwnedTensor* self);
  uint64_t flags;
  TensorLayout layout;
};

// Never freed: the interpreter may be gone by the time static objects are destroyed.
struct Torch {
  py::handle tensor_type, parameter_type;
  py::handle is_neg, requires_grad, empty, cpu, increment_version, get_num_threads, grad_enabled;
  py::handle module, empty_keywords;
  int (*describe)(void* tensor, TensorLayout* out);
  int (*adopt)(OwnedTensor* tensor, void** out);
};

// Call once, when the module loads.
void load_torch();
const Torch& torch();

}  // namespace fastrl
