#include "bindings/fields.h"

#include <memory>
#include <string>

#include "core/scratch.h"

namespace fastrl {

Field::Field(const FieldDescription& description, Index row_bytes)
    : shape(std::get<0>(description)), offset(std::get<2>(description)) {
  const py::object example = empty_tensor(1, shape, std::get<1>(description));
  const Array array(example, "a field");
  bytes = std::ssize(array.bytes());
  dtype = array.dtype();
  if (offset < 0 || offset > row_bytes - bytes) throw py::value_error("a field is outside its row");
  if (torch().describe(example.ptr(), &layout_) != 0) throw py::error_already_set();
}

// Through DLPack, since torch.empty for five fields would take as long as sampling 256 rows.
std::pair<py::object, Column> Field::allocate(Index count) const {
  struct Owner {
    OwnedTensor tensor;
    std::array<int64_t, Array::kMaxAxes> shape, strides;
    Scratch<std::byte> memory;
  };
  Index size = 0;
  if (count < 0 || __builtin_mul_overflow(count, bytes, &size)) throw std::bad_alloc();
  auto owner = std::make_unique<Owner>();
  owner->memory = Scratch<std::byte>(size);
  owner->shape[0] = count;
  std::ranges::copy(shape, owner->shape.begin() + 1);
  for (int64_t axis = layout_.axes, stride = 1; axis-- > 0; stride *= owner->shape[axis]) {
    owner->strides[axis] = stride;
  }
  const auto release = [](OwnedTensor* tensor) { delete static_cast<Owner*>(tensor->context); };
  owner->tensor = {1, 0, owner.get(), release, 0, layout_};
  TensorLayout& layout = owner->tensor.layout;
  layout.data = owner->memory.data();
  layout.shape = owner->shape.data();
  layout.strides = owner->strides.data();
  const Column column{offset, bytes, owner->memory.data()};
  void* tensor = nullptr;
  if (torch().adopt(&owner.release()->tensor, &tensor) != 0) throw py::error_already_set();
  return {py::reinterpret_steal<py::object>(static_cast<PyObject*>(tensor)), column};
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
    id += id < 0 ? ring.added() : ring.oldest();
  }
  return ids;
}

}  // namespace fastrl
