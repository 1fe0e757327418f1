// The fields of a buffer's rows, and tables of them as arrays.
#pragma once

#include <tuple>
#include <vector>

#include "bindings/array.h"
#include "bindings/torch.h"
#include "buffers/ring.h"

namespace fastrl {

// A shape, a torch dtype, and the offset within a row.
using FieldDescription = std::tuple<std::vector<Index>, py::object, Index>;

struct Field {
  // Throws unless the field lies within `row_bytes`.
  Field(const FieldDescription& description, Index row_bytes);

  // A new tensor for `count` rows, and the column that writes to it.
  [[nodiscard]] std::pair<py::object, Column> allocate(Index count) const;

  // The column that reads `count` rows from an array of any dtype with as many bytes.
  [[nodiscard]] Column bytes_of(py::handle table, Index count) const;

  std::vector<Index> shape;
  Index offset, bytes;
  DType dtype;

 private:
  TensorLayout layout_{};
};

// A ring in a [capacity, row_bytes] array of bytes.
Ring ring_in(py::handle storage);

// The ids of rows that are counted from the oldest, or from the newest if negative.
std::vector<int64_t> ids_at(const Ring& ring, py::handle indices);

}  // namespace fastrl
