// The scans backwards in time that give returns and advantages. fastrl/ops/scan_definitions.py
// defines them.
#pragma once

#include <cstdint>

#include "core/index.h"

namespace fastrl {

enum class ScanKind : uint8_t { kLinear, kReturns, kGae, kVtrace, kNStep };

// One [steps, stride] slab of a scan, of which `columns` adjacent columns are computed.
// Arrays that a kind doesn't read are null.
template <class T>
struct Scan {
  ScanKind kind;
  Index steps, columns, stride;
  const T* reward;
  const T* value;
  const T* next_value;  // for every step but the last, which reads `bootstrap`
  const T* bootstrap;   // one row; null stands for zero
  const T* log_ratio;
  const T* discount;  // a factor for each step; null stands for `gamma`
  const uint8_t* terminated;
  const uint8_t* truncated;  // may be null
  T gamma, gae_lambda, rho_max, c_max;
  Index n;
  T* result;  // the returns, or the advantage
  T* value_target;
};

// The same scan with its arrays `offset` further on, and its bootstrap row `column` further on.
// Static, because kernels of every instruction set call it.
template <class T>
static Scan<T> from_offset(Scan<T> scan, Index offset, Index column) {
  const auto advance = [](Index by, auto*&... arrays) {
    ((arrays = arrays ? arrays + by : nullptr), ...);
  };
  advance(offset, scan.reward, scan.value, scan.next_value, scan.log_ratio, scan.discount,
          scan.terminated, scan.truncated, scan.result, scan.value_target);
  advance(column, scan.bootstrap);
  return scan;
}

struct ScanKernels {
  void (*float32)(const Scan<float>&);
  void (*float64)(const Scan<double>&);
};

}  // namespace fastrl
