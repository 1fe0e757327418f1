// Conjugate gradient on (A + damping I) x = b. fastrl/ops/cg_definition.py defines it.
#pragma once

#include <cstdint>

#include "core/index.h"

namespace fastrl {

enum class CgStatus : int8_t { kRunning = -1, kConverged, kOutOfSteps, kNotPositive, kNotFinite };

template <class T>
struct CgSettings {
  Index n, max_steps;
  T tolerance, damping;
};

// S is a number, or a vector of them when each lane has a system of its own.
template <class S>
struct CgScalars {
  S scale;  // b was divided by this power of two, so that its square can't leave the range
  S threshold, rr, rz;
  S steps, status;
};

// One system whose products come from outside. Vectors have n elements.
template <class T>
struct CgSystem {
  CgSettings<T> settings;
  const T* preconditioner;  // the diagonal of an approximation of A; may be null
  T* x;
  T* r;
  T* p;  // the direction whose product is needed next; zero once the system has stopped
  CgScalars<T>* scalars;
};

template <class T>
struct CgBatch {
  CgSettings<T> settings;
  Index systems;
  bool across;  // each lane solves a system of its own, which needs n <= kCgAcrossLimit
  const T* a;
  Index a_stride;  // 0 where all systems share one matrix
  const T* b;
  const T* x0;  // may be null, as may the preconditioner
  const T* preconditioner;
  T* x;
  T* residual;
  int64_t* steps;
  int8_t* status;
  T* scratch;  // room for 3 n numbers
};

constexpr Index kCgAcrossLimit = 16;

template <class T>
struct CgKernelsOf {
  // `x0` and its product are both null for a start at zero.
  void (*begin)(const CgSystem<T>& system, const T* b, const T* x0, const T* a_x0);
  void (*advance)(const CgSystem<T>& system, const T* a_p);
  // Scales x back, and returns the norm of the residual.
  T (*finish)(const CgSystem<T>& system);
  void (*solve)(const CgBatch<T>& batch);
};

struct CgKernels {
  CgKernelsOf<float> float32;
  CgKernelsOf<double> float64;
};

}  // namespace fastrl
