// The fast path of the scans. It takes arguments that are ready for the kernel and declines all
// others, which fastrl/ops/ then converts, or explains.
#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "bindings/array.h"
#include "bindings/released.h"
#include "bindings/scalars.h"
#include "bindings/topics.h"
#include "core/dispatch.h"
#include "core/threads.h"

namespace fastrl {
namespace {

// In the order of the Python call. An array that a kind of scan doesn't have is None.
struct Arguments {
  ScanKind kind;
  py::handle reward, value, next_value, log_ratio, terminated, truncated;
  py::handle gamma, gae_lambda, rho_max, c_max, n, time_axis, out;
};

template <class T>
class ScanCall {
 public:
  ScanCall(const Arguments& arguments, const Array& reward) : a_(arguments), reward_(reward) {}

  py::object run() {
    if (!read_layout() || !read_numbers() || !read_arrays()) return py::none();
    const bool paired = a_.kind == ScanKind::kGae || a_.kind == ScanKind::kVtrace;
    py::object out =
        a_.out.is_none() ? allocate(paired) : py::reinterpret_borrow<py::object>(a_.out);
    if (paired && !(PyTuple_CheckExact(out.ptr()) && PyTuple_GET_SIZE(out.ptr()) == 2)) {
      return py::none();
    }
    scan_.result = output(paired ? PyTuple_GET_ITEM(out.ptr(), 0) : out.ptr());
    if (paired) scan_.value_target = output(PyTuple_GET_ITEM(out.ptr(), 1));
    if (!ready_) return py::none();
    if (reward_.size() > 0) run_sized(reward_.size(), [&](int threads) { launch(threads); });
    return out;
  }

 private:
  bool read_layout() {
    const auto shape = reward_.shape();
    const auto axis = integer_within(a_.time_axis, -std::ssize(shape), std::ssize(shape) - 1);
    if (!axis) return false;
    axis_ = *axis < 0 ? *axis + std::ssize(shape) : *axis;
    const auto product = [](auto sizes) {
      return std::accumulate(sizes.begin(), sizes.end(), Index{1}, std::multiplies());
    };
    slabs_ = product(shape.first(axis_));
    scan_.kind = a_.kind;
    scan_.steps = shape[axis_];
    scan_.columns = scan_.stride = product(shape.subspan(axis_ + 1));
    return true;
  }

  bool read_numbers() {
    const auto gae_lambda = number_within(a_.gae_lambda, 0, 1);
    const auto rho_max = number_within(a_.rho_max, 0, HUGE_VAL);
    const auto c_max = number_within(a_.c_max, 0, HUGE_VAL);
    const auto n = integer_within(a_.n, 1, Index{1} << 53);
    if (!gae_lambda || !rho_max || !c_max || !n) return false;
    scan_.gae_lambda = static_cast<T>(*gae_lambda);
    scan_.rho_max = static_cast<T>(*rho_max);
    scan_.c_max = static_cast<T>(*c_max);
    scan_.n = *n;
    return true;
  }

  bool read_arrays() {
    const ScanKind kind = a_.kind;
    scan_.reward = floats(a_.reward);
    if (const auto gamma = number_within(a_.gamma, 0, 1)) {
      scan_.gamma = static_cast<T>(*gamma);
    } else {
      scan_.discount = floats(a_.gamma);
    }
    if (kind == ScanKind::kLinear) return ready_;
    if (kind == ScanKind::kGae || kind == ScanKind::kVtrace) scan_.value = floats(a_.value);
    if (kind == ScanKind::kVtrace) scan_.log_ratio = floats(a_.log_ratio);
    scan_.terminated = flags(a_.terminated);
    if (!a_.truncated.is_none()) scan_.truncated = flags(a_.truncated);
    return read_next_value() && ready_;
  }

  bool read_next_value() {
    const bool alone = a_.truncated.is_none();
    if (a_.next_value.is_none()) return alone && a_.kind == ScanKind::kReturns;
    const Array* next = take(a_.next_value, dtype_of<T>());
    if (next == nullptr) return false;
    const auto shape = reward_.shape();
    if (std::ranges::equal(next->shape(), shape)) {
      scan_.next_value = next->read<T>(reward_.size());
      return true;
    }
    const bool one_step =
        next->shape().size() + 1 == shape.size() &&
        std::ranges::equal(next->shape().first(axis_), shape.first(axis_)) &&
        std::ranges::equal(next->shape().subspan(axis_), shape.subspan(axis_ + 1));
    if (!one_step || !alone || (a_.kind == ScanKind::kNStep && scan_.n < scan_.steps)) return false;
    scan_.bootstrap = next->read<T>(next->size());
    return true;
  }

  // Null, and the call is declined, unless the object is of the reward's kind and outside autograd.
  const Array* take(py::handle object, DType dtype) {
    std::optional<Array>& array = taken_[count_++];
    array = object.is(a_.reward) ? reward_ : Array::view(object);
    ready_ = ready_ && array && array->dtype() == dtype &&
             array->is_tensor() == reward_.is_tensor() &&
             (dtype == DType::kBool || !array->needs_autograd());
    return ready_ ? &*array : nullptr;
  }

  const Array* take_full(py::handle object, DType dtype) {
    const Array* array = take(object, dtype);
    ready_ = array != nullptr && std::ranges::equal(array->shape(), reward_.shape());
    return ready_ ? array : nullptr;
  }

  const T* floats(py::handle object) {
    const Array* array = take_full(object, dtype_of<T>());
    return array ? array->read<T>(reward_.size()) : nullptr;
  }

  const uint8_t* flags(py::handle object) {
    const Array* array = take_full(object, DType::kBool);
    return array ? array->flags(reward_.size()) : nullptr;
  }

  T* output(py::handle object) {
    if (a_.out.is_none()) return Array(object, "out").write<T>(reward_.size());
    const Array* array = take_full(object, dtype_of<T>());
    if (array == nullptr) return nullptr;
    for (const std::optional<Array>& other : std::span(taken_).first(count_ - 1)) {
      if (other && array->overlaps(*other)) ready_ = false;
    }
    ready_ &= array->writable();
    if (!ready_) return nullptr;
    array->mark_written();
    return array->write<T>(reward_.size());
  }

  [[nodiscard]] py::object allocate(bool paired) const {
    if (!paired) return reward_.empty_like();
    return py::make_tuple(reward_.empty_like(), reward_.empty_like());
  }

  // Threads take whole slabs or, where there are few, strips of columns. Strips begin on a
  // multiple of every vector width, so the bits don't depend on their number.
  void launch(int threads) const {
    const ScanKernels& table = *kernels().scan;
    const Index wanted = slabs_ < threads ? threads : 1;
    const Index width = ((scan_.stride + wanted - 1) / wanted + 63) / 64 * 64;
    const Index strips = (scan_.stride + width - 1) / width;
    const Index units = slabs_ * strips;
    const Index tasks = std::min<Index>(units, threads);
    parallel_for(tasks, threads, [&](Index task, int) {
      for (Index unit = units * task / tasks; unit < units * (task + 1) / tasks; ++unit) {
        const Scan<T> part = strips == 1 ? strip(unit, 0, width)
                                         : strip(unit / strips, unit % strips * width, width);
        if constexpr (std::is_same_v<T, float>) {
          table.float32(part);
        } else {
          table.float64(part);
        }
      }
    });
  }

  [[nodiscard]] Scan<T> strip(Index slab, Index column, Index width) const {
    const Index stride = scan_.stride;
    Scan<T> part = from_offset(scan_, slab * scan_.steps * stride + column, slab * stride + column);
    part.columns = std::min(width, stride - column);
    if (part.next_value) {
      part.bootstrap = part.next_value + (part.steps - 1) * stride;
    } else if (part.value) {
      part.next_value = part.value + stride;
    }
    return part;
  }

  const Arguments& a_;
  const Array& reward_;
  Scan<T> scan_{};
  Index axis_ = 0, slabs_ = 0;
  std::array<std::optional<Array>, 9> taken_;
  size_t count_ = 0;
  bool ready_ = true;
};

py::object scan(const Arguments& arguments) {
  const std::optional<Array> reward = Array::view(arguments.reward);
  if (!reward) return py::none();
  if (reward->dtype() == DType::kFloat32) return ScanCall<float>(arguments, *reward).run();
  if (reward->dtype() == DType::kFloat64) return ScanCall<double>(arguments, *reward).run();
  return py::none();
}

}  // namespace

void bind_scans(py::module_& module) {
  using H = py::handle;
  module.def(
      "scan", [](int kind, H reward, H value, H next_value, H log_ratio, H terminated, H truncated,
                 H gamma, H gae_lambda, H rho_max, H c_max, H n, H time_axis, H out) {
        if (kind < 0 || kind > static_cast<int>(ScanKind::kNStep))
          throw py::value_error("no such scan");
        return scan({static_cast<ScanKind>(kind), reward, value, next_value, log_ratio, terminated,
                     truncated, gamma, gae_lambda, rho_max, c_max, n, time_axis, out});
      });
}

}  // namespace fastrl
