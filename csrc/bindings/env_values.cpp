#include "bindings/env_values.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

namespace fastrl {
namespace {

struct NumpyScalars {
  py::handle no, yes, float32, int64;
};

const NumpyScalars& numpy_scalars() {
  PYBIND11_CONSTINIT static py::gil_safe_call_once_and_store<NumpyScalars> scalars;
  const auto load = [] {
    const py::module_ module = py::module_::import("numpy");
    const auto named = [&](const char* name) { return py::getattr(module, name).release(); };
    return NumpyScalars{named("False_"), named("True_"), named("float32"), named("int64")};
  };
  return scalars.call_once_and_store_result(load).get_stored();
}

std::optional<int64_t> integer_in(PyObject* value) {
  if (!PyLong_CheckExact(value) && !numpy_scalars().int64.is(py::type::handle_of(value))) {
    return std::nullopt;
  }
  int overflow = 0;
  const int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
  return overflow == 0 ? std::optional(number) : std::nullopt;
}

py::object new_array_like(const py::array& example) {
  const auto& numpy = py::detail::npy_api::get();
  return owned(numpy.PyArray_NewFromDescr_(numpy.PyArray_Type_, example.dtype().release().ptr(),
                                           static_cast<int>(example.ndim()), example.shape(),
                                           nullptr, nullptr, 0, nullptr));
}

py::object converted(const double* numbers, Index size, const py::array& example) {
  py::object array = new_array_like(example);
  const DType dtype = Array(array, "an action").dtype();
  if (dtype == DType::kOther) {
    const py::array_t<double> wide(size, numbers);
    array.attr("flat") = example.dtype().kind() == 'f' ? py::object(wide) : wide.attr("round")();
    return array;
  }
  void* data = py::detail::array_proxy(array.ptr())->data;
  Numbers{data, dtype}.visit([&]<class T>(const T*) {
    std::transform(numbers, numbers + size, static_cast<T*>(data), [](double x) {
      if constexpr (std::is_floating_point_v<T>) return static_cast<T>(x);
      return static_cast<T>(std::llrint(x));
    });
  });
  return array;
}

// Whether the value has the form, and use(number, part) is true for each of its parts in turn.
template <class Use>
bool each_part(PyObject* form, PyObject* value, const Use& use) {  // NOLINT(misc-no-recursion)
  if (form == Py_None) return value == Py_None;
  if (PyTuple_Check(form)) {
    const Index size = PyTuple_GET_SIZE(form);
    bool fits = PyTuple_CheckExact(value) && PyTuple_GET_SIZE(value) == size;
    for (Index k = 0; fits && k < size; ++k) {
      fits = each_part(PyTuple_GET_ITEM(form, k), PyTuple_GET_ITEM(value, k), use);
    }
    return fits;
  }
  if (!PyDict_Check(form)) return use(py::handle(form).cast<Index>(), value);
  const bool plain = PyDict_CheckExact(value) || PyODict_CheckExact(value);
  if (!plain || PyDict_Size(value) != PyDict_Size(form)) return false;
  Py_ssize_t at = 0;
  for (PyObject *key = nullptr, *inner = nullptr; PyDict_Next(form, &at, &key, &inner) != 0;) {
    const auto part = py::reinterpret_borrow<py::object>(PyDict_GetItem(value, key));
    if (!part || !each_part(inner, part.ptr(), use)) return false;
  }
  return true;
}

// Copies the flags of a vector or a list to the front of `room`, which then begins after them.
bool take_flags(PyObject* value, std::span<uint8_t>& room) {
  const auto take = [&](double flag) {
    if (room.empty() || (flag != 0 && flag != 1)) return false;
    room[0] = flag == 1;
    room = room.subspan(1);
    return true;
  };
  if (PyList_CheckExact(value)) {
    const auto size = static_cast<size_t>(PyList_GET_SIZE(value));
    return std::ranges::all_of(std::span(PySequence_Fast_ITEMS(value), size), [&](PyObject* x) {
      if (x == Py_True || x == numpy_scalars().yes.ptr()) return take(1);
      return take(is_false(x) ? 0 : static_cast<double>(integer_in(x).value_or(-1)));
    });
  }
  const std::optional<Array> array = Array::view(value);
  if (!array || array->shape().size() != 1 || array->dtype() == DType::kOther) return false;
  return array->numbers(array->size()).visit([&](const auto* flags) {
    return std::all_of(flags, flags + array->size(),
                       [&](auto flag) { return take(static_cast<double>(flag)); });
  });
}

}  // namespace

py::object owned(PyObject* result) {
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

bool is_false(PyObject* flag) { return flag == Py_False || flag == numpy_scalars().no.ptr(); }

std::optional<double> number_in(PyObject* value) {
  if (PyFloat_Check(value) || numpy_scalars().float32.is(py::type::handle_of(value))) {
    return PyFloat_AsDouble(value);
  }
  const std::optional<int64_t> whole = integer_in(value);
  return whole ? std::optional(static_cast<double>(*whole)) : std::nullopt;
}

ActionRows::ActionRows(const py::array& table, Index rows, py::handle form,
                       const py::tuple& examples)
    : form_(form), nested_(!PyLong_Check(form.ptr())) {
  require(rows > 0 && !examples.empty(), "there are no actions");
  const Array array(table, "the actions");
  Index size = 0;
  for (const py::handle example : examples) {
    Part& part = parts_.emplace_back(Part{std::nullopt, size, 1});
    if (!example.is_none()) part.size = part.example.emplace(example.cast<py::array>()).size();
    size += part.size;
  }
  const std::optional<py::array>& only = parts_[0].example;
  const py::dtype wanted = nested_ ? py::dtype::of<double>()
                           : only  ? only->dtype()
                                   : py::dtype::of<int64_t>();
  require(
      table.dtype().equal(wanted) && array.size() == rows * size && (nested_ || parts_.size() == 1),
      "the actions have another shape");
  bytes_ = array.bytes();
  row_bytes_ = std::ssize(bytes_) / rows;
}

py::object ActionRows::operator[](Index row) const {
  const std::byte* bytes = &bytes_[row * row_bytes_];
  if (nested_) return joined(form_, reinterpret_cast<const double*>(bytes));
  const std::optional<py::array>& example = parts_[0].example;
  if (!example) return py::int_(*reinterpret_cast<const int64_t*>(bytes));
  py::object action = new_array_like(*example);
  std::memcpy(py::detail::array_proxy(action.ptr())->data, bytes, row_bytes_);
  return action;
}

// NOLINTNEXTLINE(misc-no-recursion)
py::object ActionRows::joined(py::handle form, const double* numbers) const {
  if (PyDict_Check(form.ptr())) {
    py::dict parts;
    for (const auto [key, inner] : form.cast<py::dict>()) parts[key] = joined(inner, numbers);
    return parts;
  }
  if (PyTuple_Check(form.ptr())) {
    const auto inner = form.cast<py::tuple>();
    py::tuple parts(inner.size());
    for (size_t k = 0; k < inner.size(); ++k) parts[k] = joined(inner[k], numbers);
    return parts;
  }
  const auto& [example, first, size] = parts_.at(form.cast<size_t>());
  if (!example) return py::int_(std::llrint(numbers[first]));
  return converted(numbers + first, size, *example);
}

ObservationWriter::ObservationWriter(py::handle form, const py::tuple& tables, Index rows)
    : form_(form) {
  for (const py::handle table : tables) {
    const Array& array = tables_.emplace_back(table, "obs");
    require(array.writable() && array.dtype() != DType::kOther && !array.shape().empty() &&
                array.shape()[0] == rows,
            "obs must have a row for each step, and one step more");
  }
}

bool ObservationWriter::write(PyObject* obs, Index row) const {
  return each_part(form_.ptr(), obs, [&](Index leaf, PyObject* part) {
    const Array& table = tables_.at(leaf);
    if (table.shape().size() == 1 && table.dtype() == DType::kInt64) {
      const std::optional<int64_t> choice = integer_in(part);
      if (choice) table.write<int64_t>(table.size())[row] = *choice;
      return choice.has_value();
    }
    const std::optional<Array> array = Array::view(part);
    if (!array || array->is_tensor() || array->dtype() != table.dtype() ||
        !std::ranges::equal(array->shape(), table.shape().subspan(1))) {
      return false;
    }
    const std::span<const std::byte> bytes = array->bytes();
    std::ranges::copy(bytes, &table.bytes()[row * bytes.size()]);
    return true;
  });
}

MaskWriter::MaskWriter(py::handle form, py::handle table, Index rows, std::vector<Index> choices)
    : form_(form),
      choices_(std::move(choices)),
      width_(std::reduce(choices_.begin(), choices_.end())) {
  const Array array(table, "the masks");
  require(array.writable() && array.dtype() == DType::kBool && array.size() == rows * width_ &&
              std::ranges::all_of(choices_, [](Index count) { return count > 0; }),
          "the masks have another shape");
  table_ = reinterpret_cast<uint8_t*>(array.bytes().data());
}

bool MaskWriter::write(PyObject* mask, Index row) const {
  const std::span<uint8_t> flags(table_ + row * width_, width_);
  std::span<uint8_t> rest = flags;
  bool sound = each_part(form_.ptr(), mask, [&](Index size, PyObject* part) {
    if (size < 0 || size > std::ssize(rest)) return false;
    std::span<uint8_t> room = rest.first(size);
    rest = rest.subspan(size);
    if (!PyTuple_CheckExact(part)) return take_flags(part, room) && room.empty();
    const std::span pieces(PySequence_Fast_ITEMS(part), PyTuple_GET_SIZE(part));
    return std::ranges::all_of(pieces, [&](PyObject* x) { return take_flags(x, room); }) &&
           room.empty();
  });
  rest = flags;
  for (const Index count : choices_) {
    sound = sound && std::ranges::count(rest.first(count), 0) < count;
    rest = rest.subspan(count);
  }
  if (!sound) std::ranges::fill(flags, 1);
  return sound;
}

}  // namespace fastrl
