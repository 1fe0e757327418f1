// One checked view of a NumPy array or a torch tensor on the CPU. The core gets its pointers to
// arrays through here, except for CUDA tensors, which cuda.cpp checks.
#pragma once

#include <pybind11/pybind11.h>

#include <array>
#include <optional>
#include <span>
#include <utility>

#include "core/numbers.h"

namespace fastrl {

namespace py = pybind11;

inline void require(bool holds, const char* what) {
  if (!holds) throw py::value_error(what);
}

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, float>) return DType::kFloat32;
  if constexpr (std::is_same_v<T, double>) return DType::kFloat64;
  if constexpr (std::is_same_v<T, int64_t>) return DType::kInt64;
  if constexpr (std::is_same_v<T, int8_t>) return DType::kInt8;
  if constexpr (std::is_same_v<T, uint8_t>) return DType::kUInt8;
  return DType::kOther;
}

// Borrows the object: whoever keeps a pointer from it must keep the object too.
class Array {
 public:
  static constexpr int kMaxAxes = 16;

  // Empty unless `object` is an exact ndarray, Tensor or Parameter in plain, aligned, C-ordered
  // CPU memory. Subclasses can mean anything by their bytes, or have none.
  static std::optional<Array> view(py::handle object, const char* name = "an array");

  // Throws a TypeError where view() would be empty. A tensor whose memory is still at `seen_at`
  // isn't asked anew whether it is lazily negated, which is the dearest of the checks: only torch's
  // private _neg_view can negate a tensor where it lies.
  Array(py::handle object, const char* name, const void* seen_at = nullptr);

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] Index size() const { return size_; }
  [[nodiscard]] std::span<const Index> shape() const { return {shape_.data(), axes_}; }
  [[nodiscard]] bool is_tensor() const { return is_tensor_; }
  [[nodiscard]] bool writable() const { return writable_; }
  // Whether autograd would record an operation on it now.
  [[nodiscard]] bool needs_autograd() const;
  // The product of all axes but the last `but`.
  [[nodiscard]] Index leading_size(size_t but) const;
  [[nodiscard]] bool overlaps(const Array& other) const;

  // Each throws unless the array has `size` elements of that type.
  template <class T>
  [[nodiscard]] const T* read(Index size) const {
    require(dtype_of<T>(), size, false);
    return static_cast<const T*>(data_);
  }
  template <class T>
  [[nodiscard]] T* write(Index size) const {
    require(dtype_of<T>(), size, true);
    return static_cast<T*>(data_);
  }
  [[nodiscard]] const uint8_t* flags(Index size) const;
  [[nodiscard]] Numbers numbers(Index size) const;
  // The array's bytes, whatever its numeric dtype. Write to them only if the array is writable.
  [[nodiscard]] std::span<std::byte> bytes() const {
    return {static_cast<std::byte*>(data_), static_cast<size_t>(size_ * item_bytes_)};
  }

  // A new, uninitialised array or tensor, whichever this is. Not for bool.
  [[nodiscard]] py::object empty(std::span<const Index> shape, DType dtype) const;
  [[nodiscard]] py::object empty_like() const { return empty(shape(), dtype_); }

  // Tells autograd that a tensor's memory was written, so that a pending backward notices.
  void mark_written() const;

 private:
  Array() = default;
  bool load(py::handle object, const char* name, const void* seen_at);
  bool from_numpy();
  bool from_torch();
  void require(DType dtype, Index size, bool writing) const;

  py::handle object_;
  const char* name_ = nullptr;
  void* data_ = nullptr;
  std::array<Index, kMaxAxes> shape_{};
  size_t axes_ = 0;
  Index size_ = 1, item_bytes_ = 0;
  DType dtype_ = DType::kOther;
  bool is_tensor_ = false, writable_ = false;
};

py::handle torch_dtype(DType dtype);

// A new CPU tensor of shape [*rows, *shape].
py::object empty_tensor(std::optional<Index> rows, std::span<const Index> shape, py::handle dtype);

// Both return null for None, and otherwise check as `flags` and `read` do.
inline const uint8_t* optional_flags(py::handle object, const char* name, Index size) {
  return object.is_none() ? nullptr : Array(object, name).flags(size);
}
template <class T>
const T* optional_read(py::handle object, const char* name, Index size) {
  return object.is_none() ? nullptr : Array(object, name).read<T>(size);
}

}  // namespace fastrl
