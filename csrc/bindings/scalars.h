// Python numbers for the fast paths. Each is empty for another type, or outside the range.
#pragma once

#include <pybind11/pybind11.h>

#include <optional>

#include "core/index.h"

namespace fastrl {

inline std::optional<double> number_within(pybind11::handle object, double low, double high) {
  if (!PyFloat_Check(object.ptr()) && !PyLong_CheckExact(object.ptr())) return std::nullopt;
  const double x = PyFloat_AsDouble(object.ptr());
  if (x == -1 && PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    return std::nullopt;
  }
  return x >= low && x <= high ? std::optional(x) : std::nullopt;
}

// The bounds must be within ±2^53.
inline std::optional<Index> integer_within(pybind11::handle object, Index low, Index high) {
  if (!PyLong_CheckExact(object.ptr())) return std::nullopt;
  const auto x = number_within(object, static_cast<double>(low), static_cast<double>(high));
  return x ? std::optional(static_cast<Index>(*x)) : std::nullopt;
}

}  // namespace fastrl
