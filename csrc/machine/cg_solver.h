// Conjugate gradient on systems whose products the caller computes.
#pragma once

#include <algorithm>
#include <type_traits>
#include <vector>

#include "core/dispatch.h"
#include "core/scratch.h"

namespace fastrl {

template <class T>
const CgKernelsOf<T>& cg_kernels() {
  if constexpr (std::is_same_v<T, float>) {
    return kernels().cg->float32;
  } else {
    return kernels().cg->float64;
  }
}

// Vectors are [systems, n]. While running(), hand advance() the product of direction().
template <class T>
class CgSolver {
 public:
  // `x0` with its product, and `preconditioner`, may be null.
  CgSolver(const CgSettings<T>& settings, Index systems, const T* b, const T* x0, const T* a_x0,
           const T* preconditioner)
      : settings_(settings), size_(systems * settings.n), vectors_(3 * size_), scalars_(systems) {
    if (preconditioner) preconditioner_.assign(preconditioner, preconditioner + size_);
    for (Index k = 0, at = 0; k < systems; ++k, at += settings.n) {
      cg_kernels<T>().begin(system(k), b + at, x0 ? x0 + at : nullptr, x0 ? a_x0 + at : nullptr);
    }
  }

  [[nodiscard]] bool running() const {
    return std::ranges::any_of(scalars_, [](const CgScalars<T>& s) { return s.status < 0; });
  }
  [[nodiscard]] const T* direction() const { return &vectors_[2 * size_]; }

  void advance(const T* product) {
    for (Index k = 0; k < std::ssize(scalars_); ++k) {
      if (scalars_[k].status < 0) cg_kernels<T>().advance(system(k), product + k * settings_.n);
    }
  }

  // Writes the results. Call it only once, since it scales the solutions back in place.
  void finish(T* x, T* residual, int64_t* steps, int8_t* status) {
    for (Index k = 0; k < std::ssize(scalars_); ++k) {
      residual[k] = cg_kernels<T>().finish(system(k));
      steps[k] = static_cast<int64_t>(scalars_[k].steps);
      status[k] = static_cast<int8_t>(scalars_[k].status);
    }
    std::copy_n(vectors_.data(), size_, x);
  }

 private:
  CgSystem<T> system(Index k) {
    const Index at = k * settings_.n;
    const T* preconditioner = preconditioner_.empty() ? nullptr : &preconditioner_[at];
    T* x = vectors_.data() + at;
    return {settings_, preconditioner, x, x + size_, x + 2 * size_, &scalars_[k]};
  }

  CgSettings<T> settings_;
  Index size_;
  Scratch<T> vectors_;
  std::vector<CgScalars<T>> scalars_;
  std::vector<T> preconditioner_;
};

}  // namespace fastrl
