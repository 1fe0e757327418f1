#include "bindings/array.h"

#include <pybind11/numpy.h>
#include <bit>

#include <algorithm>
#include <functional>
#include <numeric>
#include <string>

#include "bindings/torch.h"

namespace fastrl {
namespace {

constexpr std::array kDTypeNames{"bool",  "uint8",   "int8",    "int16",        "int32",
                                 "int64", "float32", "float64", "another dtype"};

const char* name_of(DType dtype) { return kDTypeNames[static_cast<size_t>(dtype)]; }

// From NumPy's letter for the kind of number.
DType dtype_from(char kind, Index bytes) {
  if (bytes == 1 && kind == 'b') return DType::kBool;
  if (bytes == 1 && kind == 'u') return DType::kUInt8;
  if (bytes == 4 && kind == 'f') return DType::kFloat32;
  if (bytes == 8 && kind == 'f') return DType::kFloat64;
  if (kind != 'i') return DType::kOther;
  if (bytes <= 2) return bytes == 1 ? DType::kInt8 : DType::kInt16;
  return bytes == 4 ? DType::kInt32 : DType::kInt64;
}

bool truth(PyObject* result) {
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result).ptr() == Py_True;
}

}  // namespace

std::optional<Array> Array::view(py::handle object, const char* name) {
  Array array;
  if (array.load(object, name, nullptr)) return array;
  return std::nullopt;
}

Array::Array(py::handle object, const char* name, const void* seen_at) {
  if (!load(object, name, seen_at)) {
    throw py::type_error(std::string(name) + " must be a contiguous array or tensor on the CPU");
  }
}

bool Array::load(py::handle object, const char* name, const void* seen_at) {
  object_ = object;
  name_ = name;
  if (Py_TYPE(object.ptr()) == py::detail::npy_api::get().PyArray_Type_) return from_numpy();
  const py::handle type = py::type::handle_of(object);
  if (!(type.is(torch().tensor_type) || type.is(torch().parameter_type)) || !from_torch()) {
    return false;
  }
  // A lazily negated tensor's memory has the wrong sign.
  return size_ == 0 || data_ == seen_at ||
         !truth(PyObject_CallOneArg(torch().is_neg.ptr(), object.ptr()));
}

bool Array::from_numpy() {
  using Api = py::detail::npy_api;
  const auto array = py::reinterpret_borrow<py::array>(object_);
  const py::dtype dtype = array.dtype();
  constexpr int kPlain = Api::NPY_ARRAY_C_CONTIGUOUS_ | Api::NPY_ARRAY_ALIGNED_;
  const char kind = dtype.kind();
  const bool native_order =
      dtype.byteorder() != (std::endian::native == std::endian::big ? '<' : '>');
  if ((array.flags() & kPlain) != kPlain || array.ndim() > kMaxAxes || !native_order) return false;
  if (kind != 'f' && kind != 'b' && kind != 'i' && kind != 'u' && kind != 'c') return false;
  axes_ = array.ndim();
  for (size_t axis = 0; axis < axes_; ++axis) size_ *= shape_[axis] = array.shape()[axis];
  item_bytes_ = dtype.itemsize();
  dtype_ = dtype_from(kind, item_bytes_);
  data_ = py::detail::array_proxy(object_.ptr())->data;
  writable_ = array.writeable();
  return true;
}

bool Array::from_torch() {
  TensorLayout tensor{};
  if (torch().describe(object_.ptr(), &tensor) != 0) {  // meta, sparse and batched tensors
    PyErr_Clear();
    return false;
  }
  constexpr int kCpu = 1;
  if (tensor.device_type != kCpu || tensor.axes > kMaxAxes || tensor.type_lanes != 1) return false;
  axes_ = tensor.axes;
  for (size_t axis = axes_; axis-- > 0;) {
    shape_[axis] = tensor.shape[axis];
    size_ *= shape_[axis];
  }
  constexpr std::array kKinds{'i', 'u', 'f', '?', '?', '?', 'b'};  // by DLPack's type code
  item_bytes_ = std::max(tensor.type_bits / 8, 1);
  dtype_ =
      dtype_from(tensor.type_code < kKinds.size() ? kKinds[tensor.type_code] : '?', item_bytes_);
  is_tensor_ = writable_ = true;
  if (size_ == 0) return true;
  if (!tensor.is_contiguous() || tensor.data == nullptr) return false;
  data_ = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  return reinterpret_cast<uintptr_t>(data_) % item_bytes_ == 0;
}

bool Array::needs_autograd() const {
  return is_tensor_ && truth(PyObject_GetAttr(object_.ptr(), torch().requires_grad.ptr())) &&
         truth(PyObject_CallNoArgs(torch().grad_enabled.ptr()));
}

Index Array::leading_size(size_t but) const {
  return std::accumulate(shape_.begin(), shape_.begin() + (axes_ - but), Index{1},
                         std::multiplies());
}

bool Array::overlaps(const Array& other) const {
  const auto begin = reinterpret_cast<uintptr_t>(data_);
  const auto other_begin = reinterpret_cast<uintptr_t>(other.data_);
  return begin < other_begin + other.size_ * other.item_bytes_ &&
         other_begin < begin + size_ * item_bytes_;
}

void Array::require(DType dtype, Index size, bool writing) const {
  if (dtype_ != dtype || dtype == DType::kOther) {
    throw py::type_error(std::string(name_) + " must be " + name_of(dtype) + ", not " +
                         name_of(dtype_));
  }
  if (size_ != size) {
    throw py::value_error(std::string(name_) + " must have " + std::to_string(size) +
                          " elements, not " + std::to_string(size_));
  }
  if (writing && !writable_) throw py::value_error(std::string(name_) + " is read-only");
}

const uint8_t* Array::flags(Index size) const {
  require(DType::kBool, size, false);
  return static_cast<const uint8_t*>(data_);
}

Numbers Array::numbers(Index size) const {
  require(dtype_ == DType::kOther ? DType::kFloat32 : dtype_, size, false);
  return {data_, dtype_};
}

py::handle torch_dtype(DType dtype) {
  static std::array<py::handle, kDTypeNames.size()> known;
  py::handle& found = known[static_cast<size_t>(dtype)];
  if (!found) found = py::getattr(torch().module, name_of(dtype)).release();
  return found;
}

py::object empty_tensor(std::optional<Index> rows, std::span<const Index> shape, py::handle dtype) {
  const py::tuple sizes(shape.size() + (rows ? 1 : 0));
  Py_ssize_t axis = 0;
  if (rows) PyTuple_SET_ITEM(sizes.ptr(), axis++, py::int_(*rows).release().ptr());
  for (const Index size : shape)
    PyTuple_SET_ITEM(sizes.ptr(), axis++, py::int_(size).release().ptr());
  const std::array arguments{sizes.ptr(), dtype.ptr(), torch().cpu.ptr()};
  PyObject* tensor =
      PyObject_Vectorcall(torch().empty.ptr(), arguments.data(), 1, torch().empty_keywords.ptr());
  if (tensor == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(tensor);
}

py::object Array::empty(std::span<const Index> shape, DType dtype) const {
  if (is_tensor_) return empty_tensor(std::nullopt, shape, torch_dtype(dtype));
  const Numbers typed{nullptr, dtype};
  return typed.visit([&]<class T>(const T*) -> py::object { return py::array_t<T>(shape); });
}

void Array::mark_written() const {
  if (is_tensor_) torch().increment_version(object_);
}

}  // namespace fastrl
