// The ring buffer as Python sees it. fastrl/buffers/ring.py holds a lock around every call, and
// converts what add() declines.
#include <pybind11/stl.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>

#include "bindings/fields.h"
#include "bindings/released.h"
#include "bindings/topics.h"
#include "core/random.h"

namespace fastrl {
namespace {

class BoundRing {
 public:
  BoundRing(py::object storage, std::vector<py::str> names,
            const std::vector<FieldDescription>& fields, uint64_t seed)
      : ring(ring_in(storage)),
        random{seed},
        storage_(std::move(storage)),
        names_(std::move(names)),
        draft_(ring.row_bytes) {
    if (names_.size() != fields.size()) throw py::value_error("each field needs a name");
    for (const FieldDescription& field : fields) fields_.emplace_back(field, ring.row_bytes);
    const py::module_ numpy = py::module_::import("numpy");
    numpy_scalars_ = py::make_tuple(numpy.attr("float32"), numpy.attr("int64"), numpy.attr("bool"));
  }

  // False, with nothing changed, unless every value can be stored as it stands.
  bool add(const py::dict& row) {
    if (row.size() != fields_.size()) return false;
    for (size_t k = 0; k < fields_.size(); ++k) {
      PyObject* value = PyDict_GetItem(row.ptr(), names_[k].ptr());
      if (value == nullptr || !draft(fields_[k], value)) return false;
    }
    std::ranges::copy(draft_, ring.row(ring.added()));
    ring.advance(1);
    return true;
  }

  void extend(const py::list& tables, Index count) {
    if (tables.size() != fields_.size() || count < 0) throw py::value_error("wrong counts");
    std::vector<Column> columns;
    columns.reserve(fields_.size());
    for (size_t k = 0; k < fields_.size(); ++k) {
      columns.push_back(fields_[k].bytes_of(tables[k], count));
    }
    run_sized(count * ring.row_bytes / 16, [&](int) { ring.extend(columns, count); });
  }

  py::dict sample(Index count) {
    if (ring.size() == 0) throw py::value_error("can't sample from an empty buffer");
    return read(count,
                [&](Index) { return ring.rows + random.below(ring.size()) * ring.row_bytes; });
  }

  py::dict at(py::handle indices) const {
    const std::vector<int64_t> ids = ids_at(ring, indices);
    return read(std::ssize(ids), [&](Index i) { return ring.row(ids[i]); });
  }

  Ring ring;
  Random random;

 private:
  template <class Locate>
  py::dict read(Index count, const Locate& locate) const {
    py::dict tables;
    std::vector<Column> columns;
    columns.reserve(fields_.size());
    std::vector<const std::byte*> rows(count);
    for (Index i = 0; i < count; ++i) rows[i] = locate(i);
    // The first rows come from memory while the tensors are made.
    std::span<const std::byte* const> unasked(rows);
    for (size_t k = 0; k < fields_.size(); ++k) {
      const size_t asked = std::min<size_t>(unasked.size(), 16);
      prefetch(unasked.first(asked), ring.row_bytes);
      unasked = unasked.subspan(asked);
      auto [tensor, column] = fields_[k].allocate(count);
      tables[names_[k]] = tensor;
      columns.push_back(column);
    }
    run_sized(count * ring.row_bytes / 16, [&](int) { unpack(rows, columns); });
    return tables;
  }

  bool draft(const Field& field, py::handle value) {
    std::byte* to = draft_.data() + field.offset;
    if (field.shape.empty() && draft_scalar(field.dtype, value, to)) return true;
    const std::optional<Array> array = Array::view(value);
    if (!array || !std::ranges::equal(array->shape(), field.shape)) return false;
    if (array->dtype() == field.dtype && field.dtype != DType::kOther) {
      std::ranges::copy(array->bytes(), to);
      return true;
    }
    if (array->dtype() != DType::kFloat64 || field.dtype != DType::kFloat32) return false;
    const auto* wide = array->read<double>(array->size());
    for (Index i = 0; i < array->size(); ++i) {
      if (!draft_float(wide[i], to + i * sizeof(float))) return false;
    }
    return true;
  }

  bool draft_scalar(DType dtype, py::handle value, std::byte* to) const {
    const auto is_numpy = [&](Py_ssize_t k) {
      return py::type::handle_of(value).ptr() == PyTuple_GET_ITEM(numpy_scalars_.ptr(), k);
    };
    if (dtype == DType::kBool && (PyBool_Check(value.ptr()) || is_numpy(2))) {
      return put(PyObject_IsTrue(value.ptr()) == 1, to);
    }
    if (PyFloat_Check(value.ptr()) || is_numpy(0)) {
      const double x = PyFloat_AsDouble(value.ptr());
      return dtype == DType::kFloat64 ? put(x, to) : dtype == DType::kFloat32 && draft_float(x, to);
    }
    if (dtype != DType::kInt64 || !(PyLong_Check(value.ptr()) || is_numpy(1))) return false;
    int overflow = 0;
    const int64_t x = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
    return overflow == 0 && put(x, to);
  }

  static bool draft_float(double x, std::byte* to) {
    return std::abs(x) <= FLT_MAX && put(static_cast<float>(x), to);
  }

  template <class T>
  static bool put(T value, std::byte* to) {
    std::memcpy(to, &value, sizeof value);
    return true;
  }

  py::object storage_;
  std::vector<py::str> names_;
  std::vector<Field> fields_;
  // A row is put together here, so that a refused one leaves no trace.
  std::vector<std::byte> draft_;
  py::tuple numpy_scalars_;
};

}  // namespace

void bind_ring(py::module_& module) {
  py::class_<BoundRing>(module, "Ring")
      .def(py::init<py::object, std::vector<py::str>, const std::vector<FieldDescription>&,
                    uint64_t>())
      .def("add", &BoundRing::add)
      .def("extend", &BoundRing::extend)
      .def("sample", &BoundRing::sample)
      .def("at", &BoundRing::at)
      .def("state",
           [](const BoundRing& self) { return std::pair(self.ring.added(), self.random.state); })
      .def("restore", [](BoundRing& self, int64_t added) {
        if (self.ring.size() > 0 || added < 0 || added > int64_t{1} << 62)
          throw py::value_error("wrong counts");
        self.ring.advance(added);
      });
}

}  // namespace fastrl
