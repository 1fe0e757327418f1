#include "bindings/fields.h"

#include <string>

#include "bindings/torch.h"

namespace fastrl {

Field::Field(const FieldDescription& description, Index row_bytes)
    : shape(std::get<0>(description)),
      torch_dtype(std::get<1>(description)),
      offset(std::get<2>(description)) {
  const py::object example = empty_tensor(1, shape, torch_dtype);
  const Array array(example, "a field");
  bytes = std::ssize(array.bytes());
  dtype = array.dtype();
  if (offset < 0 || offset > row_bytes - bytes) throw py::value_error("a field is outside its row");
}

std::pair<py::object, Column> Field::allocate(Index count) const {
  py::object tensor = empty_tensor(count, shape, torch_dtype);
  const Column column = bytes_of(tensor, count);
  return {std::move(tensor), column};
}

Column Field::bytes_of(py::handle table, Index count) const {
  const std::span<std::byte> memory = Array(table, "a field").bytes();
  const bool fits = bytes == 0
                        ? memory.empty()
                        : std::ssize(memory) % bytes == 0 && std::ssize(memory) / bytes == count;
  if (!fits) throw py::value_error("a field has the wrong size");
  return {offset, bytes, memory.data()};
}

Ring ring_in(py::handle storage) {
  const Array array(storage, "the storage");
  if (array.shape().size() != 2 || array.size() == 0) {
    throw py::value_error("the storage must be [capacity, row_bytes]");
  }
  auto* rows = reinterpret_cast<std::byte*>(array.write<uint8_t>(array.size()));
  return {rows, array.shape()[0], array.shape()[1]};
}

std::vector<int64_t> ids_at(const Ring& ring, py::handle indices) {
  const Array array(indices, "the indices");
  const auto* first = array.read<int64_t>(array.size());
  std::vector<int64_t> ids(first, first + array.size());
  for (int64_t& id : ids) {
    if (id < -ring.size() || id >= ring.size()) {
      throw py::index_error("index " + std::to_string(id) + " is out of range for " +
                            std::to_string(ring.size()) + " rows");
    }
    id += id < 0 ? ring.added : ring.oldest();
  }
  return ids;
}

}  // namespace fastrl
