// Values on their way to and from an environment in Python, which may be dicts and tuples.
//
// A form is such a dict or tuple, with a number in place of each array. The writers take only what
// needs no converting and is sound, and otherwise return false and leave the value to Python.
#pragma once

#include <pybind11/numpy.h>

#include <optional>
#include <vector>

#include "bindings/array.h"

namespace fastrl {

py::object owned(PyObject* result);
bool is_false(PyObject* flag);
std::optional<double> number_in(PyObject* value);

// Hands out the rows of a table as actions that the environment may keep.
class ActionRows {
 public:
  // The form's numbers are indices into `examples`, each an array like that part, or None for an
  // int. If the form is a dict or a tuple, the table holds the parts side by side in float64.
  ActionRows(const py::array& table, Index rows, py::handle form, const py::tuple& examples);

  [[nodiscard]] py::object operator[](Index row) const;

 private:
  struct Part {
    std::optional<py::array> example;
    Index first, size;
  };

  [[nodiscard]] py::object joined(py::handle form, const double* numbers) const;

  py::handle form_;
  std::vector<Part> parts_;
  std::span<const std::byte> bytes_;
  Index row_bytes_ = 0;
  bool nested_;
};

// Writes observations into a table for each leaf. The form's numbers are those of the tables.
class ObservationWriter {
 public:
  ObservationWriter(py::handle form, const py::tuple& tables, Index rows);

  [[nodiscard]] bool write(PyObject* obs, Index row) const;

 private:
  py::handle form_;
  std::vector<Array> tables_;
};

// Writes masks into a table of flags. The form's numbers count a part's flags, and it has None for
// a part with no choices. `choices` are the sizes of the components.
class MaskWriter {
 public:
  MaskWriter(py::handle form, py::handle table, Index rows, std::vector<Index> choices);

  [[nodiscard]] bool write(PyObject* mask, Index row) const;

 private:
  py::handle form_;
  std::vector<Index> choices_;
  Index width_;
  uint8_t* table_;
};

}  // namespace fastrl
