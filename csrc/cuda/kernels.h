// The table through which the extension calls the CUDA kernels, which are a library of their own:
// a process that never sees a CUDA tensor never loads them. Every pointer is to device memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/cg.h"
#include "cpu/scan.h"

namespace fastrl::cuda {

struct Queue {
  int device;
  void* stream;
};

// Each function returns null, or why its launch failed. None waits for the device.
using Failure = const char*;

enum class CgPhase : uint8_t { kBegin, kAdvance, kFinish };

// Systems whose products come from outside. `batch.scratch` holds r, then p, of every system.
template <class T>
struct CgStep {
  CgPhase phase;
  CgBatch<T> batch;
  CgScalars<T>* scalars;
  const T* product;  // the product with x0 at the beginning, and afterwards with p
};

template <class T>
struct NumberKernels {
  // n-step windows are walked one by one, so they must be short.
  Failure (*scan)(Queue queue, const Scan<T>& scan, Index slabs);
  Failure (*solve)(Queue queue, const CgBatch<T>& batch);  // its scratch is 3 n for each system
  Failure (*cg_step)(Queue queue, const CgStep<T>& step);
};

struct Ring {
  std::byte* rows;
  Index capacity, row_bytes;
  int64_t added;
};

// Parts of rows, each with a table that holds it for consecutive rows.
struct Columns {
  static constexpr int kMost = 32;
  struct Column {
    Index offset, bytes;
    std::byte* table;
    bool later;  // it is read from the last row of a window
  } each[kMost];
  int count;
};

// Eight children a node, as on the CPU. Both arrays hold every level, from the leaves up.
struct SumTree {
  static constexpr Index kFan = 8;
  static constexpr int kMostLevels = 24;
  double* sums;
  double* least;
  double* largest;  // the largest priority so far
  // For each leaf, which of a call's priorities counts where the leaf repeats; -1 between calls.
  int* winner;
  double alpha;
  Index start[kMostLevels];
  int levels;
};

// A replay buffer's row is a Header, the observation, the action, and the next observation. A
// negative link means only that no row continues it.
struct ReplayStep {
  Ring ring;
  Columns columns;  // the next observation's are `later`
  Index envs, count, next_obs_shift;
  const int64_t* ids;  // each environment's new row, or -1
  const float* reward;
  const uint8_t* terminated;
  const uint8_t* truncated;
  int64_t* open_rows;
};

// A draw of `count` rows or, with `given`, a look-up of `ids`. For a plain ring `reward` is null,
// and only `slots` is written.
struct Choice {
  Ring ring;
  SumTree tree;  // its sums may be null
  Index count, n_step;
  double gamma, beta;
  uint64_t random;
  bool given;
  int64_t* ids;
  int64_t* slots;  // the slots of the n-step windows' first rows, and then of their last
  float* reward;
  float* discount;
  float* weight;
};

struct Kernels {
  bool emulated;  // so device memory is the host's
  const char* description;
  NumberKernels<float> float32;
  NumberKernels<double> float64;
  Failure (*write)(Queue queue, const Ring& ring, const Columns& columns, Index count);
  Failure (*gather)(Queue queue, const Ring& ring, const Columns& columns, const int64_t* slots,
                    Index count);
  Failure (*add)(Queue queue, const ReplayStep& step);
  Failure (*choose)(Queue queue, const Choice& choice);
  // Null priorities stand for the largest. With `raw` they are weights already.
  Failure (*prioritize)(Queue queue, const Ring& ring, const SumTree& tree, const int64_t* ids,
                        const double* priorities, bool raw, Index count);
};

}  // namespace fastrl::cuda
