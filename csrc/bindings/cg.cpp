// Binds conjugate gradient, on dense matrices or on products that Python computes. Like the scans,
// the dense solve returns None for arguments that aren't ready for the kernel.
#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>

#include "bindings/array.h"
#include "bindings/released.h"
#include "bindings/scalars.h"
#include "bindings/topics.h"
#include "core/threads.h"
#include "machine/cg_solver.h"

namespace fastrl {
namespace {

// Steps are counted in T, where 2^24 is the last that float32 can reach.
constexpr Index kMostSteps = Index{1} << 24;

template <class T>
std::optional<CgSettings<T>> read_settings(Index n, py::handle steps, py::handle tolerance,
                                           py::handle damping) {
  const auto max_steps = integer_within(steps, 0, kMostSteps);
  const auto relative = number_within(tolerance, 0, 1e18);
  const auto added = number_within(damping, 0, std::numeric_limits<T>::max());
  if (!max_steps || !relative || !added) return std::nullopt;
  return CgSettings<T>{n, *max_steps, static_cast<T>(*relative), static_cast<T>(*added)};
}

// The four results, as new tensors if b is a tensor and otherwise as new arrays.
template <class T>
struct Results {
  explicit Results(const Array& b) : systems(b.leading_size(1)), size(b.size()) {
    const auto batch = b.shape().first(b.shape().size() - 1);
    objects = py::make_tuple(b.empty_like(), b.empty(batch, dtype_of<T>()),
                             b.empty(batch, DType::kInt64), b.empty(batch, DType::kInt8));
    x = Array(objects[0], "x").write<T>(size);
    residual = Array(objects[1], "residual").write<T>(systems);
    steps = Array(objects[2], "steps").write<int64_t>(systems);
    status = Array(objects[3], "status").write<int8_t>(systems);
  }

  Index systems, size;
  py::tuple objects;
  T* x;
  T* residual;
  int64_t* steps;
  int8_t* status;
};

// Solves the systems in groups that are whole vectors at every width, so the bits don't depend on
// the threads.
template <class T>
void launch(const CgBatch<T>& all, int threads, Interrupt* interrupt) {
  const Index n = all.settings.n;
  const Index group = all.across ? 256 : std::max<Index>(1, 65536 / (n * n + 1));
  const Index room = (3 * n + 15) / 16 * 16;
  const Scratch<T> scratch(room * threads);
  parallel_for((all.systems + group - 1) / group, threads, [&](Index task, int thread) {
    if (interrupt && interrupt->requested()) return;
    const Index first = task * group;
    const auto from = [=](auto* table, Index stride) {
      return table ? table + first * stride : table;
    };
    cg_kernels<T>().solve({all.settings, std::min(group, all.systems - first), all.across,
                           from(all.a, all.a_stride), all.a_stride, from(all.b, n), from(all.x0, n),
                           from(all.preconditioner, n), from(all.x, n), from(all.residual, 1),
                           from(all.steps, 1), from(all.status, 1), &scratch[room * thread]});
  });
  if (interrupt) interrupt->throw_if_requested();
}

template <class T>
py::object solve_dense(py::handle matrix, const Array& b, py::handle x0, py::handle preconditioner,
                       py::handle steps, py::handle tolerance, py::handle damping) {
  const auto shape = b.shape();
  const Index n = shape.back();
  const auto settings = read_settings<T>(n, steps, tolerance, damping);
  const auto usable = [&](const std::optional<Array>& array) {
    return array && array->dtype() == b.dtype() && array->is_tensor() == b.is_tensor() &&
           !array->needs_autograd();
  };
  const std::optional<Array> a = Array::view(matrix);
  if (!settings || !a || !usable(a) || b.needs_autograd() || a->shape().size() < 2)
    return py::none();
  const auto rows = a->shape().first(a->shape().size() - 1);
  const bool shared = rows.size() == 1 && rows[0] == n;
  if (a->shape().back() != n || !(shared || std::ranges::equal(rows, shape))) return py::none();
  for (const py::handle vector : {x0, preconditioner}) {
    if (vector.is_none()) continue;
    const std::optional<Array> array = Array::view(vector);
    if (!array || !usable(array) || !std::ranges::equal(array->shape(), shape)) return py::none();
  }

  const Results<T> out(b);
  const CgBatch<T> batch{*settings,
                         out.systems,
                         n <= kCgAcrossLimit && out.systems >= 4,
                         a->read<T>(a->size()),
                         shared ? 0 : n * n,
                         b.read<T>(out.size),
                         optional_read<T>(x0, "x0", out.size),
                         optional_read<T>(preconditioner, "preconditioner", out.size),
                         out.x,
                         out.residual,
                         out.steps,
                         out.status,
                         nullptr};
  if (out.size * n < 16384) {
    launch(batch, 1, nullptr);
  } else {
    const int threads = out.size * n < 131072 ? 1 : torch_threads();
    run_interruptibly([&](Interrupt& interrupt) { launch(batch, threads, &interrupt); });
  }
  return out.objects;
}

py::object solve(py::handle a, py::handle b, py::handle x0, py::handle preconditioner,
                 py::handle steps, py::handle tolerance, py::handle damping) {
  const std::optional<Array> target = Array::view(b);
  if (!target || target->shape().empty()) return py::none();
  if (target->dtype() == DType::kFloat32) {
    return solve_dense<float>(a, *target, x0, preconditioner, steps, tolerance, damping);
  }
  if (target->dtype() != DType::kFloat64) return py::none();
  return solve_dense<double>(a, *target, x0, preconditioner, steps, tolerance, damping);
}

// `multiply` takes a new array of b's kind and shape, and returns one that is ready for the kernel.
template <class T>
py::tuple iterate(const py::function& multiply, py::handle target, py::handle x0,
                  py::handle preconditioner, py::handle steps, py::handle tolerance,
                  py::handle damping) {
  const py::object a_x0 = x0.is_none() ? py::none() : multiply(x0);
  const Array b(target, "b");  // only now: the caller's function could have moved its memory
  if (b.shape().empty()) throw py::value_error("b needs an axis");
  const auto settings = read_settings<T>(b.shape().back(), steps, tolerance, damping);
  if (!settings) throw py::value_error("steps, tolerance or damping is out of range");
  const Index size = b.size();
  CgSolver<T> solver(*settings, b.leading_size(1), b.read<T>(size),
                     optional_read<T>(x0, "x0", size),
                     x0.is_none() ? nullptr : Array(a_x0, "the product").read<T>(size),
                     optional_read<T>(preconditioner, "preconditioner", size));
  while (solver.running()) {
    const py::object direction = b.empty_like();
    std::copy_n(solver.direction(), size, Array(direction, "direction").write<T>(size));
    const py::object product = multiply(direction);
    const T* numbers = Array(product, "the product").read<T>(size);
    run_sized(size, [&](int) { solver.advance(numbers); });
  }
  const Results<T> out(b);
  solver.finish(out.x, out.residual, out.steps, out.status);
  return out.objects;
}

}  // namespace

void bind_cg(py::module_& module) {
  using H = py::handle;
  module.def("solve", solve);
  module.def("solve_by_products", [](const py::function& multiply, H b, H x0, H preconditioner,
                                     H steps, H tolerance, H damping) {
    const auto run = Array(b, "b").dtype() == DType::kFloat64 ? iterate<double> : iterate<float>;
    return run(multiply, b, x0, preconditioner, steps, tolerance, damping);
  });
}

}  // namespace fastrl
