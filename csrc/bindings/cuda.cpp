// Checks tensors on a CUDA device, and hands them to the library of csrc/cuda/.
#include <dlfcn.h>
#include <pybind11/stl.h>

#include <algorithm>

#include "bindings/array.h"
#include "bindings/topics.h"
#include "bindings/torch.h"
#include "buffers/header.h"
#include "cuda/kernels.h"

namespace fastrl {
namespace {

const cuda::Kernels& load_kernels(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* symbol = library ? dlsym(library, "fastrl_cuda_kernels") : nullptr;
  if (symbol == nullptr) throw std::runtime_error(dlerror());
  return *reinterpret_cast<const cuda::Kernels* (*)()>(symbol)();
}

struct CudaLibrary {
  explicit CudaLibrary(const std::string& path) : kernels(load_kernels(path)) {}
  const cuda::Kernels& kernels;
};

using ColumnDescriptions = std::vector<std::tuple<Index, Index, py::object, bool>>;
using RingDescription = std::tuple<py::object, Index, Index, int64_t>;

// Calls on one device and stream.
class CudaCalls {
 public:
  CudaCalls(const CudaLibrary& library, int device, uintptr_t stream)
      : kernels_(library.kernels),
        queue_{device, reinterpret_cast<void*>(stream)} {}  // NOLINT(*-int-to-ptr): a handle

  // `arrays` are reward, value, next_value, bootstrap, log_ratio, discount, terminated, truncated,
  // result and value_target.
  template <class T>
  void scan(int kind, std::array<Index, 4> sizes, std::array<T, 4> numbers,
            const py::tuple& arrays) const {
    const auto [slabs, steps, columns, n] = sizes;
    require(kind >= 0 && kind <= static_cast<int>(ScanKind::kNStep) && arrays.size() == 10 &&
                n > 0 && slabs >= 0 && steps >= 0 && columns >= 0,
            "no such scan");
    const auto which = static_cast<ScanKind>(kind);
    const bool paired = which == ScanKind::kGae || which == ScanKind::kVtrace;
    const Index size = slabs * steps * columns;
    const auto floats = [&](size_t k, bool needed) { return view<T>(arrays[k], size, needed); };
    const Scan<T> scan{which,
                       steps,
                       columns,
                       columns,
                       floats(0, true),
                       floats(1, paired),
                       floats(2, false),
                       view<T>(arrays[3], slabs * columns, false),
                       floats(4, which == ScanKind::kVtrace),
                       floats(5, false),
                       view<uint8_t>(arrays[6], size, which != ScanKind::kLinear),
                       view<uint8_t>(arrays[7], size, false),
                       numbers[0],
                       numbers[1],
                       numbers[2],
                       numbers[3],
                       n,
                       floats(8, true),
                       floats(9, paired)};
    check(of<T>().scan(queue_, scan, slabs));
  }

  // `arrays` are b, x0, preconditioner, x, residual, steps, status and scratch. With a `phase` of
  // -1, `operand` is the matrix, and otherwise the product.
  template <class T>
  void cg(int phase, Index systems, const std::tuple<Index, Index, T, T>& settings,
          const py::tuple& arrays, py::handle operand, bool shared, py::handle scalars) const {
    const auto [n, steps, tolerance, damping] = settings;
    require(phase >= -1 && phase <= 2 && arrays.size() == 8 && systems >= 0 && n >= 0,
            "no such solve");
    const Index size = systems * n;
    CgBatch<T> batch{{n, steps, tolerance, damping},
                     systems,
                     false,
                     nullptr,
                     shared ? 0 : n * n,
                     view<T>(arrays[0], size),
                     view<T>(arrays[1], size, false),
                     view<T>(arrays[2], size, false),
                     view<T>(arrays[3], size),
                     view<T>(arrays[4], systems),
                     view<int64_t>(arrays[5], systems),
                     view<int8_t>(arrays[6], systems),
                     view<T>(arrays[7], 3 * size)};
    if (phase < 0) {
      batch.a = view<T>(operand, (shared ? 1 : systems) * n * n);
      return check(of<T>().solve(queue_, batch));
    }
    const bool needed = phase == 1 || (phase == 0 && batch.x0);
    check(of<T>().cg_step(
        queue_, {static_cast<cuda::CgPhase>(phase), batch, view<CgScalars<T>>(scalars, systems),
                 view<T>(operand, size, needed)}));
  }

  void write(const RingDescription& ring, const ColumnDescriptions& columns, Index count) const {
    check(kernels_.write(queue_, view_ring(ring), view_columns(ring, columns, count), count));
  }

  void gather(const RingDescription& ring, const ColumnDescriptions& columns, py::handle slots,
              Index count) const {
    check(kernels_.gather(queue_, view_ring(ring), view_columns(ring, columns, count),
                          view<int64_t>(slots, 2 * count), count));
  }

  // `arrays` are ids, reward, terminated, truncated and open_rows.
  void add(const RingDescription& ring, const ColumnDescriptions& described,
           const py::tuple& arrays, Index envs, Index count) const {
    const cuda::Columns columns = view_columns(ring, described, envs);
    const Index shift = (columns.count + 1) / 2;  // the leaves, the action, and the leaves again
    for (Index k = 0; k < columns.count; ++k) {
      require(columns.each[k].later == (k >= shift) &&
                  (k < shift || columns.each[k].bytes == columns.each[k - shift].bytes),
              "the next observation has other leaves");
    }
    require(arrays.size() == 5, "five arrays are needed");
    check(kernels_.add(
        queue_, {view_replay(ring), columns, envs, count, shift, view<int64_t>(arrays[0], envs),
                 view<float>(arrays[1], envs), view<uint8_t>(arrays[2], envs),
                 view<uint8_t>(arrays[3], envs), view<int64_t>(arrays[4], envs)}));
  }

  // `arrays` are slots, and for a replay buffer ids, reward, discount and weight.
  void choose(const RingDescription& ring, const py::object& tree, const py::tuple& arrays,
              Index count, uint64_t random, bool given, Index n_step, double gamma,
              double beta) const {
    const bool replay = arrays.size() == 5;
    require(std::get<3>(ring) > 0 || count == 0, "can't sample from an empty buffer");
    const auto floats = [&](size_t k) { return replay ? view<float>(arrays[k], count) : nullptr; };
    check(kernels_.choose(
        queue_, {replay ? view_replay(ring) : view_ring(ring), view_tree(ring, tree), count, n_step,
                 gamma, beta, random, given, replay ? view<int64_t>(arrays[1], count) : nullptr,
                 view<int64_t>(arrays[0], 2 * count), floats(2), floats(3), floats(4)}));
  }

  void prioritize(const RingDescription& ring, const py::tuple& tree, py::handle ids,
                  py::handle priorities, bool raw, Index count) const {
    check(kernels_.prioritize(queue_, view_ring(ring), view_tree(ring, tree),
                              view<int64_t>(ids, count), view<double>(priorities, count, false),
                              raw, count));
  }

 private:
  static void check(cuda::Failure failure) {
    if (failure) throw std::runtime_error(std::string("a CUDA launch failed: ") + failure);
  }

  template <class T>
  [[nodiscard]] const cuda::NumberKernels<T>& of() const {
    if constexpr (std::is_same_v<T, float>) {
      return kernels_.float32;
    } else {
      return kernels_.float64;
    }
  }

  // A contiguous tensor on this device, with the bytes of `size` of T.
  template <class T>
  T* view(py::handle object, Index size, bool needed = true) const {
    if (object.is_none() && !needed) return nullptr;
    TensorLayout tensor{};
    const py::handle type = py::type::handle_of(object);
    require(type.is(torch().tensor_type) || type.is(torch().parameter_type),
            "a plain tensor is needed");
    if (torch().describe(object.ptr(), &tensor) != 0) throw py::error_already_set();
    const bool here = kernels_.emulated
                          ? tensor.device_type == 1
                          : tensor.device_type == 2 && tensor.device_index == queue_.device;
    Index elements = 1;
    for (int axis = 0; axis < tensor.axes; ++axis) elements *= tensor.shape[axis];
    std::byte* data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
    require(here && (elements == 0 || tensor.is_contiguous()) &&
                elements * tensor.type_bits / 8 == size * Index{sizeof(T)} &&
                reinterpret_cast<uintptr_t>(data) % alignof(T) == 0,
            "a tensor has the wrong device, size or layout");
    return reinterpret_cast<T*>(data);
  }

  [[nodiscard]] cuda::Ring view_ring(const RingDescription& ring) const {
    const auto& [rows, capacity, row_bytes, added] = ring;
    require(capacity > 0 && row_bytes > 0 && added >= 0, "a ring's sizes are out of range");
    return {view<std::byte>(rows, capacity * row_bytes), capacity, row_bytes, added};
  }

  [[nodiscard]] cuda::Ring view_replay(const RingDescription& ring) const {
    require(std::get<2>(ring) % sizeof(Header) == 0, "a replay buffer's headers must be aligned");
    return view_ring(ring);
  }

  [[nodiscard]] cuda::Columns view_columns(const RingDescription& ring,
                                           const ColumnDescriptions& described, Index count) const {
    require(described.size() <= cuda::Columns::kMost && count >= 0, "there are too many fields");
    cuda::Columns columns{};
    for (const auto& [offset, bytes, table, later] : described) {
      require(offset >= 0 && bytes >= 0 && offset + bytes <= std::get<2>(ring),
              "a field is outside its row");
      columns.each[columns.count++] = {offset, bytes, view<std::byte>(table, count * bytes), later};
    }
    return columns;
  }

  // `described` is None, or (sums, least, largest, winner, alpha).
  [[nodiscard]] cuda::SumTree view_tree(const RingDescription& ring,
                                        const py::object& described) const {
    cuda::SumTree tree{};
    if (described.is_none()) return tree;
    const auto [sums, least, largest, winner, alpha] =
        described.cast<std::tuple<py::object, py::object, py::object, py::object, double>>();
    Index size = 0;
    for (Index nodes = std::get<1>(ring);; nodes = (nodes + 7) / 8) {
      tree.start[tree.levels++] = size;
      size += (nodes + 7) / 8 * 8;
      if (nodes == 1 && tree.levels > 1) break;
    }
    tree.sums = view<double>(sums, size);
    tree.least = view<double>(least, size);
    tree.largest = view<double>(largest, 1);
    tree.winner = view<int>(winner, std::get<1>(ring));
    tree.alpha = alpha;
    return tree;
  }

  const cuda::Kernels& kernels_;
  cuda::Queue queue_;
};

}  // namespace

void bind_cuda(py::module_& module) {
  py::class_<CudaLibrary>(module, "CudaLibrary")
      .def(py::init<const std::string&>())
      .def("description", [](const CudaLibrary& self) { return self.kernels.description; });
  py::class_<CudaCalls>(module, "CudaCalls")
      .def(py::init<const CudaLibrary&, int, uintptr_t>())
      .def("scan32", &CudaCalls::scan<float>)
      .def("scan64", &CudaCalls::scan<double>)
      .def("cg32", &CudaCalls::cg<float>)
      .def("cg64", &CudaCalls::cg<double>)
      .def("write", &CudaCalls::write)
      .def("gather", &CudaCalls::gather)
      .def("add", &CudaCalls::add)
      .def("choose", &CudaCalls::choose)
      .def("prioritize", &CudaCalls::prioritize);
}

}  // namespace fastrl
